"""A run ends, and gives back all that it can, whatever the cluster does meanwhile."""

import pytest
from msgspec.structs import replace

from apps.accounts.models import AuditEntry
from apps.runs.models import Run
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable
from tests.runs.bench import ONE_TYPE, oversized_node, thin_nodes
from tests.runs.test_crashes import every_kind_of_write


def refuse_deletions(name, _):
    if name == "delete_claim":
        raise ClusterForbidden("an admission policy denies the deletion")


def paused_with_an_unused_launch(bench):
    run = bench.trigger()
    bench.until(lambda: len(bench.nodes) == 2)
    bench.pause()
    (new,) = bench.nodes.keys() - {"big"}
    return run, new


def test_all_taints_come_off_when_a_drained_node_may_not_be_deleted(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.before_write = refuse_deletions
    run = bench.run(seconds=2)
    assert (run.status, run.code) == ("failed", "cluster-refused")
    assert not bench.leftovers() and len(bench.nodes) == 6


def test_a_run_ends_when_its_unused_launch_may_not_be_deleted(bench_of):
    bench = bench_of(oversized_node())
    bench.before_write = refuse_deletions
    run, _ = paused_with_an_unused_launch(bench)
    assert bench.finish(run, seconds=10).code == "paused"
    bench.before_write = lambda *_: None
    bench.until(lambda: set(bench.nodes) == {"big"})


def test_a_run_ends_when_something_keeps_lifting_the_taint_of_its_unused_launch(bench_of):
    bench = bench_of(oversized_node())
    run, new = paused_with_an_unused_launch(bench)
    bench.after_write = lambda *_: bench.sim.put(replace(bench.nodes[new], taints=()))
    assert bench.finish(run, seconds=10).code == "paused"


@pytest.mark.parametrize(("value", "nodes"), [("true", 2), ("false", 1)])
def test_an_unused_launch_stays_only_if_keep_is_true(bench_of, value, nodes):
    bench = bench_of(oversized_node())
    run, new = paused_with_an_unused_launch(bench)
    node = bench.nodes[new]
    bench.sim.put(replace(node, annotations=node.annotations | {keys.KEEP: value}))
    bench.finish(run)
    assert not bench.leftovers() and len(bench.nodes) == nodes


def test_a_node_that_is_taken_out_of_its_pool_is_not_drained_and_loses_its_taint(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    node = bench.nodes[run.steps.get().spec["remove"][0]]
    labels = {key: value for key, value in node.labels.items() if key != keys.NODEPOOL}
    bench.sim.put(replace(node, labels=labels))
    bench.observe()
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("cancelled", "node-disrupted", [])
    assert not bench.leftovers()


def test_a_launched_node_with_pods_is_not_deleted_though_it_has_left_its_pool(bench_of):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(run.evictions.filter(state="settled").exists)
    (new,) = (node for node in bench.nodes.values() if node.name != "big")
    labels = {key: value for key, value in new.labels.items() if key != keys.NODEPOOL}
    bench.sim.put(replace(new, labels=labels))
    bench.pause()
    bench.finish(run)
    assert not bench.leftovers() and set(bench.nodes) == {"big", new.name}


def test_the_marks_of_a_run_that_a_restored_database_lacks_go_within_a_minute(bench_of):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    run = bench.trigger()
    bench.until(bench.tainted)
    run.delete()
    for _ in range(8):
        bench.tick(5)
    assert not bench.leftovers()


def test_a_launch_that_is_deleted_after_its_run_has_ended_no_longer_counts_as_a_cost(bench_of):
    bench = bench_of(oversized_node())
    run = bench.trigger()
    bench.until(lambda: len(bench.nodes) == 2)
    bench.sim.faults.unreachable = True
    assert bench.finish(run, seconds=20).realised_savings_per_hour == -0.096
    bench.sim.faults.unreachable = False
    bench.until(run.events.filter(kind="marks-removed").exists)
    assert bench.nodes.keys() - bench.terminating == {"big"}
    run.refresh_from_db()
    assert run.realised_savings_per_hour == 0
    assert AuditEntry.objects.filter(action="nodeclaim.delete").count() == 1


def test_a_refused_write_does_not_keep_the_other_marks_on(bench_of):
    bench = every_kind_of_write(bench_of)
    run = bench.trigger()
    bench.until(lambda: ("scale", "solo") in bench.writes)

    def refuse_scaling(name, _):
        if name == "scale":
            raise ClusterForbidden("no longer allowed")

    bench.before_write, bench.is_observing = refuse_scaling, False
    bench.pause()
    bench.finish(run, seconds=5)
    assert bench.leftovers() == {"solo"}
    assert "no longer allowed" in run.events.get(kind="marks-left").message


def test_a_rollback_that_brings_back_an_old_surge_annotation_scales_nothing(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    run, key = bench.run(), "shop/Deployment/web"
    bench.sim.scale(bench.sim.get_workload(key), 2, {keys.SURGED: str(run.id)})
    bench.until(lambda: not bench.sim.get_workload(key).annotations)
    assert bench.sim.get_workload(key).replicas == 2


def test_a_deletion_that_was_held_up_fails_once_the_node_has_been_given_back(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    run = bench.trigger()

    def freeze(name, _):
        if name == "delete_claim":
            bench.before_write = lambda *_: None
            bench.pause()
            bench.finish(run, seconds=2)

    bench.before_write = freeze
    bench.finish(run)
    assert not bench.leftovers() and len(bench.nodes) == 2


def test_a_deletion_whose_answer_was_lost_counts_once_the_cluster_is_back(bench_of):
    bench = bench_of(oversized_node())

    def cut_off(name, _):
        if name == "delete_claim":
            bench.sim.faults.unreachable = True
            raise ClusterUnavailable("timed out")

    bench.after_write, run = cut_off, bench.trigger()
    bench.until(lambda: bench.sim.faults.unreachable)
    bench.finish(run, seconds=30)
    bench.sim.faults.unreachable = False
    bench.until(run.events.filter(kind="marks-removed").exists, seconds=5)
    run.refresh_from_db()
    assert run.realised_savings_per_hour == 0.672
    assert AuditEntry.objects.filter(action="nodeclaim.delete").count() == 1


def test_the_taints_come_off_though_pods_may_no_longer_be_read(bench_of, monkeypatch):
    bench = bench_of(thin_nodes(), ONE_TYPE)
    bench.trigger()
    bench.until(lambda: bench.evicted)

    def refuse(**_):
        raise ClusterForbidden("cannot list pods")

    monkeypatch.setattr(bench.sim, "list_pods", refuse)
    bench.is_observing = False
    for _ in range(3):
        bench.tick(5)
    assert not bench.tainted()


def test_a_finished_run_that_the_first_release_left_cleaning_up_keeps_its_record(bench_of):
    bench = bench_of(thin_nodes(2), ONE_TYPE)
    run = bench.run()
    bench.tick(3000)
    Run.objects.update(phase="cleaning_up")
    bench.until(Run.objects.filter(phase="ended").exists)
    assert Run.objects.get().finished_at == run.finished_at
    assert run.events.filter(kind="succeeded").count() == 1
