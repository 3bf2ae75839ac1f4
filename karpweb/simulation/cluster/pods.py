"""The scheduler and the kubelets: pods are bound, start, finish and stop."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.simulation.cluster.events import DebouncedEvent
from karpweb.simulation.cluster.kinds import PodKind
from karpweb.simulation.cluster.world import SimNode, SimPod, SimReplicaSet, World

# On a pod that ends by itself: how many seconds it runs once it is Ready.
RUNS_FOR = "simulation.karpweb.io/runs-for"


class Pods:
    """Creates, schedules, starts and stops the simulated pods."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._retry = DebouncedEvent(world.event_queue, self._schedule_unbound)
        world.room_freed.connect(self.retry_soon)
        self.choose_node: Callable[[Pod], str | None] = world.fit.likely_node
        self.on_ready: Callable[[SimReplicaSet], None] = lambda group: None
        self.on_finished: Callable[[SimReplicaSet], None] = lambda group: None

    def adopt(self, pod: Pod, group: SimReplicaSet | None) -> None:
        """Takes over a pod of the first snapshot. One that runs but is not Ready stays so."""
        world, timings = self._world, self._world.timings
        member = world.members[pod.key] = SimPod(pod, world.kinds.of(pod), group)
        if (host := world.hosts.get(pod.node_name)) is not None:
            self._put_on_node(member, host)
            if group:
                host.last_pod_event_at = max(host.last_pod_event_at, pod.created_at)
        if pod.deleted_at is not None:
            world.event_queue.at(pod.deleted_at + timings.pod_stop_seconds, self.remove, member)
            return
        if group is not None:
            group.members[member] = None
            group.ready += pod.ready
        ready_at = (pod.started_at or pod.created_at) + timings.pod_start_seconds
        if not pod.node_name:
            if group is not None:
                self._queue(member)
                self._retry.schedule_in(0)
        elif pod.phase == "Pending":
            world.event_queue.at(ready_at, self._start, member)
        elif RUNS_FOR in pod.annotations:
            world.event_queue.at(ready_at + float(pod.annotations[RUNS_FOR]), self.finish, member)

    def create(self, group: SimReplicaSet, like: Pod, name: str = "") -> SimPod:
        world = self._world
        pod = self._newborn(like, name)
        kind = group.kind if like is group.template else world.kinds.of(pod)
        member = world.members[pod.key] = SimPod(pod, kind, group)
        group.members[member] = None
        world.unsettled[group] = None
        if not self._bind(member):
            self._queue(member)
            self._mark_unschedulable(member)
        return member

    def create_daemon(self, like: Pod, host: SimNode) -> None:
        world = self._world
        pod = world.store.put(
            self._newborn(like),
            node_name=host.name,
            phase="Running",
            ready=True,
            started_at=world.event_queue.now,
        )
        member = world.members[pod.key] = SimPod(pod, world.kinds.of(pod), None)
        self._put_on_node(member, host)
        world.fit.add_pod(pod, host.name)

    def stop(self, member: SimPod, reason: str = "") -> None:
        """Deletes the pod gracefully. `reason` is that of its DisruptionTarget condition."""
        world = self._world
        self._leave_group(member)
        self._update(
            member, deleted_at=world.event_queue.now, ready=False, disruption_reason=reason
        )
        if member.host is None:
            self.remove(member)
            return
        member.host.drop_movable(member)
        # No spread counts it now, the scheduler's default ones included.
        world.fit.add_pod(member.pod, member.host.name)
        member.host.last_pod_event_at = world.event_queue.now
        world.event_queue.after(world.timings.pod_stop_seconds, self.remove, member)

    def remove(self, member: SimPod) -> None:
        if member.is_gone:
            return
        self._world.store.delete(member.pod)
        self.forget(member)
        if member.on_gone is not None:
            member.on_gone(member)

    def forget(self, member: SimPod) -> None:
        world, host = self._world, member.host
        self._leave_group(member)
        member.is_gone = True
        del world.members[member.pod.key]
        if member in world.unbound:
            del world.unbound[member]
            world.meter.count_unbound(-1, world.event_queue.now)
        if host is not None:
            del host.members[member]
            host.drop_movable(member)
            host.take_room(member.kind, -1)
            world.fit.remove_pod(member.pod)
            world.room_freed.send()

    def retry_soon(self) -> None:
        if self._world.unbound:
            self._retry.schedule_in(0)

    def catch_up(self) -> None:
        """Runs a pending scheduling pass now, so that it uses room freed in this instant."""
        if self._retry.is_scheduled:
            self._schedule_unbound()

    def _newborn(self, like: Pod, name: str = "") -> Pod:
        return replace(
            like,
            name=name or f"{(like.owner or like).name}-{self._world.new_suffix()}",
            annotations=keys.without_steering_cost(like.annotations),
            uid=self._world.new_uid(),
            created_at=self._world.event_queue.now,
            deleted_at=None,
            node_name="",
            phase="Pending",
            ready=False,
            started_at=None,
            unschedulable_since=None,
            nominated_node="",
            disruption_reason="",
        )

    def _update(self, member: SimPod, **fields: Any) -> None:
        member.pod = self._world.store.put(member.pod, **fields)

    def _queue(self, member: SimPod) -> None:
        self._world.unbound[member] = None
        self._world.meter.count_unbound(1, self._world.event_queue.now)

    def _mark_unschedulable(self, member: SimPod) -> None:
        if member.pod.unschedulable_since is None:
            self._update(member, unschedulable_since=self._world.event_queue.now)
        self._world.room_wanted.send()

    def _schedule_unbound(self) -> None:
        world = self._world
        refused: set[PodKind] = set()
        for member in sorted(world.unbound, key=lambda each: -each.pod.spec.priority):
            if member.kind not in refused and self._bind(member):
                del world.unbound[member]
                world.meter.count_unbound(-1, world.event_queue.now)
            else:
                refused.add(member.kind)
                self._mark_unschedulable(member)

    def _bind(self, member: SimPod) -> bool:
        world = self._world
        if (name := self.choose_node(member.pod)) is None:
            return False
        host, now = world.hosts[name], world.event_queue.now
        self._update(member, node_name=name, started_at=now, unschedulable_since=None)
        self._put_on_node(member, host)
        host.last_pod_event_at = now
        world.fit.add_pod(member.pod, name)
        world.event_queue.after(world.timings.pod_start_seconds, self._start, member)
        return True

    def _put_on_node(self, member: SimPod, host: SimNode) -> None:
        member.host = host
        host.members[member] = None
        host.take_room(member.kind, 1)
        if member.group is not None and member.pod.deleted_at is None:
            host.add_movable(member)

    def _start(self, member: SimPod) -> None:
        world, group = self._world, member.group
        if member.is_gone or member.pod.deleted_at is not None:
            return
        self._update(member, phase="Running", ready=True)
        if group is None:
            return
        group.ready += 1
        world.unsettled[group] = None
        if (seconds := member.pod.annotations.get(RUNS_FOR)) is not None:
            world.event_queue.after(float(seconds), self.finish, member)
        self.on_ready(group)

    def finish(self, member: SimPod) -> None:
        if member.is_gone or member.pod.deleted_at is not None:
            return
        self._leave_group(member)
        self._update(member, phase="Succeeded", ready=False)
        if member.host is not None:
            member.host.last_pod_event_at = self._world.event_queue.now
        self.remove(member)
        if member.group is not None:
            self.on_finished(member.group)

    def _leave_group(self, member: SimPod) -> None:
        group = member.group
        if group is not None and member in group.members:
            del group.members[member]
            group.ready -= member.pod.ready
            self._world.unsettled[group] = None
