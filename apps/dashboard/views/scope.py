"""What this app's views share: finding the cluster, paging, and reporting how an action went."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.clusters.api.scope import requested_cluster
from apps.runs.services import load_inventory
from karpweb.core.model.errors import InputError, Refused

View = Callable[..., HttpResponse]

PAGE_SIZE = 50


def inventory_page(view: View) -> View:
    """Passes the cluster and its inventory, or says that the cluster has yet to be read."""

    @require_safe
    @wraps(view)
    def with_inventory(request: HttpRequest, **path: Any) -> HttpResponse:
        cluster = requested_cluster(request)
        if (inventory := load_inventory(cluster)) is None:
            return render(request, "dashboard/unread.html")
        return view(request, cluster, inventory, **path)

    return with_inventory


def paged(request: HttpRequest, items: Sequence[Any] | QuerySet[Any]) -> "Page[Any]":
    return Paginator(items, PAGE_SIZE).get_page(request.GET.get("page"))


@contextmanager
def refusal_shown(request: HttpRequest, consequence: str) -> Iterator[None]:
    try:
        yield
    except (InputError, Refused) as error:
        messages.error(request, f"{consequence} {error}")
