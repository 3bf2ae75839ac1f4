"""Whether new nodes could hold a node's pods for less, judged by totals.

This only starts timers. The planner still has to find a real step before anything moves.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from karpweb.core.scheduling import OfferingIndex
from karpweb.core.scheduling.bounds import Floats
from karpweb.core.scheduling.model import NodeRules, PodShape

# So that an equal price is not taken for a lower one.
_TOLERANCE = 1e-6

# CPU, memory and pod slots.
Amounts = Sequence[float]
NOTHING: Amounts = (0, 0, 0)


class ReplacementEstimate(NamedTuple):
    """Bounds on a node's requests, within which its pods would cost less on new nodes."""

    # On whole nodes that replace this one alone.
    alone: Amounts = NOTHING
    # On its share of nodes that also hold the pods of others.
    together: Amounts = NOTHING
    # Its pods, just as they are, cost less with each kind on the nodes that suit it best.
    by_kind: bool = False
    # The bounds hold for pods with these rules, and with at most this CPU and memory.
    rules: Collection[NodeRules] = ()
    largest: Amounts = NOTHING

    def covers(self, shape: PodShape) -> bool:
        is_small = shape.cpu <= self.largest[0] and shape.memory <= self.largest[1]
        return is_small and not shape.extras and shape.node_rules in self.rules


class ReplacementEstimator:
    """Estimates replacements from one pool's offerings."""

    def __init__(self, offerings: OfferingIndex) -> None:
        self.offerings = offerings
        # By the pods' rules and extended resources: a row of room and price for each offer.
        self._tables: dict[tuple[frozenset[NodeRules], tuple[str, ...]], Floats] = {}

    def estimate(
        self, shapes: Collection[PodShape], limit_usd: float, partners: list[Amounts]
    ) -> ReplacementEstimate:
        """For a node's pods, which must cost less than `limit_usd` an hour in their new place."""
        rooms, prices, demand = self._offers_for(shapes)
        if not len(prices):
            return ReplacementEstimate()
        counts = (limit_usd - _TOLERANCE) / prices
        alone = _roomiest(rooms * np.floor(counts)[:, None], demand)
        together = _roomiest(rooms * counts[:, None], demand) if partners else alone
        for partner in partners:
            # Pods short of CPU and pods short of memory fill each other's gaps.
            if together[0] < 1:
                theirs = np.array([*partner, *[0] * (len(demand) - 3)], dtype=np.float64)
                their_usd = ((theirs / rooms).max(axis=1) * prices).min()
                shared = rooms * (counts + their_usd / prices)[:, None] - theirs
                together = max(together, _roomiest(shared, demand))
        by_kind = together[0] < 1 and self._usd_by_kind(shapes, bool(partners)) < limit_usd
        largest = max(it.cpu for it in shapes), max(it.memory for it in shapes)
        rules = {shape.node_rules for shape in shapes}
        return ReplacementEstimate(alone[1], together[1], by_kind, rules, largest)

    def _usd_by_kind(self, shapes: Iterable[PodShape], shares_nodes: bool) -> float:
        kinds: dict[NodeRules, list[PodShape]] = {}
        for shape in shapes:
            kinds.setdefault(shape.node_rules, []).append(shape)
        if len(kinds) == 1:
            return math.inf
        total = _TOLERANCE
        for rooms, prices, demand in map(self._offers_for, kinds.values()):
            counts = (demand / rooms).max(axis=1)
            total += ((counts if shares_nodes else np.ceil(counts)) * prices).min(initial=math.inf)
        return total

    def _offers_for(self, shapes: Collection[PodShape]) -> tuple[Floats, Floats, Floats]:
        """The rooms and prices of the launches that could take any of the pods, and their sum."""
        extras = tuple(sorted({name for shape in shapes for name, _ in shape.extras}))
        by_rules = {shape.node_rules: shape for shape in shapes}
        if (key := (frozenset(by_rules), extras)) not in self._tables:
            offerings, names = self.offerings, ("cpu", "memory", "pods", *extras)
            rows = {
                (*(offerings.room_of(it, name) for name in names), max(it.usd_per_hour, _TOLERANCE))
                for it in offerings.front_for(shapes, offerings.eligible(()))
                if all(offerings.suits(shape, it) for shape in by_rules.values())
            }
            self._tables[key] = np.array(sorted(rows), dtype=float).reshape(-1, len(names) + 1)
        sizes = np.array([_size(shape, extras) for shape in shapes], dtype=np.float64)
        table = self._tables[key]
        table = table[(table[:, :-1] >= sizes.max(axis=0)).all(axis=1)]
        return table[:, :-1], table[:, -1], sizes.sum(axis=0)


def is_within(amounts: Amounts, bound: Amounts) -> bool:
    return amounts[0] <= bound[0] and amounts[1] <= bound[1] and amounts[2] <= bound[2]


def add_requests(amounts: list[float], shape: PodShape, count: int) -> None:
    amounts[0] += count * shape.cpu
    amounts[1] += count * shape.memory
    amounts[2] += count


def _size(shape: PodShape, extras: tuple[str, ...]) -> tuple[int, ...]:
    if not extras:
        return shape.cpu, shape.memory, 1
    return shape.cpu, shape.memory, 1, *(dict(shape.extras).get(name, 0) for name in extras)


def _roomiest(bounds: Floats, demand: Floats) -> tuple[float, tuple[float, ...]]:
    """How many times over the best bound holds the demand, and that bound, which lasts longest."""
    ratios = bounds / np.maximum(demand, _TOLERANCE)
    slack = ratios.min(axis=1)
    best = int(slack.argmax())
    # A bound leaves out GPUs and the like, so one that is short of those must hold nothing.
    has_extras = ratios[best, 3:].min(initial=1) >= 1
    return float(slack[best]), tuple(bounds[best, :3].tolist() if has_extras else NOTHING)
