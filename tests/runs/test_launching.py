from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from apps.clusters.services import load_catalog, store_catalog
from apps.runs.models import PoolState, StepNode
from apps.runs.services import reset_breaker
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable, Refused
from karpweb.core.pricing import strategies
from tests import builders as build
from tests.runs.bench import oversized_node


def test_a_replacement_is_initialized_before_the_first_eviction(bench_of):
    bench = bench_of(oversized_node())
    initialized = []

    def note(name, _):
        if name == "evict":
            initialized.append(sum(node.is_initialized for node in bench.nodes.values()))

    bench.before_write = note
    run = bench.run()
    assert initialized == [2, 2, 2]
    assert [node.instance_type for node in bench.nodes.values()] == ["m5.large"]
    assert (run.status, run.realised_savings_per_hour) == ("succeeded", 0.672)
    assert not bench.leftovers()


@pytest.mark.parametrize(
    ("fault", "code", "longest_seconds"),
    [
        ("no_capacity", "launch-failed", 20),
        ("never_launch", "launch-failed", 75),
        ("never_register", "launch-timeout", 150),
        ("never_initialize", "launch-timeout", 150),
    ],
)
def test_a_failed_launch_costs_no_eviction_and_is_deleted(bench_of, fault, code, longest_seconds):
    bench = bench_of(oversized_node(), launch_timeout_seconds=120)
    setattr(bench.sim.faults, fault, True)
    run = bench.run(seconds=2)
    assert (run.status, run.code, bench.evicted) == ("failed", code, [])
    assert (run.finished_at - run.started_at).total_seconds() < longest_seconds
    assert not bench.leftovers()
    assert set(bench.sim.world.live.claims) == {"claim-big"}
    assert run.realised_savings_per_hour == 0


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([["no capacity", "no capacity"]], "Karpenter reports: no capacity"),
        ([[], [], ["a late Event"]], "Karpenter reports: a late Event"),
        ([[]] * 10, "No Event gives a cause"),
        (ClusterForbidden("403"), "unknown, as karpweb may not list Events"),
        (ClusterUnavailable("timed out"), "unknown, as its Events could not be read: timed out"),
    ],
)
def test_a_deleted_claim_ends_the_run_with_what_is_known_of_the_cause(bench_of, answers, cause):
    bench = bench_of(oversized_node())
    bench.sim.faults.no_capacity = True
    bench.sim.claim_warnings = Mock(side_effect=answers)
    run = bench.run()
    assert (run.status, run.code, bench.evicted) == ("failed", "launch-failed", [])
    assert run.message.count(cause) == 1
    assert not bench.leftovers()


def test_the_plan_after_a_failed_on_demand_launch_avoids_what_it_listed(
    bench_of, django_capture_on_commit_callbacks
):
    offerings = tuple(map(build.offering, ("m5.large", "m5.4xlarge")))
    bench = bench_of(oversized_node(), build.Catalog(offerings=offerings))
    bench.sim.faults.no_capacity = True
    with django_capture_on_commit_callbacks(execute=True):
        assert bench.run().message.endswith("Karpenter reports: insufficient capacity")
    bench.sim.faults.no_capacity = False
    skipped = bench.run()
    assert skipped.code == "nothing-to-do"
    assert "plans avoid 1 cheaper type that would fit, at least until 20" in str(skipped.plan)

    bench.tick(strategies.FIRST_BACK_OFF_SECONDS)
    assert bench.run().status == "succeeded"


def test_a_launch_that_never_starts_counts_only_against_the_type_that_came(
    bench_of, django_capture_on_commit_callbacks
):
    bench = bench_of(oversized_node(), launch_timeout_seconds=10)
    bench.sim.faults.never_initialize = True
    with django_capture_on_commit_callbacks(execute=True):
        failed = bench.run()
    assert len({it["instance_type"] for it in failed.plan["steps"][0]["launch"][0]["options"]}) > 1
    assert {each.instance_type for each in load_catalog(bench.cluster).setbacks} == {"m5.large"}

    bench.sim.faults.never_initialize = False
    assert bench.run().status == "succeeded"
    assert [node.instance_type for node in bench.nodes.values()] == ["m5.xlarge"]


def test_a_node_whose_remaining_replacements_save_too_little_names_the_failed_launch(
    bench_of, django_capture_on_commit_callbacks
):
    nearly_as_costly = replace(build.offering("m5.2xlarge"), usd_per_hour=0.75)
    offerings = (*map(build.offering, ("m5.large", "m5.4xlarge")), nearly_as_costly)
    bench = bench_of(oversized_node(), build.Catalog(offerings=offerings), min_savings_percent=10)
    bench.sim.faults.no_capacity = True
    with django_capture_on_commit_callbacks(execute=True):
        bench.run()
    ((blocker,),) = (node["blockers"] for node in bench.run().plan["nodes"])
    assert blocker["code"] == "min-savings" and "After a failed launch" in blocker["message"]


def test_one_pools_failed_on_demand_launch_does_not_hold_back_another(
    bench_of, django_capture_on_commit_callbacks
):
    parts = [
        [
            build.nodepool(pool),
            build.node(f"{pool}-node", "m5.4xlarge", pool=pool),
            *build.deployment(pool, [f"{pool}-node"] * 2, pod_spec=bound_to(pool)),
        ]
        for pool in ("broken", "sound")
    ]
    bench = bench_of(build.cluster(*parts), launch_timeout_seconds=10)
    bench.sim.faults.never_register = True
    with django_capture_on_commit_callbacks(execute=True):
        assert bench.finish(bench.trigger("broken")).code == "launch-timeout"
    bench.sim.faults.never_register = False

    assert bench.finish(bench.trigger("sound")).realised_savings_per_hour == 0.672
    assert {each.nodepool for each in load_catalog(bench.cluster).setbacks} == {"broken"}


def bound_to(pool):
    return replace(build.spec(500), node_selector=((keys.NODEPOOL, pool),))


def test_a_launch_that_times_out_gives_the_claims_own_condition(bench_of):
    bench = bench_of(oversized_node(), launch_timeout_seconds=20)
    bench.sim.faults.never_register = True
    run = bench.trigger()
    bench.until(lambda: len(bench.sim.world.live.claims) == 2)
    (claim,) = (it for it in bench.sim.world.live.claims.values() if keys.RUN in it.annotations)
    bench.sim.put(replace(claim, launch_error="Node not registered with cluster"))
    assert bench.finish(run).message.endswith("within 20s: Node not registered with cluster")


@pytest.mark.parametrize(("price", "code"), [(0.8, "launch-too-dear"), (None, "price-unknown")])
def test_a_replacement_that_does_not_pay_at_its_real_price_is_given_back(bench_of, price, code):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(lambda: len(bench.sim.world.live.claims) == 2)
    repriced = [build.offering("m5.large", usd_per_hour=price)] if price else []
    offerings = (build.offering("m5.4xlarge"), *repriced)
    store_catalog(bench.cluster, build.Catalog(offerings=offerings))
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("failed", code, [])
    assert not bench.leftovers() and set(bench.nodes) == {"big"}


def test_a_lowered_limit_stops_the_launch_before_the_observer_has_seen_it(bench_of):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(run.steps.exists)
    bench.sim.put(replace(bench.sim.world.live.nodepools["default"], limits={"cpu": 17_000}))
    bench.is_observing = False
    assert bench.finish(run).code == "limit"
    assert set(bench.sim.world.live.claims) == {"claim-big"}


def test_a_replacement_that_has_pods_stays_when_the_run_stops_and_counts_as_a_cost(bench_of):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    bench.pause()
    run = bench.finish(run)
    assert (run.status, len(bench.nodes)) == ("cancelled", 2)
    assert run.realised_savings_per_hour == -0.096
    assert not bench.leftovers()


def test_two_pools_cannot_both_take_the_last_reserved_slot(bench_of):
    slot = {"capacity_type": keys.RESERVED, "zone": build.ZONES[0], "reservation_id": "cr-1"}
    reserved = build.offering("m5.xlarge", available=1, **slot)
    catalog = build.Catalog(offerings=(build.offering("m5.xlarge"), reserved))
    types = build.Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND, keys.RESERVED))
    parts = [
        [
            build.nodepool(pool, requirements=(types,)),
            build.node(f"{pool}-node", pool=pool),
            *build.deployment(pool, [f"{pool}-node"] * 2, pod_spec=build.spec(1500)),
        ]
        for pool in ("one", "two")
    ]
    bench = bench_of(build.cluster(*parts), catalog)
    runs = [bench.trigger("one"), bench.trigger("two")]
    assert sorted(bench.finish(run).status for run in runs) == ["skipped", "succeeded"]
    assert StepNode.objects.filter(reservation_id="cr-1").count() == 1


def test_three_failures_trip_the_breaker_until_someone_resets_it(bench_of):
    bench = bench_of(oversized_node(), launch_timeout_seconds=30)
    bench.sim.faults.never_register = True
    assert [bench.run(seconds=5).status for _ in range(3)] == ["failed"] * 3
    with pytest.raises(Refused, match="3 runs in a row failed"):
        bench.trigger()
    reset_breaker(bench.cluster, "default", "ada")
    bench.sim.faults.never_register = False
    assert bench.run().status == "succeeded"
    assert PoolState.objects.get().failures_in_a_row == 0


def test_replacing_our_own_new_nodes_over_and_over_trips_the_breaker(bench_of):
    twins = [build.offering(f"{family}.large") for family in ("m5", "m6i")]
    catalog = build.Catalog(offerings=(build.offering("m5.4xlarge"), *twins))
    bench = bench_of(oversized_node(), catalog)
    for _ in range(6):
        assert bench.run().status == "succeeded"
        (running,) = (node.instance_type for node in bench.nodes.values())
        flapped = [
            replace(o, usd_per_hour=0.2 if o.instance_type == running else 0.1) for o in twins
        ]
        store_catalog(bench.cluster, build.Catalog(offerings=tuple(flapped)))
    with pytest.raises(Refused, match="within an hour of our launching them"):
        bench.trigger()


def test_shrinking_a_node_again_and_again_as_its_load_falls_is_no_loop(bench_of):
    sizes = [
        build.offering(f"x{cpus}.4xlarge", alloc_cpu_milli=cpus * 1000, usd_per_hour=cpus)
        for cpus in (*range(2, 9), 16)
    ]
    web = build.deployment("web", ["a"] * 9, pod_spec=build.spec(1000, 64))
    snapshot = build.cluster(build.node("a", "x16.4xlarge"), web)
    bench = bench_of(snapshot, build.Catalog(offerings=tuple(sizes)))
    for replicas in range(8, 1, -1):
        bench.sim.workloads.scale("shop/Deployment/web", replicas)
        bench.tick(30)
        assert bench.run().status == "succeeded"
