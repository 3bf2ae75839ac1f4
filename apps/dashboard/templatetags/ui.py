"""`{% load ui %}`: the filters and tags that every page uses."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import wraps
from typing import Any

from django import template
from django.template.context import Context
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import conditional_escape, format_html
from django.utils.safestring import mark_safe

from apps.accounts.roles import Grant
from apps.dashboard import navigation
from karpweb.core.pricing.catalog import HOURS_IN_30_DAYS

register = template.Library()

Moment = datetime | float | str | None

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_BYTE_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
_CODE_OR_TIME = re.compile(r"`([^`]+)`|\b(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")


def _figure(write: Callable[[float], str]) -> Callable[[Any], str]:
    """Makes an unknown figure read "unknown", never zero."""

    @wraps(write)
    def apply(value: Any) -> str:
        # A variable that a template cannot find arrives as "".
        if value in (None, ""):
            return "unknown"
        return write(value.total_seconds() if isinstance(value, timedelta) else float(value))

    return apply


@register.filter
@_figure
def usd(amount: float) -> str:
    size = abs(round(amount, 9))
    if size == 0:
        return "$0.00"
    if size < 0.00005:
        return "<$0.0001"
    places = 0 if size >= 1000 else 2 if size >= 1 else 3 if size >= 0.01 else 4
    digits = f"{size:,.{places}f}"
    if places > 2:
        digits = digits.rstrip("0").ljust(len("0.00"), "0")
    return f"-${digits}" if amount < 0 else f"${digits}"


@register.filter
@_figure
def usd_hourly(per_hour: float) -> str:
    return f"{usd(per_hour)}/h"


@register.filter
@_figure
def usd_monthly(per_hour: float) -> str:
    return usd(per_hour * HOURS_IN_30_DAYS)


@register.filter
@_figure
def percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else f"{round(share * 100)}%"


@register.filter
@_figure
def duration(seconds: float) -> str:
    """Its largest unit, and the next one too from an hour up."""
    whole = round(abs(seconds))
    for position, (unit, size) in enumerate(_TIME_UNITS[:-1]):
        if whole >= size:
            next_unit, next_size = _TIME_UNITS[position + 1]
            rest = whole % size // next_size if size > 60 else 0
            return f"{whole // size}{unit}" + (f" {rest}{next_unit}" if rest else "")
    return f"{whole}s"


def _age_in_words(age_seconds: float) -> str:
    if abs(round(age_seconds)) < 2:
        return "just now"
    return f"{duration(age_seconds)} ago" if age_seconds > 0 else f"in {duration(age_seconds)}"


@register.filter
@_figure
def cores(millicores: float) -> str:
    return _trimmed(millicores / 1000, 2)


@register.filter("bytes")
@_figure
def byte_size(count: float) -> str:
    unit, size = next((pair for pair in _BYTE_UNITS if count >= pair[1]), ("B", 1))
    return f"{_trimmed(count / size, 1)} {unit}"


def moment_of(value: datetime | float | str) -> datetime:
    """From a datetime, Unix seconds or RFC 3339, in the viewer's time zone."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    elif not isinstance(value, datetime):
        value = datetime.fromtimestamp(value, UTC)
    return timezone.localtime(value)


def clock_time(value: datetime | float | str) -> str:
    moment = moment_of(value)
    year = "" if moment.year == timezone.localtime().year else f" {moment.year}"
    return f"{moment:%a} {moment.day} {moment:%b}{year} {moment:%H:%M}"


def _trimmed(number: float, places: int) -> str:
    return f"{number:,.{places}f}".rstrip("0").removesuffix(".")


@register.filter
def when(value: Moment) -> str:
    if not value:
        return "never"
    moment = moment_of(value)
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S %Z}",
        clock_time(moment),
    )


@register.filter
def ago(value: Moment) -> str:
    if not value:
        return "never"
    moment = moment_of(value)
    age_seconds = round((timezone.now() - moment).total_seconds())
    return format_html(
        '<time datetime="{}" title="{}" data-age="{}">{}</time>',
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S %Z}",
        age_seconds,
        _age_in_words(age_seconds),
    )


@register.filter
def prose(sentence: object) -> str:
    """A sentence written for logs and terminals, with its times local and its code set as code."""

    def mark_up(found: re.Match[str]) -> str:
        try:
            return f"<code>{found[1]}</code>" if found[1] else when(found[2])
        except ValueError:
            return found[0]

    return mark_safe(_CODE_OR_TIME.sub(mark_up, conditional_escape(str(sentence))))


@register.filter
def unknown_names(grant: Grant, pools_by_cluster: dict[str, set[str]]) -> list[str]:
    """Warnings only, since a role may name a cluster or pool that is yet to come."""
    clusters = grant.clusters or pools_by_cluster
    pools = {pool for name in clusters for pool in pools_by_cluster.get(name, ())}
    limits = (
        (grant.clusters, set(pools_by_cluster), "No cluster is named {}."),
        (grant.nodepools, pools, "No NodePool named {} has been seen in this role's clusters."),
    )
    return [
        text.format(name)
        + "".join(f" Did you mean {it}?" for it in get_close_matches(name, known, 1))
        for names, known, text in limits
        for name in names
        if name not in known
    ]


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>',
        static("karpweb/icons.svg"),
        name,
    )


@register.simple_tag(takes_context=True)
def page_url(context: Context, view: str, /, *args: object, **query: object) -> str:
    shell = context.get("shell")
    return navigation.page_url(view, shell.cluster_name if shell else "", *args, **query)
