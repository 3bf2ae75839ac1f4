"""Spares the gates and the planner the nodes whose removal cannot pay, which most cannot."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from karpweb.core.plan import Blocker
from karpweb.core.planner.context import SOON_SECONDS
from karpweb.core.planner.economics import eviction_usd, per_hour
from karpweb.core.planner.outcomes import Cause
from karpweb.core.policy import MINUTE, Policy
from karpweb.simulation.cluster import SimulatedCluster
from karpweb.simulation.market import Market
from karpweb.simulation.overflow import Floats, PriceFloor, overflow, rooms_on
from karpweb.simulation.packing import Batch, batch_on
from karpweb.simulation.world import Host

_LEFT_OUT = Blocker(Cause.NOT_CHEAPER.value, "Its removal cannot pay now.")
_RUNNERS_UP = 4
_TINY = 1e-6
# Nodes that would pay only by sharing a replacement seldom do, and are slow to try.
SHARING_EVERY_SECONDS = 20 * MINUTE


class Load(NamedTuple):
    """A node's pods, which stay the same while its `batch` does."""

    batch: Batch
    policy: Policy
    # What its pods may cost elsewhere, an hour.
    allowance_per_hour: float
    # By size of pod, as numbered in `Prospects`.
    counts: dict[int, int]
    # CPU and memory.
    demand: tuple[int, int]


class Prospects:
    """Of one NodePool."""

    def __init__(self, cluster: SimulatedCluster, nodepool: str) -> None:
        self._cluster, self._nodepool = cluster, nodepool
        self._loads: dict[Host, Load] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        self._floors: dict[Market, PriceFloor] = {}
        self._shared_at = -math.inf

    def shortlists(self, policy: Policy) -> Iterator[dict[str, Blocker]]:
        """The nodes to leave out of a plan, and then out of another if that one finds nothing."""
        staying = self._cluster.provisioner.staying()
        loads = self._loads = {
            host: self._load_of(host, policy)
            for host in staying
            if host.nodepool == self._nodepool and host.movable and host.price
        }
        hopeful = [host for host, load in loads.items() if load.allowance_per_hour >= -_TINY]
        if hopeful and (floor := self._price_floor()):
            homes = [host for host in staying if self._is_home(host, policy)]
            rooms = rooms_on(homes, policy.headroom_percent / 100)
            to_buy = self._overflow(hopeful, homes, rooms, policy)
            launch_per_hour = per_hour(policy.launch_cost_usd, policy)
            if self._cluster.now >= self._shared_at + SHARING_EVERY_SECONDS:
                self._shared_at = self._cluster.now
                hopeful = self._paying(hopeful, floor.shared(to_buy))
            else:
                hopeful = self._paying(hopeful, floor.alone(to_buy, launch_per_hour))
            if len(first := self._first_in_line(hopeful, rooms, floor)) < len(hopeful):
                yield {host.name: _LEFT_OUT for host in loads.keys() - first}
        yield {host.name: _LEFT_OUT for host in loads.keys() - hopeful}

    def _paying(self, hosts: list[Host], prices: Floats) -> list[Host]:
        return [
            host
            for host, price in zip(hosts, prices.tolist(), strict=True)
            if price <= self._loads[host].allowance_per_hour + _TINY
        ]

    def _first_in_line(self, hosts: list[Host], rooms: Floats, floor: PriceFloor) -> set[Host]:
        """Those that the planner tries first, until they would use up the room, and some more.

        With them go the nodes that need no free room to pay.
        """
        loads = self._loads
        ranked = sorted(hosts, key=lambda it: -loads[it].allowance_per_hour / len(it.movable))
        demands = np.array([loads[host].demand for host in ranked], dtype=float).reshape(-1, 2)
        # A node that goes takes its own free room with it.
        used = (demands + rooms_on(ranked, 0.0)).cumsum(axis=0)
        fitting = int((used <= rooms.sum(axis=0)).all(axis=1).sum())
        return {*ranked[: fitting + _RUNNERS_UP], *self._paying(ranked, floor.shared(demands))}

    def _is_home(self, host: Host, policy: Policy) -> bool:
        """The planner gives no pods to an empty node that will soon go."""
        is_slow = max(policy.empty_after_seconds, policy.min_node_age_seconds) > SOON_SECONDS
        may_stay = is_slow or policy.spare_capacity_half_life_seconds or host.node.annotations
        is_going = host.nodepool == self._nodepool and not (host.movable or may_stay)
        return host.is_initialized and host.slots > 0 and not is_going

    def _load_of(self, host: Host, policy: Policy) -> Load:
        batch, known = batch_on([host]), self._loads.get(host)
        if known is not None and known.batch is batch and known.policy is policy:
            return known
        counts: dict[int, int] = {}
        cpu = memory = 0
        for kind, count in batch:
            size = self._sizes.setdefault((kind.cpu, kind.memory), len(self._sizes))
            counts[size] = counts.get(size, 0) + count
            cpu, memory = cpu + kind.cpu * count, memory + kind.memory * count
        churn_usd = sum([eviction_usd(member.pod, policy) for member in host.movable])
        allowance = (host.price or 0.0) - per_hour(churn_usd, policy)
        return Load(batch, policy, allowance, counts, (cpu, memory))

    def _overflow(
        self, hosts: list[Host], homes: list[Host], rooms: Floats, policy: Policy
    ) -> Floats:
        counts = np.zeros((len(hosts), len(self._sizes)))
        for row, host in zip(counts, hosts, strict=True):
            for size, count in self._loads[host].counts.items():
                row[size] = count
        own_rooms = rooms_on(hosts, policy.headroom_percent / 100)
        own_rooms[[host not in homes for host in hosts]] = 0
        return overflow(np.array(list(self._sizes), dtype=float), counts, rooms, own_rooms)

    def _price_floor(self) -> PriceFloor | None:
        market = self._cluster.machines.supply.market(self._nodepool)
        if market is None or not market.shapes:
            return None
        if market not in self._floors:
            self._floors = {market: PriceFloor(market)}
        return self._floors[market]
