"""Spares the gates and the planner the nodes whose removal cannot pay, which most cannot.

It goes by an upper bound: pods are poured into whatever free room suits their size, and what is
left over is bought at the market's best rates.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from karpweb.core.plan import Blocker
from karpweb.core.planner.economics import eviction_usd, per_hour
from karpweb.core.policy import Policy
from karpweb.simulation.cluster import SimulatedCluster
from karpweb.simulation.market import Market
from karpweb.simulation.packing import Batch, batch_on
from karpweb.simulation.world import Host

Floats = NDArray[np.float64]

HOPELESS = Blocker("hopeless", "Its removal cannot pay.")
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


class Prospects:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster, self._world = cluster, cluster.world
        self._loads: dict[Host, Load] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        self._rates: dict[Market, Floats] = {}

    def hopeless(self, nodepool: str, policy: Policy) -> dict[str, Blocker]:
        staying = self._cluster.provisioner.staying()
        self._loads = {
            host: self._load_of(host, policy)
            for host in staying
            if host.nodepool == nodepool and host.movable and host.price
        }
        found = [host for host, load in self._loads.items() if load.allowance_per_hour < 0]
        doubtful = [host for host, load in self._loads.items() if load.allowance_per_hour >= 0]
        market = self._cluster.machines.supply.market(nodepool)
        if doubtful and market is not None and market.shapes:
            homes = [host for host in staying if host.is_initialized and host.slots > 0]
            overflow = self._overflow(doubtful, homes, policy.headroom_percent / 100)
            least_prices = (overflow @ self._rates_of(market).T).max(axis=1)
            found += (
                host
                for host, price in zip(doubtful, least_prices.tolist(), strict=True)
                if price > self._loads[host].allowance_per_hour + 1e-6
            )
        return {host.name: HOPELESS for host in found}

    def _load_of(self, host: Host, policy: Policy) -> Load:
        batch, known = batch_on([host]), self._loads.get(host)
        if known is not None and known.batch is batch and known.policy is policy:
            return known
        counts: dict[int, int] = {}
        for kind, count in batch:
            size = self._sizes.setdefault((kind.cpu, kind.memory), len(self._sizes))
            counts[size] = counts.get(size, 0) + count
        churn_usd = sum([eviction_usd(member.pod, policy) for member in host.movable])
        return Load(batch, policy, (host.price or 0.0) - per_hour(churn_usd, policy), counts)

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
    return np.logical_or.accumulate(fits, axis=1) * rooms[:, resource, None]
