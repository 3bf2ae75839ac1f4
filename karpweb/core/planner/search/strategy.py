"""The order of the searches, and how the effort is shared among them."""

import math

from karpweb.core.fit.model import Host
from karpweb.core.planner.economics import per_hour
from karpweb.core.planner.effort import Budget, Effort
from karpweb.core.planner.outcomes import Draft, Failure, Purchase
from karpweb.core.planner.rehearsal import Rehearsal
from karpweb.core.planner.search.cells import Members, build_cell, divide
from karpweb.core.planner.search.greedy import Greedy
from karpweb.core.planner.search.repacking import Repacker
from karpweb.core.planner.search.selection import select
from karpweb.core.planner.search.sequencing import sequence
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.stepping import take
from karpweb.core.planner.workspace import Pool, Workspace

# Up to this many candidates, the greedy search alone is tried as well, and the better plan wins.
_MOST_FOR_BOTH = 40
_ROUNDS_PER_NODE = 25


def search(work: Workspace, effort: Effort) -> dict[Source, Failure]:
    """Fill `work.steps`, and return why the nodes that were tried and stay could not go."""
    start = work.journal.mark()
    if effort == Effort.QUICK:
        failures = _greedy(work, effort)
    else:
        failures = _guided(work, effort)
        if len(work.candidates) <= _MOST_FOR_BOTH:
            worth, drafts = _worth(work), _drafts(work)
            work.journal.rewind(start)
            failures = _greedy(work, effort)
            if worth > _worth(work):
                work.journal.rewind(start)
                for draft in drafts:
                    take(work, draft)
                failures = _greedy(work, effort)
    if any(step.moves and work.pool(step.sources[0].nodepool).headroom for step in work.steps):
        failures = _rehearsed(work, effort, start)
    return failures


def _greedy(
    work: Workspace, effort: Effort, rehearsal: Rehearsal | None = None
) -> dict[Source, Failure]:
    greedy = Greedy(work, Budget(effort.placements), rehearsal, hasty=effort == Effort.QUICK)
    greedy.run()
    return greedy.failures


def _guided(work: Workspace, effort: Effort) -> dict[Source, Failure]:
    for name in sorted({source.nodepool for source in work.candidates}):
        pool = work.pool(name)
        cells = divide(work, pool)
        for index, members in enumerate(cells):
            _solve_cell(work, pool, members, 1 / (len(cells) - index), effort)
    return _greedy(work, effort)


def _solve_cell(
    work: Workspace, pool: Pool, members: Members, share: float, effort: Effort
) -> None:
    cell = build_cell(work, pool, members, share)
    if not cell.tenants:
        return
    # The total grows with the square root of the cluster, and each node gets an equal part.
    part = len(cell.tenants) / max(len(work.candidates), 100)
    part *= math.sqrt(max(len(work.candidates), 100) / 100)
    rounds = min(round(effort.rounds * part), _ROUNDS_PER_NODE * len(cell.tenants))
    rounds = max(rounds, min(effort.rounds // 10, 8 * len(cell.tenants)))
    chosen = select(cell, solves=max(rounds // 30, 2))
    layout = Repacker(cell).search(chosen, rounds, refills=5 * rounds)
    drafts = sequence(layout, pool)
    doomed = [source.host for draft in drafts for source in draft.sources]
    for host in doomed:
        work.floor.close(host)
    for draft in drafts:
        take(work, draft)
    for host in doomed:
        if host not in work.removed:
            work.floor.reopen(host)


def _rehearsed(work: Workspace, effort: Effort, start: int) -> dict[Source, Failure]:
    """Take the steps again, keeping those that survive the scheduler's own placements."""
    drafts = _drafts(work)
    work.journal.rewind(start)
    rehearsal = Rehearsal(work, (source for draft in drafts for source in draft.sources))
    for draft in drafts:
        if take(work, draft, rehearsal):
            for source in draft.sources:
                rehearsal.reopen(source)
    return _greedy(work, effort, rehearsal)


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


def _worth(work: Workspace) -> tuple[float, int, int]:
    """The savings less the priced churn; then nodes without a price; then the fewest evictions."""
    deals = [step.deal for step in work.steps if step.deal]
    net = sum(deal.savings_per_hour - per_hour(deal.churn_usd, deal.policy) for deal in deals)
    evictions = sum(len(step.moves) for step in work.steps)
    return round(net, 6), len(work.steps) - len(deals), -evictions
