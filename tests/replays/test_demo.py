"""The demo's cluster, and the gateway through which processes share it."""

import time

import pytest

from apps.clusters import simulated
from apps.clusters.services import gateway_for, load_catalog, register_cluster, store_catalog
from apps.insights.services import realised_savings
from apps.policies.services import policies_of
from apps.replays import demo as set_up
from apps.replays.history import recorded_range
from apps.runs.models import StepNode
from karpweb.core.disruption.state import REMOVED_STATES
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model.errors import ClusterUnavailable
from karpweb.core.planner.decide import decide
from karpweb.core.policy import HOUR
from karpweb.simulation.scenarios import demo
from tests import builders as b


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = b.NOW
        sleep = staticmethod(time.sleep)

        def time(self):
            return self.now

    clock = Clock()
    for module in (simulated, set_up):
        monkeypatch.setattr(module, "time", clock)
    return clock


def triggered_plan(cluster, now):
    snapshot, plan_inputs = (
        gateway_for(cluster).snapshot(),
        PlanInputs(now=now, triggered=True),
    )
    arguments = snapshot, load_catalog(cluster), policies_of(cluster), plan_inputs
    return decide(*arguments, nodepool="default")


@pytest.mark.parametrize("hour", [2, 9, 15, 21])
def test_at_any_hour_the_demo_opens_with_something_to_save(db, clock, hour):
    clock.now += hour * HOUR + 17
    cluster = set_up.prepare_demo(history_seconds=5 * HOUR)
    nodes = gateway_for(cluster).list_nodes()
    assert 15 <= len(nodes) <= 28
    assert {node.capacity_type for node in nodes} == {"spot", "on-demand", "reserved"}
    for _ in range(8):
        plan = triggered_plan(cluster, clock.now)
        assert plan.savings_per_hour > 0.2
        assert {"pdb", "do-not-disrupt"} <= {each.code for n in plan.nodes for each in n.blockers}
        clock.now += 95


def test_a_second_start_resumes(db, clock):
    cluster = set_up.prepare_demo(history_seconds=4 * HOUR)
    gateway, recorded = gateway_for(cluster), recorded_range(cluster)
    node = gateway.update_node(gateway.list_nodes()[0], annotations={"seen": "yes"})
    clock.now += 3 * HOUR
    set_up.prepare_demo()
    assert gateway.get_node(node.name).annotations["seen"] == "yes"
    assert recorded_range(cluster) == recorded == (b.NOW - 4 * HOUR, b.NOW)


def test_the_load_rushes_again_and_again_but_not_at_once():
    def pods(minute):
        return sum(demo.replicas_at(b.NOW + minute * 60, b.NOW).values())

    assert max(map(pods, range(8))) * 1.2 < min(pods(9.5), pods(19.5))


def test_processes_share_one_cluster_on_the_wall_clock(db, clock):
    cluster = register_cluster("default", connection="simulated")
    store_catalog(cluster, b.CATALOG)
    simulated.store_simulation(cluster, b.cluster(b.node("a"), b.deployment("web", ["a"] * 2)))
    gateway = gateway_for(cluster)
    watch = gateway.watch()
    assert watch.poll(0).gap

    gateway.evict(gateway.list_pods()[0])
    simulated._loaded.clear()
    assert [pod.ready for pod in gateway.list_pods()].count(True) == 1
    clock.now += 5
    observation = watch.poll(0)
    assert [pod.ready for pod in observation.snapshot.pods.values()] == [True, True]
    assert observation.changes and not observation.gap

    gateway.write(lambda each: setattr(each.faults, "unreachable", True))
    simulated._loaded.clear()
    with pytest.raises(ClusterUnavailable):
        gateway.list_nodes()


def test_each_past_run_tells_what_the_history_saw_of_it(db, clock):
    cluster = set_up.prepare_demo(history_seconds=48 * HOUR)
    runs = list(cluster.runs.all())
    assert len(runs) > 5
    for run in runs:
        planned = StepNode.objects.filter(step__run=run, action=StepNode.Action.REMOVE)
        removed = planned.filter(state__in=REMOVED_STATES).count()
        seen = realised_savings(run)
        assert removed == (seen.removed_nodes if seen else 0)
