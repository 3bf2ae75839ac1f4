"""Whether a pause really holds, judged from what the cluster shows and not from what we sent."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from apps.policies.holds import describe_error
from apps.policies.models import Pause
from karpweb.core import budgets, keys
from karpweb.core.errors import ClusterError, ClusterUnavailable
from karpweb.core.expiry import expiries_in
from karpweb.core.gates.holds import holdable
from karpweb.core.gates.marks import stops_karpenter
from karpweb.core.objects import Machine, Node
from karpweb.core.snapshot import Snapshot

# After this long we stop saying that the pause is about to hold.
SETTLING_TIME = timedelta(minutes=10)
_NEEDED_KINDS = frozenset({"Node", "NodeClaim", "NodePool", "Pod"})


class Finding(NamedTuple):
    """The fields of a Pause that the observer fills in."""

    checked_state: str
    checked_cause: str
    nodes: int
    held_nodes: int
    draining: list[str]
    expiring: list[str]


def check_pause(
    pause: Pause,
    snapshot: Snapshot,
    error_of: Callable[[Machine], ClusterError | None],
    now: datetime,
) -> Finding:
    machines = [each for each in holdable(snapshot) if pause.nodepool in ("", each.nodepool)]
    nodes = [each for each in machines if isinstance(each, Node)]
    unheld = [each for each in machines if not stops_karpenter(each) and each.deleted_at is None]
    errors = [error for error in map(error_of, unheld) if error]
    draining = sorted(node.name for node in nodes if _is_draining(node, snapshot, now.timestamp()))
    state, cause = Pause.State.UNENFORCED, _obstacle(pause, snapshot, errors)
    if not cause:
        cause = _wait(unheld, errors, draining)
        if not cause:
            state = Pause.State.HOLDING
        # A new node is unheld for a moment, which is no reason to raise an alarm.
        elif now < pause.created_at + SETTLING_TIME or pause.checked_state == Pause.State.HOLDING:
            state = Pause.State.PENDING
    names = {node.name for node in nodes}
    expiries = expiries_in(snapshot, 0, pause.expires_at.timestamp())
    expiring = sorted(node.name for node, _ in expiries if node.name in names)
    return Finding(state, cause, len(nodes), sum(map(stops_karpenter, nodes)), draining, expiring)


def _obstacle(pause: Pause, snapshot: Snapshot, errors: list[ClusterError]) -> str:
    """What will not pass by itself."""
    if unreadable := sorted(snapshot.unreadable & _NEEDED_KINDS):
        return f"karpweb may not read {', '.join(unreadable)} objects."
    pool = pause.nodepool
    if pool and pool not in snapshot.nodepools and not snapshot.nodes_in(pool):
        return f"The cluster has no NodePool {pool}."
    lasting = (error for error in errors if not isinstance(error, ClusterUnavailable))
    return next(map(describe_error, lasting), "")


def _wait(unheld: list[Machine], errors: list[ClusterError], draining: list[str]) -> str:
    if errors:
        return describe_error(errors[0])
    if unheld:
        return f"Not yet held: {_listed(each.name for each in unheld)}."
    return f"Still draining: {_listed(draining)}." if draining else ""


def _is_draining(node: Node, snapshot: Snapshot, now: float) -> bool:
    if budgets.is_leaving(node, snapshot) or node.has_taint(keys.CONSOLIDATING_TAINT):
        return True
    # A pod stuck past its grace period is no longer a drain in progress.
    return any(
        pod.disruption_reason == "EvictionByEvictionAPI"
        and pod.deleted_at is not None
        and now < pod.deleted_at + pod.spec.grace_seconds
        for pod in snapshot.pods_on(node.name)
    )


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if len(ordered) > 5 else "")
