"""Drift and expiry inside the windows, beside Karpenter's own controller."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.fields import has_condition, is_deleting, node_of
from tests.harness.waiting import stays_true
from tests.karpenter.test_beside_karpenter import assert_no_harm, nothing_goes, wait_for

pytestmark = pytest.mark.karpenter

POLICY = {"version": "v2", "base": {}, "mode": "drive", "minNodeAge": "0s", "interval": "5s"}
MANAGED = POLICY | {"drift": "managed"}
# Karpenter looks for drift every 10 s, and does not wait to validate.
TWO_LOOKS_SECONDS = 25


@pytest.fixture
def kube(real_kube):
    return real_kube


def fill(kube, nodes):
    """So full that no plan saves anything."""
    for app in ("web", "api"):
        kube.add_deployment(app, on=nodes, cpu="1800m", memory="1Gi", pdb={"maxUnavailable": 1})
    kube.witness.reset()
    return set(nodes)


def change_the_nodepool(kube, stack, **policy):
    stack.start().apply_policy(**MANAGED | policy)
    wait_for(lambda: kube.held_nodes() == set(kube.nodes()), "a hold on every node")
    template = {"metadata": {"labels": {"example.com/image": "2"}}}
    kube.api.patch("nodepools", "default", {"spec": {"template": template}})
    wait_for(lambda: all(has_condition(it, "Drifted") for it in kube.claims().values()), "drift")


def from_now(days):
    opens = datetime.now(UTC) + timedelta(days=days)
    times = {"from": opens.isoformat(), "until": (opens + timedelta(days=1)).isoformat()}
    return [{"action": "allow", **times}]


def test_drift_waits_for_the_window_and_a_pause_stops_it_half_way(kube, stack):
    kube.add_pool(budgets=[{"nodes": "1"}])
    old = fill(kube, kube.add_nodes(4, "c5.xlarge"))
    change_the_nodepool(kube, stack, windows=from_now(1))
    nothing_goes(kube, TWO_LOOKS_SECONDS)

    stack.apply_policy(**MANAGED, windows=from_now(0))
    wait_for(lambda: len(old - kube.nodes().keys()) >= 1, stack.logs)
    pause = stack.pause("1h")
    wait_for(lambda: not any(map(is_deleting, kube.claims().values())))
    left, evictions = old & kube.nodes().keys(), len(kube.evictions())
    stays_true(lambda: len(kube.evictions()) == evictions, TWO_LOOKS_SECONDS)
    assert left and left <= kube.held_nodes()

    stack.delete(f"pauses/{pause['id']}/")
    wait_for(lambda: not old & kube.nodes().keys() and not kube.tainted_nodes(), stack.logs)
    assert len(kube.evictions()) == len(kube.witness.departures) == 8
    assert not any(has_condition(claim, "Drifted") for claim in kube.claims().values())
    assert kube.witness.fewest_ready["web"] == kube.witness.fewest_ready["api"] == 3
    assert {write.user for write in kube.writes()} == {"system:serviceaccount:platform:karpweb"}
    assert_no_harm(kube)


def test_a_bad_image_stops_the_rotation_at_the_first_node(kube, stack):
    kube.add_pool()
    old = fill(kube, kube.add_nodes(3, "c5.xlarge"))
    kube.kubelet.keeps_unready = lambda pod: node_of(pod) not in old
    change_the_nodepool(kube, stack, drainTimeout="20s", delayAfterFailure="0s")

    (run,) = wait_for(lambda: stack.get("runs/?status=failed")["results"], stack.logs)
    assert run["code"] == "replacement-failed"
    stays_true(lambda: len(kube.witness.departures) == 1, TWO_LOOKS_SECONDS)
    assert old <= kube.held_nodes() and len(stack.get("runs/")["results"]) == 1
    assert stack.get("nodepools/default/")["blockers"][0]["code"] == "breaker"
    assert_no_harm(kube)


def test_a_node_is_rotated_before_its_expiry(kube, stack):
    kube.add_pool()
    expires_at = datetime.now(UTC) + timedelta(seconds=150)
    ageing = kube.add_node("ageing", "c5.xlarge", spec={"expireAfter": "150s"})
    fill(kube, [ageing, kube.add_node("young", "c5.xlarge")])
    stack.start().apply_policy(**POLICY, rotateBefore="70s")

    wait_for(lambda: ageing not in kube.nodes() and not kube.tainted_nodes(), stack.logs)
    assert expires_at - timedelta(seconds=70) < datetime.now(UTC) < expires_at
    (run,) = stack.get("runs/")["results"]
    assert [step["reason"] for step in stack.get(f"runs/{run['id']}/")["plan"]["steps"]] == [
        "expiring"
    ]
    assert len(kube.evictions()) == 2 and kube.witness.deleted_with_pods == {}
    assert_no_harm(kube)
