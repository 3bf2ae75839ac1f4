"""Resources, selectors, `apply` and `export`, on a simulated cluster."""

import json

import pytest
import yaml
from msgspec.structs import replace

from apps.accounts.access import Role
from apps.accounts.models import AuditEntry
from apps.accounts.roles import Grant
from apps.accounts.tokens import create_token
from apps.doctor.examination import examine_cluster
from apps.policies.resources import PolicyResourceController
from apps.policies.services import apply_file, policies_of, policy_in_force, save_policy
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.gateway import Observation
from karpweb.core.model.policy_resource import PolicyResource
from karpweb.core.policy import DEFAULT_POLICY, Policy
from karpweb.core.policy.documents import dump_resource, dump_spec, parse_document, parse_spec
from karpweb.files.policies import as_yaml
from tests import builders as b
from tests.policies.test_resources_live import DEFINITION, HAS_TEAM, resource

SHOP = {"matchLabels": {"team": "shop"}}


@pytest.fixture
def bench(bench_of, monkeypatch):
    """The pools `default` and `gpu`, which have no policy. `bench.follow()` runs the observer."""
    pools = [b.nodepool(labels={"team": "shop"}, consolidate_after="0s"), b.nodepool("gpu")]
    bench = bench_of(b.cluster(b.node("a"), b.node("g", pool="gpu"), pools))
    bench.cluster.policies.all().delete()
    monkeypatch.setattr("apps.policies.resources.gateway_for", lambda _: bench.sim)
    controller = PolicyResourceController(bench.cluster)

    def follow(**changes):
        bench.tick(6)
        controller.reconcile(Observation(replace(bench.sim.snapshot(), **changes), (), gap=False))
        bench.tick(1)

    bench.follow = follow
    return bench


def put_resource(bench, name, **spec):
    bench.sim.put(PolicyResource(name=name, uid=name, generation=1, spec=json.dumps(spec)))
    bench.follow()
    return bench.sim.snapshot().policy_resources[name].status


def modes(bench):
    return {name: policy.mode for name, policy in policies_of(bench.cluster).items()}


def test_the_chart_has_the_definition_that_the_command_prints(run):
    assert run("crds") == DEFINITION.read_text()


def test_a_change_is_a_revision_with_its_source_and_an_unreadable_list_is_no_deletion(bench):
    put_resource(bench, "default", mode="gate")
    entry = AuditEntry.objects.filter(action="policy.save").latest("id")
    assert (entry.actor, entry.details["source"]["generation"]) == ("resource", 1)
    bench.follow(policy_resources={}, unreadable=frozenset({"ConsolidationPolicy"}))
    # As the watch shows it while the API server starts.
    bench.follow(policy_resources={})
    assert modes(bench) == {"default": "gate"}
    bench.sim.delete(bench.sim.snapshot().policy_resources["default"])
    bench.follow()
    assert modes(bench) == {} and save_policy(bench.cluster, "default", {}, actor="ada")


def test_a_file_at_start_up_leaves_an_owned_policy_alone(bench, tmp_path):
    put_resource(bench, "default", mode="gate")
    (tmp_path / "p.yaml").write_text(
        as_yaml([resource(it, mode="drive") for it in ("default", "gpu")])
    )
    apply_file(tmp_path / "p.yaml", actor="setup")
    assert modes(bench) == {"default": "gate", "gpu": "drive"}


def test_a_selector_serves_the_pools_that_have_no_policy_of_their_own(bench):
    status = put_resource(bench, "everywhere", mode="drive", nodePoolSelector={})
    assert (status.node_pools, status.is_ready) == ("default, gpu", True)
    save_policy(bench.cluster, "gpu", {"mode": "gate"}, actor="ada")
    assert modes(bench) == {"default": "drive", "gpu": "gate"}
    assert policy_in_force(bench.cluster, "default")[1] == 1


def test_two_selectors_on_one_pool_close_it_and_keep_its_holds(bench, browser_as, api_as):
    put_resource(bench, "shop", mode="drive", nodePoolSelector=SHOP)
    status = put_resource(bench, "teams", nodePoolSelector={"matchExpressions": [HAS_TEAM]})
    assert (status.is_ready, status.reason) == (
        False,
        "Conflict",
    ) and "shop, teams" in status.message
    (blocker,) = api_as(Role.VIEWER).get("/api/v1/nodepools/default/").json()["blockers"]
    assert blocker["code"] == "bad-policy" and keys.HELD in bench.nodes["a"].annotations
    assert "Conflict" in browser_as(Role.VIEWER).get("/policies/").text
    (row,) = api_as(Role.VIEWER).get("/api/v1/cluster-statuses/").json()["results"]
    assert "nodePoolSelectors" in str(row["problems"])
    assert bench.run().code == "nothing-to-do"


def test_a_selector_needs_the_role_on_the_whole_cluster(bench, api_as):
    limited, path = api_as(Role.OPERATOR, nodepools=["gpu"]), "/api/v1/policies/gpu/"
    wide = {"spec": {"nodePoolSelector": {}}}
    assert limited.put(path, wide, format="json").status_code == 403
    assert (
        limited.post(
            "/api/v1/apply/", {"documents": [resource("gpu", **wide["spec"])]}, format="json"
        ).status_code
        == 403
    )
    assert api_as(Role.OPERATOR).put(path, wide, format="json").status_code == 201
    assert (
        limited.patch(path, {"spec": {"nodePoolSelector": None}}, format="json").status_code == 403
    )
    assert limited.delete(path).status_code == 403


@pytest.mark.parametrize(
    ("selector", "error"),
    [
        ({"team": "shop"}, "nodePoolSelector.team: unknown field"),
        ("team=shop", "must be a mapping"),
        ({"matchLabels": {"gpu": True}}, "Expected `str`"),
        ({"matchExpressions": [HAS_TEAM | {"operator": "In"}]}, "In takes at least one value"),
    ],
)
def test_a_bad_selector_is_refused_by_its_field(selector, error):
    with pytest.raises(InputError, match=error):
        parse_spec({"nodePoolSelector": selector})


def test_the_yaml_for_a_resource_has_no_null_and_means_the_same():
    selector = SHOP | {
        "matchExpressions": [HAS_TEAM, HAS_TEAM | {"operator": "In", "values": ["a"]}]
    }
    policy = parse_spec({"interval": None, "paybackTime": None, "nodePoolSelector": selector})
    text = as_yaml([dump_resource("all", policy)])
    assert "null" not in text and "interval: never" in text
    assert dump_spec(parse_document(yaml.safe_load(text)).policy) == dump_spec(policy)
    assert (
        dump_resource("all", DEFAULT_POLICY)["spec"] == {} != dump_resource("all", Policy())["spec"]
    )


def test_the_editor_previews_a_change_to_an_owned_policy_but_only_gives_its_yaml(bench, browser_as):
    put_resource(bench, "default", mode="gate")
    client = browser_as(Role.OPERATOR)
    assert '<fieldset class="stack" disabled>' in client.get("/policies/default/").text
    form = client.get("/policies/default/?try=1").context["form"].data.copy()
    form.update({"mode": "drive", "interval": "", "nodePoolSelector": "{matchLabels: {a: b}}"})
    form = form.dict() | {"revision": 1}
    review = client.post("/policies/default/", form | {"step": "review"})
    editor = review.context["editor"]
    wanted = {"mode": "drive", "interval": "never", "nodePoolSelector": {"matchLabels": {"a": "b"}}}
    assert yaml.safe_load(editor.resource_yaml) == resource(**wanted)
    assert "resource-yaml" in review.text and "Save the policy" not in review.text
    saved = client.post(
        "/policies/default/", form | {"step": "save", "reviewed": editor.fingerprint}
    )
    assert "owns this policy" in saved.text and modes(bench) == {"default": "gate"}


def test_prune_deletes_what_no_file_names_but_leaves_resources(bench, run):
    put_resource(bench, "gpu", mode="gate")
    save_policy(bench.cluster, "old", {}, actor="ada")
    text = as_yaml([resource(mode="drive")])
    assert "default/old would be pruned" in run("apply", "--prune", "--dry-run", "-f", text=text)
    assert "old" not in run("apply", "-f", text=text) and "old" in modes(bench)
    assert "default/old pruned" in run("apply", "--prune", "-f", text=text)
    assert modes(bench) == {"default": "drive", "gpu": "gate"}


def test_remote_apply_and_export_print_what_the_local_ones_do(
    cluster, run, live_server, monkeypatch
):
    monkeypatch.setenv("KARPWEB_URL", live_server.url)
    monkeypatch.setenv("KARPWEB_TOKEN", create_token("git", Grant(Role.OPERATOR), actor="ada")[1])
    save_policy(cluster, "old", {}, actor="ada")
    text = as_yaml([resource(mode="gate"), resource("all", nodePoolSelector={})])
    local = run("apply", "--prune", "--dry-run", "-f", text=text)
    assert run("apply", "--remote", "--prune", "--dry-run", "-f", text=text) == local
    run("apply", "--remote", "--prune", "-f", text=text)
    assert AuditEntry.objects.get(action="policy.delete").actor == "token:git"
    for flag in ("--with-revisions", "--as-resources"):
        assert run("export", "--remote", flag) == run("export", flag) != ""


def test_doctor_reports_a_resource_that_cannot_be_used(bench, monkeypatch):
    monkeypatch.setattr("apps.doctor.examination.gateway_for", lambda _: bench.sim)
    put_resource(bench, "default", windows=[{"action": "allow", "schedule": "soon"}])
    (found,) = (it for it in examine_cluster(bench.cluster).findings if it.code == "bad-resource")
    assert "windows" in found.message
