import msgspec
import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Owner, Taint, Toleration
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner import Effort
from karpweb.core.pricing.catalog import Catalog
from tests.builders import (
    MIB,
    NOW,
    claim_for,
    cluster,
    deployment,
    node,
    nodepool,
    offering,
    pod,
    spec,
)
from tests.planner.support import carried_out, catalog, codes, families, kept, launched, plan_for

ONE_TYPE = catalog(offering("m5.xlarge"))


def thin(count, cpu=600, prefix="n", **fields):
    names = [f"{prefix}{index}" for index in range(count)]
    return [node(name, **fields) for name in names] + deployment(prefix, names, pod_spec=spec(cpu))


@pytest.mark.parametrize("effort", Effort)
def test_five_nodes_at_fifteen_percent_become_one(effort):
    plan = plan_for(cluster(thin(5)), options={"effort": effort})
    assert [len(step.remove) for step in plan.steps] == [1, 1, 1, 1]
    assert (plan.cost_per_hour.before, plan.cost_per_hour.after) == (0.96, 0.192)
    assert plan.nodes[0].blockers[0].code == "receives-pods"


def test_of_equal_savings_the_nearly_empty_node_goes_and_the_full_one_stays():
    pods = deployment("web", ["a-full"] * 6 + ["b-new"])
    plan = plan_for(cluster(node("a-full"), node("b-new"), pods))
    assert (plan.removed_nodes, plan.evictions) == (["b-new"], 1)


@pytest.mark.parametrize("effort", [Effort.QUICK, Effort.DEFAULT])
def test_two_memory_bound_compute_nodes_become_one_of_another_family(effort):
    prices = catalog(*(each for each in families() if each.instance_type.endswith(".xlarge")))
    room = {"cpu": 4000, "memory": 8192 * MIB, "pods": 110}
    nodes = [node(name, "c5.xlarge", allocatable=room, capacity=room) for name in "ab"]
    snapshot = cluster(nodes, deployment("web", "ab", pod_spec=spec(1500, 7000)))
    plan = plan_for(snapshot, prices, options={"effort": effort})
    assert [sorted(step.remove) for step in plan.steps] == [["a", "b"]]
    assert launched(plan) == ["m5.xlarge"]


def test_one_large_node_becomes_several_small_ones():
    snapshot = cluster(
        node("big", "m5.4xlarge"), deployment("web", ["big"] * 5, pod_spec=spec(2000))
    )
    plan = plan_for(snapshot)
    assert len(plan.steps) == 1 and len(launched(plan)) > 1
    assert plan.cost_per_hour.after == plan.cost_per_hour.lower_bound == pytest.approx(0.48)


def test_many_large_thin_nodes_end_on_one_small_node():
    plan = plan_for(cluster(thin(6, cpu=300, instance_type="m5.4xlarge")))
    assert launched(plan) == ["m5.large"] and plan.cost_per_hour.after == 0.096


def test_a_node_is_never_replaced_by_its_like():
    plan = plan_for(cluster(thin(1, cpu=3000)))
    assert plan.steps == () and codes(plan, "n0") == ["not-cheaper"]
    assert kept(plan, "n0").blockers[0].object == "shop/n-0"


def test_a_second_plan_on_the_result_is_empty():
    snapshot = cluster(thin(7, cpu=900, instance_type="m5.2xlarge"))
    prices = catalog(*families())
    first = plan_for(snapshot, prices)
    assert first.steps and plan_for(carried_out(first, snapshot, prices), prices).steps == ()


def test_a_node_that_would_next_be_replaced_is_not_filled_first():
    names = [f"n{index}" for index in range(6)]
    pods = deployment("web", (names * 2)[:10], pod_spec=spec(700, 1800))
    snapshot = cluster([node(name, "m5.2xlarge") for name in names], pods)
    prices = catalog(*families())
    costs = {"min_savings_percent": 5, "eviction_cost_usd": 0.002, "launch_cost_usd": 0.02}
    first = plan_for(snapshot, prices, headroom_percent=5, **costs)
    after = carried_out(first, snapshot, prices)
    assert plan_for(after, prices, headroom_percent=5, **costs).steps == ()


def test_the_order_of_the_input_does_not_matter():
    snapshot = cluster(thin(8, 700), thin(5, 1300, "m", instance_type="m5.2xlarge"))
    flipped = replace(
        snapshot,
        nodes=dict(reversed(snapshot.nodes.items())),
        pods=dict(reversed(snapshot.pods.items())),
    )
    assert msgspec.json.encode(plan_for(snapshot)) == msgspec.json.encode(plan_for(flipped))


def test_pods_move_largest_first():
    sizes = {"small": 100, "large": 900, "middle": 400}
    pods = [pod(name, "a", spec=spec(cpu)) for name, cpu in sizes.items()]
    plan = plan_for(cluster(node("a"), node("b"), pods), held=["b"])
    assert [move.pod for move in plan.steps[0].moves] == ["shop/large", "shop/middle", "shop/small"]


def two_pools(count):
    parts = []
    for name in ("blue", "green"):
        taints, tolerations = (Taint(name, "NoSchedule"),), (Toleration(name, "Exists"),)
        hosts = [f"n{index:03}-{name}" for index in range(count)]
        parts += [
            nodepool(name, taints=taints),
            *(node(n, pool=name, taints=taints) for n in hosts),
        ]
        parts += deployment(name, hosts, pod_spec=spec(900, tolerations=tolerations))
    return cluster(parts)


def test_interleaved_pools_are_each_packed():
    plan = plan_for(two_pools(8), ONE_TYPE)
    assert (
        sorted(each.name.partition("-")[2] for each in plan.nodes) == ["blue"] * 2 + ["green"] * 2
    )


def test_pools_share_a_short_effort_and_the_nodes_not_reached_say_so(monkeypatch):
    monkeypatch.setattr(Effort, "placements", 6)
    plan = plan_for(two_pools(20), options={"effort": Effort.QUICK})
    assert sorted(step.nodepool for step in plan.steps) == ["blue"] * 3 + ["green"] * 3
    assert "not-evaluated" in {each.blockers[0].code for each in plan.nodes}


@pytest.mark.parametrize("pool", ["other", ""])
def test_nodes_of_another_pool_or_of_none_take_pods(pool):
    plan = plan_for(cluster(thin(1), node("there", pool=pool)), held=["there"] * bool(pool))
    assert [move.to for move in plan.steps[0].moves] == ["there"]


@pytest.mark.parametrize(
    "unfit",
    [
        [node("b", ready=False)],
        [node("b", unschedulable=True)],
        [node("b", labels={keys.INITIALIZED: "false"})],
        [node("b", deleted_at=NOW)],
        [node("b", taints=(Taint(keys.DISRUPTED_TAINT, "NoSchedule"),))],
        [node("b"), claim_for(node("b"), conditions=frozenset({"Drifted"}))],
        [node("b"), claim_for(node("b"), deleted_at=NOW)],
    ],
)
def test_a_node_that_is_unready_or_on_its_way_out_takes_none(unfit):
    assert plan_for(cluster(thin(1), unfit), ONE_TYPE, held=["b"]).steps == ()


def test_our_own_taints_are_ignored():
    taints = (Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "7"),)
    assert len(plan_for(cluster(thin(3, taints=taints)), ONE_TYPE).removed_nodes) == 2


@pytest.mark.parametrize("home", ["", "going"])
def test_pending_pods_and_those_of_leaving_nodes_keep_their_room(home):
    waiting = pod("waiting", home, app="other", spec=spec(3000))
    snapshot = cluster(thin(2, cpu=900), node("going", deleted_at=NOW), waiting)
    plan = plan_for(snapshot, ONE_TYPE, held=["going"])
    assert plan.steps == ()
    assert {"room-needed", "not-cheaper"} == {*codes(plan, "n0"), *codes(plan, "n1")}


def test_daemons_and_finished_pods_do_not_move():
    daemon = pod("agent", "a", owner=Owner("DaemonSet", "agent"))
    plan = plan_for(cluster(node("a"), daemon, pod("done", "a", phase="Succeeded")))
    assert (plan.removed_nodes, plan.evictions) == (["a"], 0)


def test_without_prices_nodes_are_deleted_and_the_cost_is_unknown():
    plan = plan_for(cluster(thin(5)), Catalog())
    assert len(plan.removed_nodes) == 4 and plan.savings_per_hour is None
    assert msgspec.to_builtins(plan.cost_per_hour) == dict.fromkeys(
        ("before", "after", "lower_bound")
    )
    assert "m5.xlarge" in plan.notes[0]


def test_a_node_without_a_price_is_never_replaced():
    plan = plan_for(cluster(thin(1)), catalog(offering("m5.large")))
    assert codes(plan, "n0") == ["unknown-price"]


def test_a_cluster_without_karpenter_has_every_node_explained():
    plan = plan_for(cluster(thin(3, pool="")))
    assert [codes(plan, each.name) for each in plan.nodes] == [["unmanaged"]] * 3


def test_an_empty_cluster_has_an_empty_plan():
    assert plan_for(Snapshot()).cost_per_hour.after == 0


def test_a_blocked_node_shows_its_saving_and_where_its_pods_would_go():
    plan = plan_for(cluster(thin(2)), held=["n0", "n1"])
    blocked = kept(plan, "n0")
    assert blocked.savings_per_hour == 0.192
    assert [(move.pod, move.to) for move in blocked.moves] == [("shop/n-0", "n1")]


def test_a_packing_that_the_scheduler_would_not_find_is_planned_only_without_headroom():
    """The scheduler would send the large pod to the node that the two smaller ones need."""
    pods = [
        pod("large", "source", spec=spec(3000)),
        *(
            pod(f"picky-{n}", "source", spec=spec(2200, node_selector=(("ssd", "1"),)))
            for n in "ab"
        ),
        pod("resident", "fast", spec=spec(2400)),
        pod("other", "slow", spec=spec(4200)),
    ]
    fast = {"labels": {"ssd": "1"}}
    nodes = [node("source", "m5.2xlarge", **fast), node("fast", "m5.2xlarge", **fast)]
    snapshot = cluster(nodes, node("slow", "m5.2xlarge"), pods)
    one_type, held = catalog(offering("m5.2xlarge")), ["fast", "slow"]
    assert plan_for(snapshot, one_type, held=held).removed_nodes == ["source"]
    careful = plan_for(snapshot, one_type, held=held, headroom_percent=5)
    assert codes(careful, "source") == ["scheduler-placement"]
    assert launched(plan_for(snapshot, held=held, headroom_percent=5)) == ["m5.xlarge"]


def test_a_pod_that_tolerates_the_taint_and_would_come_back_keeps_its_node():
    stubborn = pod("operator", "a", spec=spec(tolerations=(Toleration(operator="Exists"),)))
    snapshot = cluster(node("a"), node("b"), stubborn, pod("other", "b"))
    (blocker,) = kept(plan_for(snapshot, ONE_TYPE, held=["b"], headroom_percent=5), "a").blockers
    assert (blocker.object, blocker.code) == ("shop/operator", "scheduler-placement")
    assert "tolerates every taint" in blocker.message


def test_the_remaining_steps_of_a_plan_are_followed_while_they_hold():
    snapshot = cluster(thin(3))
    steps = plan_for(snapshot, held=["n0"]).steps[::-1]
    again = plan_for(snapshot, held=["n0"], options={"following": steps})
    assert again.removed_nodes == [name for step in steps for name in step.remove]
    fuller = cluster(thin(3), pod("new", "n0", app="new", spec=spec(2700)))
    assert len(plan_for(fuller, ONE_TYPE, held=["n0"], options={"following": steps}).steps) == 1
