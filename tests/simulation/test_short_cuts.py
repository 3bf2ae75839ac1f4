"""What makes a replay fast must not change what it finds."""

import pytest
from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DAY, DEFAULT_POLICY, HOUR, MINUTE, Mode, Window
from karpweb.simulation.replay.candidate_filter import CandidateFilter
from karpweb.simulation.replay.playing import replay, stage
from karpweb.simulation.replay.variants import named, of_policy
from karpweb.simulation.scenarios.demand import Pause, Scale, Scenario
from karpweb.simulation.scenarios.library import build_scenario
from tests import builders as b

POLICIES = {"default": replace(DEFAULT_POLICY, mode=Mode.DRIVE, min_node_age_seconds=0.0)}


def moments(seed, count=12):
    """A busy cluster that Karpenter only empties, so that there is always something to plan."""
    scenario = build_scenario("week", seed, days=1)
    cluster, _ = stage(scenario, named("karpenter-when-empty:5m"))
    for _ in range(count):
        cluster.advance(cluster.now + 17 * MINUTE)
        yield cluster, cluster.snapshot()


def quick_plan(cluster, snapshot, **more):
    now, catalog = PlanInputs(now=cluster.now), cluster.world.catalog
    return decide(snapshot, catalog, POLICIES, now, effort=planner.Effort.QUICK, **more)


@pytest.mark.parametrize("seed", [1, 2])
def test_kept_models_give_the_plan_that_fresh_ones_do(seed):
    models, steps = planner.Models(), 0
    for cluster, snapshot in moments(seed):
        plan = quick_plan(cluster, snapshot, models=models)
        assert plan == quick_plan(cluster, snapshot)
        steps += len(plan.steps)
    assert steps > 10


@pytest.mark.parametrize("seed", [3, 4])
def test_no_node_that_is_left_out_could_go_beside_the_empty_ones(seed):
    tried = 0
    for cluster, snapshot in moments(seed, count=4):
        candidates = CandidateFilter(cluster, "default")
        # The first look also allows for shared replacements, and the second is the stricter.
        *_, left_out = (
            each for _ in "12" for each in candidates.shortlists(POLICIES["default"], {})
        )
        busy = {host.name for host in cluster.world.hosts.values() if host.movable}
        models = planner.Models()
        for name, reason in left_out.items():
            others = dict.fromkeys(busy - {name}, reason)
            plan = quick_plan(cluster, snapshot, keep=others, models=models)
            assert name not in plan.removed_nodes
        tried += len(left_out)
    assert tried > 40


@pytest.mark.parametrize("wait", [0, 7 * MINUTE])
def test_a_node_goes_within_seconds_of_its_timer(wait):
    full = b.deployment("web", list("ab"), pod_spec=b.spec(3000))
    shrink = Scale(b.NOW + 1000, "shop/Deployment/web", 0)
    scenario = Scenario(
        name="shrinking",
        snapshot=b.cluster(b.nodepool(), b.node("a"), b.node("b"), full),
        catalog=replace(b.CATALOG, offerings=(b.offering("m5.xlarge"),)),
        demand=[shrink],
        end=b.NOW + HOUR,
    )
    cost = replay(scenario, of_policy("p", b.policy(empty_after_seconds=wait))).whole.compute_cost
    stopping = scenario.timings.pod_stop_seconds + scenario.timings.terminate_seconds
    late = cost / (2 * 0.192) * HOUR - (1000 + wait + stopping)
    assert 0 <= late < 20


OPENS_AT = b.NOW + DAY + 7 * MINUTE
WAITS = {
    "window": ({"windows": (Window(allow=False, start=0, end=OPENS_AT),)}, []),
    "timer": ({"underutilized_after_seconds": OPENS_AT - b.NOW}, []),
    "pause": ({}, [Pause(b.NOW, OPENS_AT)]),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_cluster_that_was_idle_for_a_day_is_consolidated_once_it_may_be(wait):
    fields, controls = WAITS[wait]
    snapshot = b.cluster(b.nodepool(), *map(b.node, "abcd"), b.deployment("web", list("aabbccdd")))
    scenario = Scenario(
        name="idle",
        snapshot=snapshot,
        catalog=b.CATALOG,
        end=OPENS_AT + HOUR,
        demand=[],
        controls=controls,
    )
    cluster, _ = stage(scenario, of_policy("waiting", b.policy(**fields)))
    cluster.advance(OPENS_AT - 1)
    assert cluster.world.meter.evictions.total() == 0
    cluster.advance(OPENS_AT + 2 * MINUTE)
    assert cluster.world.meter.evictions.total() > 0
