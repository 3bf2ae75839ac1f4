"""v1 and v2 differ in their defaults, and no round trip changes what a policy means."""

import pytest
import yaml

from apps.clusters.services import register_cluster
from apps.policies.models import PolicyRevision
from apps.policies.services import adopt_waiting_policies, policies_of, save_policy
from karpweb.core import eligibility
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.policy import DEFAULT_POLICY
from karpweb.core.policy.documents import parse_document, parse_spec
from tests import builders as b
from tests.policies.test_files import policy_file, pool_file

V1, V2 = "karpweb.io/v1", "karpweb.io/v2"
POLICY = "/api/v1/policies/default/"
each_version = pytest.mark.parametrize(
    ("version", "default"), [(V1, "block"), (V2, "evict-empty-dir")]
)


def summary(reply):
    body = reply.json()
    return body["apiVersion"], body["spec"]["localStorage"], body["revision"]


@each_version
def test_a_field_left_out_or_null_takes_the_default_of_its_version(version, default):
    for spec in ({}, {"localStorage": None}):
        assert parse_spec(spec, version).local_storage == default
    for written in ("block", "evict-empty-dir", "evict"):
        assert parse_spec({"localStorage": written}, version).local_storage == written


@each_version
def test_get_then_put_changes_nothing(cluster, api_as, version, default):
    api = api_as("operator")
    made = api.put(POLICY, {"apiVersion": version, "spec": {"mode": "gate"}})
    assert [change["field"] for change in made.json()["changes"]] == ["mode"]
    read = api.get(POLICY).json()
    again = api.put(POLICY, {name: read[name] for name in ("apiVersion", "spec", "revision")})
    assert summary(again) == (version, default, 1)
    from_an_old_client = api.put(POLICY, {"spec": read["spec"], "revision": 1})
    assert from_an_old_client.json()["spec"] == read["spec"]


def test_a_body_without_a_version_is_v1(cluster, api_as):
    api = api_as("operator")
    save_policy(cluster, "default", DEFAULT_POLICY, actor="test")
    assert summary(api.patch(POLICY, {"spec": {"mode": "gate"}})) == (V2, "evict-empty-dir", 2)
    assert summary(api.patch(POLICY, {"spec": {"localStorage": None}})) == (V2, "block", 3)
    assert summary(api.put(POLICY, {"spec": {}, "revision": 3})) == (V1, "block", 4)
    assert summary(api.patch(POLICY, {"apiVersion": V2})) == (V2, "block", 5)
    assert summary(api.post("/api/v1/policies/", {"nodepool": "gpu"})) == (V1, "block", 1)
    refused = api.patch(POLICY, {"apiVersion": "v2"})
    assert refused.json() == {"apiVersion": [f"must be {V1} or {V2}"]}


def test_a_field_added_after_a_revision_was_saved_stays_off(cluster, api_as):
    api = api_as("operator")
    spec = save_policy(cluster, "default", DEFAULT_POLICY, actor="test").spec
    del spec["localStorage"]
    PolicyRevision.objects.update(spec=spec)
    assert policies_of(cluster)["default"].local_storage == "block"
    assert summary(api.get(POLICY)) == summary(api.patch(POLICY, {})) == (V2, "block", 1)


@each_version
def test_a_waiting_policy_and_its_export_keep_their_version(db, run, version, default):
    run("apply", "-f", text=policy_file(mode="drive").replace(V1, version))
    exported = run("export")
    cluster = register_cluster("default", connection="simulated")
    adopt_waiting_policies(cluster)
    policy = policies_of(cluster)["default"]
    assert (policy.api_version, policy.local_storage) == (version, default)
    assert run("export") == exported and "unchanged" in run("apply", "-f", text=exported)


def test_apply_shows_what_a_move_to_v2_changes(cluster, run):
    run("apply", "-f", text=policy_file())
    diff = run("apply", "--dry-run", "-f", text=policy_file().replace(V1, V2))
    assert f"+ apiVersion: {V2}\n" in diff and "+ localStorage: evict-empty-dir" in diff


@pytest.mark.parametrize(("flags", "version"), [((), V1), (("--api-version", "v2"), V2)])
def test_an_import_is_v1_unless_asked(run, flags, version):
    printed = run("import_nodepool", *flags, text=pool_file("v1", {"weight": 1}))
    assert parse_document(yaml.safe_load(printed)).policy.api_version == version


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("block", ["emptyDir", "hostPath", "emptyDir hostPath"]),
        ("evict-empty-dir", ["hostPath", "emptyDir hostPath"]),
        ("evict", []),
    ],
)
def test_local_storage_keeps_the_volumes_that_it_names(value, kept):
    policies = {"default": b.policy(local_storage=value)}
    for volumes in ("emptyDir", "hostPath", "emptyDir hostPath"):
        pod = b.pod("p", "a", spec=b.spec(local_storage=tuple(volumes.split())))
        snapshot = b.cluster(b.node("a"), b.node("b"), pod)
        found = eligibility.find_candidates(snapshot, policies, PlanInputs(now=b.NOW)).blockers
        assert ("a" in found) == (volumes in kept)
