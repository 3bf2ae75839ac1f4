"""All clusters on one page, and adding and removing one."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_safe

from apps.accounts.access import Role, access_of
from apps.clusters.models import Cluster
from apps.clusters.services import CLUSTER_NAME, NAME_RULE, remove_cluster
from apps.dashboard.cluster_status import ERROR, HourlyAmount, cluster_statuses
from apps.dashboard.navigation import page_url
from apps.dashboard.registration import add_cluster
from karpweb.core.model.errors import InputError
from karpweb.forms import refusal_shown_on

_FIELD_OF_REFUSAL = {"exists": "name", "already-registered": "kubeconfig", "holds-unknown": "force"}


class AddForm(forms.Form):
    name = forms.RegexField(
        rf"^{CLUSTER_NAME.pattern}\Z",
        strip=True,
        error_messages={"invalid": NAME_RULE},
        help_text="As in addresses, roles and metrics. It cannot be changed.",
    )
    kubeconfig = forms.CharField(
        max_length=2**20,
        widget=forms.Textarea({"class": "mono", "spellcheck": "false", "autocomplete": "off"}),
        help_text="Its text, with a token or a client certificate. It is stored encrypted.",
    )
    context = forms.CharField(
        max_length=253, required=False, help_text="Left empty, the kubeconfig's current context."
    )


class RemoveForm(forms.Form):
    name = forms.CharField(label="Type the cluster's name to confirm")
    force = forms.BooleanField(label="Force: it is gone, so do not check for holds", required=False)


@require_safe
def clusters(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    statuses = cluster_statuses(access)
    evictions = [it.evictions_last_day for it in statuses if it.evictions_last_day is not None]
    context = {
        "rows": [(each, access.allows(Role.ADMIN, each.name)) for each in statuses],
        "cost": HourlyAmount.total([each.cost for each in statuses]),
        "possible_saving": HourlyAmount.total([each.possible_saving for each in statuses]),
        "evictions": sum(evictions) if evictions else None,
        "partly_watched": sum(each.watched_share_last_day < 0.99 for each in statuses),
        "troubled": sum(bool(each.problems) for each in statuses),
        "failing": sum(each.count(ERROR) > 0 for each in statuses),
        "may_add": access.allows(Role.ADMIN),
    }
    return render(request, "dashboard/clusters.html", context)


@sensitive_post_parameters("kubeconfig")
@require_http_methods(["GET", "HEAD", "POST"])
def add(request: HttpRequest) -> HttpResponse:
    actor = access_of(request).require(Role.ADMIN)
    form = AddForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusal_shown_on(form, by_code=_FIELD_OF_REFUSAL):
            cluster = add_cluster(actor=actor, **form.cleaned_data)
            messages.success(request, f"Added {cluster}. Its row shows whether it can be read.")
            return redirect(page_url("dashboard:clusters", request.GET.get("cluster", "")))
    status = 400 if form.is_bound else 200
    return render(request, "dashboard/add_cluster.html", {"form": form}, status=status)


@require_http_methods(["GET", "HEAD", "POST"])
def remove(request: HttpRequest, name: str) -> HttpResponse:
    access = access_of(request)
    cluster = get_object_or_404(access.visible(Cluster.objects.all(), "name"), name=name)
    access.require(Role.ADMIN, name)
    form = RemoveForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusal_shown_on(form, by_code=_FIELD_OF_REFUSAL):
            if form.cleaned_data["name"] != name:
                raise InputError(f"must be {name}", field="name")
            remove_cluster(cluster, access.actor, force=form.cleaned_data["force"])
            messages.success(request, f"Removed {name}.")
            return redirect(page_url("dashboard:clusters", request.GET.get("cluster", "")))
    context, status = {"form": form, "name": name}, 400 if form.is_bound else 200
    return render(request, "dashboard/remove_cluster.html", context, status=status)
