"""Nodes' lives, one by one."""

from datetime import datetime

from django.db.models import Q, QuerySet
from msgspec import Struct

from apps.insights.models import NodeLife
from apps.insights.reports.history import History, time_of


class NodeRecord(Struct, kw_only=True):
    """With `removed_in_gap`, `removed_at` is only when we last saw the node."""

    name: str
    nodepool: str | None
    instance_type: str | None
    capacity_type: str | None
    zone: str | None
    usd_per_hour: float | None
    launched_at: datetime
    removed_at: datetime | None
    removed_in_gap: bool
    lifetime_seconds: float | None
    cause: str | None
    needed_again_at: datetime | None


def lives_in(history: History) -> QuerySet[NodeLife]:
    """The nodes that ran at any time in the period, the newest first."""
    lives = NodeLife.objects.filter(
        Q(removed_at=None) | Q(removed_at__gte=time_of(history.period.start)),
        cluster=history.cluster,
        launched_at__lt=time_of(history.period.end),
    )
    return lives if history.nodepool is None else lives.filter(nodepool=history.nodepool)


def describe_life(life: NodeLife) -> NodeRecord:
    return NodeRecord(
        name=life.name,
        nodepool=life.nodepool or None,
        instance_type=life.instance_type or None,
        capacity_type=life.capacity_type or None,
        zone=life.zone or None,
        usd_per_hour=life.usd_per_hour,
        launched_at=life.launched_at,
        removed_at=life.removed_at,
        removed_in_gap=life.removed_in_gap,
        lifetime_seconds=life.lifetime_seconds,
        cause=life.cause or None,
        needed_again_at=life.needed_again_at,
    )
