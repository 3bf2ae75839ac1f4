from random import Random

import pytest

from karpweb.core import planner
from karpweb.core.eligibility.inputs import Forecast, NodeEligibility, PoolAllowance
from karpweb.core.model import keys
from karpweb.core.model.plan import Blocker
from karpweb.core.planner.economics import USUAL_PAYBACK_SECONDS
from karpweb.core.policy import AUTO, HOUR
from karpweb.core.policy.durations import format_time
from tests.builders import NOW, cluster, deployment, node, nodepool, offering, pod, spec
from tests.planner.support import catalog, codes, kept, launched, plan_for

ONE_TYPE = catalog(offering("m5.xlarge"))
SLIGHTLY_CHEAPER = catalog(offering("m5.xlarge"), offering("m6a.xlarge", usd_per_hour=0.1728))


def lone(cpu=3000, *parts):
    return cluster(node("a"), pod("web", "a", spec=spec(cpu)), *parts)


def six_thin():
    names = [f"n{index}" for index in range(6)]
    return cluster([node(name) for name in names], deployment("web", names * 2, pod_spec=spec(200)))


def allowing(**fields):
    return NodeEligibility(now=NOW, allowances={"default": PoolAllowance(**fields)})


def test_a_replacement_must_save_the_least_percentage():
    assert launched(plan_for(lone(), SLIGHTLY_CHEAPER, min_savings_percent=10)) == ["m6a.xlarge"]
    plan = plan_for(lone(), SLIGHTLY_CHEAPER, min_savings_percent=11)
    assert codes(plan, "a") == ["min-savings"]
    assert kept(plan, "a").savings_per_hour == pytest.approx(0.0192)


@pytest.mark.parametrize(("seconds", "goes"), [(HOUR, False), (2 * HOUR, True), (None, True)])
def test_churn_must_be_repaid_in_time(seconds, goes):
    costs = {"launch_cost_usd": 0.02, "eviction_cost_usd": 0.002, "payback_time_seconds": seconds}
    plan = plan_for(lone(), SLIGHTLY_CHEAPER, **costs)
    if goes:
        assert plan.steps[0].churn_usd == pytest.approx(0.022)
    else:
        assert codes(plan, "a") == ["payback"]


@pytest.mark.parametrize(
    ("fields", "churn_usd"),
    [
        ({}, 0.01),
        ({"annotations": {keys.EVICTION_COST: "0.3"}}, 0.3),
        ({"annotations": {keys.EVICTION_COST: "0"}}, 0),
        ({"annotations": {keys.DELETION_COST: str(2**27)}}, 0.02),
        ({"annotations": {keys.DELETION_COST: str(-(2**30))}}, 0),
        ({"spec": spec(priority=2_000_000_000)}, 0.1),
    ],
)
def test_the_price_of_an_eviction(fields, churn_usd):
    snapshot = cluster(node("a"), node("b"), pod("web", "a", **fields))
    plan = plan_for(snapshot, held=["b"], eviction_cost_usd=0.01)
    assert plan.steps[0].churn_usd == pytest.approx(churn_usd)


def test_the_node_that_is_expensive_to_remove_is_the_one_that_stays():
    expensive = node("a", annotations={keys.EVICTION_COST: "0.5"})
    snapshot = cluster(expensive, node("b"), deployment("web", "abb"))
    assert plan_for(snapshot, ONE_TYPE).removed_nodes == ["b"]


@pytest.mark.parametrize("text", ["lots", "-1", "nan", "inf", ""])
def test_a_cost_that_is_no_amount_keeps_the_node(text):
    snapshot = cluster(
        node("a"), node("b"), pod("web", "a", annotations={keys.EVICTION_COST: text})
    )
    assert codes(plan_for(snapshot, held=["b"]), "a") == ["bad-annotation"]


@pytest.mark.parametrize(("percent", "goes"), [(0, True), (5, True), (6, False)])
def test_headroom_stays_free_on_a_receiving_node(percent, goes):
    snapshot = lone(1900, node("b"), pod("other", "b", spec=spec(1900)))
    assert bool(plan_for(snapshot, ONE_TYPE, held=["b"], headroom_percent=percent).steps) == goes


def test_headroom_stays_free_on_a_new_node():
    assert launched(plan_for(lone(1950))) == ["m5.large"]
    assert launched(plan_for(lone(1950), headroom_percent=5)) == []


@pytest.mark.parametrize(
    ("node_eligibility", "removed", "code"),
    [
        (allowing(max_evictions=5), 2, "max-evictions-per-run"),
        (allowing(max_evictions=0), 0, "max-evictions-per-run"),
        (allowing(max_nodes=3), 3, "max-nodes-per-window"),
        (allowing(keep_allocatable={"cpu": 15_000}), 2, "spare-capacity"),
        (
            NodeEligibility(now=NOW, evictions_left={"default": {"shop/Deployment/web": 3}}),
            1,
            "max-evictions-per-workload",
        ),
    ],
)
def test_allowances_bound_the_plan(node_eligibility, removed, code):
    plan = plan_for(six_thin(), ONE_TYPE, held=["n0"], node_eligibility=node_eligibility)
    assert len(plan.removed_nodes) == removed
    assert code in {each.blockers[0].code for each in plan.nodes}


@pytest.mark.parametrize(
    ("limits", "goes"),
    [({"cpu": 6000}, True), ({"cpu": 5999}, False), ({"nodes": 2}, True), ({"nodes": 1}, False)],
)
def test_the_old_node_counts_against_the_pools_limits_while_the_new_one_starts(limits, goes):
    plan = plan_for(lone(500, nodepool(limits=limits)))
    assert launched(plan) == ["m5.large"] * goes
    assert goes or codes(plan, "a") == ["nodepool-limit"]


def test_a_pool_over_its_limit_may_still_shrink():
    snapshot = cluster(
        nodepool(limits={"cpu": 1000}), node("a"), node("b"), deployment("web", "ab")
    )
    assert len(plan_for(snapshot).removed_nodes) == 1


@pytest.mark.parametrize("fields", [{"ready": False}, {"replicas": 1}, {"deleted_at": NOW}])
def test_nothing_is_launched_into_a_pool_that_cannot_take_it(fields):
    assert plan_for(lone(500, nodepool(**fields))).steps == ()


@pytest.mark.parametrize(
    ("code", "seconds", "goes"),
    [
        ("empty-after", 60, False),
        ("min-node-age", 60, False),
        ("min-node-age", HOUR, True),
        ("do-not-disrupt", 60, True),
    ],
)
def test_no_pod_is_evicted_to_fill_an_empty_node_that_is_about_to_go(code, seconds, goes):
    blocker = Blocker(code, "It stays for now.", clears_at=format_time(NOW + seconds))
    node_eligibility = NodeEligibility(now=NOW, blockers={"b": [blocker]})
    plan = planner.plan(lone(3000, node("b")), ONE_TYPE, {}, node_eligibility)
    assert list(plan.removed_nodes) == ["a"] * goes


@pytest.mark.parametrize(
    ("on_node", "on_pod", "payback_seconds", "goes"),
    [
        ({}, {}, HOUR, True),
        ({}, {keys.EVICTION_COST: "0"}, HOUR, True),
        ({}, {keys.EVICTION_COST: "50"}, HOUR, False),
        ({keys.EVICTION_COST: "50"}, {}, HOUR, False),
        ({}, {keys.EVICTION_COST: "50"}, None, True),
    ],
)
def test_an_unknown_price_repays_no_stated_cost(on_node, on_pod, payback_seconds, goes):
    snapshot = cluster(
        node("a", annotations=on_node), node("b"), pod("spark", "a", annotations=on_pod)
    )
    settings = {"eviction_cost_usd": 0.01, "payback_time_seconds": payback_seconds}
    plan = plan_for(snapshot, catalog(), held=["b"], **settings)
    assert plan.removed_nodes == ["a"] * goes
    assert goes or keys.EVICTION_COST in kept(plan, "a").blockers[0].message


def test_a_saving_whose_life_is_estimated_is_not_worth_a_fine_packing():
    chance, names = Random(0), [f"n{index}" for index in range(10)]
    nodes = [node(name, chance.choice(["m5.xlarge", "m5.2xlarge"])) for name in names]
    apps = [
        deployment(f"a{n}", chance.sample(names, 4), pod_spec=spec(chance.choice([250, 500, 500])))
        for n in range(12)
    ]
    snapshot = cluster(nodes, *apps)
    costs = {"eviction_cost_usd": 0.006, "launch_cost_usd": 0.01, "payback_time_seconds": AUTO}
    forecast = Forecast(payback_seconds=dict.fromkeys(names, USUAL_PAYBACK_SECONDS))
    usual = plan_for(snapshot, **costs)
    estimated = plan_for(
        snapshot, node_eligibility=NodeEligibility(now=NOW, forecast=forecast), **costs
    )
    assert estimated.evictions < 0.9 * usual.evictions
    assert estimated.savings_per_hour > 0.9 * usual.savings_per_hour
