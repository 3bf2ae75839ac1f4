"""Karpenter's provisioner: buys nodes for Unschedulable pods and for those of deleting nodes."""

from collections.abc import Iterable

from karpweb.simulation.cluster.events import DebouncedEvent
from karpweb.simulation.cluster.pods import Pods
from karpweb.simulation.cluster.provisioning.machines import Machines, new_claim
from karpweb.simulation.cluster.provisioning.packing import (
    Outlook,
    Purchase,
    SchedulingSimulation,
    batch_of,
)
from karpweb.simulation.cluster.provisioning.topology import Rules
from karpweb.simulation.cluster.world import SimNode, SimPod, World

BATCH_SECONDS = 2.0
RETRY_SECONDS = 10.0
# Pods that nothing can be bought for would otherwise dominate the running time.
HOPELESS_RETRY_SECONDS = 120.0
NOMINATION_SECONDS = 20.0


class Provisioner:
    def __init__(self, world: World, machines: Machines, pods: Pods) -> None:
        self._world, self._machines, self._pods = world, machines, pods
        self._rules = Rules(world)
        self._batch = DebouncedEvent(world.event_queue, self._provision)
        self._retry = DebouncedEvent(world.event_queue, self._provision)
        world.room_wanted.connect(self.wake)

    def wake(self) -> None:
        world = self._world
        first = next(iter(world.unbound), None)
        since = first.pod.unschedulable_since if first else None
        # A cluster rebuilt from its snapshot must not start the batch afresh.
        is_overdue = since is not None and not self._retry.is_scheduled
        waited = world.event_queue.now - since if since is not None and is_overdue else 0.0
        self._batch.schedule_in(max(0.0, BATCH_SECONDS - waited))

    def outlook(self, hosts: list[SimNode] | None = None) -> Outlook:
        hosts = self.staying() if hosts is None else hosts
        return Outlook(self._world, self._machines.supply, self._rules, hosts)

    def staying(self) -> list[SimNode]:
        hosts = self._world.hosts.values()
        return [host for host in hosts if not (host.leaving or host.is_marked)]

    def displaced(self) -> list[SimPod]:
        """The pods of nodes on their way out."""
        going = (host for host in self._world.hosts.values() if host.leaving or host.is_marked)
        return [member for host in going for member in host.movable]

    def nominate(self, hosts: Iterable[SimNode]) -> None:
        """Protects nodes from consolidation while pods are on their way to them."""
        for host in hosts:
            host.nominated_until = self._world.event_queue.now + NOMINATION_SECONDS

    def buy(self, purchase: Purchase) -> SimNode | None:
        market, pool = purchase.market, purchase.market.pool
        if not (shapes := self._machines.supply.within_limits(market, purchase.shapes)):
            return None
        name = f"{pool.name}-{self._world.new_suffix()}"
        claim = new_claim(pool, name, pool.template_labels, pool.template_annotations)
        return self._machines.launch(claim, market, shapes)

    def _provision(self) -> None:
        world = self._world
        self._pods.catch_up()
        displaced = self.displaced()
        if not (world.unbound or displaced):
            return
        is_hopeful = self._machines.has_unlaunched_claim() or self._make_room(displaced)
        self._retry.schedule_in(RETRY_SECONDS if is_hopeful else HOPELESS_RETRY_SECONDS)

    def _make_room(self, displaced: list[SimPod]) -> bool:
        world, outlook = self._world, self.outlook()
        trial = SchedulingSimulation(outlook)
        refused = {member.kind for member in world.unbound}
        for kind, count in batch_of([*world.unbound, *displaced]):
            hosts = outlook.hosts_for(kind)
            if kind in refused and not any(member.kind is kind for member in displaced):
                # The scheduler knows more rules than we do here, and has refused the running nodes.
                hosts = [host for host in hosts if not host.is_initialized]
            trial.place(kind, count, hosts)
        self.nominate(trial.hosts())
        for purchase in trial.purchases:
            if self.buy(purchase) is not None:
                world.meter.count_shortage(purchase.market.pool.name, world.event_queue.now)
        return bool(trial.placed)
