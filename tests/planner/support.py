"""Plans a cluster with every pooled node as a candidate, and checks each plan that it returns."""

from collections import Counter

import pytest
from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.disruption.taints import taints_with
from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Change
from karpweb.core.policy import HOUR
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import ClusterFit
from tests.builders import CATALOG, NOW, claim_for, offering, policy, why_not

HELD = Blocker("do-not-disrupt", "It is held.")


def catalog(*offerings):
    return Catalog(offerings=offerings)


def families(*, c5=0.0425, m5=0.048, r5=0.063, **fields):
    """Three families with 2, 4 and 8 GiB for each CPU, at these prices for each CPU."""
    sizes = {"large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16}
    return [
        offering(
            f"{family}.{size}",
            memory_mib=vcpu * gib * 1024,
            alloc_memory_mib=vcpu * gib * 1024,
            usd_per_hour=round(vcpu * usd, 6),
            **fields,
        )
        for family, gib, usd in (("c5", 2, c5), ("m5", 4, m5), ("r5", 8, r5))
        for size, vcpu in sizes.items()
    ]


def plan_for(snapshot, prices=CATALOG, *, held=(), node_eligibility=None, options=None, **settings):
    rules = policy(**{"payback_time_seconds": 4 * HOUR} | settings)
    blockers = {name: [HELD] for name in held}
    cleared = replace(node_eligibility or NodeEligibility(now=NOW), blockers=blockers)
    policies = dict.fromkeys(snapshot.nodepools, rules)
    plan = planner.plan(snapshot, prices, policies, cleared, **options or {})
    check(plan, snapshot, prices, rules)
    assert not set(held) & set(plan.removed_nodes)
    return plan


def launched(plan):
    return sorted(launch.instance_type for step in plan.steps for launch in step.launch)


def kept(plan, name):
    return next(node for node in plan.nodes if node.name == name)


def codes(plan, name):
    return [blocker.code for blocker in kept(plan, name).blockers]


def check(plan, snapshot, prices, rules):
    fit, moved = ClusterFit(snapshot), Counter()
    for node in snapshot.nodes.values():
        fit.update_node(replace(node, taints=taints_with(node, None)))
    for step in plan.steps:
        assert 1 <= len(step.remove) <= 10
        assert {snapshot.nodes[name].nodepool for name in step.remove} == {step.nodepool}
        for launch in step.launch:
            node, daemons = _born(launch, launch.name, snapshot, prices)
            fit.add_node(node)
            for daemon in daemons:
                fit.add_pod(daemon, node.name)
        for move in step.moves:
            pod = snapshot.pods[move.pod]
            assert pod.node_name == move.source and move.source in step.remove
            assert move.to not in plan.removed_nodes
            fit.remove_pod(pod)
            assert (cause := why_not(fit, pod, move.to)) is None, (cause, move, step)
            fit.add_pod(pod, move.to)
            moved[move.pod] += 1
            host = fit.hosts[move.to]
            for name in ("cpu", "memory"):
                least = host.node.allocatable[name] * rules.headroom_percent / 100
                assert host.free[name] >= least - 1
        for name in step.remove:
            assert all(moved[pod.key] == 1 for pod in snapshot.pods_on(name) if pod.needs_moving)
            fit.remove_node(name)
        _check_money(step, snapshot, prices, rules)
    assert sorted([*plan.removed_nodes, *(it.name for it in plan.nodes)]) == sorted(snapshot.nodes)
    assert all(node.blockers and node.blockers[0].message for node in plan.nodes)
    cost = plan.cost_per_hour
    if cost.before is not None:
        assert cost.after == pytest.approx(cost.before - plan.savings_per_hour, abs=1e-5)


def _check_money(step, snapshot, prices, rules):
    savings = [prices.saving_of(snapshot.nodes[name]) for name in step.remove]
    if None in savings:
        assert step.savings_per_hour is None and (step.is_rotation or not step.launch)
        return
    likeliest = sum(launch.usd_per_hour for launch in step.launch)
    assert step.savings_per_hour == pytest.approx(sum(savings) - likeliest)
    if step.is_rotation:
        return
    highest = sum(max(option.usd_per_hour for option in it.options) for it in step.launch)
    worst = sum(savings) - highest
    assert worst > 0 and highest <= step.launch_limit_per_hour
    assert worst >= sum(savings) * rules.min_savings_percent / 100 - 1e-8
    if rules.payback_time_seconds:
        # With no past to go by, `auto` is 25 minutes.
        seconds = 1500 if rules.payback_time_seconds == "auto" else rules.payback_time_seconds
        assert worst * seconds / 3600 >= step.churn_usd - 1e-7


def _born(launch, name, snapshot, prices):
    bought = prices.find(launch.instance_type, launch.capacity_type, launch.zone)
    pool = snapshot.nodepools[launch.nodepool]
    node, daemons = planner.node_for(pool, bought, launch.zone, name, snapshot)
    chosen = {each.key: each.values[0] for each in launch.requirements}
    return replace(node, labels=node.labels | chosen, provider_id=name), daemons


def carried_out(plan, snapshot, prices):
    """The cluster if every pod went where the plan says."""
    changes = []
    for step in plan.steps:
        for launch in step.launch:
            node, daemons = _born(launch, launch.name, snapshot, prices)
            changes += (Change(None, each) for each in (node, claim_for(node), *daemons))
        for name in step.remove:
            node = snapshot.nodes[name]
            gone = (node, snapshot.claim_of(node), *snapshot.pods_on(name))
            changes += (Change(each, None) for each in gone)
        changes += (Change(None, replace(snapshot.pods[m.pod], node_name=m.to)) for m in step.moves)
    return snapshot.changed(changes)
