"""The later steps of a scheduled run skip the timers, and still keep spare capacity."""

from apps.policies.plan_inputs import TIMERS
from apps.runs.models import Run
from apps.runs.requesting import queue_run
from karpweb.core.eligibility.inputs import Activity, PoolActivity
from karpweb.core.eligibility.timers import TimerHistory
from tests import builders as build
from tests.runs.bench import ONE_TYPE, thin_nodes


def note(bench, **pool):
    since = dict.fromkeys(bench.nodes, build.BORN)
    activity = Activity(pools={"default": PoolActivity(**pool)}, underutilized_since=since)
    TIMERS.save(bench.cluster, TimerHistory(observed_at=bench.sim.now, activity=activity))


def scheduled_run(bench):
    run = queue_run(bench.cluster, "default", Run.Cause.SCHEDULE, requested_by="karpweb")
    bench.until(run.steps.exists)
    return run


def test_a_later_step_is_dropped_if_spare_capacity_now_needs_its_node(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, spare_capacity_half_life_seconds=3600)
    note(bench, peak_demand={"cpu": 16_000})
    run = scheduled_run(bench)
    note(bench, peak_demand={"cpu": 20_000})
    run = bench.finish(run)
    assert (len(run.planned.removed_nodes), len(bench.nodes)) == (2, 5)
    assert "for a peak in demand" in run.message


def test_pods_that_the_run_moved_out_of_the_pool_are_no_peak(bench_of):
    names = ["a", "b", "c"]
    web = build.deployment("web", names, pod_spec=build.spec(3000))
    nodes = [*map(build.node, names), build.node("home", "m5.4xlarge", pool="")]
    bench = bench_of(build.cluster(nodes, web), ONE_TYPE, spare_capacity_half_life_seconds=3600)
    note(bench, peak_demand={"cpu": 9000})
    bench.finish(scheduled_run(bench))
    assert set(bench.nodes) == {"home"}


def test_the_runs_own_work_restarts_no_timer_for_it(bench_of):
    waits = ("empty_after", "underutilized_after", "delay_after_add", "delay_after_delete")
    policy = {f"{name}_seconds": 3600 for name in (*waits, "delay_after_pod_change")}
    bench = bench_of(thin_nodes(), ONE_TYPE, **policy)
    note(bench)
    run, now = scheduled_run(bench), bench.sim.now
    pool = PoolActivity(node_added_at=now, node_removed_at=now, pod_added_at=now)
    history = TimerHistory(observed_at=now, activity=Activity(pools={"default": pool}))
    TIMERS.save(bench.cluster, history)
    bench.finish(run)
    assert len(bench.nodes) == 2
