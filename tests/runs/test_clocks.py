"""No wrong clock ends a pause or opens a window. The API server's clock is the right one."""

from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone
from msgspec.structs import replace

from apps.clusters import observer
from apps.clusters.models import Cluster
from apps.policies import pauses
from apps.runs import assessment
from apps.runs.controllers import DatabaseMarkController
from apps.runs.models import Run
from apps.runs.store import LeasedRun
from karpweb.core.model import keys
from karpweb.core.policy import HOUR, Mode, Window
from tests import builders as build
from tests.runs.bench import ONE_TYPE, oversized_node, thin_nodes


@contextmanager
def clock_ahead(bench, seconds):
    """The whole host's, so that the stored snapshot looks fresh too."""
    snapshot, later = bench.sim.snapshot, timedelta(seconds=seconds)
    real_now = timezone.now
    with (
        patch("django.utils.timezone.now", lambda: real_now() + later),
        patch.object(bench.sim, "clock_ahead_seconds", lambda: seconds),
        patch.object(
            bench.sim, "snapshot", lambda: snapshot().changed((), bench.sim.now + seconds)
        ),
    ):
        bench.observe()
        yield


def held(bench):
    return {name for name, node in bench.nodes.items() if keys.HELD in node.annotations}


def open_around(moment):
    return (Window(allow=True, start=moment - 600, end=moment + 600),)


def test_a_jump_past_the_end_of_a_pause_evicts_nothing_and_lifts_no_hold(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.pause()
    bench.tick()
    with clock_ahead(bench, 2 * HOUR):
        # As on a node that has just joined.
        bench.sim.put(replace(bench.nodes["node-0"], annotations={}))
        run = bench.run()
        assert (run.code, bench.writes) == ("clock-skew", [])
        assert "about 2h ahead of the API server's" in run.message
        assert held(bench) == set(bench.nodes)
        assert "clock" in pauses.hold_fault(bench.cluster)


@pytest.mark.parametrize("seconds", [2 * HOUR, -2 * HOUR])
def test_a_jump_into_a_window_opens_no_gate(bench_of, seconds):
    windows = open_around(build.NOW + seconds)
    bench = bench_of(thin_nodes(), ONE_TYPE, mode=Mode.GATE, windows=windows)
    bench.tick()
    with clock_ahead(bench, seconds):
        bench.tick()
        assert held(bench) == set(bench.nodes)


def test_a_worker_that_falls_behind_stops_before_its_next_eviction(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    evicted, bench.sim.clock_ahead_seconds = bench.evicted, lambda: -HOUR
    assert (bench.finish(run).code, bench.evicted) == ("clock-skew", evicted)
    assert not bench.leftovers()


def test_a_small_skew_stops_nothing(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.sim.clock_ahead_seconds = lambda: 20
    assert bench.run().status == "succeeded"


def test_a_pause_from_a_web_process_that_is_behind_lasts_in_full(bench_of):
    bench, now = bench_of(thin_nodes(), ONE_TYPE), timezone.now
    with patch("django.utils.timezone.now", lambda: now() - timedelta(hours=2)):
        made = bench.pause()
        renewed = pauses.renew_pause(bench.pause(), HOUR, "ci")
    assert made.expires_at == renewed.expires_at == now() + timedelta(hours=1)


def test_a_pause_from_a_web_process_that_is_ahead_waits_for_a_write_in_flight(bench_of):
    bench, now = bench_of(thin_nodes(), ONE_TYPE), timezone.now
    write = pauses.begin_write(bench.cluster, "default")
    with (
        patch("django.utils.timezone.now", lambda: now() + timedelta(hours=2)),
        patch.object(pauses, "sleep", side_effect=lambda _: pauses.end_write(write)) as waited,
    ):
        bench.pause()
    assert waited.call_count == 1


def test_the_observer_stores_nothing_under_a_wrong_time_and_says_why(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE, mode=Mode.OBSERVE)
    kinds = (observer.SnapshotController, DatabaseMarkController)
    thread, observed_at = observer.ClusterObserver(bench.cluster, kinds), bench.cluster.observed_at
    thread.gateway, bench.sim.clock_ahead_seconds = bench.sim, lambda: -300
    bench.pause()
    bench.sim.advance(bench.sim.now + 5)
    thread.dispatch(thread.poll())
    stored = Cluster.objects.get()
    assert stored.observed_at == observed_at and "about 5m behind" in stored.error
    assert held(bench) == set(bench.nodes)


@pytest.mark.parametrize("is_leased", [False, True])
@pytest.mark.parametrize("nodes", [thin_nodes, oversized_node])
def test_a_jump_back_leaves_no_run_waiting_with_its_taints(bench_of, nodes, is_leased):
    bench = bench_of(nodes())
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    if is_leased:
        LeasedRun.take(run.pk)
    evicted = bench.evicted
    with clock_ahead(bench, -2 * HOUR):
        assert (bench.finish(run).code, bench.evicted) == ("clock-skew", evicted)
        assert not bench.tainted()
    bench.tick(30)
    bench.until(lambda: not bench.leftovers())


def test_a_run_that_met_a_jump_forward_cleans_up_once_the_clock_is_right(bench_of):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    with clock_ahead(bench, 2 * HOUR):
        bench.until(lambda: Run.objects.filter(phase=Run.Phase.CLEANING_UP).exists())
    assert bench.finish(run).code == "clock-skew"
    bench.until(lambda: not bench.leftovers())


def test_assessments_go_on_once_a_clock_that_was_far_ahead_is_right(bench_of):
    bench, plans = bench_of(thin_nodes(), ONE_TYPE), []
    with clock_ahead(bench, 2 * HOUR):
        assessment.assess_if_due(bench.cluster, lambda _, plan: None)
    bench.tick()
    for _ in range(2):
        assessment.assess_if_due(bench.cluster, lambda _, plan: plans.append(plan))
    assert len(plans) == 1
