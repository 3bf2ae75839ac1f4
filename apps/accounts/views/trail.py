import json

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.accounts.access import access_of
from apps.accounts.models import AuditEntry
from apps.accounts.trail import TrailFilter, entries_for

FILTERS = {"actor": "Who", "action": "Action", "target": "Target", "nodepool": "NodePool"}


@require_safe
def audit_trail(request: HttpRequest) -> HttpResponse:
    # `cluster` is the navigation's choice, and must not hide entries that belong to no cluster.
    wanted = {name: request.GET.get(name, "") for name in FILTERS}
    entries = TrailFilter(wanted, entries_for(access_of(request))).qs
    page = Paginator(entries, 50).get_page(request.GET.get("page"))
    context = {
        "page": page,
        "rows": [(entry, _details_as_text(entry)) for entry in page],
        "filters": [(name, label, wanted[name]) for name, label in FILTERS.items()],
    }
    return render(request, "accounts/audit.html", context)


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        if value.keys() == {"before", "after"}:
            return f"{_in_words(value['before'])} → {_in_words(value['after'])}"
        return ", ".join(f"{key} {_in_words(item)}" for key, item in value.items() if item != [])
    if isinstance(value, list):
        return "; ".join(map(_in_words, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value)


def _details_as_text(entry: AuditEntry) -> list[tuple[str, str]]:
    return [
        (name.replace("_", " "), _in_words(value))
        for name, value in entry.details.items()
        if value not in (None, "", [], {})
    ]
