import json
from collections.abc import Sequence
from textwrap import shorten
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import requested_cluster
from apps.policies.services import changes_between
from apps.replays import services
from apps.replays.charts import CHARTS, shown_figures
from apps.replays.forms import ReplayForm
from apps.replays.history import recorded_range
from apps.replays.models import Replay
from apps.replays.printing import verdict
from karpweb.core.model.errors import InputError
from karpweb.core.policy.documents import dump_settings
from karpweb.files.policies import as_yaml
from karpweb.forms import refusal_shown_on
from karpweb.simulation.replay.variants import KARPENTER_DEFAULT, PolicyVariant

PAGE_SIZE = 20
_SWEPT = (
    "mode",
    "emptyAfter",
    "underutilizedAfter",
    "spareCapacityHalfLife",
    "evictionCost",
    "paybackTime",
    "steering",
    "forecast",
)


@require_http_methods(["GET", "HEAD", "POST"])
def replay_list(request: HttpRequest) -> HttpResponse:
    cluster, access = requested_cluster(request), access_of(request)
    recorded, is_post = recorded_range(cluster), request.method == "POST"
    form = ReplayForm(
        *((request.POST, request.FILES) if is_post else ()),
        nodepools=services.nodepools_of(cluster),
        initial={"demand": "history" if recorded else "sawtooth"},
    )
    if is_post and form.is_valid():
        access.require(Role.OPERATOR, cluster.name, form.cleaned_data["nodepool"] or None)
        with refusal_shown_on(form):
            return _back_to(services.start_replay(cluster, form.request(), actor=access.actor))
    replays = services.visible_replays(access).filter(cluster=cluster).defer("notes")
    page = Paginator(replays, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {
        "form": form,
        "page": page,
        "recorded": recorded,
        "may_start": access.allows_somewhere(Role.OPERATOR),
        "is_busy": any(not each.is_finished for each in page),
    }
    return render(request, "replays/list.html", context, status=400 if is_post else 200)


@require_safe
def replay_detail(request: HttpRequest, pk: int) -> HttpResponse:
    replay = _visible_replay(request, pk)
    request.shown_cluster = replay.cluster.name  # type: ignore[attr-defined]
    advice = services.advice_of(replay)
    context = {
        "replay": replay,
        "rows": _rows(replay, advice.recommendation.policy if advice else ""),
        "advice": advice,
        "verdict": verdict(advice.recommendation) if advice else [],
        "may_act": access_of(request).allows(
            Role.OPERATOR, replay.cluster.name, replay.nodepool or None
        ),
    }
    return render(request, "replays/detail.html", context)


def _rows(replay: Replay, recommended: str) -> list[dict[str, Any]]:
    trials = list(replay.trials.all())
    figures = {each: shown_figures(replay, each.result) for each in trials if each.result}
    baseline = next((v for k, v in figures.items() if k.variant.name == KARPENTER_DEFAULT), None)
    rows = []
    for trial in trials:
        own, about = figures.get(trial), _about(trial.variant, replay)
        row = dict[str, Any](trial=trial, about=about, yaml=as_yaml(trial.documents))
        row |= {"figures": own, "is_recommended": trial.variant.name == recommended}
        if own and baseline and own is not baseline and baseline.compute_cost:
            row["cost_change"] = f"{own.compute_cost / baseline.compute_cost - 1:+.1%}"
        rows.append(row)
    return rows


def _about(variant: PolicyVariant, replay: Replay) -> str:
    if theirs := variant.karpenter:
        return f"{theirs.consolidation_policy}, consolidateAfter {theirs.consolidate_after}"
    if variant.is_latest:
        return "The policy in force when the replay was started, for the whole range"
    if not variant.policies:
        if replay.source == Replay.Source.HISTORY:
            return "As it was: each past revision in its time, with the runs that people started"
        return "The policy in force when the replay was started"
    settings = dump_settings(variant.policies[""])
    if replay.goal == Replay.Goal.RECOMMEND:
        return _in_words(settings, _SWEPT)
    changed = [change.field for change in changes_between(None, settings)]
    defaults = f"{settings['apiVersion'].partition('/')[2]} defaults"
    return f"{defaults}, with {_in_words(settings, changed)}" if changed else defaults


def _in_words(settings: dict[str, Any], names: Sequence[str]) -> str:
    values = (shorten(json.dumps(settings[name]).replace('"', ""), 80) for name in names)
    return ", ".join(map("{} {}".format, names, values))


@require_safe
def replay_chart(request: HttpRequest, pk: int, name: str) -> HttpResponse:
    if name not in CHARTS:
        raise Http404
    return JsonResponse(CHARTS[name](_visible_replay(request, pk)))


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    replay = _visible_replay(request, pk)
    services.cancel_replay(replay, services.operator_of(replay, access_of(request)))
    return _back_to(replay)


@require_POST
def apply(request: HttpRequest, pk: int) -> HttpResponse:
    replay, seen = _visible_replay(request, pk), request.POST.get("revision", "")
    services.operator_of(replay, access := access_of(request))
    if not (seen.isdecimal() and len(seen) < 10):
        raise InputError("must be the number of the revision that was shown", field="revision")
    revision = services.apply_advice(replay, access, int(seen))
    messages.success(request, f"Saved as revision {revision.number} of {replay.nodepool}'s policy.")
    return _back_to(replay)


def _visible_replay(request: HttpRequest, pk: int) -> Replay:
    return get_object_or_404(services.visible_replays(access_of(request)), pk=pk)


def _back_to(replay: Replay) -> HttpResponse:
    query = {"cluster": replay.cluster.name}
    return redirect(reverse("replays:detail", args=[replay.pk], query=query))
