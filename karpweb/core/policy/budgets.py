"""A NodePool's disruption budgets, worked out as Karpenter does."""

import re
from functools import lru_cache
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Budget, Node, NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DAY
from karpweb.core.policy.cron import schedule_of
from karpweb.core.policy.durations import MAX_DURATION_SECONDS, parse_go_duration
from karpweb.core.policy.spans import Span, merged, without
from karpweb.core.policy.windows import zone_named

REASONS = EMPTY, UNDERUTILIZED, DRIFTED = "Empty", "Underutilized", "Drifted"
# What `allowed_disruptions` gives while no budget is active.
UNLIMITED = 2**31 - 1

_LOOKAHEAD_SECONDS = 35 * DAY


class BudgetSpan(NamedTuple):
    start: float
    end: float
    budget: Budget


def allowed_disruptions(
    pool: NodePool, snapshot: Snapshot, now: float, reason: str = UNDERUTILIZED
) -> int:
    """How many more nodes may be disrupted at once. The caller subtracts those that it drains."""
    if (counts := snapshot.budget_counts.get(pool.name)) is None:
        nodes = counted_nodes(pool, snapshot)
        counts = len(nodes), sum([is_disrupted(node, snapshot) for node in nodes])
        snapshot.budget_counts[pool.name] = counts
    limit = budget_limit(pool, counts[0], now, reason)
    return limit if limit == UNLIMITED else max(0, limit - counts[1])


def awaits_drift(node: Node, snapshot: Snapshot, now: float) -> bool:
    """Whether the node has drifted, and no budget forbids Karpenter to replace it for that.

    While one does, Karpenter treats the node like any other, and so must we.
    """
    claim, pool = snapshot.claim_of(node), snapshot.nodepools.get(node.nodepool)
    return bool(claim and claim.is_drifted and pool and budget_limit(pool, 1, now, DRIFTED))


def zero_budget_spans(pool: NodePool, start: float, end: float, reason: str) -> list[Span]:
    """When a budget allows no node to be disrupted for that reason."""
    spans = (span for span in budget_spans(pool, start, end) if applies(span.budget, reason))
    return merged(span[:2] for span in spans if not scaled(span.budget.nodes, 1))


def counted_nodes(pool: NodePool, snapshot: Snapshot) -> list[Node]:
    return [
        node
        for node in snapshot.nodes_in(pool.name)
        if node.is_initialized
        and not ((claim := snapshot.claim_of(node)) and "InstanceTerminating" in claim.conditions)
    ]


def is_disrupted(node: Node, snapshot: Snapshot) -> bool:
    return not node.ready or is_leaving(node, snapshot)


def is_leaving(node: Node, snapshot: Snapshot) -> bool:
    """Whether the node or its NodeClaim is being deleted, or Karpenter has begun to disrupt it."""
    if node.deleted_at is not None or node.has_taint(keys.DISRUPTED_TAINT):
        return True
    claim = snapshot.claim_of(node)
    return claim is not None and claim.deleted_at is not None


def budget_limit(pool: NodePool, nodes: int, now: float, reason: str) -> int:
    """How many of that many nodes the active budgets allow to be disrupted at once."""
    if budget_fault(pool):
        return 0
    limits = [
        scaled(budget.nodes, nodes)
        for budget in pool.budgets
        if applies(budget, reason)
        and any(start <= now < end for start, end in _spans_from(budget, now // DAY * DAY))
    ]
    return min(limits, default=UNLIMITED)


def applies(budget: Budget, reason: str) -> bool:
    return not budget.reasons or reason in budget.reasons


def budget_spans(pool: NodePool, start: float, end: float) -> list[BudgetSpan]:
    """When each budget is active. One that cannot be read allows nothing, all the time."""
    if budget_fault(pool):
        return [BudgetSpan(start, end, Budget("0"))]
    spans = [BudgetSpan(*span, each) for each in pool.budgets for span in _spans(each, start, end)]
    return sorted(spans, key=lambda span: span[:2])


def unbudgeted_spans(pool: NodePool, start: float, end: float, reason: str) -> list[Span]:
    """When Karpenter may disrupt any number of nodes at once."""
    spans = budget_spans(pool, start, end)
    covered = merged(span[:2] for span in spans if applies(span.budget, reason))
    return without([Span(start, end)], covered)


def zero_budget_ends_at(pool: NodePool, now: float, reason: str) -> float | None:
    """When no budget of 0 nodes is active any more. None if that is not in sight."""
    midnight = now // DAY * DAY
    zeros = [each for each in pool.budgets if applies(each, reason) and not scaled(each.nodes, 1)]
    spans = merged(span for budget in zeros for span in _spans_from(budget, midnight))
    ends_at = next((end for start, end in spans if start <= now < end), now)
    return ends_at if ends_at < midnight + _LOOKAHEAD_SECONDS else None


def budget_fault(pool: NodePool) -> str:
    """Why Karpenter cannot read one of the budgets, which makes it allow nothing. Else empty."""
    return next(filter(None, map(fault_of, pool.budgets)), "")


def scaled(count_or_percent: str, total: int) -> int:
    """Kubernetes' IntOrString, rounded up."""
    if count_or_percent.endswith("%"):
        return -(-int(count_or_percent[:-1]) * total // 100)
    return int(count_or_percent)


@lru_cache(maxsize=1024)
def fault_of(budget: Budget) -> str:
    if not re.fullmatch(r"[0-9]{1,10}%?", budget.nodes):
        return f"{budget.nodes!r} is not a number or a percentage of nodes"
    if not budget.schedule and not budget.duration:
        return ""
    seconds = parse_go_duration(budget.duration)
    if seconds is None or seconds > MAX_DURATION_SECONDS:
        return f"{budget.duration!r} is not a duration"
    try:
        schedule_of(budget.schedule, as_karpenter=True)
    except InputError as error:
        return str(error)
    return ""


@lru_cache(maxsize=1024)
def _spans_from(budget: Budget, midnight: float) -> list[Span]:
    return _spans(budget, midnight, midnight + _LOOKAHEAD_SECONDS)


def _spans(budget: Budget, start: float, end: float) -> list[Span]:
    if not budget.schedule:
        return [Span(start, end)]
    seconds = parse_go_duration(budget.duration) or 0.0
    schedule = schedule_of(budget.schedule, as_karpenter=True)
    return schedule.spans(seconds, zone_named("UTC"), start, end)
