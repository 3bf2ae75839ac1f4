"""Takes all of karpweb's marks off a cluster: the marks that are wanted when nothing is active."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from karpweb.core.disruption import marks, taints
from karpweb.core.disruption.actions import AnnotatePod, Scale
from karpweb.core.disruption.holds import consolidates
from karpweb.core.disruption.marks import MarkChange
from karpweb.core.disruption.steering.steerer import unsteering
from karpweb.core.disruption.view import with_fresh_machines
from karpweb.core.model import keys
from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
    ClusterUnavailable,
)
from karpweb.core.model.gateway import ClusterGateway
from karpweb.core.model.snapshot import Snapshot

# More than one, as a write can lose a race and a claim can hand its hold to a new Node.
MAX_PASSES = 8
_COMES_BACK = "it comes back; is karpweb still running?"


@dataclass
class Outcome:
    # The cluster at the end.
    snapshot: Snapshot
    done: list[str] = field(default_factory=list)
    # What is still there, each with the cause.
    left: list[str] = field(default_factory=list)


def read_marks(gateway: ClusterGateway) -> Snapshot:
    try:
        return gateway.snapshot()
    except ClusterForbidden:
        # The right to lift holds is enough to lift holds.
        return replace(with_fresh_machines(gateway, Snapshot()), unreadable=frozenset({"Pod"}))


def releasing_changes(snapshot: Snapshot, now: float) -> list[MarkChange]:
    changes = marks.mark_changes(snapshot, marks.wanted_marks(snapshot, marks.MarkInputs()), now)
    for write in unsteering(snapshot):
        subject = write.pod if isinstance(write, AnnotatePod) else write.node
        description = f"stop steering {type(subject).__name__} {subject.key}"
        changes.append(MarkChange(subject, description, (write,)))
    return changes


def release(
    gateway: ClusterGateway, clock: Callable[[], float], sleep: Callable[[float], object]
) -> Outcome:
    done: dict[str, None] = {}
    errors: dict[str, ClusterError] = {}
    snapshot = read_marks(gateway)
    for _ in range(MAX_PASSES):
        changes = releasing_changes(snapshot, clock())
        worth_trying = [each for each in changes if _may_pass(errors.get(each.description))]
        for change in worth_trying:
            try:
                done |= {change.description: None} if change.apply(gateway) else {}
            except ClusterError as error:
                errors[change.description] = error
        if not worth_trying:
            if changes == releasing_changes(snapshot, clock() + taints.SETTLE_SECONDS + 1):
                break
            # An unused node has just been tainted, and is deleted once no pod can be on its way.
            sleep(taints.SETTLE_SECONDS + 1)
        snapshot = read_marks(gateway)
    remaining = releasing_changes(snapshot, clock() + taints.SETTLE_SECONDS + 1)
    left = {each.description: errors.get(each.description, _COMES_BACK) for each in remaining}
    _unmark_replica_sets(gateway, snapshot)
    causes = [f"{description}: {cause}" for description, cause in left.items()]
    return Outcome(snapshot, [each for each in done if each not in left], causes)


def unconsolidated_pools(snapshot: Snapshot) -> list[str]:
    """The NodePools whose nodes nobody gives back once karpweb is gone."""
    pools = (pool for pool in snapshot.nodepools.values() if pool.replicas is None)
    return sorted(pool.name for pool in pools if not consolidates(pool))


def _may_pass(last_failure: ClusterError | None) -> bool:
    return last_failure is None or isinstance(last_failure, ClusterConflict | ClusterUnavailable)


def _unmark_replica_sets(gateway: ClusterGateway, snapshot: Snapshot) -> None:
    """Removes copies of the first release's surge annotation, if we may. They are harmless."""
    for workload in snapshot.workloads.values():
        if workload.kind == "ReplicaSet" and keys.SURGED in workload.annotations:
            with suppress(ClusterError):
                if (latest := gateway.get_workload(workload.key)) is not None:
                    Scale(latest, latest.replicas, None).apply(gateway)
