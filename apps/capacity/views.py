from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from apps.accounts.access import Role, access_of
from apps.capacity import prices, refreshing, spot
from apps.capacity.forms import DemandForm, DiscountForm, RemoteSourceForm, UploadForm
from apps.capacity.overview import describe_prices, offerings_matching, troubled_pools
from apps.capacity.tasks import refresh_source
from apps.clusters.api.scope import requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from karpweb.celery import wake
from karpweb.core.model import keys
from karpweb.core.spot.spot_comparison import GIVEN
from karpweb.forms import refusal_shown_on


@require_safe
def strategies(request: HttpRequest) -> HttpResponse:
    cluster = requested_cluster(request)
    catalog = load_catalog(cluster)
    defaults = {name: field.initial for name, field in DemandForm.base_fields.items()}
    form, comparison = DemandForm(defaults | request.GET.dict()), None
    has_spot = any(each.capacity_type == keys.SPOT for each in catalog.offerings)
    if form.is_valid() and has_spot:
        with refusal_shown_on(form):
            comparison = spot.compare_for(catalog, form.cleaned_data)
    fleets = comparison.fleets if comparison else ()
    context = {
        "form": form,
        "has_spot": has_spot,
        "comparison": comparison,
        "strategy_fleets": [each for each in fleets if each.strategy != GIVEN],
        "own_fleets": [each for each in fleets if each.strategy == GIVEN],
        "sources": cluster.price_sources.defer("facts"),
        "spot_summary": spot.recent_spot_summary(cluster),
        "troubled": troubled_pools(cluster)[: spot.MAX_ROWS],
    }
    return render(request, "capacity/strategies.html", context)


@require_safe
def price_overview(request: HttpRequest) -> HttpResponse:
    return _show_prices(request, requested_cluster(request))


@require_POST
def upload(request: HttpRequest) -> HttpResponse:
    def save(cluster: Cluster, actor: str, fields: dict[str, Any]) -> str:
        return f"Read {prices.upload_price_file(cluster, fields['file'], actor=actor)}."

    return _submit(request, "upload_form", UploadForm(request.POST, request.FILES), save)


@require_POST
def add_source(request: HttpRequest) -> HttpResponse:
    def save(cluster: Cluster, actor: str, fields: dict[str, Any]) -> str:
        source = prices.add_remote_source(cluster, actor=actor, **fields)
        wake(refresh_source, source.pk)
        return f"Added {source}. A worker is fetching its prices."

    return _submit(request, "source_form", RemoteSourceForm(request.POST), save)


@require_POST
def set_discount(request: HttpRequest) -> HttpResponse:
    def save(cluster: Cluster, actor: str, fields: dict[str, Any]) -> str:
        return f"Saved {prices.set_discount(cluster, actor=actor, **fields)}."

    return _submit(request, "discount_form", DiscountForm(request.POST), save)


@require_POST
def refresh(request: HttpRequest, pk: int) -> HttpResponse:
    cluster, _ = _authorized(request, Role.OPERATOR)
    source = get_object_or_404(cluster.price_sources, pk=pk)
    refreshing.ask_for_refresh(source)
    wake(refresh_source, source.pk)
    return _done(request, cluster, f"A worker is fetching the prices of {source}.")


@require_POST
def remove_source(request: HttpRequest, pk: int) -> HttpResponse:
    cluster, actor = _authorized(request, Role.ADMIN)
    source = get_object_or_404(cluster.price_sources, pk=pk)
    prices.remove_source(source, actor)
    return _done(request, cluster, f"Removed {source}.")


@require_POST
def remove_discount(request: HttpRequest, pk: int) -> HttpResponse:
    cluster, actor = _authorized(request, Role.ADMIN)
    discount = get_object_or_404(cluster.discounts, pk=pk)
    prices.remove_discount(discount, actor)
    return _done(request, cluster, f"Removed {discount}.")


def _submit(
    request: HttpRequest,
    name: str,
    form: forms.Form,
    save: Callable[[Cluster, str, dict[str, Any]], str],
) -> HttpResponse:
    cluster, actor = _authorized(request, Role.ADMIN)
    if form.is_valid():
        with refusal_shown_on(form, "file" if "file" in form.fields else None):
            return _done(request, cluster, save(cluster, actor, form.cleaned_data))
    return _show_prices(request, cluster, {name: form})


def _show_prices(
    request: HttpRequest, cluster: Cluster, refused: dict[str, forms.Form] | None = None
) -> HttpResponse:
    access, prices_now = access_of(request), describe_prices(cluster)
    sources = sorted(prices_now.sources, key=lambda source: source.precedence, reverse=True)
    search = request.GET.get("instance_type", "").strip()
    offerings = offerings_matching(cluster, search)
    context = {
        "prices": prices_now,
        "sources": [(each, prices_now.in_use_from(each)) for each in sources],
        "search": search,
        "offerings": offerings[: spot.MAX_ROWS],
        "offering_count": len(offerings),
        "may_change": access.allows(Role.ADMIN, cluster.name),
        "may_refresh": access.allows(Role.OPERATOR, cluster.name),
        "upload_form": UploadForm(),
        "source_form": RemoteSourceForm(),
        "discount_form": DiscountForm(),
    }
    status = 400 if refused else 200
    return render(request, "capacity/prices.html", context | (refused or {}), status=status)


def _authorized(request: HttpRequest, role: Role) -> tuple[Cluster, str]:
    cluster = requested_cluster(request)
    return cluster, access_of(request).require(role, cluster.name)


def _done(request: HttpRequest, cluster: Cluster, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect(reverse("capacity:prices", query={"cluster": cluster.name}))
