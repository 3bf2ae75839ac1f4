"""History's causes, from the marks that Karpenter's own controller leaves."""

import pytest

from karpweb.core.model import keys
from tests.harness.manifests import one_of
from tests.harness.offerings import CAPACITY_TYPE
from tests.karpenter.test_beside_karpenter import drift, let_karpenter_consolidate, wait_for

pytestmark = pytest.mark.karpenter

NO_NEW_PODS = {"key": "example.com/full", "effect": "NoSchedule"}


@pytest.fixture
def kube(real_kube):
    return real_kube


def causes_of(stack, nodes):
    """Of each node once all have gone, and of the pods that were on it."""

    def gone():
        lives = stack.get("history/nodes/")["results"]
        causes = {life["name"]: life["cause"] for life in lives if life["removed_at"]}
        return causes.keys() >= set(nodes) and causes

    causes = wait_for(gone, stack.logs)
    pods = stack.get("history/pod-removals/")["results"]
    return [(causes[it], [pod["cause"] for pod in pods if pod["node"] == it]) for it in nodes]


def test_drift_expiry_and_an_interruption_are_told_apart(kube, stack):
    kube.add_pool(requirements=[one_of(CAPACITY_TYPE, "spot", "on-demand")])
    # Room for the pods, on a node that stays.
    kube.add_node("spare", "m5.4xlarge")
    drifting, deleted = kube.add_nodes(2)
    spot = kube.add_node("spot", capacity_type="spot")
    stack.start(roles=("web", "observer"))
    expiring = kube.add_node("expiring", spec={"expireAfter": "60s"})
    nodes = [drifting, expiring, spot, deleted]
    kube.add_deployment("web", on=nodes)
    for node in nodes:
        kube.api.patch("nodes", node, {"spec": {"taints": [NO_NEW_PODS]}})

    drift(kube, drifting)
    # On a warning from EC2, Karpenter only deletes the claim.
    for node in (spot, deleted):
        kube.api.delete("nodeclaims", kube.claim_of(node)["metadata"]["name"])

    expected = ["drift", "expiry", "interruption", "unknown"]
    assert causes_of(stack, nodes) == [(cause, [cause]) for cause in expected]


def test_karpenters_consolidation_is_told_from_ours(kube, stack):
    kube.add_pool()
    kept = kube.add_node("kept", "m5.4xlarge", annotations={keys.DO_NOT_DISRUPT: "true"})
    ours = kube.add_node("ours")
    kube.add_deployment("web", on=[kept, ours])
    stack.start().apply_policy(mode="drive", interval=None)
    assert stack.wait_for_run(stack.trigger())["status"] == "succeeded"
    stack.apply_policy(mode="observe")
    thin, empty = kube.add_nodes(["thin", "empty"])
    kube.add_deployment("api", on=[kept, thin])

    let_karpenter_consolidate(kube)

    assert causes_of(stack, [ours, thin, empty]) == [
        ("karpweb", ["karpweb"]),
        ("consolidation", ["consolidation"]),
        ("consolidation", []),
    ]
    summary = stack.get("history/churn/")["summary"]
    evictions = {cause: count for cause, count in summary["evictions_by_cause"].items() if count}
    assert evictions == {"karpweb": 1, "consolidation": 1}
    assert summary["evictions"] == len(kube.witness.departures)
