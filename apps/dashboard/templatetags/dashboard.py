"""`{% load dashboard %}`: what only this app's pages need."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import mark_safe

from apps.dashboard import formatting
from apps.dashboard.inventory import Cost, NodeRow, Standing
from apps.dashboard.links import page_url
from apps.dashboard.run_report import STATUS_TONES
from apps.dashboard.week import KIND_LABELS
from apps.runs.models import Run
from karpweb.core import windows
from karpweb.core.catalog import CAPACITY_TYPES
from karpweb.core.policy_format import parse_spec

register = template.Library()


@register.filter
def hourly(cost: Cost) -> str:
    if cost.unpriced_nodes and cost.known_per_hour:
        return f"over {formatting.usd_hourly(cost.known_per_hour)}"
    return formatting.usd_hourly(cost.per_hour)


@register.filter
def status_tone(run: Run) -> str:
    return STATUS_TONES.get(Run.Status(run.status), "plain")


@register.filter
def capacity_tone(capacity_type: str) -> str:
    """A label can hold anything, and this goes into a class."""
    return capacity_type if capacity_type in CAPACITY_TYPES else "plain"


@register.filter
def kind_label(kind: str) -> str:
    return KIND_LABELS[kind]


@register.filter
def setting_lines(value: Any) -> list[str]:
    """A value of a policy's spec, with windows in words."""
    if not isinstance(value, list):
        return ["off" if value is None else str(value).lower()]
    if value and isinstance(value[0], dict):
        return [windows.describe(window) for window in parse_spec({"windows": value}).windows]
    return [", ".join(value) or "none"]


@register.simple_tag
def node_tiles(rows: Iterable[NodeRow], cluster: str) -> str:
    """Not a template loop, which would be most of the page's time at a thousand nodes."""
    return mark_safe("".join(_tile(cluster, *row.tile) for row in rows))


@lru_cache(maxsize=10_000)
def _tile(
    cluster: str, name: str, kind: str, capacity: str, standing: Standing, cpu: int, memory: int
) -> str:
    return format_html(
        '<a class="tile tone-{tone} is-{standing}" href="{url}" tabindex="-1" title="{name}&#10;'
        '{kind}, {capacity}&#10;CPU {cpu}%, memory {memory}%&#10;{label}">'
        '<b>{kind}</b><i style="--fill:{cpu}%"></i><i style="--fill:{memory}%"></i>'
        "<small>{label}</small></a>",
        tone=capacity_tone(capacity),
        standing=standing.value,
        label=standing.label,
        url=page_url("dashboard:node", cluster, name),
        name=name,
        kind=kind or "unknown type",
        capacity=capacity or "unknown capacity type",
        cpu=cpu,
        memory=memory,
    )
