"""Whether a pause really holds, judged from what the cluster shows and not from what we sent."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.disruption.holds import holdable
from karpweb.core.disruption.marks import runs_with_marks, surging_run
from karpweb.core.eligibility.protection import stops_karpenter
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterError, ClusterForbidden, ClusterUnavailable
from karpweb.core.model.expiry import expiries_in
from karpweb.core.model.objects import ClusterObject, Machine, Node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import budgets

# After this long without holding, we stop saying that the pause is about to.
SETTLING_SECONDS = 10 * 60
_NEEDED_KINDS = frozenset({"Node", "NodeClaim", "NodePool", "Pod"})


class PauseState(StrEnum):
    PENDING = "pending"
    HOLDING = "holding"
    UNENFORCED = "unenforced"


class PauseInputs(NamedTuple):
    # Empty for the whole cluster.
    nodepool: str
    expires_at: float
    # When it was last seen to hold, or else when it was made.
    held_at: float
    was_holding: bool
    # By the id of each run that has begun a step and has not ended: its pool.
    working_runs: dict[str, str]


class PauseStatus(NamedTuple):
    state: PauseState
    cause: str
    nodes: int
    held_nodes: int
    # Names of nodes.
    draining: list[str]
    expiring: list[str]


def pause_status(
    pause: PauseInputs,
    snapshot: Snapshot,
    error_of: Callable[[ClusterObject], ClusterError | None],
    now: float,
) -> PauseStatus:
    machines = [each for each in holdable(snapshot) if pause.nodepool in ("", each.nodepool)]
    nodes = [each for each in machines if isinstance(each, Node)]
    unheld = [each for each in machines if not stops_karpenter(each) and each.deleted_at is None]
    errors = [error for error in map(error_of, unheld) if error]
    draining = sorted(node.name for node in nodes if _is_draining(node, snapshot, now))
    waiting = _nodes_to_wait_for(unheld, errors, draining)
    if cause := _obstacle(pause, snapshot, errors):
        state = PauseState.UNENFORCED
    elif cause := waiting or _run_to_wait_for(pause, snapshot, error_of):
        is_settling = now < pause.held_at + SETTLING_SECONDS
        state = PauseState.PENDING if is_settling else PauseState.UNENFORCED
    else:
        state = PauseState.HOLDING
    names = {node.name for node in nodes}
    expiries = expiries_in(snapshot, 0, pause.expires_at)
    expiring = sorted(node.name for node, _ in expiries if node.name in names)
    held = sum(map(stops_karpenter, nodes))
    return PauseStatus(state, cause, len(nodes), held, draining, expiring)


def describe_error(error: ClusterError) -> str:
    if isinstance(error, ClusterForbidden):
        return f"karpweb may not hold nodes, as in a read-only install: {error}"
    return f"A hold could not be written: {error}"


def _obstacle(pause: PauseInputs, snapshot: Snapshot, errors: list[ClusterError]) -> str:
    """What keeps the pause from holding and will not pass by itself."""
    if unreadable := sorted(snapshot.unreadable & _NEEDED_KINDS):
        return f"karpweb may not read {', '.join(unreadable)} objects."
    pool = pause.nodepool
    if pool and pool not in snapshot.nodepools and not snapshot.nodes_in(pool):
        return f"The cluster has no NodePool {pool}."
    lasting = (error for error in errors if not isinstance(error, ClusterUnavailable))
    return next(map(describe_error, lasting), "")


def _nodes_to_wait_for(
    unheld: list[Machine], errors: list[ClusterError], draining: list[str]
) -> str:
    if errors:
        return describe_error(errors[0])
    if unheld:
        return f"Not yet held: {listed(sorted(each.name for each in unheld))}."
    return f"Still draining: {listed(draining)}." if draining else ""


def _run_to_wait_for(
    pause: PauseInputs, snapshot: Snapshot, error_of: Callable[[ClusterObject], ClusterError | None]
) -> str:
    """A run may still scale a workload back or delete a node, which a deploy must not meet."""
    # A surge that we may not undo would otherwise fail every pause of every pool.
    surged = {
        key: workload
        for key, workload in snapshot.workloads.items()
        if surging_run(workload) and not isinstance(error_of(workload), ClusterForbidden)
    }
    snapshot = replace(snapshot, workloads=surged)
    if pause.nodepool:
        nodes = {node.name: node for node in snapshot.nodes_in(pause.nodepool)}
        claims = {key: it for key, it in snapshot.claims.items() if it.nodepool == pause.nodepool}
        snapshot = replace(snapshot, nodes=nodes, claims=claims)
    working = {run for run, pool in pause.working_runs.items() if pause.nodepool in ("", pool)}
    runs = working | (runs_with_marks(snapshot) - pause.working_runs.keys())
    return f"Run {min(runs)} has yet to undo its changes." if runs else ""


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
