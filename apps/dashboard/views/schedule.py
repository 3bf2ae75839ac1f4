"""The week's calendar."""

from datetime import date, timedelta

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.dashboard import week
from apps.dashboard.views.scope import inventory_page, paged
from apps.policies.services import active_pauses, policy_in_force
from apps.runs.services import Inventory, schedule_of
from karpweb.core.disruption.holds import consolidates
from karpweb.core.model.errors import InputError
from karpweb.core.policy.windows import first_open

WEEK = timedelta(days=week.DAYS)
MAX_WARNINGS = 4


@inventory_page
def schedule(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    machines, now = inventory.machines, timezone.now()
    names = [name for name in inventory.pool_names if name in machines.nodepools]
    if not names:
        return render(request, "dashboard/schedule.html")
    today, nodepool = timezone.localdate(now), request.GET.get("nodepool") or names[0]
    # Today's policy says nothing true about the past, so the calendar starts now.
    first_day = max(_day(request.GET.get("start")) or today, today)
    start, end = max(week.midnight(first_day), now), week.midnight(first_day + WEEK)
    (found,) = schedule_of(cluster, start, end, nodepool)
    entries = [entry for entry in found.entries if entry.kind in week.KIND_LABELS]
    context = {
        "nodepools": names,
        "schedule": found,
        "karpenter_consolidates": consolidates(machines.nodepools.get(nodepool)),
        "is_stopped": machines.is_stopped,
        "warnings": found.warnings[:MAX_WARNINGS],
        "more_warnings": max(0, len(found.warnings) - MAX_WARNINGS),
        "days": week.week_of(entries, first_day, now),
        "kinds": week.KIND_LABELS,
        "hours": range(0, 24, 3),
        "start": start,
        "end": end,
        "earlier": (first_day - WEEK).isoformat() if first_day > today else None,
        "later": (first_day + WEEK).isoformat(),
        "page": paged(request, sorted(entries, key=lambda entry: entry.start)),
    }
    if not any(entry.kind == "open" for entry in entries):
        pauses = active_pauses(cluster, nodepool).values_list("expires_at", flat=True)
        windows = policy_in_force(cluster, nodepool)[0].windows
        context["is_closed"] = True
        context["opens_at"] = first_open(windows, max([end, *pauses]).timestamp())
    return render(request, "dashboard/schedule.html", context)


def _day(text: str | None) -> date | None:
    try:
        day = date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError("must be a date, such as 2027-01-31", field="start") from None
    if day and day.year > 2999:
        raise InputError("must be before the year 3000", field="start")
    return day
