"""Every route, as every role and with no login. A new one fails here until it is listed."""
# ruff: noqa: F811

import json
from typing import NamedTuple

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from apps.accounts.roles import Role
from apps.policies.models import Pause
from tests.routes.discovery import CHANGING, routes
from tests.routes.world import CREDENTIAL, PRIVATE_REASON, seeded, world  # noqa: F401

KUBECONFIG = json.dumps(
    {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "c", "user": {"token": CREDENTIAL}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
)
POOL, SPEC = {"nodepool": "default"}, {"spec": {"mode": "gate"}}
DOCUMENT = SPEC | {
    "apiVersion": "karpweb.io/v2",
    "kind": "ConsolidationPolicy",
    "metadata": {"name": "default"},
}
PAUSE = POOL | {"duration": "5m", "reason": "deploy"}
SOURCE = {"kind": "aws", "location": "eu-west-1"}
REPLAY_FORM = {"goal": "compare", "demand": "sawtooth", "cost_tolerance_percent": 2}
CATALOG = b"instance_type,vcpu,memory_mib,usd_per_hour\nm5.large,2,8192,0.096\n"


class Change(NamedTuple):
    role: Role
    body: dict = {}


VIEWER, PAUSER, OPERATOR, ADMIN = Role
# The least role for each change, and a valid body. The sample pause is someone else's.
CHANGES = {
    "POST /api/v1/tokens/": Change(ADMIN, {"name": "new", "role": "viewer"}),
    "DELETE /api/v1/tokens/{}/": Change(ADMIN),
    "POST /api/v1/users/": Change(
        ADMIN, {"username": "a", "password": "x" * 9 + "yz!", "grants": []}
    ),
    "PATCH /api/v1/users/{}/": Change(ADMIN, {"is_active": False}),
    "DELETE /api/v1/users/{}/": Change(ADMIN),
    "POST /api/v1/clusters/": Change(ADMIN, {"name": "new", "kubeconfig": KUBECONFIG}),
    "PUT /api/v1/clusters/{}/": Change(ADMIN, {"kubeconfig": KUBECONFIG}),
    "DELETE /api/v1/clusters/{}/": Change(ADMIN),
    "POST /api/v1/pauses/": Change(PAUSER, PAUSE),
    "DELETE /api/v1/pauses/{}/": Change(OPERATOR),
    "POST /api/v1/pauses/{}/renew/": Change(OPERATOR),
    "POST /api/v1/policies/": Change(OPERATOR, {"nodepool": "new"} | SPEC),
    "PUT /api/v1/policies/{}/": Change(OPERATOR, SPEC),
    "PATCH /api/v1/policies/{}/": Change(OPERATOR, SPEC),
    "DELETE /api/v1/policies/{}/": Change(OPERATOR),
    "POST /api/v1/apply/": Change(OPERATOR, {"documents": [DOCUMENT]}),
    "POST /api/v1/policy-previews/": Change(OPERATOR, POOL | SPEC),
    "POST /api/v1/runs/": Change(OPERATOR, POOL),
    "POST /api/v1/runs/{}/approve/": Change(OPERATOR),
    "POST /api/v1/runs/{}/carry-out/": Change(OPERATOR),
    "POST /api/v1/runs/{}/cancel/": Change(OPERATOR),
    "POST /api/v1/nodepools/{}/reset-breaker/": Change(OPERATOR),
    "POST /api/v1/price-sources/": Change(ADMIN, SOURCE),
    "DELETE /api/v1/price-sources/{}/": Change(ADMIN),
    "POST /api/v1/price-sources/{}/refresh/": Change(OPERATOR),
    "POST /api/v1/discounts/": Change(ADMIN, {"percent": 5}),
    "DELETE /api/v1/discounts/{}/": Change(ADMIN),
    "POST /api/v1/replays/": Change(OPERATOR, {"scenario": "sawtooth", "days": 0.01}),
    "POST /api/v1/replays/{}/apply/": Change(OPERATOR),
    "POST /api/v1/replays/{}/cancel/": Change(OPERATOR),
    "POST /clusters/add/": Change(ADMIN, {"name": "new", "kubeconfig": KUBECONFIG}),
    "POST /clusters/{}/remove/": Change(ADMIN, {"name": "default", "force": "on"}),
    "POST /users/": Change(ADMIN, {"username": "new", "role": "viewer"}),
    "POST /users/{}/": Change(ADMIN, {"change": "disable"}),
    "POST /tokens/": Change(ADMIN, {"name": "new", "role": "viewer", "expires_in": "7d"}),
    "POST /tokens/{}/revoke/": Change(ADMIN),
    "POST /prices/files/": Change(ADMIN, {"file": CATALOG}),
    "POST /prices/sources/": Change(ADMIN, SOURCE),
    "POST /prices/sources/{}/refresh/": Change(OPERATOR),
    "POST /prices/sources/{}/remove/": Change(ADMIN),
    "POST /prices/discounts/": Change(ADMIN, {"percent": 5}),
    "POST /prices/discounts/{}/remove/": Change(ADMIN),
    "POST /replays/": Change(OPERATOR, POOL | REPLAY_FORM),
    "POST /replays/{}/apply/": Change(OPERATOR, {"revision": 2}),
    "POST /replays/{}/cancel/": Change(OPERATOR),
    "POST /pauses/": Change(PAUSER, PAUSE),
    "POST /pauses/{}/end/": Change(OPERATOR),
    "POST /nodepools/{}/reset-breaker/": Change(OPERATOR),
    "POST /runs/start/": Change(OPERATOR, POOL),
    "POST /runs/{}/approve/": Change(OPERATOR),
    "POST /runs/{}/carry-out/": Change(OPERATOR),
    "POST /runs/{}/cancel/": Change(OPERATOR),
    "POST /policies/{}/": Change(OPERATOR),
}
# The sample cluster is simulated and so takes no credentials.
REFUSED_FOR_ANOTHER_CAUSE = {"PUT /api/v1/clusters/{}/"}
CLUSTER_FORMS = ("/clusters/add/", "/clusters/{}/remove/")
READ_BY_ADMINS = ("/tokens/", "/users/", "/api/v1/tokens/", "/api/v1/users/", *CLUSTER_FORMS)
# They need no role, and have tests of their own.
OPEN = ("/accounts/", "/metrics", "/api/v1/schema/", "/api/v1/docs/")
GUARDED = [route for route in routes() if not route.pattern.startswith(OPEN)]


def send(world, client, method, pattern, body=None):
    """The reply, and the statements that changed the database."""
    path, body = world.path_of(pattern), dict(body or {})
    with world.undone() as changes:
        if method == "GET":
            name = {"name": world.workload} if pattern.endswith("/workload/") else {}
            reply = client.get(path, name)
        elif pattern.startswith("/api/"):
            reply = client.generic(method, path, json.dumps(body), "application/json")
        else:
            files = {"file": SimpleUploadedFile("a.csv", body["file"])} if "file" in body else {}
            reply = client.post(path, body | files)
        reply.body = reply.getvalue().decode()
    assert CREDENTIAL not in reply.body, f"{method} {pattern}"
    return reply, changes


def every_change():
    return [(*key.split(), change) for key, change in CHANGES.items()]


def readable():
    return [
        route.pattern
        for route in GUARDED
        if (route.methods is None or "GET" in route.methods) and not is_form_target(route.pattern)
    ]


def is_form_target(pattern):
    pages_with_forms = ("/users/", "/users/{}/", "/tokens/", "/replays/", "/policies/{}/")
    return (
        f"POST {pattern}" in CHANGES
        and not pattern.startswith("/api/")
        and pattern not in (*pages_with_forms, *CLUSTER_FORMS)
    )


@pytest.fixture
def caller(api_as, browser_as):
    """`caller(role)(pattern)` is a client with a token for REST, and with a session for a page."""

    def make(role, **limits):
        rest, browser = api_as(role, **limits), browser_as(role, **limits)
        return lambda pattern: rest if pattern.startswith("/api/") else browser

    return make


def test_every_change_that_a_route_accepts_is_in_the_table(world, browser_as):
    admin, accepted = browser_as("admin"), set()
    for pattern, methods in GUARDED:
        if methods is None and send(world, admin, "POST", pattern)[0].status_code != 405:
            methods = {"POST"}
        accepted |= {f"{method} {pattern}" for method in CHANGING if method in (methods or ())}
    assert accepted == CHANGES.keys()


def test_without_a_login_every_route_turns_the_caller_away(world):
    for pattern, methods in GUARDED:
        for method in methods or ("GET", "POST"):
            body = CHANGES.get(f"{method} {pattern}", Change(ADMIN)).body
            reply, changes = send(world, Client(), method, pattern, body)
            is_sent_to_login = reply.get("Location", "").startswith("/accounts/login/")
            assert (reply.status_code == 401 or is_sent_to_login) and not changes, (method, pattern)


@pytest.mark.parametrize("role", Role)
def test_each_role_reads_what_it_may(world, caller, role):
    client_for = caller(role)
    statuses = {p: send(world, client_for(p), "GET", p)[0].status_code for p in readable()}
    wanted = {p: 403 if p.startswith(READ_BY_ADMINS) and role != ADMIN else 200 for p in statuses}
    assert statuses == wanted


@pytest.mark.parametrize("role", Role)
def test_each_role_changes_what_it_may(world, caller, role):
    client_for, wrong = caller(role), {}
    for method, pattern, change in every_change():
        reply, changes = send(world, client_for(pattern), method, pattern, change.body)
        if not role.includes(change.role):
            is_right = reply.status_code == 403 and not changes
        elif f"{method} {pattern}" in REFUSED_FOR_ANOTHER_CAUSE:
            is_right = reply.status_code == 400
        else:
            is_right = reply.status_code < 400 or reply.status_code == 409
        if not is_right:
            wrong[method, pattern] = reply.status_code, reply.body[:200], changes
    assert wrong == {}


@pytest.mark.parametrize("limits", [{"clusters": ["other"]}, {"nodepools": ["elsewhere"]}])
def test_an_admin_of_somewhere_else_changes_nothing_here(world, caller, limits):
    client_for, wrong = caller(ADMIN, **limits), {}
    for method, pattern, change in every_change():
        body = change.body | {"cluster": "default"}
        reply, changes = send(world, client_for(pattern), method, pattern, body)
        if changes or reply.status_code not in (400, 403, 404):
            wrong[method, pattern] = reply.status_code, changes
    assert wrong == {}


def test_an_admin_of_another_cluster_reads_nothing_of_this_one(world, caller):
    private = (PRIVATE_REASON, world.node, world.workload, str(world.samples["runs"]))
    client_for, leaks = caller(ADMIN, clusters=["other"]), {}
    for pattern in readable():
        reply, _ = send(world, client_for(pattern), "GET", pattern)
        assert reply.status_code < 500
        asked = reply.request["PATH_INFO"] + (world.workload if "workload" in pattern else "")
        if found := [text for text in private if text in reply.body and text not in asked]:
            leaks[pattern] = found
        if "{}" in pattern and reply.status_code == 200 and "/api/" in pattern:
            leaks[pattern] = "found"
    assert leaks == {}


@pytest.mark.parametrize("key", [key for key in CHANGES if "/pauses/{}/" in key])
def test_a_pauser_may_change_its_own_pause(world, caller, key):
    method, pattern = key.split()
    client = caller(PAUSER, nodepools=["batch"])(pattern)
    Pause.objects.update(owner=client.actor)
    reply, changes = send(world, client, method, pattern)
    assert reply.status_code < 400 and changes


def test_every_change_is_in_the_audit_trail(world, caller):
    client_for, unrecorded = caller(ADMIN), []
    for method, pattern, change in every_change():
        _, changes = send(world, client_for(pattern), method, pattern, change.body)
        if changes and not any("accounts_auditentry" in sql for sql in changes):
            unrecorded.append(f"{method} {pattern}")
    # Asking for a refresh only brings forward what would happen anyway.
    assert [key for key in unrecorded if not key.endswith("/refresh/")] == []


def test_every_change_by_a_session_needs_a_csrf_token(world, browser_as):
    client = browser_as(ADMIN)
    client.handler.enforce_csrf_checks = True
    for method, pattern, change in every_change():
        reply, changes = send(world, client, method, pattern, change.body)
        assert reply.status_code == 403 and not changes, (method, pattern)
