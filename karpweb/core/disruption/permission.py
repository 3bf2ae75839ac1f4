"""Whether a pool may be disrupted just now."""

from collections.abc import Iterable

from karpweb.core.disruption.breaker import Breaker
from karpweb.core.eligibility.inputs import ActivePause
from karpweb.core.model import keys
from karpweb.core.model.errors import Refused
from karpweb.core.model.gateway import ClusterGateway
from karpweb.core.policy import Policy
from karpweb.core.policy.durations import format_duration, format_time
from karpweb.core.policy.windows import window_state

STOPPED = f"The kube-system Namespace carries {keys.PAUSED}."
MAX_CLOCK_SKEW_SECONDS = 30.0


def clock_fault(gateway: ClusterGateway) -> str:
    """Why our clock cannot tell whether a pause or a window has ended. Empty if it can."""
    ahead = gateway.clock_ahead_seconds()
    if abs(ahead) <= MAX_CLOCK_SKEW_SECONDS:
        return ""
    # In whole minutes, so that the message stays the same.
    amount = format_duration(max(60, round(abs(ahead) / 60) * 60))
    side = "ahead of" if ahead > 0 else "behind"
    return f"karpweb's clock is about {amount} {side} the API server's. Set the one that is wrong."


def refusal(
    nodepool: str,
    policy: Policy,
    pauses: Iterable[ActivePause],
    breaker: Breaker,
    now: float,
    *,
    ignore_windows: bool,
) -> Refused | None:
    """The pause, closed window or open breaker that forbids a run of the pool."""
    if covering := [it for it in pauses if it.nodepool in ("", nodepool) and now < it.expires_at]:
        pause = max(covering, key=lambda each: each.expires_at)
        until = format_time(int(pause.expires_at))
        why = f": {pause.reason}" if pause.reason else "."
        return Refused("paused", f"Paused by {pause.owner} until {until}{why}")
    window = window_state(policy.windows, now)
    if not (window.is_open or ignore_windows):
        opens = f" until {format_time(window.changes_at)}" if window.changes_at else ""
        return Refused("window-closed", f"The policy's windows close {nodepool}{opens}.")
    if breaker.open_until is not None and now < breaker.open_until:
        return Refused("breaker", f"{breaker.reason} The breaker is open {breaker.how_long}.")
    return None
