"""Takes whatever step pays: first single nodes, then groups that share a replacement."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from karpweb.core.model.plan import MAX_NODES_PER_STEP
from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.effort import EffortBudget
from karpweb.core.planner.outcomes import BlockerCode, Failure
from karpweb.core.planner.scheduler_check import SchedulerCheck
from karpweb.core.planner.stepping import attempt, attempt_roomier, refusal_to_pay, step_cost

# What a larger step might overcome.
_TOO_SMALL = (
    BlockerCode.NOT_CHEAPER,
    BlockerCode.MIN_SAVINGS,
    BlockerCode.PAYBACK,
    BlockerCode.MIN_VALUES,
    BlockerCode.SPOT_BREADTH,
)
_MAX_PASSES = 4
_SHARES_TO_LAUNCH_FOR = (0.1, 0.25, 0.5, 1.0)
# Groups start from each of this many nodes, so that one awkward node spoils only some.
_GROUP_STARTS = 3


class Greedy:
    def __init__(
        self,
        context: PlanningContext,
        budget: EffortBudget,
        check: SchedulerCheck | None = None,
        *,
        quick: bool,
    ) -> None:
        """When `quick`, a node that totals alone rule out is not tried, so its reason is vague."""
        self._context, self._budget, self._check, self._quick = context, budget, check, quick
        # Why each node could not go, the last time that it was tried alone.
        self.failures: dict[Candidate, Failure] = {}
        self._refusals: dict[tuple[object, ...], Failure] = {}

    def run(self) -> None:
        context = self._context
        for _ in range(_MAX_PASSES):
            steps = len(context.steps)
            for source in _in_turns(context.candidates):
                failure = self._try((source,)) if context.is_free(source) else None
                if failure and failure.cause != BlockerCode.NOT_EVALUATED:
                    self.failures[source] = failure
            for members in self._similar_nodes():
                self._try_groups(members)
            if len(context.steps) == steps:
                return

    def _try(self, sources: Sequence[Candidate]) -> Failure | None:
        """Tries a step. A failed one is repeated once a launch adds room, or for its reason."""
        if not self._quick and len(sources) == 1:
            return self._attempt(sources)
        key = (len(self._context.new_nodes), *sources)
        if key not in self._refusals and (failure := self._attempt(sources)):
            self._refusals[key] = failure
        return self._refusals.get(key)

    def _attempt(self, sources: Sequence[Candidate]) -> Failure | None:
        is_quick = self._quick or len(sources) > 1
        if is_quick and (failure := _ruled_out(self._context, sources)):
            return failure
        pods = sum(len(source.movables) for source in sources)
        if pods and not self._budget.spend(pods):
            return Failure(BlockerCode.NOT_EVALUATED)
        failure = attempt(self._context, sources, self._check, quick=is_quick)
        if failure and failure.cause == BlockerCode.SCHEDULER:
            shares = _SHARES_TO_LAUNCH_FOR[1:2] if self._quick else _SHARES_TO_LAUNCH_FOR
            if attempt_roomier(self._context, sources, self._check, shares):
                return None
        return failure

    def _similar_nodes(self) -> Iterator[list[Candidate]]:
        """Nodes of one pool and zone, then of one pool, the most wasteful first."""
        context = self._context
        groups = defaultdict(list)
        hopeful = [
            source
            for source in context.candidates
            if context.is_free(source)
            and source.usd_per_hour
            and not source.due_for
            and source in self.failures
            and self.failures[source].cause in _TOO_SMALL
        ]
        for source in sorted(hopeful, key=self._fullness):
            groups[False, source.nodepool, source.host.node.zone].append(source)
            groups[True, source.nodepool, ""].append(source)
        distinct = dict.fromkeys(tuple(groups[key]) for key in sorted(groups))
        return (list(members) for members in distinct if len(members) > 1)

    def _fullness(self, source: Candidate) -> float:
        value = self._context.pool(source.nodepool).worth_of(source.demand)
        return value / (source.usd_per_hour or 1.0)

    def _try_groups(self, members: list[Candidate]) -> None:
        start = 0
        while start < (1 if self._quick else _GROUP_STARTS):
            free = [source for source in members if self._context.is_free(source)][start:]
            sizes = range(2, min(len(free), 4 if self._quick else MAX_NODES_PER_STEP) + 1)
            if all(self._try(free[:size]) for size in sizes):
                start += 1


def _ruled_out(context: PlanningContext, sources: Sequence[Candidate]) -> Failure | None:
    """Why removing these nodes cannot pay, if the sizes of their pods are enough to show it."""
    pool = context.pool(sources[0].nodepool)
    cost = step_cost(pool, sources, ())
    if cost is None or not cost.pays:
        return refusal_to_pay(cost)
    context.state.keep_headroom(pool.headroom)
    sizes = sources[0].sizes if len(sources) == 1 else sum((it.sizes for it in sources), Counter())
    lacking = context.state.overflow(sizes, [source.host for source in sources])
    if not lacking.any() or any(context.reservation_slots.values()):
        return None
    sold = [offerings.types for offerings in pool.launchable.values() if offerings.templates]
    for bound in (types.price_bound(pool.headroom) for types in sold):
        for launches, price_of in ((1, bound.on_one_node), (2, bound.on_several_nodes)):
            if cost._replace(launches=launches, launched_per_hour=price_of(lacking).item()).pays:
                return None
    return Failure(BlockerCode.NOT_CHEAPER if sold else BlockerCode.NO_ROOM)


def _in_turns(sources: Iterable[Candidate]) -> list[Candidate]:
    """Interleaves the pools' nodes, so that a large pool cannot use up the effort."""
    by_pool = defaultdict(list)
    for source in sources:
        by_pool[source.nodepool].append(source)
    return [each for turn in zip_longest(*by_pool.values()) for each in turn if each is not None]
