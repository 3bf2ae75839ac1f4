"""Plans for clusters of many small nodes, whose pods are large and spread over the zones."""

from random import Random

import pytest

from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import Spread
from karpweb.core.planner.decide import decide
from karpweb.core.policy import MINUTE
from karpweb.core.scheduling import ClusterFit
from karpweb.files.catalogs import read_catalog
from karpweb.files.dumps import read_dump
from karpweb.files.policies import read_policies
from tests.builders import ZONES, cluster, deployment, node, pod, selector, spec, why_not
from tests.planner.support import catalog, families, plan_for

PRICES = catalog(*families())
CAREFUL = {
    "headroom_percent": 2,
    "min_savings_percent": 10,
    "eviction_cost_usd": 0.006,
    "launch_cost_usd": 0.02,
    "payback_time_seconds": 25 * MINUTE,
}


def small_nodes(rng, count, instance_type="m5.xlarge", gib_per_cpu=(1, 2, 3, 4), fullness=0.6):
    nodes = [node(f"n{n:02}", instance_type, zone=ZONES[n % len(ZONES)]) for n in range(count)]
    fit, parts = ClusterFit(cluster(nodes)), []
    cpu_left = fullness * sum(each.allocatable["cpu"] for each in nodes)
    while cpu_left > 0:
        app, cpu, hosts = f"app-{len(parts)}", rng.choice((250, 500, 700, 1100, 2100)), []
        spreads = (Spread(keys.ZONE, 1, True, selector(app)),) * (rng.random() < 0.3)
        pod_spec = spec(cpu, cpu * rng.choice(gib_per_cpu), spreads=spreads)
        for index in range(rng.choice((1, 3, 6))):
            replica = pod(f"{app}-{index}", "", app=app, spec=pod_spec)
            if feasible := [name for name in fit.hosts if not why_not(fit, replica, name)]:
                hosts.append(rng.choice(feasible))
                fit.add_pod(replica, hosts[-1])
            cpu_left -= cpu
        parts += deployment(app, hosts, pod_spec=pod_spec)
    return cluster(nodes, parts)


def test_a_pool_that_must_be_replaced_whole_ends_within_one_node_of_the_bound():
    """The pods need little memory, so all nodes give way to large ones of another family."""
    snapshot = small_nodes(Random(1), 45, gib_per_cpu=(1, 2), fullness=0.7)
    large = (it for it in families(c5=0.03) if it.instance_type in ("m5.xlarge", "c5.4xlarge"))
    cost = plan_for(snapshot, catalog(*large)).cost_per_hour
    assert cost.after < cost.lower_bound + 16 * 0.03


def check_fewer_blocked_nodes(seed):
    rng = Random(seed)
    snapshot = small_nodes(rng, 18, rng.choice(("m5.xlarge", "m5.2xlarge")), fullness=0.5)
    blocked, settings = rng.sample(sorted(snapshot.nodes), 6), CAREFUL if seed % 2 else {}
    # The search is a heuristic, and one node is a large part of so small a cluster.
    best, one_node = 0.0, PRICES.price_of(snapshot.nodes["n00"])
    for count in (6, 2, 0):
        saving = plan_for(snapshot, PRICES, held=blocked[:count], **settings).savings_per_hour
        assert saving > best - one_node + 1e-6
        best = max(best, saving)
    assert best > 0


@pytest.mark.parametrize("seed", range(4))
def test_a_policy_that_blocks_fewer_nodes_never_loses_the_price_of_a_node(seed):
    check_fewer_blocked_nodes(seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4, 20))
def test_fewer_blocked_nodes_on_more_clusters(seed):
    check_fewer_blocked_nodes(seed)


def test_the_production_like_cluster_ends_near_the_bound_with_broad_spot_launches(shared):
    folder = shared / "data/clusters"
    plan = decide(
        read_dump([folder / "production-like.json.gz"]).snapshot,
        read_catalog(shared / "data/ec2/catalog.csv"),
        read_policies(folder / "no-churn-price.yaml"),
        PlanInputs(now=1_798_459_200),
        explain=False,
    )
    assert plan.cost_per_hour.after <= 16.2
    spot = [it for step in plan.steps for it in step.launch if it.capacity_type == keys.SPOT]
    assert min(len({option.instance_type for option in it.options}) for it in spot) >= 3
