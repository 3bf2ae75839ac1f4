"""An on-demand node of a fallback pool, and a preferred pool that has spot capacity again."""

import pytest
from msgspec.structs import replace

from karpweb.core.eligibility.inputs import ActivePause, PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement, Taint
from karpweb.core.planner import Effort
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy
from tests.builders import NOW, ZONES, cluster, deployment, node, nodepool, offering, policy, spec
from tests.eligibility.timeline import Timeline
from tests.planner.support import catalog, check, codes, kept

TYPES = ("m5.2xlarge", "m5a.2xlarge", "m6i.2xlarge")
PRICES = catalog(
    offering("m5.2xlarge"),
    offering("m5.xlarge"),
    *(offering(name, capacity_type=keys.SPOT, usd_per_hour=0.16) for name in TYPES),
)
DRIVEN = policy(mode=Mode.DRIVE, return_to_higher_weight=True)
ON_SPOT = (Requirement(keys.CAPACITY_TYPE, "In", (keys.SPOT,)), Requirement(keys.ZONE, "In", ZONES))


def parts(count=1, cpu=3500, **fields):
    names = [f"n{index}" for index in range(count)]
    return [
        nodepool(weight=1),
        nodepool("preferred", **{"weight": 100, "requirements": ON_SPOT} | fields),
        *(node(name, "m5.2xlarge") for name in names),
        *deployment("web", names * 2, pod_spec=spec(cpu)),
    ]


def plan_of(objects, own=DRIVEN, target=DRIVEN, effort=Effort.DEFAULT, following=(), **inputs):
    snapshot, policies = cluster(objects), {"default": own, "preferred": target}
    options = {"effort": effort, "following": following}
    plan = decide(snapshot, PRICES, policies, PlanInputs(now=NOW, **inputs), **options)
    check(plan, snapshot, PRICES, own)
    return plan


def pools(plan):
    return [launch.nodepool for step in plan.steps for launch in step.launch]


@pytest.mark.parametrize("effort", Effort)
def test_by_default_the_node_returns_to_the_preferred_pool(effort):
    plan = plan_of(parts(), DEFAULT_POLICY, DEFAULT_POLICY, effort)
    ((launch,),) = (step.launch for step in plan.steps)
    assert (plan.steps[0].nodepool, launch.nodepool) == ("default", "preferred")
    assert {option.instance_type for option in launch.options} == set(TYPES)
    assert plan.cost_per_hour.after == 0.16


def test_the_bound_and_a_resumed_plan_count_on_the_preferred_pool():
    plan = plan_of(parts())
    assert plan.cost_per_hour.lower_bound == pytest.approx(0.14)
    assert plan_of(parts(), following=plan.steps).steps == plan.steps


@pytest.mark.parametrize(
    "fields", [{"weight": 1}, {"weight": 0}, {"taints": (Taint("batch", "NoSchedule"),)}]
)
def test_a_pool_that_is_not_preferred_or_repels_the_pods_is_neither_used_nor_named(fields):
    plan = plan_of(parts(**fields), target=replace(DRIVEN, mode=Mode.OBSERVE))
    assert "preferred" not in kept(plan, "n0").blockers[0].remedy
    assert plan_of(parts(**fields)).steps == ()


@pytest.mark.parametrize(
    ("fields", "settings", "cause"),
    [
        ({}, {"own": Policy()}, "returnToHigherWeight"),
        ({}, {"target": replace(DRIVEN, mode=Mode.GATE)}, "gate mode"),
        ({}, {"target": replace(DRIVEN, approval=True)}, "approval"),
        ({}, {"pauses": (ActivePause(nodepool="preferred", expires_at=NOW + 60),)}, "paused"),
        ({"limits": {"cpu": 4000}}, {}, "limits"),
    ],
)
def test_a_closed_pool_takes_no_launch_and_the_blocker_says_why(fields, settings, cause):
    plan = plan_of(parts(**fields), **settings)
    assert codes(plan, "n0") == ["not-cheaper"]
    remedy = kept(plan, "n0").blockers[0].remedy
    assert "NodePool preferred" in remedy and cause in remedy


@pytest.mark.parametrize("effort", Effort)
def test_all_steps_together_keep_to_the_preferred_pools_limits(effort):
    assert pools(plan_of(parts(4, limits={"cpu": 16_000}), effort=effort)) == ["preferred"] * 2


def test_the_larger_headroom_of_the_two_pools_holds():
    roomy = replace(DRIVEN, headroom_percent=20)
    for settings in ({"own": roomy}, {"target": roomy}):
        assert pools(plan_of(parts(), **settings)) == ["preferred"] * 2


@pytest.mark.parametrize("effort", Effort)
def test_the_nodes_own_pool_replaces_it_if_the_preferred_one_lacks_variety(effort):
    variety = Requirement(keys.INSTANCE_TYPE, "Exists", min_values=4)
    objects = parts(cpu=1500, requirements=(*ON_SPOT, variety))
    assert pools(plan_of(objects, effort=effort)) == ["default"]


@pytest.mark.parametrize("returns", [True, False])
def test_the_timer_runs_for_a_node_that_could_return(returns):
    waiting = replace(DRIVEN, underutilized_after_seconds=30, return_to_higher_weight=returns)
    waiting = replace(waiting, min_savings_percent=20)
    line = Timeline(parts(), policy=waiting, catalog=PRICES)
    assert (line.at(40).codes("n0") == []) == returns
