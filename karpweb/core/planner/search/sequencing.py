"""Cuts a partition's final layout into steps that each pay, and are as small as that allows."""

from karpweb.core.model.plan import MAX_NODES_PER_STEP
from karpweb.core.planner.candidates import Candidate, shared_payback
from karpweb.core.planner.context import Pool
from karpweb.core.planner.drafting import proposal_of
from karpweb.core.planner.economics import StepCost
from karpweb.core.planner.options import price_of_breadth
from karpweb.core.planner.outcomes import ProposedLaunch, ProposedStep, Targets
from karpweb.core.planner.search.repacking import Layout

Group = tuple[Candidate, ...]
# If no group grows from the best few nodes, a new search does better than trying the others.
_MAX_SEEDS = 8


class _Sequencer:
    def __init__(self, pool: Pool, needs: dict[Candidate, list[ProposedLaunch]]) -> None:
        self._policy = pool.policy
        # For each node that has no step yet, the launches that its pods await.
        self._needs = dict(needs)
        # What a step must be able to pay for each launch.
        self._prices = {
            each: each.template.usd_per_hour + price_of_breadth(pool.request_for(each, needs))
            for each in self._launches(tuple(needs))
        }

    def launching_groups(self) -> list[Group]:
        """Groups nodes so that the first step to use a launch can pay for all of it."""
        groups = []
        while seeds := [source for source, needs in self._needs.items() if needs]:
            seeds.sort(key=lambda source: -self._margin((source,)))
            group = next(filter(None, map(self._grow, seeds[:_MAX_SEEDS])), None)
            if group is None:
                break
            groups.append(group)
            launched = set(self._launches(group))
            self._needs = {
                source: [each for each in needs if each not in launched]
                for source, needs in self._needs.items()
                if source not in group
            }
        return groups

    def _grow(self, seed: Candidate) -> Group | None:
        group: Group = (seed,)
        while self._margin(group) < 0:
            others = [source for source in self._needs if source not in group]
            if not others or len(group) == MAX_NODES_PER_STEP:
                return None
            margins = {source: self._margin((*group, source)) for source in others}
            enough = [source for source in others if margins[source] >= 0]
            # The least that is enough, since the other nodes have launches of their own to pay for.
            helper = min(enough, key=_price) if enough else max(others, key=margins.__getitem__)
            group += (helper,)
        for source in group[1:]:
            if self._margin(fewer := tuple(it for it in group if it is not source)) >= 0:
                group = fewer
        return group

    def _launches(self, group: Group) -> list[ProposedLaunch]:
        return list(dict.fromkeys(each for source in group for each in self._needs[source]))

    def _margin(self, group: Group) -> float:
        prices = [self._prices[each] for each in self._launches(group)]
        removed, drain_usd = sum(map(_price, group)), sum(it.drain_usd for it in group)
        cost = StepCost(self._policy, shared_payback(group), removed, drain_usd)
        return cost._replace(launches=len(prices), launched_per_hour=sum(prices)).margin_per_hour


def sequence(layout: Layout, pool: Pool) -> list[ProposedStep]:
    targets: Targets = {}
    for load in layout.running.values():
        targets |= dict.fromkeys((item.movable for item in load.items), load.space.host)
    for load in layout.launches:
        targets |= proposal_of(load)
    sources = sorted((member.source for member in layout.removed), key=urgency)
    due = {source: _proposals(source, targets) for source in sources if source.due_for}
    ordered = _rotation_groups(due, pool.remaining.nodes_at_once)
    paid_for = {each for its in due.values() for each in its}
    needs = {
        source: [each for each in _proposals(source, targets) if each not in paid_for]
        for source in sources
        if source not in due
    }
    groups = _Sequencer(pool, needs).launching_groups()
    grouped = {source for group in groups for source in group}
    alone = [source for source in needs if source not in grouped]
    launched: set[ProposedLaunch] = set()
    for group in (*groups, ()):
        ordered += ((source,) for source in alone if launched.issuperset(needs[source]))
        alone = [source for source in alone if not launched.issuperset(needs[source])]
        ordered.append(group)
        launched.update(each for source in group for each in needs[source])
    return [
        ProposedStep(
            group, {movable: targets[movable] for source in group for movable in source.movables}
        )
        for group in ordered
        if group
    ]


def _rotation_groups(needs: dict[Candidate, list[ProposedLaunch]], at_once: int) -> list[Group]:
    """One node first, to try the new image. Each next one is that which adds fewest launches."""
    groups: list[Group] = []
    left, launched = list(needs), set[ProposedLaunch]()
    while left:
        # An empty node would try nothing, so it does not go first.
        among = left if groups else [source for source in left if needs[source]] or left
        source = min(among, key=lambda it: len(set(needs[it]) - launched))
        left.remove(source)
        launched.update(needs[source])
        last = groups[-1] if len(groups) > 1 else ()
        if 0 < len(last) < at_once and last[0].due_for == source.due_for:
            groups[-1] += (source,)
        else:
            groups.append((source,))
    return groups


def _proposals(source: Candidate, targets: Targets) -> list[ProposedLaunch]:
    distinct = dict.fromkeys(targets[movable] for movable in source.movables)
    return [each for each in distinct if isinstance(each, ProposedLaunch)]


def _price(source: Candidate) -> float:
    return source.usd_per_hour or 0.0


def urgency(source: Candidate) -> tuple[bool, float, str]:
    """Sorts empty nodes first, then those with the largest pods, while there is room for them."""
    largest = max((movable.size for movable in source.movables), default=0.0)
    return bool(source.movables), -largest, source.name
