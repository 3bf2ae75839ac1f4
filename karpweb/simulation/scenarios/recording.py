"""Tells demand from what a cluster is seen to do, and joins recorded stretches into one.

Replica counts are read from workloads, so evictions and their replacements leave no trace. Only
pods that no ReplicaSet or StatefulSet keeps are followed one by one.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.disruption.marks import surging_run
from karpweb.core.eligibility.protection import release_patch
from karpweb.core.model import keys
from karpweb.core.model.node_class import NodeClass
from karpweb.core.model.objects import (
    ClusterObject,
    DisruptionBudget,
    Machine,
    Namespace,
    Node,
    NodePool,
    Pod,
    Volume,
    VolumeClaim,
    Workload,
)
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.simulation.cluster.workloads import POD_OWNERS, group_key
from karpweb.simulation.scenarios.demand import Apply, Demand, EndTask, Scale, StartTasks

_DECLARED = (Workload, DisruptionBudget, NodePool, NodeClass, Namespace, Volume, VolumeClaim)


class Stretch(Struct, kw_only=True, omit_defaults=True):
    """A recorded span of a cluster's demand. Stored with these field names."""

    # Where a replay can start.
    keyframe: Snapshot | None = None
    # Demand may have been missed before the keyframe.
    follows_gap: bool = False
    demand: list[Demand] = []


def _is_task(pod: ClusterObject | None) -> bool:
    return (
        isinstance(pod, Pod)
        and pod.needs_moving
        and (pod.owner is None or pod.owner.kind not in POD_OWNERS)
    )


def demand_in(changes: Iterable[Change], snapshot: Snapshot) -> Iterator[Demand]:
    """Turns watch events into demand events. `snapshot` is the cluster after the changes."""
    now = snapshot.taken_at
    for old, new in changes:
        subject = new or old
        if isinstance(subject, Pod):
            is_same = old is not None and new is not None and old.uid == new.uid
            if isinstance(old, Pod) and _is_task(old) and not (is_same and _is_task(new)):
                yield EndTask(now, group_key(old), old.uid)
            if _is_task(new) and not (is_same and _is_task(old)):
                yield StartTasks(now, subject)
        elif not isinstance(subject, _DECLARED):
            continue
        elif new is None:
            yield Apply(now, Snapshot(), Snapshot.of([subject]))
        elif old is None or _declaration(old) != _declaration(new):
            yield Apply(now, Snapshot.of([new]))
        elif isinstance(old, Workload) and isinstance(new, Workload):
            is_scaled = new.kind in POD_OWNERS and new.replicas != old.replicas
            if is_scaled and not _is_surged(new, snapshot):
                yield Scale(now, new.key, new.replicas)


def _declaration(subject: ClusterObject) -> object:
    """The object as its author wrote it, without its status or its replica count."""
    if isinstance(subject, Workload):
        return subject.uid, subject.template, subject.template_labels, subject.template_annotations
    if isinstance(subject, DisruptionBudget):
        return subject.selector, subject.expected_pods - subject.desired_healthy
    return replace(subject, resource_version="")


def _is_surged(workload: Workload, snapshot: Snapshot) -> bool:
    owner = workload.owner
    parent = owner and snapshot.workloads.get(f"{workload.namespace}/{owner.kind}/{owner.name}")
    return surging_run(parent or workload) is not None


def without_our_marks(snapshot: Snapshot) -> Snapshot:
    """Removes karpweb's marks, which belong to the policy that was in force."""
    machines: list[Machine] = [*snapshot.nodes.values(), *snapshot.claims.values()]
    changes = [Change(each, _unmarked(each, snapshot)) for each in machines]
    changes += (
        Change(pod, replace(pod, annotations=keys.without_steering_cost(pod.annotations)))
        for pod in snapshot.pods.values()
        if keys.STEERING_COST in pod.annotations
    )
    return snapshot.changed(changes)


def _unmarked(machine: Machine, snapshot: Snapshot) -> Machine:
    released = release_patch(machine, snapshot.nodepools.get(machine.nodepool))
    patched = machine.annotations | released | dict.fromkeys(keys.RUN_ANNOTATIONS)
    annotations = {key: value for key, value in patched.items() if value is not None}
    if isinstance(machine, Node):
        taints = tuple(
            each
            for each in machine.taints
            if each.key not in keys.OUR_TAINTS
            and (each.key != keys.DISRUPTED_TAINT or machine.deleted_at is not None)
        )
        return replace(machine, annotations=annotations, taints=taints)
    return replace(machine, annotations=annotations)


def joined(stretches: Iterable[Stretch]) -> tuple[Snapshot, Sequence[Demand]]:
    """Joins stretches into the first keyframe and later demand. A gap's changes come at its end."""
    upcoming = iter(stretches)
    first = next(upcoming)
    assert first.keyframe is not None
    demand, known = list(first.demand), _Known(first.keyframe)
    known.note(first.demand)
    for stretch in upcoming:
        if stretch.keyframe is not None:
            if stretch.follows_gap:
                demand += known.catch_up(stretch.keyframe)
            known = _Known(stretch.keyframe)
        known.note(stretch.demand)
        demand += stretch.demand
    return without_our_marks(first.keyframe), demand


class _Known:
    """The declared objects and the tasks that a replay has at some point."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.objects = _declared_in(snapshot)
        self.tasks = {pod.uid: pod for pod in snapshot.pods.values() if _is_task(pod)}

    def note(self, demand: Iterable[Demand]) -> None:
        for event in demand:
            if isinstance(event, StartTasks):
                self.tasks[event.like.uid] = event.like
            elif isinstance(event, EndTask):
                self.tasks.pop(event.uid, None)
            elif isinstance(event, Apply):
                self.objects |= _declared_in(event.objects)

    def catch_up(self, snapshot: Snapshot) -> Iterator[Demand]:
        now, after = snapshot.taken_at, _Known(snapshot)
        gone = (each for key, each in self.objects.items() if key not in after.objects)
        yield Apply(now, Snapshot.of(after.objects.values()), Snapshot.of(gone))
        for uid, pod in self.tasks.items():
            if uid not in after.tasks:
                yield EndTask(now, group_key(pod), uid)
        yield from (
            StartTasks(now, pod) for uid, pod in after.tasks.items() if uid not in self.tasks
        )


def _declared_in(snapshot: Snapshot) -> dict[tuple[type, str], ClusterObject]:
    return {(type(it), it.key): it for it in snapshot.objects() if isinstance(it, _DECLARED)}
