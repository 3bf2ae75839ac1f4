"""Seeded random clusters. `plan_for` replays each plan against the scheduler model."""

import json
from random import Random

import msgspec
import pytest

from benchmarks.planning.baseline import karpenter
from benchmarks.planning.checker import check
from benchmarks.planning.dumps import dump
from benchmarks.planning.growth import fragmented
from benchmarks.planning.offers import read_offers, write_small_catalog
from karpweb.core.eligibility.inputs import NodeEligibility, PlanInputs, PoolAllowance
from karpweb.core.model import keys
from karpweb.core.model.objects import HostPort, PodTerm, Requirement, Spread, Taint, Toleration
from karpweb.core.planner import Effort, node_for
from karpweb.core.planner.bound import max_savings_per_hour
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.decide import decide
from karpweb.core.policy import SoftRules
from karpweb.core.scheduling import ClusterFit
from karpweb.files.catalogs import read_catalog
from karpweb.files.dumps import read_dump
from tests.builders import (
    NOW,
    ZONES,
    cluster,
    deployment,
    nodepool,
    pod,
    policy,
    selector,
    spec,
    why_not,
)
from tests.planner.support import carried_out, catalog, families, plan_for

PRICES = catalog(*families(), *families(c5=0.02, m5=0.018, r5=0.03, capacity_type=keys.SPOT))


def random_spec(rng, app):
    other = selector(f"app-{rng.randrange(4)}")
    key = rng.choice((keys.HOSTNAME, keys.ZONE))
    rules = (
        {},
        {},
        {"anti_affinity": (PodTerm(key, rng.choice((selector(app), other))),)},
        {"anti_affinity": (PodTerm(key, selector(app), weight=10),)},
        {"affinity": (PodTerm(key, other, weight=rng.choice((0, 10))),)},
        {"spreads": (Spread(key, rng.choice((1, 2)), rng.random() < 0.7, selector(app)),)},
        {"node_selector": ((keys.ZONE, rng.choice(ZONES)),)},
        {"node_selector": ((keys.CAPACITY_TYPE, keys.ON_DEMAND),)},
        {"host_ports": (HostPort(80),)},
        {"tolerations": (Toleration("batch", "Exists"),)},
    )
    cpu = rng.choice((0, 100, 250, 500, 1000, 2000))
    return spec(cpu, cpu * rng.choice((1, 2, 4, 8)), **rng.choice(rules) | rng.choice(rules))


def random_cluster(rng):
    variety = Requirement(keys.INSTANCE_TYPE, "Exists", min_values=rng.choice((None, None, 3)))
    either = Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND, keys.SPOT))
    pools = [
        nodepool(limits=rng.choice(({}, {}, {"cpu": 70_000}))),
        nodepool("mixed", requirements=(either, variety)),
        nodepool("batch", taints=(Taint("batch", "NoSchedule"),)),
    ]
    nodes = []
    for index in range(rng.randint(2, 12)):
        pool = rng.choices(pools, (4, 2, 1))[0]
        bought = rng.choice(PRICES.offerings if pool.name == "mixed" else families())
        nodes.append(node_for(pool, bought, rng.choice(ZONES), f"n{index}", cluster(pools))[0])
    fit, parts = ClusterFit(cluster(pools, nodes)), []
    for app in (f"app-{index}" for index in range(rng.randint(2, 9))):
        pod_spec, hosts = random_spec(rng, app), []
        for index in range(rng.randint(1, 6)):
            replica = pod(f"{app}-{index}", "", app=app, spec=pod_spec)
            if feasible := [name for name in fit.hosts if not why_not(fit, replica, name)]:
                hosts.append(rng.choice(feasible))
                fit.add_pod(replica, hosts[-1])
        parts += deployment(app, hosts, pod_spec=pod_spec)
    return cluster(pools, nodes, parts)


def check_random_plan(seed):
    rng = Random(seed)
    snapshot, most = random_cluster(rng), rng.choice((None, None, 6))
    allowances = dict.fromkeys(snapshot.nodepools, PoolAllowance(max_evictions=most))
    settings = {
        "headroom_percent": rng.choice((0, 5)),
        "min_savings_percent": rng.choice((0, 20)),
        "eviction_cost_usd": rng.choice((0, 0.02)),
        "launch_cost_usd": rng.choice((0, 0.1)),
        "soft_rules": rng.choice(list(SoftRules)),
        "held": [name for name in snapshot.nodes if rng.random() < 0.15],
        "node_eligibility": NodeEligibility(now=NOW, allowances=allowances),
    }
    effort = rng.choice((Effort.QUICK, Effort.DEFAULT))
    plan = plan_for(snapshot, PRICES, options={"effort": effort}, **settings)
    plan_for(snapshot, PRICES, options={"effort": effort, "following": plan.steps}, **settings)
    candidates = [it for it in snapshot.nodes.values() if it.name not in settings["held"]]
    work = PlanningContext(snapshot, PRICES, {}, settings["node_eligibility"], candidates)
    assert plan.savings_per_hour <= max_savings_per_hour(work) + 1e-6
    for name, pool in snapshot.nodepools.items():
        steps = [step for step in plan.steps if step.nodepool == name]
        assert most is None or sum(len(step.moves) for step in steps) <= most
        needed = max(each.min_values or 1 for each in pool.requirements)
        for launch in (launch for step in steps for launch in step.launch):
            assert len({option.instance_type for option in launch.options}) >= needed
            for option in launch.options:
                bought = PRICES.find(option.instance_type, option.capacity_type)
                assert launch.requests.get("cpu", 0) <= bought.alloc_cpu_milli
                assert launch.requests.get("memory", 0) <= bought.alloc_memory_mib * 2**20


@pytest.mark.parametrize("seed", range(40))
def test_every_plan_can_be_carried_out_and_pays(seed):
    check_random_plan(seed)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_many_more_plans_can_be_carried_out_and_pay():
    for seed in range(40, 1000):
        check_random_plan(seed)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_fragmented_cluster_ends_near_the_bound_and_below_karpenter(seed, tmp_path):
    path = write_small_catalog(tmp_path / "catalog.csv")
    offers, prices = read_offers(path), read_catalog(path)
    nodes = fragmented(30, seed, offers)
    (tmp_path / "cluster.json").write_text(json.dumps(dump(nodes)))
    snapshot = read_dump([tmp_path / "cluster.json"]).snapshot

    def plan_of(state):
        return decide(state, prices, {"default": policy()}, PlanInputs(now=NOW))

    plan = plan_of(snapshot)
    after = check(dump(nodes)["items"], msgspec.to_builtins(plan), offers)["after"]
    assert after <= 1.05 * plan.cost_per_hour.lower_bound
    assert after < karpenter(nodes, offers, balanced=False).usd_per_hour
    assert plan_of(carried_out(plan, snapshot, prices)).savings_per_hour <= 0.01 * after
