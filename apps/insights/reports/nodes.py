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
        Q(removed_at=None) | Q(removed_at__gte=time_of(history.asked.start)),
        cluster=history.cluster,
        launched_at__lt=time_of(history.asked.end),
    )
    return history.of_pool(lives)


def describe_life(life: NodeLife) -> NodeRecord:
    """Copies the fields of the same names. A blank text becomes null."""
    values = {name: getattr(life, name) for name in NodeRecord.__struct_fields__}
    values |= {name: None for name, value in values.items() if value == ""}
    return NodeRecord(**values)
