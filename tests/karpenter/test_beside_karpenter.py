"""karpweb's real processes beside Karpenter's own controller."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from karpweb.core.model import keys
from tests.harness import manifests
from tests.harness.fields import annotations_of, has_condition, is_deleting, labels_of, node_of
from tests.harness.manifests import one_of
from tests.harness.offerings import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from tests.harness.waiting import stays_true, wait_until

pytestmark = pytest.mark.karpenter

# Karpenter looks every 10 s and validates for 15 s, so in this time it has had two chances.
TWO_LOOKS_SECONDS = 55
PATIENCE_SECONDS = 240


@pytest.fixture
def kube(real_kube):
    return real_kube


def thin_nodes(kube, count, instance_type="m5.xlarge", **pool):
    """One pod of `web` on each."""
    kube.add_pool(**pool)
    nodes = kube.add_nodes(count, instance_type)
    kube.add_deployment("web", on=nodes, pdb={"maxUnavailable": 1})
    kube.witness.reset()
    return nodes


def let_karpenter_consolidate(kube):
    kube.api.patch("nodepools", "default", {"spec": {"disruption": {"consolidateAfter": "0s"}}})


def drift(kube, node):
    claim = kube.claim_of(node)["metadata"]["name"]
    kube.annotate("nodeclaims", claim, {manifests.POOL_HASH: "of an older template"})


def wait_for(condition, what=""):
    return wait_until(condition, PATIENCE_SECONDS, what=what, interval=0.5)


def wait_for_quiet(kube, seconds=TWO_LOOKS_SECONDS):
    """Nothing is launched, deleted or evicted for that long."""
    since = time.monotonic()
    wait_until(
        lambda: time.monotonic() - max(since, kube.witness.last_change_at) > seconds,
        2 * PATIENCE_SECONDS,
        what="the cluster to settle",
    )


def nothing_goes(kube, seconds=TWO_LOOKS_SECONDS):
    witness = kube.witness
    stays_true(lambda: not (witness.claims_deleted or witness.departures), seconds)


def assert_no_harm(kube):
    assert kube.witness.pdb_breaches == []
    assert kube.writes(resource="nodepools") == []
    assert kube.tainted_nodes() == set()


def test_a_pause_holds_every_node_until_it_expires(kube, stack):
    protected, *_ = thin_nodes(kube, 5)
    kube.annotate("nodes", protected, {keys.DO_NOT_DISRUPT: "true"})
    stack.start()
    let_karpenter_consolidate(kube)
    kube.api.patch("nodepools", "default", {"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})
    wait_for(lambda: kube.witness.claims_deleted, "Karpenter to remove a thin node")

    expires_at = datetime.fromisoformat(stack.pause("110s")["expires_at"])
    wait_for(lambda: not any(map(is_deleting, kube.claims().values())))
    kube.witness.reset()
    newcomer = kube.add_node("newcomer")
    seconds_left = (expires_at - datetime.now(UTC)).total_seconds()
    assert seconds_left > TWO_LOOKS_SECONDS
    nothing_goes(kube, seconds_left - 2)
    assert len(kube.held_nodes()) == len(kube.nodes()) == 5

    wait_for(lambda: list(kube.nodes()) == [protected], "Karpenter to resume")
    assert newcomer not in kube.nodes() and kube.held_nodes() == {protected}
    assert kube.leftovers() == [] and kube.evictions() == []


def test_gate_mode_lets_only_released_nodes_go_and_only_in_the_window(kube, stack):
    kept, guarded, drifting, *_ = thin_nodes(kube, 5)
    kube.annotate("nodes", kept, {keys.KEEP: "true"})
    young = {keys.MIN_POD_AGE: "1h"}
    kube.add_deployment("young", on=[guarded] * 2, cpu="100m", annotations=young)
    opens = datetime.now(UTC) + timedelta(days=1)
    window = {"action": "allow", "until": (opens + timedelta(days=1)).isoformat()}
    stack.start().apply_policy(mode="gate", windows=[window | {"from": opens.isoformat()}])
    wait_for(lambda: len(kube.held_nodes()) == 5)
    let_karpenter_consolidate(kube)
    nothing_goes(kube)

    drift(kube, drifting)
    wait_for(lambda: drifting not in kube.nodes(), "drift to work while the window is closed")
    assert len(kube.witness.claims_deleted) == 1

    opens = datetime.now(UTC) + timedelta(seconds=40)
    stack.apply_policy(mode="gate", windows=[window | {"from": opens.isoformat()}])
    wait_for(lambda: len(kube.witness.claims_deleted) > 1, "Karpenter to use the window")
    assert datetime.now(UTC) > opens
    wait_for_quiet(kube)
    assert set(kube.nodes()) == {kept, guarded}
    assert kube.evictions() == []
    assert_no_harm(kube)


def test_our_claim_is_as_good_as_one_of_karpenters(kube, stack):
    requirements = [
        one_of(CAPACITY_TYPE, "on-demand"),
        one_of(ZONE, "us-east-1a", "us-east-1c"),
        {"key": INSTANCE_TYPE, "operator": "NotIn", "values": ["c5.large"]},
        one_of("example.com/tier", "gold", "silver"),
    ]
    taint = {"key": "example.com/slow", "effect": "PreferNoSchedule"}
    kube.add_pool(
        requirements=requirements,
        labels={"team": "shop"},
        annotations={"example.com/owner": "shop"},
        template_spec={"taints": [taint], "expireAfter": "100h", "terminationGracePeriod": "1h"},
    )
    old = kube.add_node("old", "m5.4xlarge", labels={"example.com/tier": "gold"})
    kube.add_daemonset("agent")
    kube.add_deployment("web", on=[old] * 3, pdb={"maxUnavailable": 1})
    stack.start().apply_policy(mode="drive", interval=None)
    wait_for(lambda: stack.get("doctor/")["healthy"])
    let_karpenter_consolidate(kube)
    wait_for(lambda: kube.held_nodes() == {old})
    # The run then waits with its new node empty, for longer than Karpenter needs to take one.
    kube.kubelet.keeps_unready = lambda pod: (
        labels_of(pod)["app"] == "agent" and node_of(pod) != old
    )
    kube.witness.reset()

    run_id = stack.trigger()
    (name,) = wait_for(lambda: kube.witness.claims_created)
    new = kube.wait_for_node(name)
    stays_true(lambda: name not in kube.witness.claims_deleted, TWO_LOOKS_SECONDS)
    kube.kubelet.keeps_unready = lambda pod: False
    assert stack.wait_for_run(run_id)["status"] == "succeeded"

    wait_for(lambda: list(kube.nodes()) == [new])
    claim, node = kube.claims()[name], kube.nodes()[new]
    assert not has_condition(claim, "Drifted") and len(kube.pods_on(new)) == 3
    assert (labels_of(node)[INSTANCE_TYPE], labels_of(node)["team"]) == ("m5.large", "shop")
    assert labels_of(node)[ZONE] != "us-east-1b" and taint in node["spec"]["taints"]
    assert annotations_of(node)["example.com/owner"] == "shop"
    assert (claim["spec"]["expireAfter"], claim["spec"]["terminationGracePeriod"]) == ("100h", "1h")
    assert kube.witness.deleted_with_pods == {}
    assert_no_harm(kube)

    kube.api.patch("nodepools", "default", {"spec": {"disruption": {"consolidateAfter": "Never"}}})
    wait_for(lambda: not kube.leftovers() and not kube.held_nodes(), "our annotations to go")
    assert keys.DO_NOT_DISRUPT not in annotations_of(kube.claims()[name])

    change = {"metadata": {"labels": {"team": "other"}}}
    kube.api.patch("nodepools", "default", {"spec": {"template": change}})
    wait_for(lambda: new not in kube.nodes(), "a new template to drift our node like any other")


def test_nothing_is_launched_beyond_the_limits_of_the_pool(kube, stack):
    kube.add_pool(limits={"cpu": 16})
    kube.add_deployment("web", on=kube.add_nodes(1, "m5.4xlarge") * 2)
    stack.start().apply_policy(mode="drive", interval=None)

    assert stack.wait_for_run(stack.trigger())["status"] == "skipped"
    assert kube.writes(resource="nodeclaims") == []

    kube.api.patch("nodepools", "default", {"spec": {"limits": {"cpu": 18}}})
    assert stack.wait_for_run(stack.trigger())["status"] == "succeeded"
    wait_for(lambda: kube.cost_per_hour() == 0.085)


def test_a_claim_that_cannot_launch_is_gone_in_about_a_minute(kube, stack):
    kube.add_pool()
    (old,) = kube.add_nodes(1, "m5.4xlarge")
    kube.add_deployment("web", on=[old] * 2)
    # A type that the cloud does not know: the provider fails, and Karpenter tries again and again.
    with kube.catalog_path.open("a") as catalog:
        catalog.write("m9.large,2,8192,us-east-1a,on-demand,0.01,1900,7168,amd64,110\n")
    stack.start().apply_policy(mode="drive", interval=None)
    kube.witness.reset()

    run_id = stack.trigger()
    (name,) = wait_for(lambda: kube.witness.claims_created)
    created_at = time.monotonic()
    wait_for(lambda: name not in kube.claims())

    assert time.monotonic() - created_at < 90
    assert stack.wait_for_run(run_id)["status"] == "failed" and kube.witness.departures == []
    kube.add_deployment("newcomer", replicas=1, cpu="15500m")
    assert_no_harm(kube)


@pytest.mark.parametrize("consolidation", ["on", "off"])
def test_a_quiet_cluster_settles_and_stays_so(kube, stack, consolidation):
    nodes = thin_nodes(kube, 6, "m5.2xlarge")
    kube.add_deployment("api", on=nodes[:4], cpu="1", memory="3Gi")
    stack.start().apply_policy(mode="drive", interval=None)
    if consolidation == "on":
        let_karpenter_consolidate(kube)
        wait_for(lambda: len(kube.held_nodes()) == 6)
    cost = kube.cost_per_hour()

    stack.apply_policy(mode="drive", interval="10s")
    wait_for(lambda: kube.cost_per_hour() < cost / 2)
    wait_for_quiet(kube, 40)

    assert len(kube.witness.departures) == len(kube.evictions()) <= 10
    assert kube.witness.deleted_with_pods == {} and kube.witness.unschedulable_pods == set()
    assert len(kube.writes(resource="nodeclaims")) > 0
    kube.witness.reset()
    nothing_goes(kube, 90)
    assert kube.witness.claims_created == []
    assert_no_harm(kube)


def evicting(kube):
    """The node that the first pod left."""
    return wait_for(lambda: kube.witness.departures, "the first eviction")[0].node


@pytest.mark.parametrize("victim", ["source", "destination"])
def test_a_node_that_expires_during_a_run_is_handled(kube, stack, victim):
    nodes = thin_nodes(kube, 3)
    kube.add_deployment("api", on=nodes)
    kube.kubelet.start_seconds = 8
    stack.start().apply_policy(mode="drive", interval=None, paybackTime=None)
    run_id = stack.trigger()
    source = evicting(kube)

    def destination():
        fresh = [pod for pod in kube.pods() if not has_condition(pod, "Ready")]
        return fresh and node_of(fresh[0])

    # All that expiry does is to delete the claim.
    doomed = source if victim == "source" else wait_for(destination)
    kube.api.delete("nodeclaims", kube.claim_of(doomed)["metadata"]["name"])

    stack.wait_for_run(run_id)
    wait_for(lambda: doomed not in kube.nodes() and len(kube.pods(ready=True)) == 6)
    wait_for(lambda: kube.leftovers() == [], "the run's marks to go")
    assert_no_harm(kube)


def test_a_node_that_drifts_during_a_run_is_handled(kube, stack):
    nodes = thin_nodes(kube, 3)
    kube.add_deployment("api", on=nodes)
    kube.kubelet.start_seconds = 8
    stack.start().apply_policy(mode="drive", interval=None, paybackTime=None)
    run_id = stack.trigger()
    evicting(kube)

    change = {"metadata": {"labels": {"image": "newer"}}}
    kube.api.patch("nodepools", "default", {"spec": {"template": change}})

    stack.wait_for_run(run_id)
    wait_for(lambda: not set(nodes) & set(kube.nodes()), "drift to replace what the run left")
    wait_for(lambda: len(kube.pods(ready=True)) == 6 and kube.leftovers() == [])
    assert_no_harm(kube)


def test_after_release_nothing_of_ours_is_left_and_karpenter_consolidates(kube, stack):
    nodes = thin_nodes(kube, 4, "m5.4xlarge")
    stack.start().apply_policy(mode="drive", interval=None)
    let_karpenter_consolidate(kube)
    wait_for(lambda: len(kube.held_nodes()) == 4)
    kube.kubelet.start_seconds = 5
    stack.trigger()
    evicting(kube)
    stack.stop()
    stack.postgres.stop()
    stack.redis.stop()
    assert kube.tainted_nodes() and kube.held_nodes() >= set(nodes)
    wait_for(lambda: len(kube.pods("web", ready=True)) == 4)
    kube.witness.reset()
    nothing_goes(kube)

    stack.command("release", "--kubeconfig", kube.kubeconfig_of("karpweb-release"))

    assert kube.leftovers() == [] and kube.held_nodes() == set()
    wait_for(lambda: len(kube.nodes()) == 1, "Karpenter to consolidate")
    assert_no_harm(kube)
