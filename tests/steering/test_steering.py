"""Steering's marks on a simulated cluster, through the mark controller."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.disruption.holds import HoldRules
from karpweb.core.disruption.mark_controller import MarkController
from karpweb.core.disruption.marks import MarkInputs
from karpweb.core.disruption.release import release
from karpweb.core.disruption.steering import controller
from karpweb.core.disruption.steering.levels import taint_count
from karpweb.core.disruption.steering.steerer import SteeringInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import PodTerm, Spread
from karpweb.core.policy import Mode
from tests import builders as b
from tests.simulation.rigged import RiggedCluster

FULL = ["full-1", "full-2", "full-3"]
WEB = "shop/Deployment/web"


class Steered:
    def __init__(self, snapshot, **policy):
        self.sim = RiggedCluster(snapshot, b.CATALOG)
        self.policies = {"default": b.policy(steering=True, **policy)}
        self.marks = MarkController(self.sim, lambda: self.sim.now)

    def observe(self, seconds=20, paused=frozenset()):
        for _ in range(seconds // 5):
            inputs = SteeringInputs(policies=self.policies, catalog=b.CATALOG, paused=paused)
            self.marks.hold(self.sim.snapshot(), paused)
            self.marks.reconcile(
                self.sim.snapshot(), MarkInputs(holds=HoldRules(paused=paused), steering=inputs)
            )
            self.sim.advance(self.sim.now + 5)
        return self

    @property
    def tainted(self):
        return {node.name for node in self.sim.list_nodes() if taint_count(node)}

    @property
    def marked(self):
        pods = self.sim.list_pods()
        return Counter(pod.node_name for pod in pods if keys.STEERING_COST in pod.annotations)

    def pods_by_node(self):
        return Counter(pod.node_name for pod in self.sim.list_pods() if pod.needs_moving)


def scene(**web):
    nodes = [b.node(name, "m5.2xlarge") for name in (*FULL, "thin")]
    return b.cluster(nodes, b.deployment("web", [*FULL * 8, "thin", "thin"], **web))


def test_a_thin_node_gets_no_new_pod_and_empties_by_a_scale_in():
    steered = Steered(scene()).observe()
    steered.sim.workloads.scale(WEB, 29)
    assert steered.observe().pods_by_node()["thin"] == 2
    steered.sim.workloads.scale(WEB, 27)
    assert "thin" not in steered.observe().pods_by_node()
    assert not steered.sim.evicted


def test_without_steering_it_would_fill():
    sim = RiggedCluster(scene(), b.CATALOG)
    sim.workloads.scale(WEB, 29)
    assert len(sim.list_pods(node_name="thin")) == 5


@pytest.mark.parametrize(
    "web",
    [
        {"annotations": {keys.DELETION_COST: "5"}},
        {"annotations": {keys.SPOT_PERCENTAGE: "50"}},
        {"pod_spec": b.spec(spreads=(Spread(keys.ZONE, selector=b.selector("web")),))},
        {"pod_spec": b.spec(anti_affinity=(PodTerm(keys.ZONE, b.selector("web"), weight=1),))},
    ],
)
def test_a_workload_with_an_order_of_its_own_gets_no_deletion_cost(web):
    assert not Steered(scene(**web)).observe().marked


def test_a_cost_that_a_user_sets_later_stays_and_ours_go():
    steered = Steered(scene()).observe()
    pod = steered.sim.list_pods(node_name="thin")[0]
    steered.sim.annotate_pod(pod, {keys.DELETION_COST: "100"})
    costs = [it.annotations for it in steered.observe().sim.list_pods() if it.annotations]
    assert costs == [{keys.DELETION_COST: "100"}]


def test_a_soft_rule_keeps_an_untainted_node_in_each_of_its_domains():
    soft = b.spec(spreads=(Spread(keys.ZONE, required=False, selector=b.selector("web")),))
    nodes = [*map(b.node, FULL), b.node("thin"), b.node("far", zone=b.ZONES[1])]
    web = b.deployment("web", [*FULL * 6, "thin", "far"], pod_spec=soft)
    assert Steered(b.cluster(nodes, web)).observe().tainted == {"thin"}


@pytest.mark.parametrize("seed", range(25))
def test_a_scale_in_that_takes_all_marked_pods_leaves_every_zone_and_three_nodes(seed):
    rng = Random(seed)
    nodes = [b.node(f"n{n}", "m5.4xlarge", zone=rng.choice(b.ZONES)) for n in range(8)]
    names = [node.name for node in nodes]
    apps = [b.deployment(f"a{n}", rng.choices(names, k=rng.randint(2, 15))) for n in range(5)]
    snapshot = Steered(b.cluster(nodes, *apps)).observe().sim.snapshot()
    for number in range(5):
        pods = snapshot.pods_of(f"shop/Deployment/a{number}")
        before = {snapshot.nodes[pod.node_name].name for pod in pods}
        after = {pod.node_name for pod in pods if keys.STEERING_COST not in pod.annotations}
        zones = [{snapshot.nodes[name].zone for name in each} for each in (before, after)]
        assert zones[0] == zones[1] and len(after) >= min(len(before), 3)
    costs = [int(pod.annotations.get(keys.DELETION_COST, 0)) for pod in snapshot.pods.values()]
    assert -10 < min(costs) < 0


@pytest.mark.parametrize(("mode", "costs"), [(Mode.GATE, True), (Mode.OBSERVE, False)])
def test_taints_are_for_drive_mode_only(mode, costs):
    steered = Steered(scene(), mode=mode).observe()
    assert (steered.tainted, bool(steered.marked)) == (set(), costs)


def test_a_pause_lifts_the_taints_and_the_stop_the_costs_too():
    steered = Steered(scene()).observe()
    assert "thin" in steered.tainted
    steered.observe(paused=frozenset({"default"}))
    assert not steered.tainted and steered.marked["thin"] == 2
    assert "thin" in steered.observe().tainted
    steered.sim.set_stopped(True)
    # All that the observer can do without its database.
    for _ in range(2):
        steered.marks.hold(steered.sim.snapshot(), frozenset({""}))
    assert not (steered.tainted or steered.marked)


def test_a_drifted_node_lifts_the_taints_since_karpenter_would_not_use_that_room():
    steered = Steered(scene()).observe()
    claim = steered.sim.get_claim("claim-full-1")
    steered.sim.put(replace(claim, conditions=claim.conditions | {"Drifted"}))
    assert not steered.observe().tainted


def test_without_the_right_it_is_off_and_says_so(monkeypatch):
    steered = Steered(scene()).observe()
    monkeypatch.setattr(steered.sim, "may_annotate_pods", lambda: False)
    assert not steered.observe(seconds=80).tainted
    assert "steering.enabled" in steered.marks.steering.fault


def test_release_and_turning_it_off_leave_no_mark():
    released, turned_off = (Steered(scene()).observe() for _ in range(2))
    assert not release(released.sim, lambda: released.sim.now, print).left
    turned_off.policies = {"default": b.policy()}
    for each in (released, turned_off.observe()):
        assert not (each.tainted or any(pod.annotations for pod in each.sim.list_pods()))


def test_the_writes_of_a_minute_are_bounded_and_counted():
    names = [f"n{number}" for number in range(20)]
    web = b.deployment("web", names * 60, pod_spec=b.spec(50, 50))
    steered = Steered(b.cluster(list(map(b.node, names)), web)).observe(seconds=60)
    written = steered.marked.total() + len(steered.tainted)
    assert 100 < written == steered.marks.steering.writes <= controller.MAX_WRITES
    assert steered.observe(seconds=60).marked.total() > written
