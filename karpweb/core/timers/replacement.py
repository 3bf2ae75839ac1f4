"""Whether new nodes could hold a node's pods for less, judged by totals.

This only starts timers. The planner still has to find a real step before anything moves.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from karpweb.core.catalog import Catalog
from karpweb.core.objects import NodePool
from karpweb.core.policy import Policy
from karpweb.core.reservations import serves
from karpweb.core.scheduling.model import NodeRules, PodShape
from karpweb.core.scheduling.offerings.instance_types import Flags, Floats, instance_types_of
from karpweb.core.snapshot import Snapshot
from karpweb.core.strategies import eligible

_RESOURCES = ("cpu", "memory", "pods")
# So that an equal price is not taken for a lower one.
_TOLERANCE = 1e-6

# CPU, memory and pod slots: any demand within it is cheaper elsewhere.
Box = tuple[float, float, float]


class Shelf(NamedTuple):
    """The launches that suit some pods: one row each, with a column for each resource."""

    rooms: Floats
    usd_per_hour: Floats


class Quote(NamedTuple):
    # For whole nodes that replace this one alone.
    alone: Box | None
    # For its share of nodes that also hold the pods of others.
    together: Box | None
    # Its pods, just as they are, cost less with each kind on the nodes that suit it best.
    by_kind: bool = False


class Choice(NamedTuple):
    # How many times over the box holds the demand.
    slack: float
    box: Box


class Shop:
    """What one pool could launch."""

    def __init__(
        self, pool: NodePool, snapshot: Snapshot, catalog: Catalog, policy: Policy, now: float
    ) -> None:
        self._market = instance_types_of(pool, snapshot, catalog)
        self._headroom = policy.headroom_percent / 100
        self._for_sale = self._flags(
            serves(each.offering, pool) and eligible(each.offering, policy, catalog, (), now)
            for each in self._market.templates
        )
        self._suiting: dict[NodeRules, Flags] = {}
        self._shelves: dict[tuple[frozenset[NodeRules], tuple[str, ...]], Shelf] = {}

    def quote(
        self, shapes: Collection[PodShape], limit_usd: float, partners: list[list[int]]
    ) -> Quote:
        """For a node's pods, which must cost less than `limit_usd` an hour in their new place."""
        rooms, prices, demand = self._offers_for(shapes)
        if not len(prices):
            return Quote(None, None)
        counts = (limit_usd - _TOLERANCE) / prices
        alone = _roomiest(rooms * np.floor(counts)[:, None], demand)
        together = _roomiest(rooms * counts[:, None], demand) if partners else alone
        for partner in partners:
            # Pods short of CPU and pods short of memory fill each other's gaps.
            if together.slack < 1:
                theirs = np.array([*partner, *[0] * (len(demand) - 3)], dtype=np.float64)
                their_usd = ((theirs / rooms).max(axis=1) * prices).min()
                shared = rooms * (counts + their_usd / prices)[:, None] - theirs
                together = max(together, _roomiest(shared, demand))
        by_kind = together.slack < 1 and self._usd_by_kind(shapes, bool(partners)) < limit_usd
        return Quote(alone.box, together.box, by_kind)

    def _usd_by_kind(self, shapes: Iterable[PodShape], shares_nodes: bool) -> float:
        kinds: dict[NodeRules, list[PodShape]] = {}
        for shape in shapes:
            kinds.setdefault(shape.node_rules, []).append(shape)
        if len(kinds) == 1:
            return math.inf
        total = _TOLERANCE
        for rooms, prices, demand in map(self._offers_for, kinds.values()):
            counts = (demand / rooms).max(axis=1)
            total += ((counts if shares_nodes else np.ceil(counts)) * prices).min()
        return total

    def _offers_for(self, shapes: Collection[PodShape]) -> tuple[Floats, Floats, Floats]:
        """The rooms and prices of the launches that could take any of the pods, and their sum."""
        extras = tuple(sorted({name for shape in shapes for name, _ in shape.extras}))
        rooms, prices = self._shelf(frozenset(shape.node_rules for shape in shapes), extras)
        sizes = np.array([_size(shape, extras) for shape in shapes], dtype=np.float64)
        holds_each = (rooms >= sizes.max(axis=0)).all(axis=1)
        return rooms[holds_each], prices[holds_each], sizes.sum(axis=0)

    def _shelf(self, rules: frozenset[NodeRules], extras: tuple[str, ...]) -> Shelf:
        if (rules, extras) not in self._shelves:
            market, headroom = self._market, self._headroom
            suiting = np.logical_and.reduce([self._for_sale, *map(self._suits, rules)])
            front = market.front(suiting, frozenset(), frozenset(extras), headroom)
            rows = {
                (
                    *(
                        each.room[name] - headroom * each.allocatable[name]
                        for name in _RESOURCES[:2]
                    ),
                    *(each.room.get(name, 0) for name in ("pods", *extras)),
                    max(each.usd_per_hour, _TOLERANCE),
                )
                for each in front
            }
            table = np.array(sorted(rows), dtype=np.float64).reshape(-1, 4 + len(extras))
            self._shelves[rules, extras] = Shelf(table[:, :-1], table[:, -1])
        return self._shelves[rules, extras]

    def _suits(self, rules: NodeRules) -> Flags:
        if rules not in self._suiting:
            templates = self._market.templates
            self._suiting[rules] = self._flags(
                each.suits(rules.spec, if_unknown=False) for each in templates
            )
        return self._suiting[rules]

    @staticmethod
    def _flags(values: Iterable[bool]) -> Flags:
        return np.fromiter(values, dtype=np.bool_)


def is_within(demand: list[int], box: Box | None) -> bool:
    return box is not None and demand[0] <= box[0] and demand[1] <= box[1] and demand[2] <= box[2]


def _size(shape: PodShape, extras: tuple[str, ...]) -> tuple[int, ...]:
    if not extras:
        return shape.cpu, shape.memory, 1
    return shape.cpu, shape.memory, 1, *(dict(shape.extras).get(name, 0) for name in extras)


def _roomiest(boxes: Floats, demand: Floats) -> Choice:
    """The box that the demand could grow in for longest, so that we seldom have to ask again."""
    ratios = boxes / np.maximum(demand, _TOLERANCE)
    slack = ratios.min(axis=1)
    best = int(slack.argmax())
    cpu, memory, slots = boxes[best, :3].tolist()
    # A box leaves out GPUs and the like, so one that is short of those must hold nothing.
    has_extras = ratios[best, 3:].min(initial=1) >= 1
    return Choice(float(slack[best]), (cpu, memory, slots) if has_extras else (0, 0, 0))
