"""The order of the searches, and the choice between their results."""

import math
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import NamedTuple

from karpweb.core.model.plan import MAX_NODES_PER_STEP, Step
from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext, Pool
from karpweb.core.planner.economics import per_hour
from karpweb.core.planner.effort import Effort, EffortBudget
from karpweb.core.planner.outcomes import Failure, ProposedLaunch, ProposedStep
from karpweb.core.planner.scheduler_check import SchedulerCheck
from karpweb.core.planner.search.greedy import Greedy
from karpweb.core.planner.search.partitions import build_partition, divide, subdivide
from karpweb.core.planner.search.repacking import Repacker
from karpweb.core.planner.search.resuming import drafts_of, repacked
from karpweb.core.planner.search.selection import select
from karpweb.core.planner.search.sequencing import sequence, urgency
from karpweb.core.planner.stepping import take_all
from karpweb.core.scheduling.model import NodeInfo

Failures = dict[Candidate, Failure]

# Up to this many candidates, the greedy search alone is tried as well.
_MAX_FOR_GREEDY = 40
# Up to this many, a plan that the scheduler would not follow is made again: first
# keeping the nodes that it stumbled on, then with more slack too.
_MAX_FOR_RETRIES = 130
_SLACKS = (0.0, 0.0, 0.03)
_TOLERANCE = 0.01
_MAX_REPLAYS, _REORDERINGS = 6, 4
_HEADROOM_SHARES = (1.0, 0.5)
# A plan of `_STANDARD_NODES` candidates spends `_ROUNDS` rounds of repacking in all.
_ROUNDS, _STANDARD_NODES = 600, 100
_ROUNDS_PER_NODE, _MIN_ROUNDS = 20, 60
# A rotation's pods go where they are planned, and its packing should last.
_ROTATION_EFFORT = 2


class Rank(NamedTuple):
    """How good a plan is. Greater is better."""

    due_nodes: int
    # Less the priced churn.
    savings_per_hour: float
    unpriced_steps: int
    fewer_evictions: int
    steps: int

    def nearly_matches(self, due_nodes: int, savings_per_hour: float) -> bool:
        enough = savings_per_hour - _TOLERANCE * abs(savings_per_hour)
        return self.due_nodes >= due_nodes and self.savings_per_hour >= enough


class SearchResult(NamedTuple):
    worth: Rank
    drafts: list[ProposedStep]
    # Taking the drafts again gives the same steps.
    is_settled: bool


def search(context: PlanningContext, effort: Effort, following: Sequence[Step]) -> Failures:
    """Fills `context.steps`, and returns why the nodes that were tried and stay could not go."""
    return _Search(context, effort).run(following)


class _Search:
    def __init__(self, context: PlanningContext, effort: Effort) -> None:
        self._context, self._effort = context, effort
        self._start = context.state.fork()
        # No headroom asks for the tightest plan, however the scheduler may treat it.
        self._checks_scheduler = any(
            context.pool(source.nodepool).headroom for source in context.candidates
        )
        self._is_thorough = effort != Effort.QUICK and len(context.candidates) <= _MAX_FOR_RETRIES
        # Nodes whose step the scheduler would not follow, in any order.
        self._awkward: set[Candidate] = set()
        self._is_settled = True
        self._results: list[SearchResult] = []
        # Why nodes stay in the latest result, which the context still holds.
        self._failures: Failures = {}

    def run(self, following: Sequence[Step]) -> Failures:
        context, effort = self._context, self._effort
        if self._resume(following):
            return self._failures
        if effort == Effort.QUICK or len(context.candidates) <= _MAX_FOR_GREEDY:
            self._restart()
            self._finish()
        if effort != Effort.QUICK:
            may_retry = len(context.candidates) <= (
                _MAX_FOR_GREEDY if following else _MAX_FOR_RETRIES
            )
            for slack in _SLACKS if may_retry else _SLACKS[-1:]:
                self._restart()
                _search_partitions(context, slack, self._awkward)
                if self._finish():
                    break
        self._settle()
        return self._failures

    def _settle(self) -> None:
        """Leaves the best result in the context, once its steps have been checked together.

        Adding or dropping a step changes which nodes are tainted, and so where earlier pods land.
        """
        for _ in range(_MAX_REPLAYS if self._is_thorough else 0):
            best = max(reversed(self._results), key=lambda result: result.worth)
            if best is self._results[-1] and best.is_settled:
                return
            self._results.remove(best)
            self._replay(best.drafts)
            self._record()
        best = max(reversed(self._results), key=lambda result: (result.is_settled, result.worth))
        if best is not self._results[-1] and (best.is_settled or not self._is_thorough):
            self._replay(best.drafts)

    def _resume(self, steps: Sequence[Step]) -> bool:
        """Whether the steps still save what they did. A new search might do worse by chance."""
        context = self._context
        names = {source.name for source in context.candidates}
        pending = [step for step in steps if names.issuperset(step.remove)]
        due = sum(len(step.remove) for step in pending if step.is_rotation)
        planned = sum(step.savings_per_hour or 0.0 for step in pending)

        def holds() -> bool:
            savings = sum(step.cost.savings_per_hour for step in context.steps if step.cost)
            found = _worth(context)._replace(savings_per_hour=savings)
            return bool(context.steps) and found.nearly_matches(due, planned)

        if not pending:
            return False
        self._replay(drafts_of(context, pending))
        self._record()
        # Headroom is there for this: the scheduler has not followed the plan exactly.
        for share in _HEADROOM_SHARES[: 2 if self._checks_scheduler else 1]:
            if not holds():
                self._restart(share)
                self._take(repacked(context, pending), is_complete=True)
        return holds()

    def _finish(self) -> bool:
        """Adds what the greedy search finds. Returns whether the scheduler check cost nothing."""
        context = self._context
        self._greedy(None)
        self._is_settled = True
        unchecked = _worth(context)
        if self._checks_scheduler and any(step.moves for step in context.steps):
            check = SchedulerCheck(context, context.removed.values())
            if any(map(check.stuck_in, context.steps)):
                self._replay(_drafts(context), is_complete=True)
        return self._record().worth.nearly_matches(*unchecked[:2])

    def _restart(self, headroom_share: float = 1.0) -> None:
        context = self._context
        context.state.revert(self._start)
        for pool in {context.pool(source.nodepool) for source in context.candidates}:
            context.undo_log.assign(pool, "headroom", pool.headroom * headroom_share)

    def _replay(self, drafts: Sequence[ProposedStep], *, is_complete: bool = False) -> None:
        self._restart()
        self._take(drafts, is_complete=is_complete)

    def _take(self, drafts: Sequence[ProposedStep], *, is_complete: bool) -> None:
        """Takes the drafts that hold. `is_complete`: the greedy search has nothing to add."""
        context = self._context
        removing = [source for draft in drafts for source in draft.sources]
        check = SchedulerCheck(context, removing) if self._checks_scheduler else None
        drafts = self._take_in_best_order(drafts, check)
        if not is_complete or len(context.steps) < len(drafts):
            self._greedy(check)
        taken = [step.sources for step in context.steps]
        self._is_settled = check is None or taken == [draft.sources for draft in drafts]

    def _take_in_best_order(
        self, drafts: Sequence[ProposedStep], check: SchedulerCheck | None
    ) -> Sequence[ProposedStep]:
        """Tries again with the steps sooner that the scheduler would not follow."""
        context, start = self._context, self._context.state.fork()
        stuck = take_all(context, drafts, check)
        best = _worth(context), drafts
        for _ in range(_REORDERINGS if self._is_thorough else 1):
            if stuck:
                context.state.revert(start)
                stuck = take_all(context, drafts := _advanced(drafts, stuck), check)
                best = max((_worth(context), drafts), best, key=itemgetter(0))
        if best[1] is not drafts:
            context.state.revert(start)
            stuck = take_all(context, best[1], check)
        self._awkward.update(min(draft.sources, key=urgency) for draft in stuck)
        return best[1]

    def _greedy(self, check: SchedulerCheck | None) -> None:
        budget = EffortBudget(self._effort.placements)
        greedy = Greedy(self._context, budget, check, quick=self._effort == Effort.QUICK)
        greedy.run()
        self._failures = greedy.failures

    def _record(self) -> SearchResult:
        self._results.append(
            SearchResult(_worth(self._context), _drafts(self._context), self._is_settled)
        )
        return self._results[-1]


def _search_partitions(
    context: PlanningContext, slack: float, staying: Collection[Candidate]
) -> None:
    """Searches each partition. `slack` is added to any headroom above 0."""
    for name in sorted({source.nodepool for source in context.candidates}):
        pool = context.pool(name)
        partitions = divide(context, pool, staying)
        for index, nodes in enumerate(partitions):
            share = 1 / (len(partitions) - index)
            _search_partition(context, pool, *nodes, share, slack if pool.headroom else 0)


def _search_partition(
    context: PlanningContext,
    pool: Pool,
    sources: Sequence[Candidate],
    hosts: Sequence[NodeInfo],
    share: float,
    slack: float,
) -> None:
    """Selects, repacks and sequences. Nodes that get no step are searched again in small parts.

    A tight layout can spread each node's pods over more launches than one step can pay for.
    """
    partition = build_partition(context, pool, sources, hosts, share, slack)
    if not partition.members:
        return
    rounds, first = _rounds(len(partition.members), len(context.candidates)), len(context.steps)
    if any(source.due_for for source in sources):
        rounds *= _ROTATION_EFFORT
    elif pool.headroom:
        # The scheduler would undo a finer packing.
        rounds = max(rounds // 3, min(rounds, _MIN_ROUNDS))
    layout = Repacker(partition).search(select(partition, solves=max(rounds // 30, 3)), rounds)
    take_all(context, sequence(layout, pool))
    left = [member.source for member in layout.removed if context.is_free(member.source)]
    for part in subdivide(left, len(sources) // 2) if len(left) > 1 else ():
        launched = [node.host for step in context.steps[first:] for node in step.launches]
        staying = [space.host for space in layout.running]
        _search_partition(context, pool, part, [*staying, *launched], 1.0, slack)


def _rounds(nodes: int, candidates: int) -> int:
    """A partition's share of a total effort that grows with the square root of the cluster."""
    candidates = max(candidates, _STANDARD_NODES)
    fair = _ROUNDS * math.sqrt(candidates / _STANDARD_NODES) * nodes / candidates
    # A small cluster is cheap to search well, and one node is a large part of its cost.
    generous = min(_ROUNDS, _ROUNDS_PER_NODE * nodes) * _STANDARD_NODES / candidates
    return max(round(fair), round(generous), 1)


def _drafts(context: PlanningContext) -> list[ProposedStep]:
    """The steps so far, in a form that can be taken again."""
    proposals = {
        node.host: ProposedLaunch(node.request.model, list(node.arrivals))
        for step in context.steps
        for node in step.launches
    }
    return [
        ProposedStep(step.sources, {movable: proposals.get(to, to) for movable, to in step.moves})
        for step in context.steps
    ]


def _advanced(drafts: Sequence[ProposedStep], stuck: Sequence[ProposedStep]) -> list[ProposedStep]:
    """Moves the stuck steps to the front, so that their large pods find room before small ones.

    One that needs an earlier step's launch joins that step, or else follows it.
    """
    ordered: list[ProposedStep] = []
    for draft in drafts:
        if draft not in stuck:
            ordered.append(draft)
            continue
        launches = [each for each in draft.targets.values() if isinstance(each, ProposedLaunch)]
        first_use = {to: n for n, it in [*enumerate(ordered)][::-1] for to in it.targets.values()}
        index = max((first_use.get(each, -1) for each in launches), default=-1)
        sources = (ordered[index].sources if index >= 0 else ()) + draft.sources
        is_alike = len({(each.nodepool, each.due_for) for each in sources}) == 1
        if index >= 0 and is_alike and len(sources) <= MAX_NODES_PER_STEP:
            ordered[index] = ProposedStep(sources, ordered[index].targets | draft.targets)
        else:
            ordered.insert(index + 1, draft)
    return ordered


def _worth(context: PlanningContext) -> Rank:
    costs = [(it.cost, context.pool(it.sources[0].nodepool)) for it in context.steps if it.cost]
    net = sum(
        cost.savings_per_hour - per_hour(pool.churn_weight * cost.churn_usd, cost.payback_seconds)
        for cost, pool in costs
    )
    evictions = sum(len(step.moves) for step in context.steps)
    due, steps = sum(bool(each.due_for) for each in context.removed.values()), len(context.steps)
    return Rank(due, round(net, 6), steps - len(costs), -evictions, steps)
