"""In which open window each drifted or expiring node is to be replaced."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from karpweb.core.eligibility.rotation import Outgoing
from karpweb.core.model.plan import MAX_NODES_PER_STEP, Reason
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DAY, MINUTE, Policy, budgets
from karpweb.core.policy.spans import Span, without
from karpweb.core.policy.windows import open_spans

# The assumed time to launch for one step, drain its nodes and see their pods Ready.
STEP_SECONDS = 5 * MINUTE
HORIZON_SECONDS = 62 * DAY
# One node is given a choice of no more windows than this.
_MAX_WINDOWS = 60


class Slot(NamedTuple):
    node: Outgoing
    # The part of the window that it can use. None if no window opens in time.
    window: Span | None
    # False if the windows are probably too short for it.
    fits: bool


class Timetable:
    """Drifted nodes take the first windows. Expiring ones are spread evenly over theirs."""

    def __init__(
        self,
        nodepool: str,
        snapshot: Snapshot,
        policy: Policy,
        now: float,
        rotated_at: Sequence[float] = (),
    ) -> None:
        """`rotated_at` are the times of recent rotations, which count for their window's share."""
        self._pool, self._policy, self._now = snapshot.nodepools.get(nodepool), policy, now
        self._at_once, self._rotated_at = nodes_at_once(nodepool, snapshot, policy), rotated_at

    def slots(self, nodes: Sequence[Outgoing]) -> list[Slot]:
        if not nodes:
            return []
        drifted = [each for each in nodes if each.reason == Reason.DRIFTED]
        expiring = [each for each in nodes if each.reason == Reason.EXPIRING]
        expiring.sort(key=lambda each: (_expiry(each), each.name))
        horizon = self._now + HORIZON_SECONDS
        spans = self._open_spans(horizon if drifted else _expiry(expiring[-1]))
        taken: Counter[Span] = Counter()
        slots = []
        for node in drifted:
            span = next((it for it in spans if taken[it] < self._capacity(node, it)), None)
            taken.update([span] if span else ())
            slots.append(Slot(node, span and self._usable(node, span), span is not None))
        return slots + self._spread(expiring, spans, taken)

    def seconds_for(self, count: int) -> float:
        """How long that many nodes take. A run's first step replaces only one."""
        return STEP_SECONDS * (1 + math.ceil((count - 1) / self._at_once))

    def _spread(self, nodes: list[Outgoing], spans: list[Span], taken: Counter[Span]) -> list[Slot]:
        done = Counter(it for it in spans[:1] for moment in self._rotated_at if moment >= it.start)
        ends = [span.end for span in spans]
        slots, placed, chosen = [], [], []
        for node in nodes:
            first = bisect_right(ends, node.since or 0.0)
            near = [it for it in spans[first : first + _MAX_WINDOWS] if self._usable(node, it)]
            if roomy := [span for span in near if taken[span] < self._capacity(node, span)]:
                chosen.append(span := min(roomy, key=lambda span: taken[span] + done[span]))
                placed.append(node)
                taken[span] += 1
            else:
                slots.append(Slot(node, self._usable(node, near[0]) if near else None, False))
        # In order of expiry, so that a node keeps its window as the others are replaced.
        pairs = zip(placed, sorted(chosen), strict=True)
        return slots + [Slot(node, self._usable(node, span), True) for node, span in pairs]

    def _open_spans(self, end: float) -> list[Span]:
        """Those that have not ended. The present one keeps its start, as far back as matters."""
        start = min([self._now, *self._rotated_at])
        spans = open_spans(self._policy.windows, start, end)
        if self._pool is not None:
            frozen = budgets.zero_budget_spans(self._pool, start, end, budgets.DRIFTED)
            spans = without(spans, frozen)
        return [span for span in spans if span.end > self._now]

    def _usable(self, node: Outgoing, span: Span) -> Span | None:
        end = min(span.end, _expiry(node)) if node.reason == Reason.EXPIRING else span.end
        start = max(span.start, self._now, node.since or 0.0)
        return Span(start, end) if start < end else None

    def _capacity(self, node: Outgoing, span: Span) -> int:
        """How many nodes can be replaced in as much of the window as this one can use."""
        usable = self._usable(node, span)
        steps = int((usable.end - usable.start) / STEP_SECONDS) if usable else 0
        count, limit = steps and 1 + (steps - 1) * self._at_once, self._policy.max_nodes_per_window
        if limit is None:
            return count
        has_allow = any(window.allow for window in self._policy.windows)
        return min(count, limit * (1 if has_allow else math.ceil(steps * STEP_SECONDS / DAY)))


def nodes_at_once(nodepool: str, snapshot: Snapshot, policy: Policy) -> int:
    """How many nodes one step of a rotation replaces, at the pool's smallest budget above 0."""
    pool, size = snapshot.nodepools.get(nodepool), len(snapshot.nodes_in(nodepool))
    given = pool.budgets if pool and not budgets.budget_fault(pool) else ()
    own = (budgets.scaled(it.nodes, size) for it in given if budgets.applies(it, budgets.DRIFTED))
    return min(filter(None, (*own, policy.max_concurrent_nodes, MAX_NODES_PER_STEP)))


def _expiry(node: Outgoing) -> float:
    return node.claim.expires_at or math.inf
