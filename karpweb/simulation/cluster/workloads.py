"""The workload controllers: they keep replica counts, roll Deployments out and run Jobs."""

import math
from collections import Counter

from msgspec.structs import replace

from karpweb.core.model.objects import Owner, Pod, Workload
from karpweb.core.model.snapshot import Snapshot
from karpweb.simulation.cluster.disruption_budgets import SimPDBs
from karpweb.simulation.cluster.kinds import deletion_cost
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.pods import Pods
from karpweb.simulation.cluster.world import SimPod, SimReplicaSet, World

EVICTED = "EvictionByEvictionAPI"
TEMPLATE_HASH = "pod-template-hash"
POD_OWNERS = ("ReplicaSet", "StatefulSet")
# A Deployment's default `maxSurge` and `maxUnavailable`.
ROLLOUT_SHARE = 0.25


def group_key(pod: Pod) -> str:
    kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
    return f"{pod.namespace}/{kind}/{name}"


class Workloads:
    def __init__(self, world: World, pods: Pods) -> None:
        self._world, self._pods = world, pods
        self.pdbs = SimPDBs(world)
        # By workload key, oldest first.
        self._revisions: dict[str, list[SimReplicaSet]] = {}
        # By the key of a Deployment that is rolling out: the replicas that it wants.
        self._rolling: dict[str, int] = {}
        pods.on_ready, pods.on_finished = self._count_ready, self._count_finished

    def adopt(self, snapshot: Snapshot) -> None:
        world = self._world
        for pod in snapshot.pods.values():
            if not pod.is_finished:
                self._pods.adopt(pod, None if pod.is_node_bound else self._group_of(pod))
        for group in world.groups.values():
            group.desired = len(group.members)
        for workload in snapshot.workloads.values():
            if (owned := self._group_for(workload)) is not None:
                owned.desired = workload.replicas
                self._await_names(owned, snapshot)
                world.event_queue.after(0, self._reconcile, owned)
        for revisions in self._revisions.values():
            revisions.sort(key=self._age_of)
        for budget in snapshot.disruption_budgets.values():
            self.pdbs.add(budget)

    def apply(self, workload: Workload) -> None:
        """Creates or replaces a workload. Only those that own pods themselves get any."""
        workload = self._world.store.put(workload)
        if (group := self._group_for(workload)) is not None:
            self._resize(group, workload.replicas)

    def scale(self, key: str, replicas: int) -> None:
        groups = self._world.groups
        if key in groups:
            self._resize(groups[key], replicas)
        elif key in self._rolling:
            self._rolling[key] = replicas
            self._continue_rollout(self._revisions[key][-1])
        elif revisions := self._revisions.get(key):
            *older, newest = [each for each in revisions if each.desired] or revisions[-1:]
            self._resize(newest, max(0, replicas - sum(each.desired for each in older)))

    def copy_annotations(self, key: str) -> None:
        """Adds a Deployment's annotations to its newest ReplicaSet, as Kubernetes does."""
        workloads = self._world.live.workloads
        for group in self._revisions.get(key, [])[-1:]:
            if (replica_set := workloads.get(group.key)) is not None:
                annotations = replica_set.annotations | workloads[key].annotations
                self._world.store.put(replica_set, annotations=annotations)

    def roll_out(self, key: str) -> None:
        """Replaces a Deployment's pods by those of a new ReplicaSet."""
        world, revisions = self._world, self._revisions[key]
        old, digest = world.live.workloads[revisions[-1].key], world.new_suffix()
        self._rolling.setdefault(key, sum(each.desired for each in revisions))
        self.apply(
            replace(
                old,
                name=f"{key.rpartition('/')[2]}-{digest}",
                uid=world.new_uid(),
                created_at=world.event_queue.now,
                replicas=0,
                template_labels=old.template_labels | {TEMPLATE_HASH: digest},
            )
        )
        self._continue_rollout(revisions[-1])

    def start_tasks(self, like: Pod, count: int) -> None:
        """Creates pods that end by themselves, after the `pods.RUNS_FOR` that `like` carries."""
        group = self._group_of(like)
        group.desired += count
        for _ in range(count):
            self._pods.create(group, like).origin = like.uid

    def end_task(self, owner: str, origin: str) -> None:
        group = self._world.groups.get(owner)
        for member in list(group.members) if group else ():
            if member.origin == origin:
                self._pods.finish(member)

    def delete(self, workload: Workload) -> None:
        if (group := self._world.groups.get(workload.key)) is not None:
            self._resize(group, 0)
            self._forget(group)
        self._world.store.delete(workload)

    def evict(self, member: SimPod, cause: TerminationCause) -> None:
        """Deletes the pod whatever its PDB says. Its controller, if any, replaces it."""
        group, pod = member.group, member.pod
        self._pods.stop(member, EVICTED)
        if group is None:
            return
        if cause in (TerminationCause.CONSOLIDATION, TerminationCause.ROTATION):
            self._world.meter.evictions[group.workload_key] += 1
        if pod.owner is None:
            self._count_finished(group)
        elif pod.owner.kind == "StatefulSet" and not member.is_gone:
            group.awaited += 1
            member.on_gone = self._succeed
        else:
            self._pods.create(group, pod).origin = member.origin

    def revisions_of(self, workload_key: str) -> list[SimReplicaSet]:
        return self._revisions.get(workload_key, [])

    def settle(self) -> None:
        """Updates the workloads' statuses. Doing so only before a read saves most of the writes."""
        groups, workloads = list(self._world.unsettled), self._world.live.workloads
        self._world.unsettled.clear()
        for group in groups:
            if group.key != group.workload_key and group.key in workloads:
                self._write_status(workloads[group.key], [group])
        for key in dict.fromkeys(group.workload_key for group in groups):
            if key in workloads and self._revisions.get(key):
                self._write_status(workloads[key], self._revisions[key])
        self.pdbs.settle(groups)

    def _write_status(self, workload: Workload, groups: list[SimReplicaSet]) -> None:
        active = [group for group in groups if group.members or group.desired] or groups[-1:]
        status = {
            "replicas": self._rolling.get(workload.key, sum(each.desired for each in active)),
            "current_replicas": sum(len(each.members) for each in active),
            "ready_replicas": sum(each.ready for each in active),
            "updated_replicas": len(active[-1].members),
            "rolling_out": len(active) > 1,
        }
        if any(getattr(workload, name) != value for name, value in status.items()):
            progressed_at = (
                self._world.event_queue.now if len(active) > 1 else workload.progressed_at
            )
            self._world.store.put(workload, progressed_at=progressed_at, **status)

    def _age_of(self, group: SimReplicaSet) -> float:
        return self._world.live.workloads.get(group.key, group.template).created_at

    def _group_of(self, pod: Pod) -> SimReplicaSet:
        world, key = self._world, group_key(pod)
        if (group := world.groups.get(key)) is None:
            group = world.groups[key] = SimReplicaSet(
                key, world.live.workload_key(pod), pod, world.kinds.of(pod)
            )
            world.groups_made += 1
            self._revisions.setdefault(group.workload_key, []).append(group)
            self.pdbs.add_group(group)
        return group

    def _group_for(self, workload: Workload) -> SimReplicaSet | None:
        if workload.kind not in POD_OWNERS:
            return None
        if workload.template is None:
            return self._world.groups.get(workload.key)
        return self._group_of(
            Pod(
                name=workload.name,
                namespace=workload.namespace,
                labels=workload.template_labels,
                annotations=workload.template_annotations,
                owner=Owner(workload.kind, workload.name, workload.uid),
                spec=workload.template,
            )
        )

    def _await_names(self, group: SimReplicaSet, snapshot: Snapshot) -> None:
        if group.owner is not None and group.owner.kind == "StatefulSet":
            for pod in snapshot.pods_of(group.workload_key):
                if pod.deleted_at is not None:
                    group.awaited += 1
                    self._world.members[pod.key].on_gone = self._succeed

    def _succeed(self, member: SimPod) -> None:
        group = member.group
        assert group is not None
        group.awaited -= 1
        if len(group.members) + group.awaited < group.desired:
            self._pods.create(group, member.pod, member.pod.name)

    def _resize(self, group: SimReplicaSet, replicas: int) -> None:
        group.desired = replicas
        self._world.unsettled[group] = None
        self._reconcile(group)

    def _reconcile(self, group: SimReplicaSet) -> None:
        for _ in range(group.desired - len(group.members) - group.awaited):
            self._pods.create(group, group.template, self._free_ordinal(group))
        if (surplus := len(group.members) - group.desired) > 0:
            for member in _first_to_go(group)[:surplus]:
                self._pods.stop(member)

    def _free_ordinal(self, group: SimReplicaSet) -> str:
        if group.owner is None or group.owner.kind != "StatefulSet":
            return ""
        index, prefix = 0, f"{group.template.namespace}/{group.owner.name}"
        while f"{prefix}-{index}" in self._world.members:
            index += 1
        return f"{group.owner.name}-{index}"

    def _count_ready(self, group: SimReplicaSet) -> None:
        self._continue_rollout(group)
        if any(guard.allowed == 1 for guard in self.pdbs.of(group)):
            self._world.budget_reopened.send()

    def _count_finished(self, group: SimReplicaSet) -> None:
        group.desired -= 1
        if not group.desired and group.key not in self._world.live.workloads:
            self._forget(group)

    def _forget(self, group: SimReplicaSet) -> None:
        del self._world.groups[group.key]
        self._revisions[group.workload_key].remove(group)
        if not self._revisions[group.workload_key]:
            del self._revisions[group.workload_key]
        self.pdbs.remove_group(group)

    def _continue_rollout(self, group: SimReplicaSet) -> None:
        if (wanted := self._rolling.get(group.workload_key)) is None:
            return
        *older, newest = self._revisions[group.workload_key]
        must_be_ready = wanted - math.floor(wanted * ROLLOUT_SHARE)
        spare = sum(each.desired for each in older) + newest.ready - must_be_ready
        for old in older:
            cut = max(0, min(spare, old.desired))
            self._resize(old, old.desired - cut)
            spare -= cut
        left = sum(each.desired for each in older)
        self._resize(newest, max(0, min(wanted, wanted + math.ceil(wanted * ROLLOUT_SHARE) - left)))
        if not left:
            del self._rolling[group.workload_key]
            for old in older:
                self._world.store.delete(self._world.live.workloads[old.key])
                self._forget(old)


def _first_to_go(group: SimReplicaSet) -> list[SimPod]:
    """Orders pods for a scale-in, as the StatefulSet or ReplicaSet controller would."""
    if group.owner is not None and group.owner.kind == "StatefulSet":
        return sorted(group.members, key=lambda m: (len(m.pod.name), m.pod.name), reverse=True)
    siblings = Counter(member.host for member in group.members)

    def rank(member: SimPod) -> tuple[bool, bool, int, int, float]:
        pod = member.pod
        crowding = siblings[member.host]
        return bool(pod.node_name), pod.ready, deletion_cost(pod), -crowding, -pod.created_at

    return sorted(group.members, key=rank)
