"""A repair's plan may be an hour old when it is approved."""

import pytest
from msgspec.structs import replace

from apps.runs import services
from apps.runs.models import Run
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget
from karpweb.core.scheduling import shares
from karpweb.core.spot.share_repair import RepairInputs, plan_repair
from tests import builders as build
from tests.capacity.scenes import MIXED_CATALOG, pool, shared_deployment, spot_node


def approved_after(bench_of, change):
    """One of two pods is on-demand against its share, and a spot node has room for it."""
    web = shared_deployment("web", ["a", "spot-a"], 100, steered=[shares.FALLBACK, keys.SPOT])
    scene = build.cluster(pool("spot", "on-demand"), build.node("a"), spot_node("spot-a"), web)
    bench = bench_of(scene, MIXED_CATALOG, approval=True)
    policies, now = {"default": build.policy()}, PlanInputs(now=build.NOW)
    plan = plan_repair(RepairInputs(scene, MIXED_CATALOG, policies, now), "default")
    run = services.request_share_repair(bench.cluster, "default", plan)
    bench.until(Run.objects.filter(status="awaiting_approval").exists)
    change(bench)
    bench.observe()
    services.approve_run(run, "bob")
    return bench, bench.finish(run)


def keep_the_node(bench):
    node = bench.nodes["a"]
    bench.sim.put(replace(node, labels=node.labels | {keys.KEEP: "true"}))


def take_the_room(bench):
    bench.sim.put(build.pod("hog", "spot-a", app="hog", owner=None, spec=build.spec(3400)))


def close_the_budget(bench):
    bench.sim.put(replace(bench.sim.world.live.nodepools["default"], budgets=(Budget("0"),)))


def lower_the_share(bench):
    for pod in list(bench.sim.world.live.pods.values()):
        bench.sim.put(replace(pod, annotations=pod.annotations | {keys.SPOT_PERCENTAGE: "50"}))


def test_a_repair_goes_ahead_when_nothing_has_changed(bench_of):
    bench, run = approved_after(bench_of, lambda _: None)
    assert (run.status, bench.evicted) == ("succeeded", ["web-0"])


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (keep_the_node, "keep"),
        (take_the_room, "no-room"),
        (close_the_budget, "budget"),
        (lower_the_share, "share-met"),
    ],
)
def test_a_repair_is_checked_again_before_it_evicts(bench_of, change, code):
    bench, run = approved_after(bench_of, change)
    assert (run.status, run.code, bench.evicted) == ("cancelled", code, [])
