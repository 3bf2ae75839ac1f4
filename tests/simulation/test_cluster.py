"""The simulated cluster, through the interface that a real one has too."""

import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterForbidden,
    ClusterRejected,
    ClusterUnavailable,
)
from karpweb.core.model.gateway import ClaimRequest, EvictionResult
from karpweb.core.model.objects import Owner, Requirement, Taint
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.cluster.conditions import Timings
from tests import builders as b
from tests.simulation.rigged import Faults, RiggedCluster

FENCE = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule")
WEB = "shop/Deployment/web"


def simulated(*parts, catalog=b.CATALOG, **options):
    parts = parts or (b.node("a"), b.node("b"), b.deployment("web", ["a", "a", "b"]))
    return RiggedCluster(b.cluster(*parts), catalog, **options)


def wait(cluster, seconds):
    cluster.advance(cluster.now + seconds)


def request(*types):
    return ClaimRequest(
        name="ours",
        pool=b.nodepool(),
        labels={},
        annotations={keys.RUN: "7"},
        requirements=(Requirement(keys.INSTANCE_TYPE, "In", types or ("m5.large", "m5.xlarge")),),
        requests={"cpu": 1000},
    )


def ours(cluster):
    return next((each for each in cluster.list_claims() if each.name == "ours"), None)


def test_an_evicted_pod_is_replaced_away_from_the_taint_and_takes_time_to_start():
    cluster = simulated()
    cluster.update_node(cluster.get_node("a"), taints=[FENCE])
    pod = cluster.list_pods(node_name="a")[0]

    assert cluster.evict(pod) is EvictionResult.EVICTED
    assert cluster.get_workload(WEB).ready_replicas == 2
    wait(cluster, 20)
    assert cluster.get_workload(WEB).ready_replicas == 3
    assert sorted(each.node_name for each in cluster.list_pods()) == ["a", "b", "b"]
    assert cluster.evict(pod) is EvictionResult.GONE


def test_a_pdb_blocks_until_the_replacement_is_ready():
    cluster = simulated(b.node("a"), b.deployment("web", ["a"] * 3), b.pdb("web"))
    first, second, _ = cluster.list_pods()
    cluster.evict(first)

    assert cluster.evict(second) is EvictionResult.BLOCKED
    assert cluster.snapshot().disruption_budgets["shop/web"].disruptions_allowed == 0
    wait(cluster, 20)
    assert cluster.evict(second) is EvictionResult.EVICTED


def test_two_pdbs_on_one_pod_refuse_for_good():
    cluster = simulated(
        b.node("a"), b.deployment("web", ["a"] * 3), b.pdb("web"), b.pdb("web", name="other")
    )
    with pytest.raises(ClusterRejected):
        cluster.evict(cluster.list_pods()[0])


def test_a_surge_opens_the_pdb_of_a_lone_replica():
    cluster = simulated(b.node("a"), b.deployment("web", ["a"]), b.pdb("web", 0))
    [pod] = cluster.list_pods()
    assert cluster.evict(pod) is EvictionResult.BLOCKED
    cluster.scale(cluster.get_workload(WEB), 2, {keys.SURGED: "1"})
    wait(cluster, 20)
    assert cluster.get_workload(WEB).annotations == {keys.SURGED: "1"}
    assert cluster.evict(pod) is EvictionResult.EVICTED


def test_a_stateful_pod_returns_under_its_name_only_once_it_is_gone():
    pod = b.pod("db-0", "a", owner=Owner("StatefulSet", "db"))
    cluster = simulated(b.node("a"), pod)
    cluster.evict(pod)
    assert [each.uid for each in cluster.list_pods()] == [pod.uid]
    wait(cluster, 30)
    [again] = cluster.list_pods()
    assert (again.name, again.ready) == ("db-0", True) and again.uid != pod.uid


def test_a_bare_pod_does_not_return():
    cluster = simulated(b.node("a"), b.pod("once", "a", owner=None))
    cluster.evict(cluster.list_pods()[0])
    wait(cluster, 30)
    assert cluster.list_pods() == []


def test_a_write_from_a_stale_read_conflicts():
    cluster = simulated()
    node = cluster.get_node("a")
    cluster.update_node(node, annotations={"x": "1"})
    with pytest.raises(ClusterConflict):
        cluster.update_node(node, annotations={"x": None})


def test_a_claim_launches_the_cheapest_type_then_registers_and_initializes():
    cluster = simulated()
    cluster.create_claim(request())
    assert (ours(cluster).instance_type, ours(cluster).conditions) == ("m5.large", {"Launched"})
    wait(cluster, 40)
    assert not cluster.get_node(ours(cluster).node_name).ready
    wait(cluster, 20)
    node = cluster.get_node(ours(cluster).node_name)
    assert node.is_initialized and node.ready and not node.taints
    assert node.annotations == {keys.RUN: "7"}


@pytest.mark.parametrize(
    ("fault", "conditions"),
    [
        ("no_capacity", None),
        ("never_launch", set()),
        ("never_register", {"Launched"}),
        ("never_initialize", {"Launched", "Registered"}),
    ],
)
def test_a_claim_can_fail_at_each_stage(fault, conditions):
    cluster = simulated(faults=Faults(**{fault: True}))
    cluster.create_claim(request())
    wait(cluster, 200)
    assert (ours(cluster) and ours(cluster).conditions) == conditions


def test_pods_without_room_get_the_cheapest_node_that_holds_them():
    cluster = simulated(b.node("a"), b.deployment("web", ["a"] * 8))
    cluster.scale(cluster.get_workload(WEB), 14, {})
    assert sum(pod.unschedulable_since is not None for pod in cluster.list_pods()) == 6
    wait(cluster, 120)
    assert cluster.get_workload(WEB).ready_replicas == 14
    assert [node.instance_type for node in cluster.list_nodes()] == ["m5.xlarge"] * 2
    assert cluster.world.meter.pending_seconds(cluster.now) == 6 * 52


def test_provisioning_stops_at_the_pools_limits():
    pool = b.nodepool(limits={"cpu": 6000})
    cluster = simulated(pool, b.node("a"), b.deployment("web", ["a"] * 8))
    cluster.scale(cluster.get_workload(WEB), 30, {})
    wait(cluster, 600)
    assert sum(node.capacity["cpu"] for node in cluster.list_nodes()) == 6000


def test_deleting_a_claim_drains_and_removes_its_node_and_ends_its_bill():
    cluster = simulated()
    cluster.delete_claim(cluster.list_claims()[0])
    assert cluster.get_node("a").has_taint(keys.DISRUPTED_TAINT)
    wait(cluster, 60)
    assert [node.name for node in cluster.list_nodes()] == ["b"]
    assert cluster.get_workload(WEB).ready_replicas == 3
    assert cluster.world.meter.usd_per_hour == pytest.approx(0.192)


def test_spot_nodes_are_interrupted_by_the_seed_and_not_counted_as_evictions():
    catalog = Catalog(
        offerings=(*b.CATALOG.offerings, b.offering(capacity_type="spot", interruption_band=4))
    )

    def lifetime(seed):
        node = b.node("a", labels={keys.CAPACITY_TYPE: "spot"})
        timings = Timings(interruption_factor=500)
        web = b.deployment("web", ["a", "a"])
        cluster = simulated(node, web, catalog=catalog, seed=seed, timings=timings)
        while cluster.get_node("a"):
            wait(cluster, 60)
        assert not cluster.world.meter.evictions
        return cluster.now

    assert lifetime(1) == lifetime(1) != lifetime(2)


def test_a_rollout_replaces_every_pod_and_keeps_three_quarters_ready():
    cluster = simulated(b.node("a", "m5.4xlarge"), b.deployment("web", ["a"] * 12))
    before = {pod.uid for pod in cluster.list_pods()}
    cluster.workloads.roll_out(WEB)
    assert cluster.get_workload(WEB).rolling_out
    for _ in range(120):
        wait(cluster, 1)
        assert cluster.get_workload(WEB).ready_replicas >= 9
    assert not cluster.get_workload(WEB).rolling_out
    assert len({pod.uid for pod in cluster.list_pods()} - before) == len(cluster.list_pods()) == 12


def test_a_cluster_rebuilt_from_its_snapshot_every_second_carries_on():
    cluster = simulated(b.node("a"), b.deployment("web", ["a"] * 4), b.pdb("web"))
    cluster.delete_claim(cluster.list_claims()[0])
    for _ in range(180):
        cluster = RiggedCluster(cluster.snapshot(), b.CATALOG)
        wait(cluster, 1)
        assert cluster.get_workload(WEB).ready_replicas >= 3
    assert [node.instance_type for node in cluster.list_nodes()] == ["m5.large"]
    assert cluster.get_workload(WEB).ready_replicas == 4


def test_a_watch_reports_every_change_in_order():
    cluster = simulated()
    watch = cluster.watch()
    first = watch.poll(0)
    cluster.evict(cluster.list_pods()[0])
    cluster.create_claim(request())
    wait(cluster, 90)
    second = watch.poll(0)
    assert (first.gap, second.gap) == (True, False)
    assert first.snapshot.changed(second.changes, cluster.now) == second.snapshot


def test_a_pod_can_be_put_on_a_node_and_changed():
    cluster = simulated()
    cluster.put(pod := b.pod("late", "a", app="ci"))
    cluster.put(replace(pod, ready=False))
    wait(cluster, 60)
    assert not cluster.snapshot().pods["shop/late"].ready


def test_the_stop_and_the_outages():
    cluster = simulated()
    cluster.set_stopped(True)
    assert cluster.is_stopped()
    cluster.faults.read_only = True
    with pytest.raises(ClusterForbidden):
        cluster.evict(cluster.list_pods()[0])
    cluster.faults.unreachable = True
    with pytest.raises(ClusterUnavailable):
        cluster.list_nodes()
