"""Which of karpweb's marks should be on a cluster, and the writes that make it so.

A mark is a hold, a taint, a surge, or the annotation on a NodeClaim that a run launched or is
deleting. All but holds carry a run's id: they are that run's to manage while it is active, and go
when it is not. The observer, the end of a run and `karpweb release` all remove marks here.
Steering's marks belong to no run, and are in `steering`.
"""

import math
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from karpweb.core.disruption import taints
from karpweb.core.disruption.actions import (
    AnnotateClaim,
    DeleteUnusedClaim,
    Scale,
    UpdateNode,
    Write,
    is_in_use,
)
from karpweb.core.disruption.holds import HoldRules, holdable, machines_to_hold
from karpweb.core.disruption.steering.steerer import SteeringInputs
from karpweb.core.eligibility.protection import hold_patch, release_patch
from karpweb.core.model import keys
from karpweb.core.model.gateway import AnnotationPatch, ClusterGateway
from karpweb.core.model.objects import Machine, Node, NodeClaim, Pod, Taint, Workload
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.durations import format_time

MachineId = tuple[type[Machine], str]


class MarkInputs(Struct, frozen=True, kw_only=True):
    """What karpweb is doing in a cluster. The default is nothing at all."""

    holds: HoldRules = HoldRules()
    active_runs: frozenset[str] = frozenset()
    # Ended runs that are known to have scaled back all that they surged.
    runs_without_surges: frozenset[str] = frozenset()
    # False for an installation that has only ever observed. The marks are then someone else's, and
    # it lifts only the taints, which keep pods off nodes. At worst that cancels the other's run.
    has_acted: bool = True
    # False while the snapshot or these inputs are stale or partly unreadable.
    is_complete: bool = True
    # None leaves steering's marks as they are.
    steering: SteeringInputs | None = None


class WantedMarks(Struct, frozen=True, kw_only=True):
    hold: frozenset[MachineId] = frozenset()
    release: frozenset[MachineId] = frozenset()
    # The runs whose marks must go.
    ended_runs: frozenset[str] = frozenset()
    runs_without_surges: frozenset[str] = frozenset()
    # Leaves those runs' launches, surges and annotations for now.
    only_taints: bool = False


class MarkChange(NamedTuple):
    """Writes to make in order. If one fails, the rest must not be made."""

    subject: Machine | Workload | Pod
    description: str
    writes: tuple[Write, ...]
    # It puts a hold on; it takes one off.
    holds: bool = False
    releases: bool = False
    # It taints or deletes a node that a run launched and did not use.
    removes_launch: bool = False

    def apply(self, gateway: ClusterGateway) -> bool:
        """Returns False if a node turned out to be in use, and so was not deleted."""
        return all(write.apply(gateway) is not False for write in self.writes)


def id_of(machine: Machine) -> MachineId:
    return type(machine), machine.name


def wanted_marks(snapshot: Snapshot, inputs: MarkInputs) -> WantedMarks:
    """On incomplete state it may add holds, and removes nothing."""
    ended = runs_with_marks(snapshot) - inputs.active_runs if inputs.is_complete else frozenset()
    if not inputs.has_acted:
        return WantedMarks(ended_runs=ended, only_taints=True)
    launched = (each for each in holdable(snapshot) if _run_of(each) not in {None, *ended})
    hold = frozenset(map(id_of, (*machines_to_hold(snapshot, inputs.holds), *launched)))
    machines = (*snapshot.claims.values(), *snapshot.nodes.values()) if inputs.is_complete else ()
    return WantedMarks(
        hold=hold,
        release=frozenset(id_of(it) for it in machines if keys.HELD in it.annotations) - hold,
        ended_runs=ended,
        runs_without_surges=inputs.runs_without_surges,
    )


def runs_with_marks(snapshot: Snapshot) -> frozenset[str]:
    """The ids in the cluster's marks, but for those on nodes that are being deleted."""
    ids: set[str | None] = set(map(surging_run, snapshot.workloads.values()))
    for claim, node in _machines(snapshot):
        ids.update(map(claim.annotations.get, keys.RUN_ANNOTATIONS) if claim else ())
        if node is not None:
            ids.update([_run_of(node), *(taint.value for taint in taints.ours_on(node))])
    return frozenset(each for each in ids if each is not None)


def mark_changes(snapshot: Snapshot, wanted: WantedMarks, now: float) -> list[MarkChange]:
    """New holds come first. Karpenter is let go last, when the nodes take pods again."""
    undone = frozenset() if wanted.only_taints else wanted.ended_runs
    changes = [
        _scale_back(workload, wanted)
        for workload in (snapshot.workloads.values() if undone else ())
        if surging_run(workload) in undone
    ]
    for claim, node in _machines(snapshot):
        if claim and _run_of(claim) in undone and _is_unused(node, snapshot):
            changes += _remove_launch(claim, node, wanted, now)
        elif not (claim and _run_of(claim) in wanted.ended_runs - undone):
            changes += _update(claim, node, snapshot, wanted)
    return sorted(changes, key=lambda change: (not change.holds, change.releases))


def surging_run(workload: Workload) -> str | None:
    """The id of the run that surged the workload.

    The mark is a label, because Kubernetes copies a Deployment's annotations to its ReplicaSet and
    never removes them. The first release used an annotation, and such a copy means nothing.
    """
    if workload.kind != "Deployment":
        return None
    return workload.labels.get(keys.SURGED, workload.annotations.get(keys.SURGED))


def undo_surge(workload: Workload, *, is_scaled_back: bool = False) -> Scale:
    """Any number of replicas but two is somebody's decision, made since, and stays."""
    # `kubectl rollout undo` brings an old ReplicaSet's copy of the annotation back.
    is_copy = is_scaled_back and keys.SURGED not in workload.labels
    return Scale(workload, 1 if workload.replicas == 2 and not is_copy else workload.replicas, None)


def _scale_back(workload: Workload, wanted: WantedMarks) -> MarkChange:
    scale = undo_surge(workload, is_scaled_back=surging_run(workload) in wanted.runs_without_surges)
    key, is_scaled = workload.key, scale.replicas != workload.replicas
    return MarkChange(
        workload, f"scale {key} back to 1" if is_scaled else f"unmark {key}", (scale,)
    )


def _machines(snapshot: Snapshot) -> Iterator[tuple[NodeClaim | None, Node | None]]:
    """Each NodeClaim with its Node, and those that have none, unless one is being deleted."""
    paired = set()
    for node in snapshot.nodes.values():
        if (claim := snapshot.claim_of(node)) is not None:
            paired.add(claim.name)
        if node.deleted_at is None and (claim is None or claim.deleted_at is None):
            yield claim, node
    for claim in snapshot.claims.values():
        if claim.name not in paired and claim.deleted_at is None:
            yield claim, None


def _run_of(machine: Machine) -> str | None:
    return machine.annotations.get(keys.RUN)


def _is_unused(node: Node | None, snapshot: Snapshot) -> bool:
    if node is None:
        return True
    return "Pod" not in snapshot.unreadable and not is_in_use(node, snapshot.pods_on(node.name))


def _remove_launch(
    claim: NodeClaim, node: Node | None, wanted: WantedMarks, now: float
) -> list[MarkChange]:
    """Taints the node, and deletes the claim once no pod can still be on its way there."""
    run_id = claim.annotations[keys.RUN]
    if node is not None:
        ours = taints.ours_on(node)
        if any(taint.value not in wanted.ended_runs for taint in ours):
            return []
        if not taints.is_closed_by(node, run_id):
            taint = taints.no_schedule(run_id, format_time(math.ceil(now)))
            update = UpdateNode(node, taints=taints.taints_with(node, taint))
            description = f"taint Node {node.name}, to delete unused NodeClaim {claim.name}"
            return [MarkChange(claim, description, (update,), removes_launch=True)]
        times = (datetime.fromisoformat(it.time_added).timestamp() for it in ours if it.time_added)
        if any(abs(now - added) < taints.SETTLE_SECONDS for added in times):
            return []
    deletion = DeleteUnusedClaim(claim, node.name if node else "")
    description = f"delete unused NodeClaim {claim.name}"
    return [MarkChange(claim, description, (deletion,), removes_launch=True)]


def _update(
    claim: NodeClaim | None, node: Node | None, snapshot: Snapshot, wanted: WantedMarks
) -> list[MarkChange]:
    changes = []
    if claim is not None and (patch := _annotation_patch(claim, snapshot, wanted)):
        verb = "hold" if patch.get(keys.HELD) else "unmark"
        description = f"{verb} NodeClaim {claim.name}"
        changes.append(_patching(claim, description, patch, AnnotateClaim(claim, patch)))
    if node is None:
        return changes
    patch = _annotation_patch(node, snapshot, wanted)
    kept = _without_taints_of(node, wanted.ended_runs)
    if not patch and kept is None:
        return changes
    verbs = ["hold" if patch.get(keys.HELD) else "release"] if patch else []
    description = f"{' and '.join(verbs + ['untaint'] * (kept is not None))} Node {node.name}"
    # See DeleteClaim: the claim's mark must be gone before the node may take pods.
    first = changes.pop().writes if changes and kept is not None else ()
    return [*changes, _patching(node, description, patch, *first, UpdateNode(node, patch, kept))]


def _annotation_patch(
    machine: Machine, snapshot: Snapshot, wanted: WantedMarks
) -> dict[str, str | None]:
    ours = (keys.REMOVING,) if wanted.only_taints else keys.RUN_ANNOTATIONS
    patch: dict[str, str | None] = {
        key: None for key in ours if machine.annotations.get(key) in wanted.ended_runs
    }
    if id_of(machine) in wanted.hold:
        return patch | hold_patch(machine)
    if id_of(machine) in wanted.release:
        return patch | release_patch(machine, snapshot.nodepools.get(machine.nodepool))
    return patch


def _without_taints_of(node: Node, run_ids: Collection[str]) -> tuple[Taint, ...] | None:
    """None if the node has none of those runs' taints."""
    if not (gone := [taint for taint in taints.ours_on(node) if taint.value in run_ids]):
        return None
    return tuple(taint for taint in node.taints if taint not in gone)


def _patching(
    machine: Machine, description: str, patch: AnnotationPatch, *writes: Write
) -> MarkChange:
    holds = patch.get(keys.HELD) is not None
    return MarkChange(machine, description, writes, holds, keys.HELD in patch and not holds)
