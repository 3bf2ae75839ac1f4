"""What each NodePool can launch just now."""

from collections import Counter

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.gateway import ClaimRequest
from karpweb.core.model.objects import Node
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.simulation.cluster.provisioning.instance_types import SimInstanceTypes
from karpweb.simulation.cluster.world import World


class Supply:
    """Each NodePool's instance types, and the reservations' free slots."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._markets: dict[str, SimInstanceTypes] = {}
        self._catalog: Catalog | None = world.catalog
        # By instance type and zone: reserved slots taken since the start, less those freed.
        self._slots_taken: Counter[tuple[str, str]] = Counter()

    def market(self, nodepool: str) -> SimInstanceTypes | None:
        world = self._world
        if (pool := world.live.nodepools.get(nodepool)) is None:
            return None
        if nodepool not in self._markets or self._markets[nodepool].pool is not pool:
            # Reservations that are full now may have a slot later.
            offerings = (_with_slots(each, 1) for each in world.catalog.offerings)
            catalog = replace(world.catalog, offerings=tuple(offerings))
            self._markets[nodepool] = SimInstanceTypes(
                pool, world.store.snapshot(world.event_queue.now), catalog
            )
        return self._markets[nodepool]

    def shapes_for(self, request: ClaimRequest) -> tuple[SimInstanceTypes | None, int]:
        """What a NodeClaim may launch. Its requirements win over its NodePool's."""
        if (market := self.market(request.pool.name)) is None:
            return None, 0
        if not market.allowed_by(request.requirements):
            pool = replace(market.pool, requirements=request.requirements)
            snapshot = self._world.store.snapshot(self._world.event_queue.now)
            market = SimInstanceTypes(pool, snapshot, self.catalog())
        shapes = market.allowed_by(request.requirements)
        for name, amount in request.requests.items():
            shapes &= market.allocating(name, amount)
        return market, shapes

    def in_stock(self, market: SimInstanceTypes) -> int:
        """All shapes but those of full reservations."""
        shapes = market.everything
        reserved = market.of_capacity_type(keys.RESERVED)
        while reserved:
            bit = reserved & -reserved
            offering = self.catalog().offering_of(next(market.each(bit)).node)
            if offering is None or not offering.available:
                shapes ^= bit
            reserved ^= bit
        return shapes

    def within_limits(self, market: SimInstanceTypes, shapes: int) -> int:
        if not market.pool.limits:
            return shapes
        used: Counter[str] = Counter()
        for host in self._world.hosts.values():
            if host.nodepool == market.pool.name and host.leaving is None:
                used.update({**host.node.capacity, "nodes": 1})
        return shapes & market.where(
            lambda shape: all(
                used[name] + (1 if name == "nodes" else shape.node.capacity.get(name, 0)) <= limit
                for name, limit in market.pool.limits.items()
            )
        )

    def count(self, node: Node, change: int) -> None:
        if node.capacity_type == keys.RESERVED:
            self._slots_taken[node.instance_type, node.zone] += change
            self._catalog = None

    def catalog(self) -> Catalog:
        """The catalog, with the reservations' free slots as they are now."""
        if self._catalog is None:
            first = self._world.catalog
            offerings = (
                _with_slots(each, -self._slots_taken[each.instance_type, each.zone])
                for each in first.offerings
            )
            self._catalog = replace(first, offerings=tuple(offerings))
        return self._catalog


def _with_slots(offering: Offering, more: int) -> Offering:
    if offering.capacity_type != keys.RESERVED:
        return offering
    return replace(offering, available=max(0, (offering.available or 0) + more))
