"""Spares the gates and the planner the nodes whose removal cannot pay, which most cannot.

It goes by an upper bound: pods are poured into whatever free room suits their size, and what is
left over is bought at the market's best rates.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from karpweb.core.plan import Blocker
from karpweb.core.planner.economics import eviction_usd, per_hour
from karpweb.core.planner.outcomes import Cause
from karpweb.core.policy import Policy
from karpweb.simulation.cluster import SimulatedCluster
from karpweb.simulation.market import Market
from karpweb.simulation.packing import Batch, batch_on
from karpweb.simulation.world import Host

Floats = NDArray[np.float64]

_LEFT_OUT = Blocker(Cause.NOT_CHEAPER.value, "Its removal cannot pay now.")
_RUNNERS_UP = 5
_TINY = 1e-6
# Ways to weigh a core against a GiB. Each gives a price that no purchase can beat.
_WEIGHTS = np.array(
    [(1e-3, gib / 2**30) for gib in (0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.5)] + [(0, 2**-30)]
)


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
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster, self._world = cluster, cluster.world
        self._loads: dict[Host, Load] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        self._rates: dict[Market, Floats] = {}

    def shortlists(self, nodepool: str, policy: Policy) -> Iterator[dict[str, Blocker]]:
        """The nodes to leave out of a plan, and then out of another if that one finds nothing."""
        staying = self._cluster.provisioner.staying()
        loads = self._loads = {
            host: self._load_of(host, policy)
            for host in staying
            if host.nodepool == nodepool and host.movable and host.price
        }
        hopeful = [host for host, load in loads.items() if load.allowance_per_hour >= -_TINY]
        market = self._cluster.machines.supply.market(nodepool)
        if hopeful and market is not None and market.shapes:
            homes = [host for host in staying if self._is_home(host, nodepool, policy)]
            headroom = policy.headroom_percent / 100
            hopeful = self._paying(hopeful, self._overflow(hopeful, homes, headroom), market)
            first = self._first_in_line(hopeful, _rooms(homes, headroom).sum(axis=0), market)
            if len(first) < len(hopeful):
                yield {host.name: _LEFT_OUT for host in loads.keys() - first}
        yield {host.name: _LEFT_OUT for host in loads.keys() - hopeful}

    def _paying(self, hosts: list[Host], to_buy: Floats, market: Market) -> list[Host]:
        least_prices = (to_buy @ self._rates_of(market).T).max(axis=1, initial=0).tolist()
        return [
            host
            for host, price in zip(hosts, least_prices, strict=True)
            if price <= self._loads[host].allowance_per_hour + _TINY
        ]

    def _first_in_line(self, hosts: list[Host], room: Floats, market: Market) -> set[Host]:
        """Those that the planner tries first, until they would use up the room, and some more.

        With them go the nodes that need no free room to pay.
        """
        loads = self._loads
        ranked = sorted(hosts, key=lambda it: -loads[it].allowance_per_hour / len(it.movable))
        demands = np.array([loads[host].demand for host in ranked], dtype=float).reshape(-1, 2)
        # A node that goes takes its own free room with it.
        used = (demands + _rooms(ranked, 0.0)).cumsum(axis=0)
        fitting = int((used <= room).all(axis=1).sum())
        return {*ranked[: fitting + _RUNNERS_UP], *self._paying(ranked, demands, market)}

    def _is_home(self, host: Host, nodepool: str, policy: Policy) -> bool:
        """An empty node that is free to go will go first."""
        if not host.movable and host.nodepool == nodepool and not policy.empty_after_seconds:
            age = self._cluster.now - host.node.created_at
            if age >= policy.min_node_age_seconds and not host.node.annotations:
                return False
        return host.is_initialized and host.slots > 0

    def _load_of(self, host: Host, policy: Policy) -> Load:
        batch, known = batch_on([host]), self._loads.get(host)
        if known is not None and known.batch is batch and known.policy is policy:
            return known
        counts: dict[int, int] = {}
        for kind, count in batch:
            size = self._sizes.setdefault((kind.cpu, kind.memory), len(self._sizes))
            counts[size] = counts.get(size, 0) + count
        churn_usd = sum([eviction_usd(member.pod, policy) for member in host.movable])
        demand = sum(it.cpu * n for it, n in batch), sum(it.memory * n for it, n in batch)
        return Load(
            batch, policy, (host.price or 0.0) - per_hour(churn_usd, policy), counts, demand
        )

    def _overflow(self, hosts: list[Host], homes: list[Host], headroom: float) -> Floats:
        """Each host's CPU and memory that finds no room on the others."""
        sizes = np.array(list(self._sizes), dtype=float)
        counts = np.zeros((len(hosts), len(sizes)))
        for row, host in zip(counts, hosts, strict=True):
            for size, count in self._loads[host].counts.items():
                row[size] = count
        rooms, own_rooms = _rooms(homes, headroom), _rooms(hosts, headroom)
        own_rooms[[host not in homes for host in hosts]] = 0
        overflow = np.zeros((len(hosts), 2))
        for resource in (0, 1):
            # The pods of some size or more need room where one of them fits.
            order = np.argsort(-sizes[:, resource])
            needed = (counts[:, order] * sizes[order, resource]).cumsum(axis=1)
            room = _within_reach(sizes[order], rooms, resource).sum(axis=0)
            room = room - _within_reach(sizes[order], own_rooms, resource)
            overflow[:, resource] = np.maximum((needed - room).max(axis=1), 0)
        return overflow

    def _rates_of(self, market: Market) -> Floats:
        if market not in self._rates:
            rooms = [(it.room.get("cpu", 0), it.room.get("memory", 0)) for it in market.shapes]
            prices = np.array([[shape.price] for shape in market.shapes])
            per_unit = prices / np.maximum(np.array(rooms) @ _WEIGHTS.T, 1e-9)
            self._rates[market] = _WEIGHTS * per_unit.min(axis=0)[:, None]
        return self._rates[market]


def _rooms(hosts: list[Host], headroom: float) -> Floats:
    figures = [
        (it.cpu, it.memory, it.node.allocatable.get("cpu", 0), it.node.allocatable.get("memory", 0))
        for it in hosts
    ]
    table = np.array(figures, dtype=float).reshape(-1, 4)
    return np.maximum(table[:, :2] - headroom * table[:, 2:], 0)


def _within_reach(sizes: Floats, rooms: Floats, resource: int) -> Floats:
    """By room and size: the room's amount, if that size or an earlier one fits in it."""
    fits = (sizes[:, 0] <= rooms[:, :1] + 0.01) & (sizes[:, 1] <= rooms[:, 1:] + 0.01)
    return np.where(np.logical_or.accumulate(fits, axis=1), rooms[:, resource, None], 0.0)
