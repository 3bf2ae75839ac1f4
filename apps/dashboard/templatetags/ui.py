"""`{% load ui %}`: the filters and tags that every page uses."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.template.context import Context
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import conditional_escape, format_html
from django.utils.safestring import mark_safe

from apps.dashboard import formatting, links

register = template.Library()

Moment = datetime | float | str | None

_CODE_OR_TIME = re.compile(r"`([^`]+)`|\b(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")


def _figure_filter(name: str, write: Callable[[float | None], str]) -> None:
    def apply(value: Any) -> str:
        if isinstance(value, timedelta):
            value = value.total_seconds()
        # A variable that a template cannot find arrives as "".
        return write(None if value in (None, "") else float(value))

    register.filter(name, apply)


_figure_filter("usd", formatting.usd)
_figure_filter("usd_hourly", formatting.usd_hourly)
_figure_filter("usd_monthly", formatting.usd_monthly)
_figure_filter("percent", formatting.percent)
_figure_filter("duration", formatting.duration)
_figure_filter("cores", formatting.cores)
_figure_filter("bytes", formatting.byte_size)


@register.filter
def when(value: Moment) -> str:
    if not value:
        return "never"
    moment = formatting.moment_of(value)
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S %Z}",
        formatting.clock_time(moment),
    )


@register.filter
def ago(value: Moment) -> str:
    if not value:
        return "never"
    moment = formatting.moment_of(value)
    age_seconds = round((timezone.now() - moment).total_seconds())
    return format_html(
        '<time datetime="{}" title="{}" data-age="{}">{}</time>',
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S %Z}",
        age_seconds,
        formatting.ago(age_seconds),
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
    return links.page_url(view, shell.cluster_name if shell else "", *args, **query)
