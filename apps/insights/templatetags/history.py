"""`{% load history %}`: addresses that keep the page's range and filters, and causes in words."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from django import template
from django.template.context import RequestContext
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape
from django.utils.safestring import mark_safe

from apps.insights.causes import COLORS, Cause
from apps.insights.services import PERIOD_FIELDS

register = template.Library()

_KEPT = ("cluster", *PERIOD_FIELDS, "nodepool")
_REASONS = {
    "EvictionByEvictionAPI": "Evicted through the API",
    "PreemptionByScheduler": "Preempted by the scheduler",
    "DeletionByTaintManager": "Deleted for a NoExecute taint",
    "DeletionByPodGC": "Deleted because its node was gone",
    "TerminationByKubelet": "Stopped by the kubelet",
}


@register.simple_tag(takes_context=True)
def ranged_url(context: RequestContext, view: str, /, *args: str, **more: object) -> str:
    query = {name: context.request.GET.get(name) for name in _KEPT} | more
    return reverse(view, args=args, query={name: value for name, value in query.items() if value})


@register.filter
def breakable(key: str) -> str:
    """Lets a narrow column wrap a workload's key at its slashes."""
    return mark_safe(escape(key).replace("/", "/<wbr>"))


@register.filter
def cause_label(cause: str) -> str:
    return str(Cause(cause).label)


@register.filter
def cause_color(cause: str) -> str:
    return COLORS[cause]


@register.filter
def reason_label(reason: str | None) -> str:
    return _REASONS.get(reason, reason) if reason else "Deleted"


@register.simple_tag(takes_context=True)
def with_parameter(context: RequestContext, name: str, value: str) -> str:
    return "?" + urlencode(context.request.GET.dict() | {name: value})


@register.filter
def local_input(seconds: float) -> str:
    """The value of a `datetime-local` field, in the viewer's zone."""
    return f"{timezone.localtime(datetime.fromtimestamp(seconds, UTC)):%Y-%m-%dT%H:%M}"
