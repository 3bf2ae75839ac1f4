"""When consolidation was paused or closed, to be drawn beside the churn."""

from collections import defaultdict

from django.db.models import Q

from apps.insights.reports.history import History, Span, time_of
from apps.policies.models import Pause, PolicyRevision
from karpweb.core.policy import spans
from karpweb.core.policy.windows import open_spans

MAX_SPANS = 1000


class PausedSpan(Span, kw_only=True):
    # Null for the whole cluster.
    nodepool: str | None
    owner: str
    reason: str


class ClosedSpan(Span, kw_only=True):
    nodepool: str


def paused_spans(history: History) -> list[PausedSpan]:
    start, end = time_of(history.period.start), time_of(min(history.period.end, history.period.now))
    pauses = Pause.objects.filter(
        cluster=history.cluster, created_at__lte=end, expires_at__gt=start
    )
    pauses = pauses.filter(Q(ended_at=None) | Q(ended_at__gt=start))
    if history.nodepool is not None:
        pauses = pauses.filter(nodepool__in=["", history.nodepool])
    rows = pauses.values_list("created_at", "expires_at", "ended_at", "nodepool", "owner", "reason")
    return [
        PausedSpan(
            start=max(time_of(created_at.timestamp()), start),
            end=min(time_of(min(expires_at, ended_at or expires_at).timestamp()), end),
            nodepool=nodepool or None,
            owner=owner,
            reason=reason,
        )
        for created_at, expires_at, ended_at, nodepool, owner, reason in rows[:MAX_SPANS]
    ][::-1]


def closed_spans(history: History) -> list[ClosedSpan]:
    """Lists when pools were closed, by the policy revision that was in force at the time."""
    start, end = history.period.start, min(history.period.end, history.period.now)
    revisions = PolicyRevision.objects.filter(
        policy__cluster=history.cluster, policy__current__isnull=False
    ).select_related("policy")
    closed: defaultdict[str, list[spans.Span]] = defaultdict(list)
    replaced_at: dict[str, float] = {}
    for revision in history.of_pool(revisions, "policy__nodepool").order_by("-number"):
        pool, saved_at = revision.policy.nodepool, revision.created_at.timestamp()
        first, last = max(saved_at, start), min(replaced_at.get(pool, end), end)
        replaced_at[pool] = saved_at
        if first < last and (windows := revision.resolved.windows):
            closed[pool] += spans.without(
                [spans.Span(first, last)], open_spans(windows, first, last)
            )
    return [
        ClosedSpan(start=time_of(first), end=time_of(last), nodepool=pool)
        for pool in sorted(closed)
        for first, last in spans.merged(closed[pool])[-MAX_SPANS:]
    ]
