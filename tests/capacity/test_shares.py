import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from karpweb.core.eligibility.inputs import ActivePause, Activity, PlanInputs
from karpweb.core.eligibility.protection import SCALE_DOWN_DISABLED
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Requirement
from karpweb.core.policy import Mode, Window
from karpweb.core.pricing.catalog import UnavailableOffering, UnavailableReason
from karpweb.core.scheduling import shares
from karpweb.core.scheduling.shares import FALLBACK, Share
from karpweb.core.spot.share_repair import RepairInputs, plan_repair
from tests.builders import CATALOG, NOW, claim_for, cluster, node, offering, pdb, policy, spec
from tests.capacity.scenes import (
    MIXED_CATALOG,
    SPOT_OFFERINGS,
    launches_of,
    plan_for,
    pool,
    shared_deployment,
    spot_node,
    with_offerings,
)

SHARES = st.builds(Share, st.integers(0, 100), st.integers(0, 12))
QUICK = settings(derandomize=True, deadline=None, max_examples=150)
MIXED = pool("spot", "on-demand")


@pytest.mark.parametrize(
    ("percentage", "base", "replicas", "on_demand"),
    [(90, 0, 10, 1), (90, 0, 50, 5), (90, 0, 3, 1), (50, 10, 20, 15), (100, 12, 10, 10)],
)
def test_shares_round_toward_on_demand(percentage, base, replicas, on_demand):
    assert Share(percentage, base).on_demand_of(replicas) == on_demand


@QUICK
@given(SHARES, st.integers(0, 300))
def test_the_first_slots_are_the_auto_scaling_split_of_that_many(share, replicas):
    above = max(0, replicas - share.on_demand_base) * Fraction(100 - share.spot_percentage, 100)
    sides = [share.side_of_slot(slot) for slot in range(replicas)]
    assert sides.count("on-demand") == min(replicas, share.on_demand_base) + math.ceil(above)
    for side in ("spot", "on-demand"):
        slots = [slot for slot, each in enumerate(sides) if each == side]
        assert slots == [share.slot_for(side, index) for index in range(len(slots))]


@pytest.mark.parametrize("value", ["101", "-1", "9.5", "ninety", "", "90%", "\u0669\u0660"])
def test_a_bad_percentage_is_named(value):
    with pytest.raises(InputError, match="spot-percentage"):
        shares.share_of({keys.SPOT_PERCENTAGE: value}, {})


def test_labels_work_and_an_annotation_overrules_them():
    labels = {keys.SPOT_PERCENTAGE: "10", keys.ON_DEMAND_BASE: "2"}
    assert shares.share_of({keys.SPOT_PERCENTAGE: "80"}, labels) == Share(80, 2)
    assert shares.share_of({}, {}) is None


@QUICK
@given(SHARES, st.integers(1, 40), st.randoms())
def test_after_ranking_every_scale_in_keeps_the_share(share, replicas, random):
    on_demand = share.on_demand_of(replicas)
    hosts = ["a"] * on_demand + ["spot-a"] * (replicas - on_demand)
    random.shuffle(hosts)
    base = {keys.ON_DEMAND_BASE: str(share.on_demand_base)}
    objects = shared_deployment("web", hosts, share.spot_percentage, annotations=base)
    [group] = shares.groups_of(cluster(node("a"), spot_node("spot-a"), objects))
    ranks = group.ranks()
    kept = [pod.node_name for pod in sorted(group.pods, key=lambda pod: ranks[pod.name])]
    assert all(kept[:n].count("a") == share.on_demand_of(n) for n in range(replicas + 1))


@pytest.mark.parametrize("steered", [True, False])
def test_consolidation_keeps_each_pod_on_its_side(steered):
    hosts = ["a", "b", *["spot-a", "spot-b"] * 3]
    nodes = [node("a"), node("b"), spot_node("spot-a"), spot_node("spot-b")]
    objects = shared_deployment("web", hosts, 75, steered=steered, ranked=steered)
    snapshot = cluster(MIXED, nodes, objects)
    plan = plan_for(snapshot, MIXED_CATALOG)
    types = {each.name: each.capacity_type for each in (*nodes, *launches_of(plan))}
    moves = [move for step in plan.steps for move in step.moves]
    assert {types[move.to] for move in moves} == {"spot", "on-demand"}
    assert all(types[move.to] == types[snapshot.pods[move.pod].node_name] for move in moves)


def fallen_back(*more, replicas=10, **fields):
    steered = ["on-demand"] + [FALLBACK] * (replicas - 1)
    objects = shared_deployment("web", ["a"] * replicas, steered=steered, **fields)
    return cluster(MIXED, node("a", "m5.2xlarge"), objects, *more)


def repair(snapshot, catalog=MIXED_CATALOG, plan_inputs=None, **fields):
    policies = dict.fromkeys(snapshot.nodepools, policy(**fields))
    scene = RepairInputs(snapshot, catalog, policies, plan_inputs or PlanInputs(now=NOW))
    return plan_repair(scene, "default")


def test_a_node_stays_while_its_pods_would_come_back_on_the_other_side():
    [kept] = plan_for(fallen_back(pod_spec=spec(cpu=100)), MIXED_CATALOG).nodes
    assert {blocker.code for blocker in kept.blockers} == {"spot-share"}


def test_the_survey_counts_drift_and_fallbacks():
    [status] = shares.survey(fallen_back())
    assert (status.workload, status.on_demand, status.wanted_spot) == ("shop/Deployment/web", 10, 9)
    assert (status.drift, status.fallbacks) == (9, 9)


def test_pods_that_fell_back_return_gradually():
    [step] = repair(fallen_back(spot_node("spot-a"))).steps
    moves = [(move.pod, move.to) for move in step.moves]
    assert moves == [("shop/web-9", "spot-a"), ("shop/web-8", "spot-a")]
    assert not step.launch and not step.remove


def test_a_broken_floor_is_repaired_one_pod_first_until_the_webhook_is_proven():
    objects = shared_deployment("web", ["spot-a"] * 10, 50, steered=False, pod_spec=spec(cpu=100))
    [step] = repair(cluster(MIXED, node("a"), spot_node("spot-a"), objects)).steps
    assert [move.to for move in step.moves] == ["a"]


def test_without_room_a_spot_node_is_launched_first():
    [step] = repair(fallen_back()).steps
    [launch] = step.launch
    assert (launch.instance_type, launch.capacity_type) == ("m5.large", "spot")
    assert [move.to for move in step.moves] == [launch.name] * 2
    assert launch.requests["cpu"] == 1000 and step.launch_limit_per_hour == 0.032


@pytest.mark.parametrize(("least", "types"), [(3, 3), (5, 0)])
def test_a_launch_leaves_the_choice_that_min_values_asks_for(least, types):
    variety = Requirement(keys.INSTANCE_TYPE, "Exists", (), least)
    snapshot = fallen_back(pool("spot", "on-demand", more=[variety]))
    spot = {"capacity_type": "spot", "usd_per_hour": 0.04, "interruption_band": 4}
    shaky = [offering(f"{family}.large", **spot) for family in ("m6i", "m7i")]
    launches = launches_of(repair(snapshot, with_offerings(MIXED_CATALOG, *shaky)))
    assert len({option.instance_type for each in launches for option in each.options}) == types


@pytest.mark.parametrize("fields", [{"deleted_at": NOW}, {"conditions": frozenset({"Drifted"})}])
def test_a_repair_counts_on_no_node_that_is_about_to_go(fields):
    [step] = repair(
        fallen_back(spot_node("spot-a"), claim_for(spot_node("spot-a"), **fields))
    ).steps
    assert {move.to for move in step.moves} == {step.launch[0].name}


def test_the_launch_may_be_in_another_pool():
    snapshot = fallen_back(pool("on-demand"), pool("spot", name="cheap"))
    assert [launch.nodepool for launch in launches_of(repair(snapshot))] == ["cheap"]


def test_nothing_is_evicted_while_spot_cannot_be_had():
    failed = tuple(
        UnavailableOffering(
            kind=UnavailableReason.FAILED_LAUNCH, at=NOW - 60, instance_type=each.instance_type
        )
        for each in SPOT_OFFERINGS
    )
    assert not repair(fallen_back(), replace(MIXED_CATALOG, setbacks=failed)).steps
    assert not repair(fallen_back(), CATALOG).steps
    assert not repair(fallen_back(pool("spot", "on-demand", limits={"cpu": 8000}))).steps


CLOSED = (Window(allow=False, start=NOW - 1, end=NOW + 60),)
PAUSED = PlanInputs(now=NOW, pauses=(ActivePause(expires_at=NOW + 60),))
BUSY_DAY = PlanInputs(now=NOW, activity=Activity(evictions={"shop/Deployment/web": [NOW] * 3}))


@pytest.mark.parametrize(
    ("more", "scene", "settings"),
    [
        ([], {}, {"windows": CLOSED}),
        ([], {}, {"plan_inputs": PAUSED}),
        ([], {}, {"mode": Mode.GATE}),
        ([], {}, {"min_pod_age_seconds": 7 * 86400}),
        ([], {}, {"plan_inputs": BUSY_DAY, "max_evictions_per_workload_per_day": 3}),
        ([], {"ranked": False}, {}),
        ([], {"annotations": {keys.DO_NOT_DISRUPT: "true"}}, {}),
        ([pdb("web", 0)], {}, {}),
        ([node("a", "m5.2xlarge", annotations={keys.KEEP: "true"})], {}, {}),
        ([node("a", "m5.2xlarge", labels={keys.KEEP: "true"})], {}, {}),
        ([node("a", "m5.2xlarge", annotations={SCALE_DOWN_DISABLED: "true"})], {}, {}),
    ],
)
def test_a_repair_obeys_every_gate(more, scene, settings):
    assert not repair(fallen_back(spot_node("spot-a"), more, **scene), **settings).steps
