import pytest
from msgspec.structs import replace

from apps.accounts.models import AuditEntry
from apps.runs.models import Eviction
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Owner, Workload
from karpweb.core.policy import SingleReplica
from tests import builders as build
from tests.runs.bench import ONE_TYPE, thin_nodes

WEB = "shop/Deployment/web"


def test_six_thin_nodes_become_two(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.run()
    assert (run.status, len(bench.nodes), bench.ready("web")) == ("succeeded", 2, 6)
    assert run.realised_savings_per_hour == run.planned_savings_per_hour == 0.768
    assert not bench.leftovers()


def test_each_eviction_is_recorded_with_its_cause_and_where_the_pod_went(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.run()
    rows = list(run.evictions.all())
    assert [row.pod for row in rows] == [f"shop/{name}" for name in bench.evicted]
    assert {(row.state, row.workload) for row in rows} == {("settled", "shop/Deployment/web")}
    assert {row.landed_on for row in rows} == set(bench.nodes)
    entries = AuditEntry.objects.filter(action="pod.evict")
    assert [(each.actor, each.details["policy_revision"]) for each in entries] == [("ada", 1)] * 4


def test_no_evicted_pod_lands_on_a_node_that_goes_later(bench_of):
    bench = bench_of(thin_nodes(24), ONE_TYPE)
    most_tainted = []
    bench.after_write = lambda *_: most_tainted.append(len(bench.tainted() - bench.terminating))
    run = bench.run()
    assert len(bench.nodes) == 6
    assert all(name.removeprefix("web-").isdigit() for name in bench.evicted)
    assert len(bench.evicted) == run.planned.evictions == 18
    assert max(most_tainted) == 11


def test_replicas_on_one_node_go_one_at_a_time_even_without_a_pdb(bench_of):
    web = build.deployment("web", ["a"] * 3)
    other = build.deployment("db", ["b"] * 4)
    bench = bench_of(build.cluster(build.node("a"), build.node("b"), web, other), ONE_TYPE)
    ready_before = []
    bench.before_write = lambda name, _: name == "evict" and ready_before.append(bench.ready("web"))
    assert bench.run().status == "succeeded"
    assert ready_before == [3, 3, 3]


def test_the_largest_pods_go_first(bench_of):
    sizes = {"small": 100, "large": 900, "medium": 400}
    apps = [build.deployment(a, ["a", "b", "b"], pod_spec=build.spec(c)) for a, c in sizes.items()]
    nodes = [build.node("a"), build.node("b", "m5.2xlarge", annotations={keys.KEEP: "true"})]
    bench = bench_of(build.cluster(nodes, *apps), ONE_TYPE)
    bench.run()
    assert bench.evicted == ["large-0", "medium-0", "small-0"]


def test_a_step_is_drained_in_waves_that_fit_the_nodepools_budget(bench_of):
    names = ["a", "b", "c"]
    apps = [build.deployment(f"on-{n}", [n, n], pod_spec=build.spec(1400)) for n in names]
    pool = build.nodepool(budgets=(Budget("1"),))
    cheap = build.offering("m5.4xlarge", usd_per_hour=0.5)
    catalog = build.Catalog(offerings=(build.offering("m5.xlarge"), cheap))
    nodes = [build.node(name) for name in names]
    bench = bench_of(build.cluster(pool, nodes, *apps), catalog)
    touched = []

    def note(name, pod):
        if name == "evict":
            begun = {each.node_name for each in bench.sim.evicted} | {pod.node_name}
            claims = bench.sim.world.live.claims.values()
            counted = {c.node_name for c in claims if "InstanceTerminating" not in c.conditions}
            touched.append(len(begun & counted))

    bench.before_write = note
    run = bench.run()
    assert (run.status, len(run.steps.first().spec["remove"])) == ("succeeded", 3)
    assert touched == [1] * 6


def test_a_protected_pod_that_binds_after_the_decision_keeps_its_node(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    first = run.steps.get().spec["remove"][0]
    marks = {keys.DO_NOT_DISRUPT: "true"}
    bench.sim.put(build.pod("ci", first, app="ci", owner=None, annotations=marks))
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("cancelled", "received-pod", [])
    assert len(bench.nodes) == 6 and not bench.leftovers()


def test_a_pod_that_is_protected_between_two_evictions_is_not_evicted(bench_of):
    apps = [build.deployment(app, ["a", "b", "b"]) for app in ("one", "two")]
    bench = bench_of(build.cluster(build.node("a"), build.node("b"), *apps), ONE_TYPE)

    def protect_the_other(name, evicted):
        if name == "evict":
            other = bench.sim.world.live.pods[
                "shop/one-0" if "two" in evicted.name else "shop/two-0"
            ]
            bench.sim.put(replace(other, annotations={keys.DO_NOT_DISRUPT: "true"}))

    bench.after_write = protect_the_other
    run = bench.run()
    assert (run.status, run.code, len(bench.evicted)) == ("cancelled", "do-not-disrupt", 1)


def test_a_protected_pod_that_is_terminating_ends_the_drain_of_its_node(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    first = run.steps.get().spec["remove"][0]
    fields = {"annotations": {keys.DO_NOT_DISRUPT: "true"}, "deleted_at": bench.sim.now + 3600}
    bench.sim.put(build.pod("worker", first, app="worker", **fields))
    run = bench.finish(run)
    assert (run.status, run.code, len(bench.nodes)) == ("cancelled", "do-not-disrupt", 6)


def test_an_unschedulable_replacement_ends_the_run_and_gives_the_node_back(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    bench.sim.faults.no_provisioning = True

    def take_the_room(name, pod):
        if name == "evict":
            (other,) = bench.nodes.keys() - {pod.node_name}
            bench.sim.put(build.pod("hog", other, app="hog", owner=None, spec=build.spec(3000)))

    bench.before_write = take_the_room
    run = bench.run()
    assert (run.status, run.code, len(bench.evicted)) == ("failed", "unschedulable", 1)
    assert not bench.leftovers()
    assert (len(bench.nodes), bench.ready("web")) == (2, 2)


def test_nothing_is_evicted_once_its_room_has_been_taken(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    (other,) = bench.nodes.keys() - bench.tainted()
    bench.sim.put(build.pod("hog", other, app="hog", owner=None, spec=build.spec(3000)))
    bench.observe()
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("cancelled", "no-room", [])


def test_a_replacement_that_never_turns_ready_costs_one_eviction_and_no_node(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, drain_timeout_seconds=60)
    bench.sim.faults.pods_never_ready = True
    run = bench.run(seconds=5)
    assert (run.status, run.code) == ("failed", "timeout")
    assert (len(bench.evicted), len(bench.nodes)) == (1, 6)
    assert not bench.leftovers()


def test_nothing_is_evicted_by_a_stale_picture(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    bench.is_observing = False
    bench.sim.advance(bench.sim.now + 31)
    run = bench.finish(run, seconds=10)
    assert (run.status, bench.evicted) == ("failed", [])
    assert not bench.leftovers()


def test_a_node_that_karpenter_takes_in_mid_run_ends_the_run(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    first = run.steps.get().spec["remove"][0]
    bench.sim.delete_claim(bench.sim.world.live.claims[f"claim-{first}"])
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("cancelled", "node-disrupted", [])
    assert run.realised_savings_per_hour == 0


def test_the_limit_on_evictions_holds_across_steps(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, max_evictions_per_run=3)
    assert bench.run().status == "succeeded"
    assert len(bench.evicted) == 3


def test_runs_of_two_pools_do_not_take_two_pods_of_one_workload(bench_of):
    home = build.node("home", "m5.4xlarge", pool="")
    nodes = [build.node("a", pool="one"), build.node("b", pool="two"), home]
    bench = bench_of(build.cluster(nodes, build.deployment("web", ["a", "b", "home"])), ONE_TYPE)
    ready_before = []
    bench.before_write = lambda name, _: name == "evict" and ready_before.append(bench.ready("web"))
    runs = [bench.trigger("one"), bench.trigger("two")]
    assert [bench.finish(run).status for run in runs] == ["succeeded"] * 2
    assert ready_before == [3, 3]


def lone_replica(bench_of):
    solo = build.deployment("solo", ["a"])
    guard = build.pdb(
        "solo", 0, min_available="1", expected_pods=1, current_healthy=1, desired_healthy=1
    )
    nodes = [build.node("a"), build.node("b", annotations={keys.KEEP: "true"})]
    scene = build.cluster(nodes, solo, guard)
    return bench_of(scene, ONE_TYPE, single_replica=SingleReplica.SURGE, drain_timeout_seconds=60)


def replicas_of_solo(bench):
    return bench.sim.get_workload("shop/Deployment/solo").replicas


def test_a_lone_replica_is_surged_so_that_one_pod_is_always_ready(bench_of):
    bench = lone_replica(bench_of)
    fewest = []
    bench.after_write = lambda *_: fewest.append(bench.ready("solo"))
    run = bench.run()
    assert (run.status, bench.evicted, set(bench.nodes)) == ("succeeded", ["solo-0"], {"b"})
    assert (min(fewest), replicas_of_solo(bench)) == (1, 1)
    assert not bench.leftovers()


def test_a_surge_whose_second_pod_never_turns_ready_is_undone(bench_of):
    bench = lone_replica(bench_of)
    bench.sim.faults.pods_never_ready = True
    run = bench.run(seconds=5)
    assert (run.status, bench.evicted, replicas_of_solo(bench)) == ("failed", [], 1)
    assert bench.ready("solo") == 1 and not bench.leftovers()


def test_a_surge_keeps_a_replica_count_that_someone_set_meanwhile(bench_of):
    bench = lone_replica(bench_of)
    run = bench.trigger()
    bench.until(lambda: replicas_of_solo(bench) == 2)
    bench.sim.scale(bench.sim.get_workload("shop/Deployment/solo"), 3, {})
    run = bench.finish(run)
    assert (run.code, replicas_of_solo(bench)) == ("surge-undone", 3)
    assert not bench.leftovers() and not Eviction.objects.exists()


def test_a_surge_that_a_deploy_tool_keeps_reverting_ends_the_run(bench_of):
    bench = lone_replica(bench_of)

    def revert(name, workload):
        if name == "scale":
            bench.sim.scale(bench.sim.get_workload(workload.key), 1, {}, labels={keys.SURGED: None})

    bench.after_write = revert
    run = bench.run()
    assert (run.code, bench.evicted, replicas_of_solo(bench)) == ("surge-undone", [], 1)


def test_a_replacement_that_is_started_again_and_again_is_no_progress(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, drain_timeout_seconds=60)
    bench.sim.faults.pods_never_ready = True
    run = bench.trigger()
    bench.until(run.evictions.exclude(landed_on="").exists)
    row = run.evictions.get()
    for home in sorted(bench.nodes.keys() - bench.tainted()) * 10:
        bench.sim.put(replace(bench.sim.world.live.pods[row.replacement], node_name=home))
        bench.tick(10)
    run.refresh_from_db()
    assert (run.status, run.code) == ("failed", "timeout")


def test_the_next_run_takes_no_pod_until_the_last_runs_replacement_is_ready(bench_of):
    bench = bench_of(without_a_pdb(), ONE_TYPE, drain_timeout_seconds=60)
    bench.sim.faults.pods_never_ready = True
    assert bench.run(seconds=5).code == "timeout"
    emptied, idle = bench.run(seconds=5), bench.run(seconds=5)
    assert (len(bench.evicted), bench.ready("web")) == (1, 5)
    assert (emptied.status, idle.status) == ("succeeded", "skipped")
    assert "has not recovered" in idle.message

    bench.sim.faults.pods_never_ready = False
    bench.sim.evict(bench.sim.world.live.pods[Eviction.objects.get().replacement])
    bench.until(lambda: bench.ready("web") == 6)
    assert (bench.run().status, len(bench.nodes)) == ("succeeded", 2)


def test_a_run_under_way_takes_no_pod_of_a_workload_that_another_run_left_short(bench_of):
    home = build.node("home", "m5.4xlarge", pool="")
    nodes = [build.node("a", pool="one"), build.node("b", pool="two"), home]
    scene = build.cluster(nodes, build.deployment("web", ["a", "b", "home", "home"]))
    bench = bench_of(scene, ONE_TYPE, drain_timeout_seconds=60)
    bench.set_policy("two", drain_timeout_seconds=300)
    bench.sim.faults.pods_never_ready = True
    first = bench.trigger("one")
    bench.until(lambda: bench.evicted)
    second = bench.trigger("two")
    assert bench.finish(first, seconds=5).code == "timeout"
    assert bench.finish(second, seconds=5).status == "failed"
    assert (len(bench.evicted), bench.ready("web")) == (1, 3)


def without_a_pdb():
    names = [f"node-{number}" for number in range(6)]
    web = build.deployment("web", names, pod_spec=build.spec(1000))
    return build.cluster([build.node(name) for name in names], web)


@pytest.mark.parametrize(("marks", "lands_on"), [({}, "busy"), ({keys.KEEP: "true"}, "sparse")])
def test_evicted_pods_avoid_a_sparse_node_unless_it_stays_for_good(bench_of, marks, lands_on):
    snapshot = build.cluster(
        build.node("leaving"),
        build.node("busy", annotations={keys.KEEP: "true"}),
        build.node("sparse", annotations=marks, created_at=build.NOW),
        build.deployment("small", ["busy"] * 12 + ["sparse"], pod_spec=build.spec(100)),
        build.deployment("web", ["leaving", "busy"], pod_spec=build.spec(100)),
        build.deployment("twin", ["sparse", "busy"], pod_spec=build.spec(100)),
    )
    bench = bench_of(snapshot, min_node_age_seconds=3600)
    avoided = set()
    run = bench.trigger()
    bench.until(
        lambda: (
            avoided.update(
                n
                for n, node in bench.nodes.items()
                if node.has_taint(keys.CONSOLIDATING_LATER_TAINT)
            )
            or run.evictions.filter(state="settled").exists()
        )
    )
    bench.finish(run)
    assert avoided == ({"sparse"} if lands_on == "busy" else set())
    assert [row.landed_on for row in run.evictions.all()] == [lands_on]
    assert not any(node.taints for node in bench.nodes.values())


def ordered_set_on_a_leaving_node():
    pods = [
        build.pod(f"db-{number}", host, owner=Owner("StatefulSet", "db"), spec=build.spec(100))
        for number, host in enumerate(["kept", "leaving", "leaving"])
    ]
    fields = {"replicas": 3, "starts_in_order": True}
    return build.cluster(
        build.node("leaving"),
        build.node("kept", annotations={keys.KEEP: "true"}),
        Workload(kind="StatefulSet", name="db", namespace="shop", **fields),
        pods,
    )


def test_a_drain_waits_out_the_unready_pods_that_it_makes_in_an_ordered_set(bench_of):
    run = bench_of(ordered_set_on_a_leaving_node(), ONE_TYPE).run()
    assert (run.status, run.evictions.count()) == ("succeeded", 2)


def test_an_earlier_pod_that_falls_ill_after_the_taint_stops_the_drain(bench_of):
    bench = bench_of(ordered_set_on_a_leaving_node(), ONE_TYPE)
    run = bench.trigger()
    bench.until(lambda: bench.nodes["leaving"].taints)
    bench.sim.put(replace(bench.sim.snapshot().pods["shop/db-0"], ready=False))
    run = bench.finish(run, seconds=20)
    assert (run.code, run.evictions.count()) == ("earlier-pod-unready", 0)


def test_a_scale_up_that_waits_for_karpenter_does_not_fail_the_drain(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    bench.sim.faults.no_provisioning = True
    bench.after_write = lambda name, _: name == "evict" and bench.sim.workloads.scale(WEB, 9)
    assert (bench.run().status, len(bench.nodes)) == ("succeeded", 1)
    assert any(pod.unschedulable_since for pod in bench.sim.list_pods())


def test_a_budget_that_was_just_closed_stops_the_drain_before_the_observer_has_seen_it(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.trigger()
    bench.until(bench.tainted)
    bench.is_observing = False
    bench.sim.put(replace(bench.sim.get_nodepool("default"), budgets=(Budget("0"),)))
    for _ in range(20):
        bench.tick()
    assert bench.evicted == []
