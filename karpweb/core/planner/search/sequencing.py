"""Cuts a cell's final layout into steps that each pay, and are as small as that allows."""

from collections.abc import Sequence

from karpweb.core.fit.model import Host
from karpweb.core.planner.drafting import purchase_of
from karpweb.core.planner.outcomes import MOST_NODES_PER_STEP, Draft, Purchase
from karpweb.core.planner.search.repacking import Layout
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.stepping import deal_of
from karpweb.core.planner.workspace import Pool

Group = tuple[Source, ...]


class _Sequencer:
    def __init__(self, pool: Pool, needs: dict[Source, list[Purchase]]) -> None:
        self._pool = pool
        # For each node that has no step yet, the launches that its pods await.
        self._needs = dict(needs)

    def launching_groups(self) -> list[Group]:
        """The first step to use a launch pays for all of it, so it may need help from others."""
        groups = []
        while seeds := [source for source, needs in self._needs.items() if needs]:
            seeds.sort(key=lambda source: -self._margin((source,)))
            group = next(filter(None, map(self._grow, seeds)), None)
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

    def _grow(self, seed: Source) -> Group | None:
        group: Group = (seed,)
        while self._margin(group) < 0:
            others = [source for source in self._needs if source not in group]
            if not others or len(group) == MOST_NODES_PER_STEP:
                return None
            margins = {source: self._margin((*group, source)) for source in others}
            enough = [source for source in others if margins[source] >= 0]
            # The least that is enough, since the other nodes have launches of their own to pay for.
            helper = (
                min(enough, key=self._price) if enough else max(others, key=margins.__getitem__)
            )
            group += (helper,)
        for source in group[1:]:
            if self._margin(fewer := tuple(it for it in group if it is not source)) >= 0:
                group = fewer
        return group

    def _price(self, source: Source) -> float:
        return source.usd_per_hour or 0.0

    def _launches(self, group: Group) -> list[Purchase]:
        return list(dict.fromkeys(each for source in group for each in self._needs[source]))

    def _margin(self, group: Group) -> float:
        deal = deal_of(self._pool, group, [each.blueprint for each in self._launches(group)])
        assert deal is not None
        return deal.margin_per_hour


def sequence(layout: Layout, pool: Pool) -> list[Draft]:
    targets: dict[Mover, Host | Purchase] = {}
    for load in layout.holes.values():
        targets |= dict.fromkeys((parcel.mover for parcel in load.parcels), load.space.host)
    for load in layout.launches:
        targets |= purchase_of(load)
    sources = sorted((tenant.source for tenant in layout.removed), key=_urgency)
    needs = {source: _purchases([targets[mover] for mover in source.movers]) for source in sources}
    groups = _Sequencer(pool, needs).launching_groups()
    grouped = {source for group in groups for source in group}
    alone = [source for source in sources if source not in grouped]
    ordered: list[Group] = []
    launched: set[Purchase] = set()
    for group in (*groups, ()):
        ordered += ((source,) for source in alone if launched.issuperset(needs[source]))
        alone = [source for source in alone if not launched.issuperset(needs[source])]
        ordered.append(group)
        launched.update(each for source in group for each in needs[source])
    return [
        Draft(group, {mover: targets[mover] for source in group for mover in source.movers})
        for group in ordered
        if group
    ]


def _purchases(targets: Sequence[Host | Purchase]) -> list[Purchase]:
    return [each for each in dict.fromkeys(targets) if isinstance(each, Purchase)]


def _urgency(source: Source) -> tuple[bool, float, str]:
    """Empty nodes, then those with the largest pods, before the scheduler breaks up the room."""
    largest = max((mover.size for mover in source.movers), default=0.0)
    return bool(source.movers), -largest, source.name
