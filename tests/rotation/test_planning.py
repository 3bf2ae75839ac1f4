"""Which drifted and expiring nodes a plan replaces, and which are held."""

from collections import Counter
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.disruption.holds import HoldRules, machines_to_hold
from karpweb.core.eligibility.inputs import Activity, PlanInputs, PoolActivity
from karpweb.core.eligibility.rotation import outgoing_nodes
from karpweb.core.eligibility.timetable import Timetable
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Owner, Requirement
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DAY, DEFAULT_POLICY, HOUR, Mode, SingleReplica, Window
from karpweb.core.policy.windows import window_state
from karpweb.core.pricing.catalog import Catalog
from tests import builders as b
from tests.planner.support import check, families, kept
from tests.rotation.scenes import MANAGED, NIGHTS, drifted, expiring, full_nodes, old_nodes


def plan_of(snapshot, catalog=b.CATALOG, now=b.NOW, activity=None, **fields):
    policy = replace(DEFAULT_POLICY, **{"mode": Mode.DRIVE} | fields)
    plan = decide(snapshot, catalog, {"default": policy}, PlanInputs(now=now, activity=activity))
    check(plan, snapshot, catalog, policy)
    return plan


def held(snapshot, rules=None, **fields):
    policies = {"default": b.policy(**fields)}
    found = machines_to_hold(snapshot, HoldRules(policies=policies, now=b.NOW, **rules or {}))
    return sorted(each.name for each in found)


def test_drifted_nodes_are_replaced_though_nothing_is_saved_and_one_goes_first():
    plan = plan_of(full_nodes(6), **MANAGED)
    assert sorted(plan.removed_nodes) == old_nodes(full_nodes(6).nodes)
    assert {step.reason for step in plan.steps} == {"drifted"}
    assert len(plan.steps[0].remove) == 1 and plan.savings_per_hour <= 0


def test_without_the_fields_a_plan_leaves_drift_and_expiry_to_karpenter():
    full = b.deployment("db", ["ageing"] * 2, pod_spec=b.spec(1900))
    plan = plan_of(full_nodes(2, expiring(b.node("ageing"), HOUR), full))
    assert not plan.steps and kept(plan, "old-0").blockers[0].code == "drifted"
    assert not any(node.due for node in plan.nodes)


def test_a_rotation_consolidates_and_sends_no_pod_to_a_node_that_must_go_too():
    blocked = drifted(b.node("blocked", "m5.4xlarge"))
    later = expiring(b.node("later", "m5.4xlarge"), 2 * DAY)
    jobs = [b.pod(f"job-{it}", it, owner=Owner("Job", it), app=it) for it in ("blocked", "later")]
    thin = [drifted(b.node(f"old-{number}")) for number in range(4)]
    web = b.deployment("web", [node.name for node, _ in thin])
    plan = plan_of(
        b.cluster(blocked, later, jobs, *thin, web), rotate_before_seconds=3 * DAY, **MANAGED
    )
    assert len(plan.removed_nodes) == 4 and plan.savings_per_hour > 0.5
    assert all(move.to.startswith("new-") for step in plan.steps for move in step.moves)


@pytest.mark.parametrize(
    ("keeping", "code"),
    [
        (b.deployment("solo", ["old-0"], pod_spec=b.spec(50)), "single-replica"),
        ([b.pod("job", "old-0", app="job", owner=Owner("Job", "j"), spec=b.spec(50))], "job-pod"),
        ([*b.deployment("db", ["old-0"] * 2, pod_spec=b.spec(50)), b.pdb("db", 0)], "pdb"),
    ],
)
def test_a_node_that_stays_says_why_and_for_how_long(keeping, code):
    node = kept(plan_of(full_nodes(2, keeping), **MANAGED), "old-0")
    assert (node.blockers[0].code, node.due.since) == (code, "2026-11-30T00:00:00Z")
    assert node.blockers[0].message.endswith("drifted (AMIDrift) and has waited 1d to be replaced.")


@pytest.mark.parametrize(
    ("reasons", "is_replaced"),
    [(("Drifted",), False), ((), False), (("Empty", "Underutilized"), True)],
)
def test_only_the_budget_for_drift_counts(reasons, is_replaced):
    pool = b.nodepool(budgets=(Budget("0", reasons=reasons),))
    plan = plan_of(full_nodes(2, pool), **MANAGED)
    assert [node.blockers[0].code for node in plan.nodes] == ([] if is_replaced else ["budget"] * 2)


def test_the_timers_that_calm_consolidation_do_not_hold_up_a_rotation():
    busy = Activity(pools={"default": PoolActivity(pod_added_at=b.NOW, node_added_at=b.NOW)})
    timers = {"delay_after_pod_change_seconds": HOUR, "underutilized_after_seconds": HOUR}
    limits = {"utilization_threshold_percent": 0, "min_savings_percent": 90, **timers}
    assert len(plan_of(full_nodes(2), activity=busy, **limits, **MANAGED).removed_nodes) == 2


def test_a_reserved_or_unpriced_node_is_replaced_and_an_unknown_saving_stays_unknown():
    reserved = b.node("reserved", labels={keys.CAPACITY_TYPE: keys.RESERVED})
    unpriced = b.node("unpriced", labels={keys.INSTANCE_TYPE: "m4.xlarge"})
    web = b.deployment("web", ["reserved", "unpriced"], pod_spec=b.spec(3000))
    plan = plan_of(b.cluster(drifted(reserved), drifted(unpriced), web), **MANAGED)
    assert sorted(plan.removed_nodes) == ["reserved", "unpriced"]
    assert plan.savings_per_hour is None


def test_without_prices_a_drifted_node_says_that_nothing_can_be_launched():
    (blocker,) = kept(
        plan_of(
            full_nodes(1, b.pod("x", "")), Catalog(), single_replica=SingleReplica.EVICT, **MANAGED
        ),
        "old-0",
    ).blockers
    assert "no priced offering" in blocker.message


def test_min_values_are_met_at_any_price():
    wide = Requirement(keys.INSTANCE_TYPE, "Exists", min_values=3)
    pool = b.nodepool(requirements=(*b.nodepool().requirements, wide))
    plan = plan_of(full_nodes(2, pool), Catalog(offerings=tuple(families())), **MANAGED)
    launches = [launch for step in plan.steps for launch in step.launch]
    assert launches and all(len({o.instance_type for o in it.options}) >= 3 for it in launches)


@pytest.mark.parametrize(
    ("in_seconds", "life", "is_due"),
    [(HOUR, 30 * DAY, True), (25 * HOUR, 30 * DAY, False), (5 * HOUR, 6 * HOUR, False)],
)
def test_a_node_is_due_within_rotate_before_but_not_in_the_first_half_of_its_life(
    in_seconds, life, is_due
):
    snapshot = full_nodes(2, mark=partial(expiring, in_seconds=in_seconds, life_seconds=life))
    plan = plan_of(snapshot, rotate_before_seconds=DAY)
    assert {step.reason for step in plan.steps} == ({"expiring"} if is_due else set())


def test_nodes_born_together_are_spread_over_the_windows_that_remain():
    rules, mark = (
        {"windows": NIGHTS, "rotate_before_seconds": 3 * DAY},
        partial(expiring, in_seconds=3 * DAY),
    )
    tonight = b.NOW + 3 * HOUR
    assert len(plan_of(full_nodes(9, mark=mark), now=tonight, **rules).removed_nodes) == 3
    done = Activity(pools={"default": PoolActivity(rotated_at=(tonight - 60,) * 3)})
    rest = full_nodes(6, mark=mark)
    assert not plan_of(rest, now=tonight, activity=done, **rules).steps
    assert len(plan_of(rest, now=tonight + DAY, activity=done, **rules).removed_nodes) == 3


@pytest.mark.parametrize("seed", range(40))
def test_every_slot_is_open_time_within_its_nodes_period(seed):
    rng = Random(seed)
    start = b.NOW + rng.uniform(-1, 6) * DAY
    windows = (
        Window(
            allow=True,
            schedule=f"0 {rng.randrange(24)} * * *",
            duration_seconds=rng.choice([600, HOUR, 9 * HOUR]),
        ),
        Window(allow=False, start=start, end=start + rng.uniform(0, 4) * DAY),
    )
    policy = b.policy(
        windows=windows,
        rotate_before_seconds=rng.choice([HOUR, DAY, 4 * DAY]),
        max_concurrent_nodes=1,
    )
    times = [rng.uniform(0.1, 7) * DAY for _ in range(3)]
    snapshot = b.cluster(*(expiring(b.node(f"n{n}"), rng.choice(times)) for n in range(20)))
    nodes = outgoing_nodes("default", snapshot, policy, b.NOW, b.NOW + 8 * DAY)
    slots = Timetable("default", snapshot, policy, b.NOW).slots(nodes)
    assert Counter(slot.node.name for slot in slots) == Counter(snapshot.nodes.keys())
    for node, window, fits in slots:
        assert window or not fits
        if window:
            assert max(b.NOW, node.since) <= window.start < window.end <= node.claim.expires_at
            state = window_state(windows, window.start)
            assert state.is_open and state.changes_at >= window.end


def test_managed_drift_holds_every_node_from_its_launch():
    launching = replace(b.claim_for(b.node("new")), conditions=frozenset(), node_name="")
    snapshot = full_nodes(2, b.node("current"), launching)
    assert held(snapshot) == []
    assert held(snapshot, **MANAGED) == ["claim-new", "current", "old-0", "old-1"]
    assert held(snapshot, mode=Mode.OBSERVE, **MANAGED) == []


@pytest.mark.parametrize(("mode", "replicas"), [(Mode.GATE, None), (Mode.DRIVE, 2)])
def test_where_no_run_can_rotate_karpenter_gets_drifted_nodes_only_while_open(mode, replicas):
    snapshot = full_nodes(2, b.nodepool(replicas=replicas))
    assert held(snapshot, mode=mode, **MANAGED) == []
    assert held(snapshot, mode=mode, windows=NIGHTS, **MANAGED) == ["old-0", "old-1"]


def test_the_deadline_overrides_windows_but_no_pause_mark_or_bad_image():
    marked = drifted(b.node("kept", annotations={keys.KEEP: "true"}))
    snapshot = full_nodes(1, marked, drifted(b.node("recent"), since=b.NOW - HOUR))
    rules = {"windows": NIGHTS, "drift_deadline_seconds": 12 * HOUR, **MANAGED}
    assert held(snapshot, **rules) == ["kept", "recent"]
    for hindrance in ("paused", "halted"):
        assert "old-0" in held(snapshot, {hindrance: frozenset({"default"})}, **rules)


@pytest.mark.parametrize(
    ("age", "fields", "stays"), [(600, MANAGED, True), (2 * HOUR, MANAGED, False), (600, {}, False)]
)
def test_new_nodes_are_not_consolidated_while_a_rotation_goes_on(age, fields, stays):
    new = [b.node(f"new-{number}", created_at=b.NOW - age) for number in range(4)]
    moved = b.deployment("moved", [node.name for node in new], pod_spec=b.spec(100))
    plan = plan_of(
        full_nodes(1, *new, moved, b.deployment("other", ["new-0"] * 2)),
        single_replica=SingleReplica.EVICT,
        payback_time_seconds=DAY,
        **fields,
    )
    assert stays == (not any(name.startswith("new-") for name in plan.removed_nodes))
    if stays:
        assert "old-0" in plan.removed_nodes
        assert kept(plan, "new-1").blockers[0].code == "rotation-target"
