"""A run ends, and gives back all that it can, whatever the cluster does meanwhile."""

import pytest
from msgspec.structs import replace

from karpweb.core import keys
from karpweb.core.errors import ClusterForbidden
from tests.runs.bench import ONE_TYPE, oversized_node, thin_nodes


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


def test_a_run_ends_when_something_keeps_lifting_the_fence_of_its_unused_launch(bench_of):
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
    node = bench.nodes[run.steps.get().planned.remove[0]]
    labels = {key: value for key, value in node.labels.items() if key != keys.NODEPOOL}
    bench.sim.put(replace(node, labels=labels))
    bench.observe()
    run = bench.finish(run)
    assert (run.status, run.code, bench.evicted) == ("cancelled", "node-disrupted", [])
    assert not bench.leftovers()
