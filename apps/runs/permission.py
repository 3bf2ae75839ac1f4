"""Whether a pool may be consolidated just now, by what the database says."""

from datetime import UTC, datetime

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.policies.pauses import active_pauses
from apps.policies.services import revision_of
from apps.runs.models import PoolState
from karpweb.core import keys
from karpweb.core.errors import Refused
from karpweb.core.policy import DEFAULT_POLICY, Policy
from karpweb.core.policy.durations import format_time
from karpweb.core.policy.windows import window_state

STOPPED = f"The kube-system Namespace carries {keys.PAUSED}."


def policy_in_force(cluster: Cluster, nodepool: str) -> tuple[Policy, int | None]:
    """The policy, and the number of its revision if it is a stored one."""
    revision = revision_of(cluster, nodepool)
    return (revision.resolved, revision.number) if revision else (DEFAULT_POLICY, None)


def refusal(
    cluster: Cluster, nodepool: str, policy: Policy, *, ignore_windows: bool
) -> Refused | None:
    if pause := active_pauses(cluster, nodepool).order_by("-expires_at").first():
        why = f": {pause.reason}" if pause.reason else "."
        return Refused("paused", f"Paused by {pause.owner} until {said(pause.expires_at)}{why}")
    window = window_state(policy.windows, timezone.now().timestamp())
    if not (window.is_open or ignore_windows):
        opens = f" until {format_time(window.changes_at)}" if window.changes_at else ""
        return Refused("window-closed", f"The policy's windows close {nodepool}{opens}.")
    state = PoolState.objects.filter(cluster=cluster, nodepool=nodepool).first()
    if state and state.breaker_until and state.is_tripped:
        until = said(state.breaker_until)
        return Refused("breaker", f"{state.breaker_reason} The breaker is open until {until}.")
    return None


def said(moment: datetime) -> str:
    return format_time(moment.astimezone(UTC).replace(microsecond=0).timestamp())
