"""The search over many-to-many moves: select, repack and sequence, one cell after another."""

import math

from karpweb.core.planner.effort import Effort
from karpweb.core.planner.search.cells import Cell, build_cell, divide
from karpweb.core.planner.search.repacking import Repacker
from karpweb.core.planner.search.selection import select
from karpweb.core.planner.search.sequencing import sequence
from karpweb.core.planner.stepping import take_all
from karpweb.core.planner.workspace import Workspace

_ROUNDS_PER_NODE, _LEAST_ROUNDS = 20, 60
# The number of candidates at which a plan spends just its effort's rounds.
_STANDARD_NODES = 100


def search_cells(work: Workspace, effort: Effort, slack: float) -> None:
    """`slack` is a share of each node to leave free beyond the headroom, in pools that have any."""
    for name in sorted({source.nodepool for source in work.candidates}):
        pool = work.pool(name)
        cells = divide(work, pool)
        for index, members in enumerate(cells):
            share = 1 / (len(cells) - index)
            cell = build_cell(work, pool, members, share, slack if pool.headroom else 0.0)
            if cell.tenants:
                rounds = _rounds(cell, len(work.candidates), effort)
                if pool.headroom:
                    # The scheduler would undo a finer packing.
                    rounds = max(rounds // 4, min(rounds, _LEAST_ROUNDS))
                chosen = select(cell, solves=max(rounds // 30, 3))
                layout = Repacker(cell).search(chosen, rounds)
                take_all(work, sequence(layout, pool))


def _rounds(cell: Cell, candidates: int, effort: Effort) -> int:
    """The total grows with the square root of the cluster, and each node gets an equal part."""
    nodes, candidates = len(cell.tenants), max(candidates, _STANDARD_NODES)
    fair = effort.rounds * math.sqrt(candidates / _STANDARD_NODES) * nodes / candidates
    # A small cluster is cheap to search well, and one node is a large part of its cost.
    generous = min(effort.rounds, _ROUNDS_PER_NODE * nodes) * _STANDARD_NODES / candidates
    return max(round(fair), round(generous), 1)
