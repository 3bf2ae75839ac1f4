"""The list of policies, and the editor."""

import json
from functools import cache
from typing import Any
from urllib.parse import urlencode
from zoneinfo import available_timezones

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_machines
from apps.dashboard.models import PolicyPreview
from apps.dashboard.navigation import page_url
from apps.dashboard.policy_editor import PolicyEditor
from apps.dashboard.policy_forms import WINDOW_PRESETS
from apps.dashboard.previews import Preview
from apps.dashboard.tasks import answer_of, request_preview
from apps.dashboard.views.scope import paged, refusal_shown
from apps.insights.services import text_parameter
from apps.policies.services import (
    changes_between,
    current_revisions,
    revisions_serving,
    stored_policies,
)
from karpweb.core.disruption.holds import consolidates
from karpweb.core.model.errors import InputError, Refused
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, windows
from karpweb.core.policy.documents import parse_name
from karpweb.core.policy.selection import serving


@require_safe
def policies(request: HttpRequest) -> HttpResponse:
    cluster = requested_cluster(request)
    machines, access = load_machines(cluster), access_of(request)
    pools = (machines or Snapshot()).nodepools
    revisions = {each.policy.nodepool: each for each in current_revisions(cluster)}
    served = revisions_serving(cluster)
    owned = {each.nodepool: each for each in cluster.policies.filter(is_owned=True)}
    page, rows = paged(request, sorted({*pools, *revisions, *owned})), []
    for name in page:
        selecting = [] if name in revisions else served.get(name, [])
        revision = selecting[0] if len(selecting) == 1 else revisions.get(name)
        policy = revision.resolved if revision else DEFAULT_POLICY
        changes = changes_between(None, revision.settings) if revision else []
        rows.append(
            {
                "name": name,
                "revision": revision,
                "policy": policy,
                "windows": [windows.describe(window) for window in policy.windows],
                "settings": [each for each in changes if each.field not in ("mode", "windows")],
                "is_missing": machines is not None
                and name not in pools
                and not policy.node_pool_selector,
                "selecting": selecting,
                "owner": owned.get(name),
                "may_edit": access.allows(Role.OPERATOR, cluster.name, name),
            }
        )
    return render(request, "dashboard/policies.html", {"page": page, "rows": rows})


@require_http_methods(["GET", "HEAD", "POST"])
def policy(request: HttpRequest, nodepool: str) -> HttpResponse:
    cluster = requested_cluster(request)
    access, is_posted = access_of(request), request.method == "POST"
    if is_posted or "preview" in request.GET:
        access.require(Role.OPERATOR, cluster.name, nodepool)
    if not is_posted and "preview" in request.GET:
        return _awaited_preview(request, cluster, nodepool)
    editor = PolicyEditor(
        cluster, parse_name(nodepool, "nodepool"), request.POST if is_posted else None
    )
    step, review = request.POST.get("step"), {}
    if not is_posted and "restore" in request.GET:
        editor.restore(request.GET["restore"])
    link_error = None
    if not is_posted and "set" in request.GET:
        try:
            editor.set_fields(request.GET.getlist("set"))
        except InputError as error:
            link_error = str(error)
    if step in ("review", "save"):
        editor.rebase()
        if step == "save" and editor.spec and request.POST.get("reviewed") == editor.fingerprint:
            with refusal_shown(request, "Nothing was saved."):
                messages.success(request, f"Saved as {editor.save(access)}.")
                return redirect(page_url("dashboard:policy", cluster.name, nodepool))
        review = _review(editor)
    machines = load_machines(cluster)
    pool = machines.nodepools.get(nodepool) if machines else None
    may_operate = access.allows(Role.OPERATOR, cluster.name, nodepool)
    has_selector = editor.current_spec["nodePoolSelector"] is not None
    context = {
        "editor": editor,
        "form": editor.form,
        "is_valid": editor.form.is_valid(),
        "step": step,
        "link_error": link_error,
        "is_prefilled": not is_posted and bool(editor.changes),
        "move_query": urlencode(
            [("set", f"{each.field}:{json.dumps(each.after)}") for each in editor.move_to_v2]
        ),
        "may_operate": may_operate,
        # A resource's policy is read-only until someone asks to try a change, which is never saved.
        "may_edit": may_operate
        and (not editor.is_owned or is_posted or bool(editor.changes) or "try" in request.GET),
        "is_missing": machines is not None and pool is None and not has_selector,
        "has_pool": pool is not None or machines is None,
        "karpenter_consolidates": consolidates(pool),
        "presets": WINDOW_PRESETS,
        "time_zones": _time_zones(),
    }
    return render(request, "dashboard/policy.html", context | review)


def _review(editor: PolicyEditor) -> dict[str, Any]:
    if (proposed := editor.form.policy) is None:
        return {}
    # A policy with a selector is tried on the first pool that it would serve.
    policies = stored_policies(editor.cluster) | {editor.nodepool: proposed}
    served = serving(policies, (load_machines(editor.cluster) or Snapshot()).nodepools)
    pools = sorted(pool for pool, names in served.items() if editor.nodepool in names)
    pool = pools[0] if pools and editor.nodepool not in pools else editor.nodepool
    try:
        answer = request_preview(editor.cluster, pool, proposed)
    except Refused as refusal:
        return {"proposed": proposed, "no_preview": refusal}
    return {"proposed": proposed, "previewed_pool": pool, **_shown(answer)}


def _awaited_preview(request: HttpRequest, cluster: Cluster, nodepool: str) -> HttpResponse:
    rows = PolicyPreview.objects.filter(cluster=cluster, nodepool=nodepool)
    row = rows.filter(key=text_parameter(request, "preview")).first()
    context = _shown(answer_of(row)) if row else {"no_preview": "Review again for a new one."}
    return render(request, "dashboard/parts/policy_preview.html", context | {"nodepool": nodepool})


def _shown(answer: Preview | PolicyPreview) -> dict[str, Any]:
    return {"pending" if isinstance(answer, PolicyPreview) else "preview": answer}


@cache
def _time_zones() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name)]
