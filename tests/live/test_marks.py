"""Holds, taints and surges where RBAC and the real controllers have a say."""

from contextlib import closing

import pytest

from karpweb.core.policy import SingleReplica
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from tests import builders as build
from tests.disruption.replaying import writes_in_replay
from tests.harness.offerings import write_catalog
from tests.harness.processes import HOST
from tests.harness.relay import Relay
from tests.harness.stack import Stack
from tests.harness.waiting import stays_true, wait_until
from tests.live.faults import keep_new_pods_unready

DISRUPTIONS = {
    ("create", "nodeclaims"): "create_claim",
    ("patch", "deployments"): "scale",
    ("create", "pods/eviction"): "evict",
    ("delete", "nodeclaims"): "delete_claim",
}


def test_a_surge_onto_a_new_node_leaves_no_mark_and_goes_as_in_replay(kube, stack):
    """The controller manager would copy an annotation to the ReplicaSet, and leave it there."""
    kube.add_pool()
    big = kube.add_node("big", "m5.4xlarge")
    kube.add_deployment("solo", on=[big], pdb={"minAvailable": 1})
    kube.witness.reset()
    stack.start().apply_policy(mode="drive", interval=None, singleReplica="surge")
    snapshot = connect(str(kube.kubeconfig)).snapshot()

    run = stack.wait_for_run(stack.trigger(), timeout=100)

    assert (run["status"], run["phase"]) == ("succeeded", "ended")
    assert big not in kube.nodes() and kube.witness.fewest_ready == {"solo": 1}
    workloads = kube.api.list("deployments") + kube.api.list("replicasets")
    assert [each["spec"]["replicas"] for each in workloads] == [1, 1]
    wait_until(lambda: not kube.leftovers() and not kube.held_nodes(), 20, what=kube.leftovers)

    catalog = read_catalog(write_catalog(stack.folder / "replay.csv"))
    policy = build.policy(single_replica=SingleReplica.SURGE, interval_seconds=None)
    replayed = [verb for verb, _ in writes_in_replay(snapshot, catalog, policy)]
    live = [DISRUPTIONS.get((it.verb, it.resource)) for it in kube.writes() if it.status < 300]
    expected = ["create_claim", "scale", "evict", "scale", "delete_claim"]
    assert list(filter(None, live)) == [it for it in replayed if it in expected] == expected


@pytest.mark.parametrize("resource", ["nodepools", "namespaces"])
def test_no_hold_is_lifted_while_its_cause_cannot_be_read(kube, stack, resource):
    kube.add_pool(consolidate_after="1h")
    nodes, plane = set(kube.add_nodes(2)), kube.control_plane

    def is_refused_on_reconnecting():
        """RBAC is not asked again about a watch that is open."""
        if {f"list {resource}", f"watch {resource}"} & kube.forbidden():
            return True
        relay.drop_connections()
        return False

    with closing(Relay(plane.port)) as relay:
        credentials, server = {"token": plane.token_of("karpweb")}, f"https://{HOST}:{relay.port}"
        kubeconfig = plane.write_kubeconfig("relayed", credentials, server)
        stack.start(("web", "observer"), kubeconfig=kubeconfig)
        if resource == "nodepools":
            stack.apply_policy(mode="drive", interval=None)
        else:
            kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": "true"})
        wait_until(lambda: kube.held_nodes() == nodes, what="the holds")

        with kube.forbidding(resource):
            wait_until(is_refused_on_reconnecting, interval=2)

            stays_true(lambda: kube.held_nodes() == nodes, 10)

    assert stack["observer"].is_running


@pytest.mark.long
def test_the_taints_of_a_run_lost_with_its_database_go_within_a_minute(
    kube, stack, stack_template, tmp_path_factory
):
    kube.add_pool(limits={"cpu": "8"})
    kube.add_deployment("web", on=kube.add_nodes(4), cpu="1")
    keep_new_pods_unready(kube)
    stack.start().apply_policy(mode="drive", interval=None)
    stack.trigger()
    wait_until(kube.evictions, what="the first eviction")
    stack.stop()
    assert kube.tainted_nodes()

    restored = Stack(tmp_path_factory.mktemp("restored"), stack_template, kube)
    try:
        restored.start(("web", "observer"))
        wait_until(lambda: not kube.leftovers(), 60, what=kube.leftovers, interval=1)
    finally:
        restored.stop()

    assert len(kube.nodes()) == 4
