"""Takes karpweb's marks off a cluster, knowing nothing but what the cluster itself says."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core import keys
from karpweb.core.errors import ClusterConflict, ClusterError, ClusterForbidden, ClusterUnavailable
from karpweb.core.gates.marks import is_kept, release_patch
from karpweb.core.gateway import ClusterGateway
from karpweb.core.objects import Machine, NodeClaim, Workload
from karpweb.core.snapshot import Snapshot

# More than one, as a write can lose a race and a claim can hand its hold to a new Node.
MOST_PASSES = 6


class Undoing(NamedTuple):
    description: str
    act: Callable[[], object]


@dataclass
class Outcome:
    done: list[str] = field(default_factory=list)
    # What is still there, each with the cause.
    left: list[str] = field(default_factory=list)


def release(gateway: ClusterGateway) -> Outcome:
    done: dict[str, None] = {}
    causes: dict[str, ClusterError] = {}
    for _ in range(MOST_PASSES):
        remaining = list(undoings(gateway))
        worth_trying = [each for each in remaining if _may_pass(causes.get(each.description))]
        if not worth_trying:
            break
        for description, act in worth_trying:
            try:
                act()
                done[description] = None
            except ClusterError as error:
                causes[description] = error
    else:
        remaining = list(undoings(gateway))
    left = {
        each.description: causes.get(each.description, "it comes back; is karpweb still running?")
        for each in remaining
    }
    return Outcome([d for d in done if d not in left], [f"{d}: {why}" for d, why in left.items()])


def _may_pass(last_failure: ClusterError | None) -> bool:
    return last_failure is None or isinstance(last_failure, ClusterConflict | ClusterUnavailable)


def undoings(gateway: ClusterGateway) -> Iterator[Undoing]:
    """In the order to do them. Karpenter is let go last, when the nodes take pods again."""
    snapshot = _read(gateway)
    for workload in snapshot.workloads.values():
        # A Deployment copies its annotations to its ReplicaSet, whose size is not ours to set.
        if keys.SURGED in workload.annotations:
            is_ours = workload.replicas == 2 and not _is_owned_replica_set(workload)
            replicas = 1 if is_ours else workload.replicas
            action = f"scale {workload.key} back to 1" if is_ours else f"unmark {workload.key}"
            yield Undoing(action, partial(gateway.scale, workload, replicas, {keys.SURGED: None}))
    for claim in snapshot.claims.values():
        if _is_unused_launch(claim, snapshot):
            yield Undoing(
                f"delete unused NodeClaim {claim.name}", partial(gateway.delete_claim, claim)
            )
        elif patch := _unmarking(claim, snapshot):
            act = partial(gateway.annotate_claim, claim, patch)
            yield Undoing(f"unmark NodeClaim {claim.name}", act)
    for node in snapshot.nodes.values():
        patch = _unmarking(node, snapshot)
        theirs = [taint for taint in node.taints if taint.key not in keys.OUR_TAINTS]
        taints = theirs if len(theirs) < len(node.taints) else None
        if patch or taints is not None:
            verbs = ["release"] * bool(patch) + ["untaint"] * (taints is not None)
            update = partial(gateway.update_node, node, annotations=patch, taints=taints)
            yield Undoing(f"{' and '.join(verbs)} Node {node.name}", update)


def _read(gateway: ClusterGateway) -> Snapshot:
    try:
        return gateway.snapshot()
    except ClusterForbidden:
        # The right to lift holds is enough to lift holds.
        machines = Snapshot.of([*gateway.list_nodes(), *gateway.list_claims()])
        return replace(machines, unreadable=frozenset({"Pod"}))


def _is_owned_replica_set(workload: Workload) -> bool:
    return workload.kind == "ReplicaSet" and workload.owner is not None


def _is_unused_launch(claim: NodeClaim, snapshot: Snapshot) -> bool:
    if keys.RUN not in claim.annotations or claim.deleted_at is not None:
        return False
    node = next((n for n in snapshot.nodes.values() if snapshot.claim_of(n) is claim), None)
    if node is None:
        return True
    if "Pod" in snapshot.unreadable or is_kept(node):
        return False
    return not any(pod.needs_moving for pod in snapshot.pods_on(node.name))


def _unmarking(machine: Machine, snapshot: Snapshot) -> dict[str, str | None]:
    patch = release_patch(machine, snapshot.nodepools.get(machine.nodepool))
    return patch | ({keys.RUN: None} if keys.RUN in machine.annotations else {})
