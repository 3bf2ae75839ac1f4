"""The search over many-to-many moves: select, repack and sequence, one partition after another."""

import math

from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.effort import Effort
from karpweb.core.planner.search.partitions import Partition, build_partition, divide
from karpweb.core.planner.search.repacking import Repacker
from karpweb.core.planner.search.selection import select
from karpweb.core.planner.search.sequencing import sequence
from karpweb.core.planner.stepping import take_all

_ROUNDS_PER_NODE, _MIN_ROUNDS = 20, 60
# The number of candidates at which a plan spends just its effort's rounds.
_STANDARD_NODES = 100


def search_partitions(context: PlanningContext, effort: Effort, slack: float) -> None:
    """Takes each partition's steps. `slack` is added to any headroom above zero."""
    for name in sorted({source.nodepool for source in context.candidates}):
        pool = context.pool(name)
        partitions = divide(context, pool)
        for index, nodes in enumerate(partitions):
            share = 1 / (len(partitions) - index)
            partition = build_partition(
                context, pool, nodes, share, slack if pool.headroom else 0.0
            )
            if partition.members:
                rounds = _rounds(partition, len(context.candidates), effort)
                if pool.headroom:
                    # The scheduler would undo a finer packing.
                    rounds = max(rounds // 4, min(rounds, _MIN_ROUNDS))
                chosen = select(partition, solves=max(rounds // 30, 3))
                layout = Repacker(partition).search(chosen, rounds)
                take_all(context, sequence(layout, pool))


def _rounds(partition: Partition, candidates: int, effort: Effort) -> int:
    """The partition's share of a total effort that grows with the square root of the cluster."""
    nodes, candidates = len(partition.members), max(candidates, _STANDARD_NODES)
    fair = effort.rounds * math.sqrt(candidates / _STANDARD_NODES) * nodes / candidates
    # A small cluster is cheap to search well, and one node is a large part of its cost.
    generous = min(effort.rounds, _ROUNDS_PER_NODE * nodes) * _STANDARD_NODES / candidates
    return max(round(fair), round(generous), 1)
