"""Skips the nodes whose removal cannot save money, to make replay faster."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.context import SOON_SECONDS
from karpweb.core.planner.economics import eviction_usd, payback_seconds, per_hour
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy import MINUTE, Policy
from karpweb.core.scheduling import can_receive_pods
from karpweb.core.scheduling.bounds import Floats, PriceBound, overflow
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.provisioning.instance_types import SimInstanceTypes
from karpweb.simulation.cluster.provisioning.packing import Batch, batch_on
from karpweb.simulation.cluster.world import SimNode

_LEFT_OUT = Blocker(BlockerCode.NOT_CHEAPER.value, "Its removal cannot pay now.")
_RUNNERS_UP = 4
_TINY = 1e-6
# Nodes that would pay only by sharing a replacement seldom do, and are slow to try.
SHARING_EVERY_SECONDS = 20 * MINUTE


class _Load(NamedTuple):
    """A summary of a node's pods, which holds while its first three fields stay the same."""

    batch: Batch
    policy: Policy
    payback: float
    # What its pods may cost elsewhere, an hour.
    allowance_per_hour: float
    # Pods by the number of their size.
    counts: dict[int, int]
    # CPU and memory.
    demand: tuple[int, int]


class CandidateFilter:
    """Filters the candidates of one NodePool by the bounds in `core.scheduling.bounds`."""

    def __init__(self, cluster: SimulatedCluster, nodepool: str) -> None:
        self._cluster, self._nodepool = cluster, nodepool
        self._loads: dict[SimNode, _Load] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        self._bounds: dict[SimInstanceTypes, PriceBound] = {}
        self._shared_at = -math.inf

    def shortlists(
        self, policy: Policy, paybacks: Mapping[str, float]
    ) -> Iterator[dict[str, Blocker]]:
        """Yields the nodes to leave out of a plan, then those for a retry if it finds nothing."""
        staying = self._cluster.provisioner.staying()
        loads = self._loads = {
            host: self._load_of(host, policy, payback_seconds(policy, paybacks.get(host.name)))
            for host in staying
            if host.nodepool == self._nodepool and host.movable and host.price
        }
        hopeful = [host for host, load in loads.items() if load.allowance_per_hour >= -_TINY]
        if hopeful and (bound := self._price_bound()):
            snapshot = self._cluster.world.store.snapshot(self._cluster.now)
            rooms = _rooms_on(staying, policy.headroom_percent / 100)
            rooms[[not self._is_destination(host, policy, snapshot) for host in staying]] = 0
            lacking = self._overflow(hopeful, staying, rooms)
            if self._cluster.now >= self._shared_at + SHARING_EVERY_SECONDS:
                self._shared_at, prices = self._cluster.now, bound.shared(lacking)
            else:
                launch = per_hour(policy.launch_cost_usd, max(loads[it].payback for it in hopeful))
                one, several = bound.on_one_node(lacking), bound.on_several_nodes(lacking)
                prices = np.where(
                    lacking.any(axis=1), np.minimum(one, several + launch) + launch, 0
                )
            hopeful = self._paying(hopeful, prices)
            if len(first := self._first_in_line(hopeful, rooms, bound)) < len(hopeful):
                yield {host.name: _LEFT_OUT for host in loads.keys() - first}
        yield {host.name: _LEFT_OUT for host in loads.keys() - hopeful}

    def _paying(self, hosts: list[SimNode], prices: Floats) -> list[SimNode]:
        priced = zip(hosts, prices.tolist(), strict=True)
        return [it for it, price in priced if price <= self._loads[it].allowance_per_hour + _TINY]

    def _first_in_line(
        self, hosts: list[SimNode], rooms: Floats, bound: PriceBound
    ) -> set[SimNode]:
        """The nodes that the planner tries first, up to the free room and a few beyond it.

        With them go the nodes that need no free room to pay.
        """
        loads = self._loads
        ranked = sorted(hosts, key=lambda it: -loads[it].allowance_per_hour / len(it.movable))
        demands = np.array([loads[host].demand for host in ranked], dtype=float).reshape(-1, 2)
        # A node that goes takes its own free room with it.
        used = (demands + _rooms_on(ranked, 0.0)).cumsum(axis=0)
        fitting = int((used <= rooms.sum(axis=0)).all(axis=1).sum())
        return {*ranked[: fitting + _RUNNERS_UP], *self._paying(ranked, bound.shared(demands))}

    def _is_destination(self, host: SimNode, policy: Policy, snapshot: Snapshot) -> bool:
        """Whether the planner may move pods there. It moves none to an empty node that will go."""
        is_slow = max(policy.empty_after_seconds, policy.min_node_age_seconds) > SOON_SECONDS
        may_stay = is_slow or policy.spare_capacity_half_life_seconds or host.node.annotations
        is_going = host.nodepool == self._nodepool and not (host.movable or may_stay)
        return host.slots > 0 and not is_going and can_receive_pods(host.node, snapshot)

    def _load_of(self, host: SimNode, policy: Policy, payback: float) -> _Load:
        batch, known = batch_on([host]), self._loads.get(host)
        if known and known.batch is batch and known.policy is policy and known.payback == payback:
            return known
        counts: dict[int, int] = {}
        cpu = memory = 0
        for kind, count in batch:
            size = self._sizes.setdefault((kind.cpu, kind.memory), len(self._sizes))
            counts[size] = counts.get(size, 0) + count
            cpu, memory = cpu + kind.cpu * count, memory + kind.memory * count
        churn_usd = sum([eviction_usd(member.pod, policy) for member in host.movable])
        allowance = (host.price or 0.0) - per_hour(churn_usd, payback)
        return _Load(batch, policy, payback, allowance, counts, (cpu, memory))

    def _overflow(self, hosts: list[SimNode], staying: list[SimNode], rooms: Floats) -> Floats:
        counts = np.zeros((len(hosts), len(self._sizes)))
        for row, host in zip(counts, hosts, strict=True):
            for size, count in self._loads[host].counts.items():
                row[size] = count
        slots = {host: slot for slot, host in enumerate(staying)}
        own = np.array([slots[host] for host in hosts])
        return overflow(np.array(list(self._sizes), dtype=float), counts, rooms, own)

    def _price_bound(self) -> PriceBound | None:
        market = self._cluster.machines.supply.market(self._nodepool)
        if market is None or not market.shapes:
            return None
        if market not in self._bounds:
            offers = {(it.price, it.room["cpu"], it.room["memory"]) for it in market.shapes}
            self._bounds = {market: PriceBound(np.array(sorted(offers), dtype=float))}
        return self._bounds[market]


def _rooms_on(hosts: list[SimNode], headroom: float) -> Floats:
    figures = [
        (it.cpu, it.memory, it.node.allocatable.get("cpu", 0), it.node.allocatable.get("memory", 0))
        for it in hosts
    ]
    table = np.array(figures, dtype=float).reshape(-1, 4)
    return np.asarray(np.maximum(table[:, :2] - headroom * table[:, 2:], 0))
