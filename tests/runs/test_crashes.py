"""A worker dies or stalls at every write that a run makes."""

import itertools

import pytest
from django.db import transaction
from msgspec.structs import replace

from apps.runs import executor
from apps.runs.models import Eviction, Run
from karpweb.core.disruption import cleanup, planning
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable
from karpweb.core.policy import Mode, SingleReplica
from tests import builders as build
from tests.runs.bench import ONE_TYPE, Death, thin_nodes


def every_kind_of_write(bench_of):
    """Its run launches a node, surges a lone replica, drains and deletes."""
    apps = [*build.deployment("web", ["big"] * 2), *build.deployment("solo", ["big"])]
    scene = build.cluster(build.node("big", "m5.4xlarge"), apps, build.pdb("web"))
    return bench_of(scene, single_replica=SingleReplica.SURGE)


def at_write(number, action):
    count = itertools.count(1)
    return lambda *_: next(count) == number and action()


def raising(error):
    def action():
        raise error

    return action


def each_write(bench_of):
    """A fresh bench for each write of the run, with that write's number."""
    with transaction.atomic():
        bench = every_kind_of_write(bench_of)
        bench.run()
        assert len({name for name, _ in bench.writes}) == 6
        transaction.set_rollback(True)
    for number in range(1, len(bench.writes) + 1):
        with transaction.atomic():
            yield every_kind_of_write(bench_of), number
            transaction.set_rollback(True)


def assert_whole(bench):
    bench.until(lambda: not Run.objects.exclude(phase="ended").exists())
    assert not bench.leftovers()
    assert (bench.ready("web"), bench.ready("solo")) == (2, 1)
    recorded = Eviction.objects.exclude(state="intended").values_list("pod", flat=True)
    assert sorted(recorded) == sorted(f"shop/{name}" for name in bench.evicted)


@pytest.mark.parametrize("moment", ["before_write", "after_write"])
@pytest.mark.parametrize("fault", [Death(), ClusterUnavailable("timed out")], ids=type)
def test_the_run_is_resumed_and_repeats_nothing(bench_of, moment, fault):
    for bench, number in each_write(bench_of):
        setattr(bench, moment, at_write(number, raising(fault)))
        run = bench.run(seconds=2)
        assert run.status == "succeeded", (number, run.message)
        assert_whole(bench)
        assert [node.instance_type for node in bench.nodes.values()] == ["m5.large"]
        assert len(bench.evicted) == 3


def test_a_run_that_is_paused_while_its_worker_is_dead_is_undone(bench_of):
    for bench, number in each_write(bench_of):
        bench.after_write = at_write(number, raising(Death()))
        run = bench.trigger()
        bench.until(lambda bench=bench, number=number: len(bench.writes) >= number)
        bench.pause()
        evicted = bench.evicted
        bench.finish(run, seconds=2)
        assert bench.evicted == evicted
        assert_whole(bench)


def test_a_worker_that_wakes_after_another_has_ended_the_run_leaves_nothing(bench_of):
    for bench, number in each_write(bench_of):
        run = bench.trigger()

        def stall(name, _, bench=bench, run=run, count=itertools.count(1), number=number):  # noqa: B008
            # A worker that freezes just before an eviction does send it, as docs/runs.md says.
            if next(count) == number and name != "evict":
                bench.pause()
                bench.finish(run, seconds=2)

        bench.before_write = stall
        bench.finish(run)
        for _ in range(8):
            bench.tick(2)
        assert_whole(bench)


def test_a_repeated_message_does_nothing(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    repeats = []
    bench.before_write = lambda *_: repeats.append(executor.advance(str(run.id)))
    assert bench.finish(run).status == "succeeded"
    assert set(repeats) == {None} and len(bench.evicted) == 4


def test_a_run_whose_cluster_goes_away_ends_and_cleans_up_when_it_is_back(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    bench.sim.faults.unreachable = True
    run = bench.finish(run, seconds=20)
    assert (run.status, run.code) == ("failed", "cluster-unavailable") and bench.tainted()
    bench.sim.faults.unreachable = False
    bench.until(lambda: not bench.tainted() and not bench.tainted(keys.CONSOLIDATING_LATER_TAINT))
    assert bench.evicted == []


def test_a_run_without_the_right_to_write_fails_with_the_cause(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.sim.faults.read_only = True
    run = bench.run()
    assert (run.status, run.code) == ("failed", "cluster-refused") and "read-only" in run.message


def die_once_in(monkeypatch, module, name):
    real, deaths = getattr(module, name), [Death()]

    def dying(*arguments):
        if deaths:
            raise deaths.pop()
        return real(*arguments)

    monkeypatch.setattr(module, name, dying)


def test_a_dry_run_whose_worker_dies_after_planning_stays_dry(bench_of, monkeypatch):
    bench = bench_of(thin_nodes(), ONE_TYPE, mode=Mode.OBSERVE)
    die_once_in(monkeypatch, cleanup, "begin")
    run = bench.run(dry_run=True, seconds=2)
    assert (run.status, run.code, bench.writes) == ("succeeded", "dry-run", [])


def test_a_dry_run_that_is_found_in_mid_step_is_ended(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    Run.objects.update(dry_run=True)
    assert (bench.finish(run).status, bench.evicted) == ("failed", [])
    assert not bench.leftovers()


def test_approval_is_asked_for_though_the_worker_died_after_planning(bench_of, monkeypatch):
    bench = bench_of(thin_nodes(), ONE_TYPE, approval=True)
    die_once_in(monkeypatch, planning, "_ask_for_approval")
    run = bench.trigger()
    bench.until(lambda: Run.objects.get(pk=run.pk).status != "pending", seconds=2)
    assert (Run.objects.get().status, bench.writes) == ("awaiting_approval", [])


def test_a_drained_node_that_is_marked_to_keep_while_the_worker_is_dead_stays(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)

    def mark_and_die(name, claim):
        if name == "delete_claim":
            bench.before_write = lambda *_: None
            bench.sim.put(replace(bench.nodes[claim.node_name], annotations={keys.KEEP: "true"}))
            raise Death

    bench.before_write = mark_and_die
    assert bench.run(seconds=2).status == "cancelled"
    assert not bench.leftovers() and len(bench.nodes) == 2


def test_a_run_outlasts_the_refusals_of_an_api_server_that_is_starting(bench_of):
    bench, refusals = bench_of(thin_nodes(), ONE_TYPE), itertools.cycle([True, False])

    def refuse_every_other(name, _):
        if name == "evict" and next(refusals):
            raise ClusterForbidden("RBAC is not ready")

    bench.before_write = refuse_every_other
    assert (bench.run().status, len(bench.evicted)) == ("succeeded", 4)
