import pytest
from django.db import connection
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.policies.pauses import end_pause
from apps.runs import services
from apps.runs.assessment import assess_if_due, load_assessment
from apps.runs.executor import DatabaseView
from apps.runs.models import Run
from apps.runs.scheduling import start_due_runs
from apps.runs.tasks import forget_idle_runs
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterUnavailable, Refused
from karpweb.core.model.gateway import IN_DOUBT_SECONDS
from karpweb.core.model.plan import Move, Plan, Step
from karpweb.core.policy import Mode, Window
from tests import builders as build
from tests.capacity.scenes import MIXED_CATALOG, pool, shared_deployment, spot_node
from tests.runs.bench import ONE_TYPE, QUICK, oversized_node, thin_nodes
from tests.runs.test_crashes import at_write, each_write, every_kind_of_write
from tests.runs.test_draining import lone_replica, replicas_of_solo


def close_window(bench):
    bench.set_policy(windows=(Window(allow=False, start=build.NOW, end=build.NOW + 3600),))


STOPS = {
    "paused": lambda bench, run: bench.pause("default"),
    "stopped": lambda bench, run: bench.sim.set_stopped(True),
    "cancelled": lambda bench, run: services.cancel_run(run, "bob"),
    "window-closed": lambda bench, run: close_window(bench),
    "mode": lambda bench, run: bench.set_policy(mode=Mode.OBSERVE),
}


@pytest.mark.parametrize("code", STOPS)
def test_a_stop_between_two_evictions_of_one_turn_prevents_the_second(bench_of, code):
    apps = [build.deployment(app, ["a", "b", "b"]) for app in ("one", "two")]
    bench = bench_of(build.cluster(build.node("a"), build.node("b"), *apps), ONE_TYPE)
    run = bench.trigger()
    bench.after_write = lambda name, _: name == "evict" and STOPS[code](bench, run)
    run = bench.finish(run)
    assert (run.status, run.code, len(bench.evicted)) == ("cancelled", code, 1)
    assert len(bench.nodes) == 2 and not bench.leftovers()


@pytest.mark.parametrize("code", STOPS)
def test_a_stop_during_a_launch_deletes_the_replacement(bench_of, code):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(lambda: len(bench.nodes) == 2)
    STOPS[code](bench, run)
    assert (bench.finish(run).code, bench.evicted) == (code, [])
    assert not bench.leftovers() and set(bench.nodes) == {"big"}


def test_a_pause_of_another_pool_stops_nothing(bench_of):
    bench = bench_of(thin_nodes(6, build.nodepool("gpu")), ONE_TYPE)
    bench.pause("gpu")
    assert bench.run().status == "succeeded"


def test_a_second_trigger_waits_for_the_first(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    first, second = bench.trigger(), bench.trigger()
    first, second = bench.finish(first), bench.finish(second)
    assert (first.status, second.status) == ("succeeded", "skipped")
    assert second.started_at >= first.finished_at


def test_a_dry_run_plans_past_a_pause_says_so_and_writes_nothing(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.pause()
    run = bench.run(dry_run=True)
    assert (run.status, len(run.planned.removed_nodes), bench.writes) == ("succeeded", 4, [])
    assert "Paused by ci" in run.planned.notes[0]


def test_a_trigger_skips_the_timers_but_not_the_age_of_pods(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, min_pod_age_seconds=30 * 86400)
    run = bench.run()
    assert (run.status, bench.writes) == ("skipped", []) and "minPodAge" in run.message
    bench.set_policy(underutilized_after_seconds=3600, delay_after_delete_seconds=3600)
    bench.run()
    assert len(bench.nodes) == 2


def test_only_runs_that_changed_nothing_are_forgotten(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    _, done, _ = bench.run(dry_run=True), bench.run(), bench.run()
    bench.tick(31 * 86400)
    forget_idle_runs()
    assert list(Run.objects.all()) == [done]


def awaiting_approval(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, approval=True, approval_timeout_seconds=600)
    run = bench.trigger()
    bench.until(lambda: Run.objects.filter(status="awaiting_approval").exists())
    run.refresh_from_db()
    return bench, run


def test_a_plan_waits_for_approval_and_then_runs(bench_of):
    bench, run = awaiting_approval(bench_of)
    for _ in range(5):
        bench.tick(10)
    assert bench.writes == []
    services.approve_run(run, "bob")
    run = bench.finish(run)
    assert (run.status, run.approved_by, len(bench.nodes)) == ("succeeded", "bob", 2)


def test_an_approved_plan_is_checked_again_and_never_widened(bench_of):
    bench, run = awaiting_approval(bench_of)
    protected, *others = run.planned.removed_nodes
    bench.sim.put(replace(bench.nodes[protected], annotations={keys.KEEP: "true"}))
    services.approve_run(run, "bob")
    run = bench.finish(run)
    assert {f"node-{number}" for number in range(6)} - bench.nodes.keys() == set(others)
    assert "Left 1 planned node" in run.message and keys.KEEP in run.message


def test_a_plan_that_nobody_approves_expires(bench_of):
    bench, run = awaiting_approval(bench_of)
    assert (bench.finish(run, seconds=60).code, bench.writes) == ("approval-expired", [])
    with pytest.raises(Refused):
        services.approve_run(run, "bob")


def assess(bench):
    assess_if_due(bench.cluster, start_due_runs)


def test_a_window_starts_a_run_when_it_opens(bench_of):
    nights = Window(
        allow=True, schedule="0 2 * * *", duration_seconds=3600, time_zone="Europe/Berlin"
    )
    bench = bench_of(thin_nodes(), ONE_TYPE, windows=(nights,))
    bench.tick(3590)
    assess(bench)
    assert not Run.objects.exists()
    assessment = load_assessment(bench.cluster)
    assert (len(assessment.plan.steps), len(assessment.potential.removed_nodes)) == (0, 4)
    bench.tick(11)
    assess(bench)
    run = bench.finish(Run.objects.get())
    assert (run.cause, run.status, len(bench.nodes)) == ("schedule", "succeeded", 2)


def test_a_window_that_passed_while_we_were_down_is_not_made_up(bench_of):
    window = Window(allow=True, schedule="0 1 * * *", duration_seconds=3600)
    bench = bench_of(thin_nodes(), ONE_TYPE, windows=(window,))
    bench.tick(3 * 3600)
    assess(bench)
    assert not Run.objects.exists()


def test_scheduled_runs_keep_their_interval(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, interval_seconds=600, max_evictions_per_run=1)
    for _ in range(130):
        assess(bench)
        bench.tick(10)
    starts = sorted(each.timestamp() for each in Run.objects.values_list("created_at", flat=True))
    assert [start - starts[0] for start in starts] == [0, 600, 1200]


@pytest.mark.parametrize("fields", [{"mode": Mode.OBSERVE}, {"interval_seconds": None}])
def test_no_run_starts_by_itself_unless_the_policy_says_so(bench_of, fields):
    bench = bench_of(thin_nodes(), ONE_TYPE, **fields)
    assess(bench)
    assert load_assessment(bench.cluster).plan.steps and not Run.objects.exists()


def test_a_share_repair_evicts_its_pods_one_at_a_time_and_obeys_pauses(bench_of):
    web = shared_deployment("web", ["a"] * 6, 100)
    scene = build.cluster(pool("spot", "on-demand"), build.node("a"), spot_node("spot-a"), web)
    bench = bench_of(scene, MIXED_CATALOG)
    moves = tuple(Move(f"shop/web-{number}", "", "a") for number in range(2))
    plan = Plan(steps=(Step(nodepool="default", moves=moves),))
    pause = bench.pause()
    assert services.request_share_repair(bench.cluster, "default", plan) is None
    end_pause(pause, "ci")
    run = bench.finish(services.request_share_repair(bench.cluster, "default", plan))
    assert (run.status, bench.ready("web")) == ("succeeded", 6)
    assert bench.writes == [("evict", "web-0"), ("evict", "web-1")]


def waiting_between_steps(bench_of, **policy):
    """The first step's node takes an hour and more to terminate."""
    bench = bench_of(thin_nodes(), ONE_TYPE, max_concurrent_nodes=1, **policy)
    bench.sim.world.timings = replace(QUICK, terminate_seconds=5000)
    run = bench.trigger()
    bench.until(lambda: "terminate" in Run.objects.get(pk=run.pk).message)
    assert bench.tainted() - bench.terminating
    return bench, run


def test_the_stop_is_read_between_steps(bench_of):
    bench, run = waiting_between_steps(bench_of)
    bench.sim.set_stopped(True)
    for _ in range(5):
        bench.tick()
    run.refresh_from_db()
    assert (run.code, bench.tainted() - bench.terminating) == ("stopped", set())


def test_no_waiting_node_keeps_no_schedule_for_more_than_30_minutes(bench_of):
    bench, run = waiting_between_steps(bench_of, drain_timeout_seconds=3600)
    for _ in range(31):
        bench.tick(60)
    run.refresh_from_db()
    assert (run.status, bench.tainted() - bench.terminating) == ("running", set())


def test_a_drained_node_is_not_deleted_under_the_stop(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)

    def fail_and_stop(name, _):
        if name == "delete_claim":
            bench.before_write = lambda *_: None
            bench.sim.set_stopped(True)
            raise ClusterUnavailable("timed out")

    bench.before_write = fail_and_stop
    assert bench.run().code == "stopped"
    assert not bench.leftovers() and len(bench.nodes) == 6


def test_no_taint_launch_or_surge_is_sent_after_a_pause(bench_of):
    for bench, number in each_write(bench_of):
        bench.after_write = at_write(number, bench.pause)
        run = bench.trigger()
        bench.until(lambda run=run: Run.objects.filter(pk=run.pk, outcome__gt="").exists())
        assert len(bench.writes) == number or bench.finish(run).status == "succeeded"


def test_a_pause_is_not_holding_until_a_surge_has_been_undone(bench_of):
    bench = lone_replica(bench_of)
    bench.trigger()
    bench.until(lambda: replicas_of_solo(bench) == 2)
    pause = bench.pause()

    def time_out(name, _):
        if name == "scale":
            raise ClusterUnavailable("timed out")

    bench.before_write = time_out
    for node in bench.sim.list_nodes():
        bench.sim.update_node(node, taints=[])
    for _ in range(5):
        bench.tick()
    assert (bench.state_of(pause), pause.held_nodes, pause.draining) == ("pending", 2, [])
    bench.before_write = lambda *_: None
    bench.until(lambda: bench.state_of(pause) == "holding")
    assert replicas_of_solo(bench) == 1


def test_a_pause_is_acknowledged_only_once_an_unanswered_eviction_can_no_longer_land(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    sent_at = []

    def time_out(name, _):
        if name == "evict":
            sent_at.append(bench.sim.now)
            raise ClusterUnavailable("timed out")

    bench.before_write = time_out
    bench.trigger()
    bench.until(lambda: sent_at)
    bench.pause()
    assert bench.sim.now - sent_at[0] == pytest.approx(IN_DOUBT_SECONDS, abs=0.1)


def test_no_call_to_the_cluster_is_made_inside_a_transaction(bench_of):
    """On SQLite that would make every other cluster and every pause wait for it."""
    bench, depths = every_kind_of_write(bench_of), set()
    bench.before_write = lambda *_: depths.add(len(connection.atomic_blocks))
    assert bench.run().status == "succeeded"
    assert depths == {len(connection.atomic_blocks)}


def test_no_run_starts_or_goes_on_while_another_installation_manages_the_cluster(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    Cluster.objects.update(other_installation="karpweb at elsewhere manages this cluster.")
    assert (bench.finish(run).code, bench.evicted) == ("other-installation", [])
    with pytest.raises(Refused, match="elsewhere"):
        bench.trigger()


def test_a_plan_that_awaits_approval_outlasts_a_pause_and_does_not_delay_it(bench_of):
    bench, run = awaiting_approval(bench_of)
    pause = bench.pause()
    bench.until(lambda: bench.state_of(pause) == "holding")
    for _ in range(3):
        bench.tick(5)
    with pytest.raises(Refused, match="Paused by ci"):
        services.approve_run(run, "bob")
    end_pause(pause, "ci")
    services.approve_run(run, "bob")
    assert (bench.finish(run).status, len(bench.nodes)) == ("succeeded", 2)


def test_a_dry_runs_plan_is_carried_out_and_never_widened(bench_of, api_as):
    bench = bench_of(thin_nodes(), ONE_TYPE, approval=True)
    dry_run = bench.run(dry_run=True)
    protected, *others = dry_run.planned.removed_nodes
    bench.sim.put(replace(bench.nodes[protected], annotations={keys.KEEP: "true"}))
    path = f"/api/v1/runs/{dry_run.pk}/carry-out/"
    assert api_as("pauser").post(path, {}, format="json").status_code == 403
    reply = api_as("operator").post(path, {}, format="json")
    run = bench.finish(Run.objects.get(pk=reply.json()["id"]))
    assert (run.status, run.dry_run, run.plan) == ("succeeded", False, dry_run.plan)
    assert {f"node-{number}" for number in range(6)} - bench.nodes.keys() == set(others)


@pytest.mark.parametrize("code", ["paused", "mode", "plan-expired", "window-closed", "no-plan"])
def test_a_dry_runs_plan_is_refused_like_any_other(bench_of, code):
    bench = bench_of(thin_nodes(1 if code == "no-plan" else 6), ONE_TYPE)
    dry_run = bench.run(dry_run=True)
    always = Window(allow=False, schedule="0 0 * * *", duration_seconds=2 * 86400)
    {
        "paused": bench.pause,
        "mode": lambda: bench.set_policy(mode=Mode.GATE),
        "plan-expired": lambda: bench.tick(3700),
        "window-closed": lambda: bench.set_policy(windows=(always,)),
        "no-plan": lambda: None,
    }[code]()
    with pytest.raises(Refused) as refused:
        services.carry_out(dry_run, "bob")
    assert (refused.value.code, Run.objects.count()) == (code, 1)


def test_a_pause_that_begins_while_a_run_plans_is_given_as_the_cause(bench_of, monkeypatch):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    read_plan_inputs = DatabaseView.read_plan_inputs

    def pause_first(view):
        bench.pause()
        return read_plan_inputs(view)

    monkeypatch.setattr(DatabaseView, "read_plan_inputs", pause_first)
    run = bench.run()
    assert (run.status, run.code, bench.writes) == ("cancelled", "paused", [])
