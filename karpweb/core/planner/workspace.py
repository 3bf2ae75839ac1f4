"""Everything that a search works on. All of its changes go through the journal."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from karpweb.core import keys
from karpweb.core.budgets import is_leaving
from karpweb.core.catalog import Catalog
from karpweb.core.clearance import Clearance
from karpweb.core.durations import format_time
from karpweb.core.fit import unmodelled
from karpweb.core.fit.following import FitFollower
from karpweb.core.fit.model import Host, Shape
from karpweb.core.gates import codes
from karpweb.core.objects import Node, Pod
from karpweb.core.planner.buying import Buyer
from karpweb.core.planner.economics import eviction_usd, per_hour, removal_usd
from karpweb.core.planner.floor import Floor, Journal
from karpweb.core.planner.ledger import open_ledger
from karpweb.core.planner.outcomes import NewNode, Purchase, Taken
from karpweb.core.planner.packing import Yard
from karpweb.core.planner.shop import Shop, typical_rates
from karpweb.core.planner.soft import comfort_of
from karpweb.core.planner.sources import Mover, Source, demand_of
from karpweb.core.planner.supply.market import market_of
from karpweb.core.policy import DEFAULT_POLICY, Policies, SoftRules
from karpweb.core.shares import ordinal_slot
from karpweb.core.snapshot import Snapshot

# Larger than any score of how well a pod fills a node.
_RELUCTANCE_PER_RANK = 100.0
_WAITS, SOON_SECONDS = (codes.EMPTY_AFTER, codes.MIN_NODE_AGE), 15 * 60


class Models:
    """The scheduler's models that a plan works on. Kept for the next plan, they save building."""

    def __init__(self) -> None:
        self.for_search, self.for_rehearsal = FitFollower(), FitFollower()


class Pool:
    def __init__(self, name: str, work: "Workspace") -> None:
        self.name = name
        self.nodepool = work.snapshot.nodepools.get(name)
        self.policy = work.policies.get(name, DEFAULT_POLICY)
        self.headroom = self.policy.headroom_percent / 100
        self.ledger = open_ledger(name, self.nodepool, work.snapshot, work.clearance)
        self._work = work

    @cached_property
    def shop(self) -> Shop | None:
        """None if the pool can launch nothing."""
        pool, work = self.nodepool, self._work
        if pool is None or not pool.ready or pool.deleted_at or pool.replicas is not None:
            return None
        if not work.catalog.offerings:
            return None
        market = market_of(pool, work.snapshot, work.catalog)
        return Shop(market, pool, self.policy, work.catalog, work.clearance.now)

    def worth_of(self, demand: Mapping[str, int]) -> float:
        """About the least that it costs an hour on new nodes, reservations aside."""
        return sum(self.rates.get(name, 0.0) * amount for name, amount in demand.items())

    @cached_property
    def rates(self) -> dict[str, float]:
        """USD an hour for a unit of each resource."""
        own = [source for source in self._work.candidates if source.nodepool == self.name]
        demand = demand_of([mover for source in own for mover in source.movers])
        return self.shop.rates(demand) if self.shop else typical_rates()


class Workspace:
    def __init__(
        self,
        snapshot: Snapshot,
        catalog: Catalog,
        policies: Policies,
        clearance: Clearance,
        candidates: Sequence[Node],
        models: Models | None = None,
    ) -> None:
        self.models = models or Models()
        self.snapshot, self.catalog = snapshot, catalog
        self.policies, self.clearance = policies, clearance
        self.journal = Journal()
        self.steps: list[Taken] = []
        self.new_nodes: dict[Purchase | Host, NewNode] = {}
        # Hosts that have received a pod, and so must stay.
        self.receivers: dict[Host, Mover] = {}
        self.removed: dict[Host, Source] = {}
        self.reservation_slots = {
            name: each.available or 0 for name, each in catalog.reservations.items()
        }
        self._pools: dict[str, Pool] = {}
        self._sources: dict[Host, Source] = {}
        self._bare_yards: dict[Hashable, Yard] = {}
        self._planned_pools = {node.nodepool for node in candidates}
        self.floor = self.new_floor(self.models.for_search)
        sources = [self.source_of(self.floor.fit.hosts[node.name]) for node in candidates]
        # The best to remove comes first, and is the last to be given pods.
        self.candidates = sorted(sources, key=self._rank)
        for rank, source in enumerate(reversed(self.candidates), start=1):
            self.floor.reluctance[self.floor.slots[source.host]] = rank * _RELUCTANCE_PER_RANK
        self.waiting: list[tuple[Pod, str]] = []
        # Hosts whose room a pod needs that is pending, restarting, or on a node that is leaving.
        self.awaited = self._restarting_pods() | self._seat_waiting_pods()

    def pool(self, name: str) -> Pool:
        if name not in self._pools:
            self._pools[name] = Pool(name, self)
        return self._pools[name]

    def is_free(self, source: Source) -> bool:
        """Whether a step could still remove it."""
        host = source.host
        return not (host in self.removed or host in self.receivers or host in self.awaited)

    @cached_property
    def has_soft_taints(self) -> bool:
        hosts = self.floor.hosts
        return any(taint.effect == "PreferNoSchedule" for host in hosts for taint in host.taints)

    def new_floor(self, model: FitFollower) -> Floor:
        """All that was done on the model's last floor must have been rewound."""
        fit = model.fit_of(self.snapshot)
        for node in self.snapshot.nodes.values():
            if node.taints and node.nodepool in self._planned_pools:
                others = tuple(taint for taint in node.taints if taint.key not in keys.OUR_TAINTS)
                if others != node.taints:
                    fit.update_node(replace(node, taints=others))
        return Floor(fit, self.journal, lambda host: host.name in self._destinations)

    def source_of(self, host: Host) -> Source:
        if host not in self._sources:
            self._sources[host] = self._new_source(host)
        return self._sources[host]

    def yard(
        self, pool: Pool, sources: Sequence[Source], movers: Iterable[Mover], hosts: Sequence[Host]
    ) -> tuple[Yard, Buyer]:
        """For packing pods of the sources onto the hosts and onto what the pool may launch."""
        shop, blueprints = pool.shop, []
        if shop:
            replacing = [source.offering for source in sources if source.offering]
            among = shop.eligible(replacing) & shop.within(pool.ledger.below_limits)
            blueprints = shop.kinds_for(movers, among)
            if shop.market.min_values and any(it.min_values != 1 for it in shop.market.min_values):
                # A claim for one reservation has no variety.
                blueprints = [each for each in blueprints if not each.offering.reservation_id]
        launch_per_hour = per_hour(pool.policy.launch_cost_usd, pool.policy)
        key = (pool, *blueprints)
        yard = None if hosts else self._bare_yards.get(key)
        if yard is None:
            yard = Yard(self.floor, hosts, shop, blueprints, launch_per_hour)
            if not hosts:
                self._bare_yards[key] = yard
        return yard, Buyer(yard.kinds, pool.rates, self.reservation_slots)

    def _new_source(self, host: Host) -> Source:
        node, pool = host.node, self.pool(host.node.nodepool)
        respects = pool.policy.soft_rules == SoftRules.RESPECT
        movers, traits = [], {}
        for pod in self.snapshot.pods_on(host.name):
            if pod.needs_moving:
                key = pod.key
                shape = host.pods[key]
                if shape not in traits:
                    comfort = comfort_of(shape, host) if respects else None
                    traits[shape] = self.floor.size_of(shape), comfort
                size, comfort = traits[shape]
                price = eviction_usd(pod, pool.policy)
                movers.append(Mover(pod, key, shape, host, size, price, comfort))
        movers.sort(key=attrgetter("key"))
        limits = pool.ledger.workload_evictions
        workloads = (self.snapshot.workload_key(mover.pod) for mover in movers if limits)
        return Source(
            host=host,
            nodepool=pool.name,
            offering=self.catalog.offering_of(node),
            usd_per_hour=self.catalog.saving_of(node),
            movers=movers,
            drain_usd=removal_usd(node) + sum(mover.eviction_usd for mover in movers),
            limited=Counter(workload for workload in workloads if workload in limits),
        )

    def _rank(self, source: Source) -> tuple[float, float, str]:
        """By what each eviction saves. Without a price, a node is worth as much as it is large."""
        price = source.usd_per_hour
        if price is None:
            allocatable = source.host.node.allocatable
            price = sum(rate * allocatable.get(name, 0) for name, rate in typical_rates().items())
        gain = price - per_hour(source.drain_usd, self.pool(source.nodepool).policy)
        load = sum(mover.size for mover in source.movers)
        return -gain / (len(source.movers) + 0.01), load, source.name

    @cached_property
    def _destinations(self) -> set[str]:
        return {name for name, node in self.snapshot.nodes.items() if self._is_destination(node)}

    def _is_destination(self, node: Node) -> bool:
        claim = self.snapshot.claim_of(node)
        return (
            node.ready
            and not node.unschedulable
            and (node.is_initialized or not node.nodepool)
            and not is_leaving(node, self.snapshot)
            and not (claim and "Drifted" in claim.conditions)
            and not self._is_empty_and_waiting(node)
        )

    def _is_empty_and_waiting(self, node: Node) -> bool:
        """It will soon go for nothing, so evicting pods to fill it would buy nothing."""
        blockers = self.clearance.blockers.get(node.name)
        if not blockers or any(each.code not in _WAITS for each in blockers):
            return False
        soon = format_time(self.clearance.now + SOON_SECONDS)
        return (
            all(each.clears_at is not None and each.clears_at <= soon for each in blockers)
            and not self.snapshot.pods_on("")
            and not any(pod.needs_moving for pod in self.snapshot.pods_on(node.name))
        )

    def _restarting_pods(self) -> dict[Host, Pod]:
        """No pending pod stands for a StatefulSet's terminating one, so its node looks free."""
        return {
            source.host: pod
            for source in self.candidates
            for pod in self.snapshot.pods_on(source.name)
            if pod.deleted_at is not None and _comes_back(pod, self.snapshot)
        }

    def _seat_waiting_pods(self) -> dict[Host, Pod]:
        floor, snapshot = self.floor, self.snapshot
        waiting = [
            pod
            for pod in snapshot.pods_on("")
            if pod.needs_moving and not (pod.unschedulable_since and unmodelled(pod, snapshot))
        ]
        for node in snapshot.nodes.values():
            if is_leaving(node, snapshot):
                waiting += (it for it in snapshot.pods_on(node.name) if _comes_back(it, snapshot))
        shapes = {pod.key: floor.fit.shape_of(pod) for pod in waiting}
        waiting.sort(key=lambda it: (not it.nominated_node, -floor.size_of(shapes[it.key]), it.key))
        awaited: dict[Host, Pod] = {}
        homeless: set[Shape] = set()
        for pod in waiting:
            shape, mark = shapes[pod.key], self.journal.mark()
            if pod.node_name:
                floor.lift(pod.key)
            host = floor.fit.hosts.get(pod.nominated_node)
            if host is None and shape not in homeless:
                host = next(floor.tightest(shape), None)
            if host is None:
                # Karpenter will launch a node for it.
                homeless.add(shape)
                self.journal.rewind(mark)
                continue
            floor.seat(pod.key, shape, host)
            floor.settle(host)
            awaited.setdefault(host, pod)
            self.waiting.append((pod, host.name))
        return awaited


def _comes_back(pod: Pod, snapshot: Snapshot) -> bool:
    """A StatefulSet replaces a pod only once it is gone; other controllers have done so already."""
    if pod.needs_moving or pod.owner is None or pod.owner.kind != "StatefulSet":
        return pod.needs_moving
    owner = snapshot.workload_of(pod)
    return owner is None or (ordinal_slot(pod.name, owner) or 0) < owner.replicas
