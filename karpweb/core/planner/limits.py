"""What one plan may still do in a pool."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from karpweb.core.eligibility.candidates import staying_nodes
from karpweb.core.eligibility.inputs import NodeEligibility, PoolAllowance
from karpweb.core.eligibility.spare import surplus_of
from karpweb.core.model.objects import Machine
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.outcomes import BlockerCode, Failure
from karpweb.core.scheduling.offerings.index import NODES
from karpweb.core.scheduling.offerings.templates import NodeTemplate


class RemainingLimits(NamedTuple):
    """What is left of a pool's limits after the steps so far."""

    evictions: float
    removals: float
    workload_evictions: Mapping[str, int]
    # The allocatable above what the pool must keep.
    spare: Mapping[str, float]
    # The capacity below the NodePool's limits.
    below_limits: Mapping[str, float]
    higher_pools: Mapping[str, str]
    nodes_at_once: int

    def refusal_to_drain(self, sources: Sequence[Candidate]) -> Failure | None:
        if len(sources) > self.removals:
            return Failure(BlockerCode.NODE_LIMIT)
        if sum(len(source.movables) for source in sources) > self.evictions:
            return Failure(BlockerCode.EVICTION_LIMIT)
        if self.workload_evictions:
            for workload, count in _limited(sources).items():
                if count > self.workload_evictions[workload]:
                    return Failure(BlockerCode.WORKLOAD_LIMIT, detail=workload)
        return None

    def refusal_to_swap(
        self, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]
    ) -> Failure | None:
        """The limit that the step would break. Old nodes still count as the new ones start."""
        if launches:
            for name, left in self.below_limits.items():
                added = sum(counted(each.capacity, name) for each in launches)
                if added > max(left, 0):
                    return Failure(BlockerCode.POOL_LIMIT, detail=name)
        for name, spare in self._spare_after(sources, launches).items():
            if spare < min(self.spare[name], 0) and not any(each.due_for for each in sources):
                return Failure(BlockerCode.SPARE_CAPACITY, detail=name)
        return None

    def after(self, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]) -> Self:
        workloads = self.workload_evictions
        if workloads:
            evicted = _limited(sources)
            workloads = {key: left - evicted[key] for key, left in workloads.items()}
        return self._replace(
            evictions=self.evictions - sum(len(source.movables) for source in sources),
            removals=self.removals - len(sources),
            workload_evictions=workloads,
            spare=self._spare_after(sources, launches),
            below_limits=_shifted(
                self.below_limits,
                [source.host.node.capacity for source in sources],
                [each.capacity for each in launches],
            ),
        )

    def _spare_after(
        self, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]
    ) -> dict[str, float]:
        removed = [source.host.node.allocatable for source in sources]
        return _shifted(self.spare, [each.allocatable for each in launches], removed)


def remaining_limits(
    name: str, snapshot: Snapshot, node_eligibility: NodeEligibility
) -> RemainingLimits:
    allowance = node_eligibility.allowances.get(name, PoolAllowance())
    keep = allowance.keep_allocatable
    limits = pool.limits if (pool := snapshot.nodepools.get(name)) else {}
    in_use = [each.capacity for each in _machines(name, snapshot)] if limits else []
    return RemainingLimits(
        evictions=math.inf if allowance.max_evictions is None else allowance.max_evictions,
        removals=math.inf if allowance.max_nodes is None else allowance.max_nodes,
        workload_evictions=node_eligibility.evictions_left.get(name, {}),
        spare=surplus_of(staying_nodes(name, snapshot), keep) if keep else {},
        below_limits=_shifted(limits, [], in_use),
        higher_pools=allowance.higher_pools,
        nodes_at_once=allowance.nodes_at_once,
    )


def counted(amounts: Mapping[str, int], name: str) -> int:
    return 1 if name == NODES else amounts.get(name, 0)


def _machines(pool: str, snapshot: Snapshot) -> Iterable[Machine]:
    """The machines that Karpenter counts against limits: from launch until deletion starts."""
    nodes = snapshot.nodes_in(pool)
    registered = {claim.name for node in nodes if (claim := snapshot.claim_of(node))}
    claims = [
        c for c in snapshot.claims.values() if c.nodepool == pool and c.name not in registered
    ]
    return (each for each in (*nodes, *claims) if each.deleted_at is None)


def _limited(sources: Sequence[Candidate]) -> Counter[str]:
    return sum((source.limited for source in sources), Counter[str]())


def _shifted(
    totals: Mapping[str, float], plus: list[dict[str, int]], minus: list[dict[str, int]]
) -> dict[str, float]:
    return {
        name: total + sum(counted(it, name) for it in plus) - sum(counted(it, name) for it in minus)
        for name, total in totals.items()
    }
