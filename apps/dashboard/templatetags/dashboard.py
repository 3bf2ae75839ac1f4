"""`{% load dashboard %}`: what only this app's pages need."""

import json
from collections.abc import Iterable
from html import escape
from typing import Any
from urllib.parse import quote

from django import template
from django.utils import timezone
from django.utils.safestring import mark_safe

from apps.dashboard.navigation import page_url
from apps.dashboard.templatetags.ui import usd_hourly
from apps.dashboard.week import KIND_LABELS
from apps.runs.models import Run
from apps.runs.services import KnownCost, NodeRow, Potential, Standing
from karpweb.core.advice.measuring import Advice
from karpweb.core.model.plan import Move, Plan
from karpweb.core.policy import windows
from karpweb.core.policy.documents import parse_spec
from karpweb.core.pricing.catalog import CAPACITY_TYPES, HOURS_IN_30_DAYS, Catalog
from karpweb.core.pricing.reservations import usd_after_reservations_end

register = template.Library()

_STATUS_TONES = {
    Run.Status.AWAITING_APPROVAL: "warn",
    Run.Status.RUNNING: "info",
    Run.Status.SUCCEEDED: "ok",
    Run.Status.FAILED: "bad",
}
_TONES_AND_MEANINGS = {
    Standing.REMOVABLE: ("ok", "A run would remove it now."),
    Standing.WAITING: ("info", "It can go once its timers, windows and pauses allow."),
    Standing.BLOCKED: ("warn", "It stays until someone changes something."),
    Standing.NEEDED: ("plain", "Its pods have no cheaper place."),
    Standing.IN_RUN: ("info", "A run is draining it, or is about to."),
    Standing.LEAVING: ("plain", "It is being removed."),
    Standing.UNMANAGED: ("plain", "Karpenter does not manage it."),
    Standing.UNASSESSED: ("plain", "The latest assessment did not reach it."),
}


@register.filter
def saving_in_30_days(plan: Plan | Potential, catalog: Catalog) -> float | None:
    if plan.savings_per_hour is None:
        return None
    later = usd_after_reservations_end(plan.reserved_slots, catalog, timezone.now().timestamp())
    return plan.savings_per_hour * HOURS_IN_30_DAYS - later


@register.filter
def standing_tone(standing: Standing) -> str:
    return _TONES_AND_MEANINGS[standing][0]


@register.filter
def meaning(standing: Standing) -> str:
    return _TONES_AND_MEANINGS[standing][1]


@register.filter
def hourly(cost: KnownCost) -> str:
    if cost.unpriced_nodes and cost.known_per_hour:
        return f"over {usd_hourly(cost.known_per_hour)}"
    return usd_hourly(cost.per_hour)


@register.filter
def status_tone(run: Run) -> str:
    return _STATUS_TONES.get(Run.Status(run.status), "plain")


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
    if isinstance(value, dict):
        return [json.dumps(value)]
    if not isinstance(value, list):
        return ["off" if value is None else str(value).lower()]
    if value and isinstance(value[0], dict):
        return [windows.describe(window) for window in parse_spec({"windows": value}).windows]
    return [", ".join(value) or "none"]


@register.filter
def move_rows(moves: Iterable[Move]) -> str:
    """Not a template loop, which would be half of a large run's page."""
    cells = ("</td><td>".join(map(escape, (it.pod, it.source, it.to))) for it in moves)
    return mark_safe("".join(f"<tr><td>{each}</td></tr>" for each in cells))


@register.simple_tag
def advice_url(advice: Advice, cluster: str) -> str:
    """Returns the address of the pool's policy editor, with the change made but not saved."""
    assignments = [setting.replace(": ", ":", 1) for setting in advice.settings]
    return page_url("dashboard:policy", cluster, advice.nodepool, set=assignments)


@register.simple_tag
def node_tiles(rows: Iterable[NodeRow], cluster: str) -> str:
    """Not a template loop, which would be most of the page's time at a thousand nodes."""
    before, _, after = escape(page_url("dashboard:node", cluster, "*")).rpartition("*")
    return mark_safe("".join(_tile(row, before + quote(row.node.name) + after) for row in rows))


def _tile(row: NodeRow, url: str) -> str:
    name, label = escape(row.node.name), row.standing.label
    kind = escape(row.node.instance_type or "unknown type")
    capacity = escape(row.capacity_type or "unknown capacity type")
    cpu, memory = round(100 * row.cpu_share), round(100 * row.memory_share)
    return (
        f'<a class="tile tone-{capacity_tone(row.capacity_type)} is-{row.standing}" href="{url}" '
        f'tabindex="-1" title="{name}&#10;{kind}, {capacity}&#10;CPU {cpu}%, memory {memory}%&#10;'
        f'{label}"><b>{kind}</b><i style="--fill:{cpu}%"></i><i style="--fill:{memory}%"></i>'
        f"<small>{label}</small></a>"
    )
