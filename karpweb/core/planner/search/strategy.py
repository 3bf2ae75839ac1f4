"""The order of the searches, and the choice between their results."""

from collections.abc import Sequence
from typing import NamedTuple

from karpweb.core.fit.model import Host
from karpweb.core.plan import Step
from karpweb.core.planner.economics import per_hour
from karpweb.core.planner.effort import Budget, Effort
from karpweb.core.planner.outcomes import MOST_NODES_PER_STEP, Draft, Failure, Purchase
from karpweb.core.planner.rehearsal import Rehearsal
from karpweb.core.planner.search.greedy import Greedy
from karpweb.core.planner.search.guided import search_cells
from karpweb.core.planner.search.resuming import drafts_of, repacked
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.stepping import take_all
from karpweb.core.planner.workspace import Workspace

Failures = dict[Source, Failure]
# The savings less the priced churn, then removals without a price, few evictions and small steps.
Worth = tuple[float, int, int, int]

# Up to this many candidates, the greedy search alone is tried as well.
_MOST_FOR_GREEDY = 40
# Up to this many, a plan that the scheduler would not follow is made again with more slack.
_MOST_FOR_RETRIES = 130
_SLACKS = (0.0, 0.03, 0.07)
_NEARLY_ALL = 0.99
_MOST_REPLAYS = 6
_HEADROOM_SHARES = (1.0, 0.5)


class Result(NamedTuple):
    worth: Worth
    drafts: list[Draft]
    # Taking the drafts again gives the same steps.
    is_settled: bool


def search(work: Workspace, effort: Effort, following: Sequence[Step]) -> Failures:
    """Fill `work.steps`, and return why the nodes that were tried and stay could not go."""
    return _Search(work, effort).run(following)


class _Search:
    def __init__(self, work: Workspace, effort: Effort) -> None:
        self._work, self._effort = work, effort
        self._start = work.journal.mark()
        # No headroom asks for the tightest plan, however the scheduler may treat it.
        self._rehearses = any(work.pool(source.nodepool).headroom for source in work.candidates)
        self._is_settled = True
        self._results: list[Result] = []
        # Why nodes stay in the latest result, which the workspace still holds.
        self._failures: Failures = {}

    def run(self, following: Sequence[Step]) -> Failures:
        work, effort = self._work, self._effort
        if self._resume(following):
            return self._failures
        if effort == Effort.QUICK or len(work.candidates) <= _MOST_FOR_GREEDY:
            self._restart()
            self._finish()
        if effort != Effort.QUICK:
            may_retry = len(work.candidates) <= (
                _MOST_FOR_GREEDY if following else _MOST_FOR_RETRIES
            )
            for slack in _SLACKS if may_retry else _SLACKS[1:2]:
                self._restart()
                search_cells(work, effort, slack)
                if self._finish():
                    break
        self._settle()
        return self._failures

    def _settle(self) -> None:
        """Leave the best result in the workspace, once its steps have been rehearsed together.

        Adding or dropping a step changes which nodes are fenced, and so where earlier pods land.
        """
        is_small = len(self._work.candidates) <= _MOST_FOR_RETRIES
        for _ in range(_MOST_REPLAYS if is_small and self._effort != Effort.QUICK else 0):
            best = max(reversed(self._results), key=lambda result: result.worth)
            if best is self._results[-1] and best.is_settled:
                return
            self._results.remove(best)
            self._replay(best.drafts)
            self._record()
        best = max(reversed(self._results), key=lambda result: (result.is_settled, result.worth))
        if best is not self._results[-1] and (best.is_settled or not is_small):
            self._replay(best.drafts)

    def _resume(self, steps: Sequence[Step]) -> bool:
        """Whether the steps still save what they did. A new search might do worse by chance."""
        work = self._work
        names = {source.name for source in work.candidates}
        pending = [step for step in steps if names.issuperset(step.remove)]
        enough = _NEARLY_ALL * sum(step.savings_per_hour or 0.0 for step in pending)

        def holds() -> bool:
            savings = sum(step.deal.savings_per_hour for step in work.steps if step.deal)
            return bool(work.steps) and savings >= enough

        if not pending:
            return False
        self._replay(drafts_of(work, pending))
        self._record()
        # Headroom is there for this: the scheduler has not followed the plan exactly.
        for share in _HEADROOM_SHARES[: 2 if self._rehearses else 1]:
            if not holds():
                self._restart(share)
                self._take(repacked(work, drafts_of(work, pending)), is_complete=True)
        return holds()

    def _finish(self) -> bool:
        """Add what the greedy search finds, and rehearse. Whether the rehearsal cost nothing."""
        self._greedy(None)
        self._is_settled = True
        enough, drafts = _NEARLY_ALL * _worth(self._work)[0], _drafts(self._work)
        if drafts and self._rehearses:
            self._replay(drafts, is_complete=True)
        if self._record().worth[0] < enough and len(joined := _joined(drafts)) < len(drafts):
            self._replay(joined, is_complete=True)
            self._record()
        return self._results[-1].worth[0] >= enough

    def _restart(self, headroom_share: float = 1.0) -> None:
        work = self._work
        work.journal.rewind(self._start)
        for pool in {work.pool(source.nodepool) for source in work.candidates}:
            work.journal.assign(pool, "headroom", pool.headroom * headroom_share)

    def _replay(self, drafts: Sequence[Draft], *, is_complete: bool = False) -> None:
        self._restart()
        self._take(drafts, is_complete=is_complete)

    def _take(self, drafts: Sequence[Draft], *, is_complete: bool) -> None:
        """`is_complete` says that the greedy search has nothing to add to these steps."""
        work = self._work
        doomed = [source for draft in drafts for source in draft.sources]
        rehearsal = Rehearsal(work, doomed) if self._rehearses else None
        take_all(work, drafts, rehearsal)
        if not is_complete or len(work.steps) < len(drafts):
            self._greedy(rehearsal)
        taken = [step.sources for step in work.steps]
        self._is_settled = rehearsal is None or taken == [draft.sources for draft in drafts]

    def _greedy(self, rehearsal: Rehearsal | None) -> None:
        budget = Budget(self._effort.placements)
        greedy = Greedy(self._work, budget, rehearsal, hasty=self._effort == Effort.QUICK)
        greedy.run()
        self._failures = greedy.failures

    def _record(self) -> Result:
        self._results.append(Result(_worth(self._work), _drafts(self._work), self._is_settled))
        return self._results[-1]


def _drafts(work: Workspace) -> list[Draft]:
    """The steps so far, in a form that can be taken again."""
    purchases = {
        node.host: Purchase(node.blueprint, list(node.arrivals))
        for step in work.steps
        for node in step.launches
    }
    drafts = []
    for step in work.steps:
        targets: dict[Mover, Host | Purchase] = {
            mover: purchases.get(host, host) for mover, host in step.moves
        }
        drafts.append(Draft(step.sources, targets))
    return drafts


def _joined(drafts: Sequence[Draft]) -> list[Draft]:
    """Steps that share a launch as one, so that all their large pods go before any small one."""
    joined: list[Draft] = []
    for draft in drafts:
        last = joined[-1] if joined else None
        launches = {each for each in draft.targets.values() if isinstance(each, Purchase)}
        if (
            last is not None
            and not launches.isdisjoint(last.targets.values())
            and last.sources[0].nodepool == draft.sources[0].nodepool
            and len(last.sources) + len(draft.sources) <= MOST_NODES_PER_STEP
        ):
            joined[-1] = Draft(last.sources + draft.sources, last.targets | draft.targets)
        else:
            joined.append(draft)
    return joined


def _worth(work: Workspace) -> Worth:
    deals = [step.deal for step in work.steps if step.deal]
    net = sum(deal.savings_per_hour - per_hour(deal.churn_usd, deal.policy) for deal in deals)
    evictions = sum(len(step.moves) for step in work.steps)
    return round(net, 6), len(work.steps) - len(deals), -evictions, len(work.steps)
