"""The page that shows and filters the audit trail."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from apps.accounts.access import access_of
from apps.accounts.models import AuditEntry
from apps.accounts.trail import MomentField, TrailFilter, entries_for


class LocalTimeInput(forms.TextInput):
    input_type = "datetime-local"

    def format_value(self, value: Any) -> str:
        with suppress(TypeError, ValueError, OverflowError):
            return timezone.make_naive(datetime.fromisoformat(value)).isoformat("T", "seconds")
        return str(value or "")


class FilterForm(forms.Form):
    actor = forms.CharField(label="Who", required=False, widget=forms.SearchInput)
    action = forms.CharField(required=False, widget=forms.SearchInput)
    target = forms.CharField(required=False, widget=forms.SearchInput)
    # `cluster` is the navigation's choice, and must not hide entries that belong to no cluster.
    in_cluster = forms.CharField(
        label="Cluster", required=False, widget=forms.SearchInput({"list": "cluster-names"})
    )
    nodepool = forms.CharField(label="NodePool", required=False, widget=forms.SearchInput)
    since = MomentField(label="From", required=False, widget=LocalTimeInput)
    until = MomentField(required=False, widget=LocalTimeInput)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and until <= since:
            self.add_error("until", "Must be after From.")


@require_safe
def audit_trail(request: HttpRequest) -> HttpResponse:
    form, entries = FilterForm(request.GET), AuditEntry.objects.none()
    if form.is_valid():
        wanted, query = form.cleaned_data, request.GET.copy()
        # In UTC, so that the address shows everyone the same entries.
        for name in filter(wanted.get, ("since", "until")):
            query[name] = wanted[name].isoformat().replace("+00:00", "Z")
        if query != request.GET:
            return redirect(f"{request.path}?{query.urlencode(safe=':')}")
        entries = entries_for(access_of(request))
        if actor := wanted.pop("actor"):
            entries = entries.filter(Q(actor=actor) | Q(actor__endswith=f":{actor}"))
        entries = TrailFilter(wanted | {"cluster": wanted["in_cluster"]}, entries).qs
    page = Paginator(entries, 50).get_page(request.GET.get("page"))
    rows = [(entry, _details_as_text(entry)) for entry in page]
    return render(request, "accounts/audit.html", {"form": form, "page": page, "rows": rows})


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
