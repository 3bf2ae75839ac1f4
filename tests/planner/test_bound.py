"""The lower bound, against a brute-force search that shares no code with the planner."""

import math
from functools import cache
from itertools import combinations
from random import Random

import pytest

from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model import keys
from karpweb.core.model.objects import NodeTerm, Requirement, Taint, Toleration
from karpweb.core.planner.bound import max_savings_per_hour
from karpweb.core.planner.context import PlanningContext
from tests.builders import NOW, cluster, node, nodepool, offering, pod, spec
from tests.planner.support import catalog

CORES = {"m5.large": 2, "m5.xlarge": 4, "m5.2xlarge": 8}
USD_PER_CORE = {keys.ON_DEMAND: 0.05, keys.SPOT: 0.02}
CAPACITY_TYPES = {"default": (keys.ON_DEMAND,), "mixed": (*USD_PER_CORE,), "batch": (keys.SPOT,)}
TAINTS = {"batch": (Taint("batch", "NoSchedule"),)}
PRICES = catalog(
    *(
        offering(name, capacity_type=kind, usd_per_hour=cores * usd)
        for name, cores in CORES.items()
        for kind, usd in USD_PER_CORE.items()
    )
)
POOLS = [
    nodepool(
        name,
        requirements=(Requirement(keys.CAPACITY_TYPE, "In", kinds),),
        taints=TAINTS.get(name, ()),
    )
    for name, kinds in CAPACITY_TYPES.items()
]
# Each rule, and whether it lets a pod onto a node of some pool and capacity type.
RULES = {
    "none": ({}, lambda pool, kind: pool != "batch"),
    "tolerant": ({"tolerations": (Toleration("batch", "Exists"),)}, lambda pool, kind: True),
    "pool": (
        {"node_selector": ((keys.NODEPOOL, "default"),)},
        lambda pool, kind: pool == "default",
    ),
    "not-spot": (
        {"node_terms": (NodeTerm((Requirement(keys.CAPACITY_TYPE, "NotIn", (keys.SPOT,)),)),)},
        lambda pool, kind: kind != keys.SPOT,
    ),
}


def machine(name, pool, kind, size):
    labels = {keys.CAPACITY_TYPE: kind}
    return node(name, size, pool=pool, labels=labels, taints=TAINTS.get(pool, ()))


def bound_on_savings(nodes, pods, held=()):
    """`nodes` are (pool, capacity type, size) and `pods` are (node, cores, GiB, rule)."""
    snapshot = cluster(
        POOLS,
        [machine(f"n{index}", *each) for index, each in enumerate(nodes)],
        [
            pod(f"p{index}", f"n{host}", spec=spec(cores * 1000, gib * 1024, **RULES[rule][0]))
            for index, (host, cores, gib, rule) in enumerate(pods)
        ],
    )
    candidates = [snapshot.nodes[f"n{index}"] for index in range(len(nodes)) if index not in held]
    return max_savings_per_hour(
        PlanningContext(snapshot, PRICES, {}, NodeEligibility(now=NOW), candidates)
    )


def price(pool, kind, size):
    return CORES[size] * USD_PER_CORE[kind]


def holds(pods, pool, kind, size):
    return (
        sum(each[1] for each in pods) <= CORES[size]
        and sum(each[2] for each in pods) <= 4 * CORES[size]
        and all(RULES[each[3]][1](pool, kind) for each in pods)
    )


def subsets(items):
    return (each for size in range(len(items) + 1) for each in combinations(items, size))


def best_savings(nodes, pods, held):
    """Tries every set of removals, and every way to put their pods on staying or new nodes."""
    free = [index for index in range(len(nodes)) if index not in held]
    pools = {nodes[index][0] for index in free}
    for_sale = [(p, kind, size) for p in pools for kind in CAPACITY_TYPES[p] for size in CORES]

    @cache
    def cheapest(homeless, staying):
        if not homeless:
            return 0.0
        costs = [math.inf]
        for taken in subsets(homeless):
            rest, load = tuple(it for it in homeless if it not in taken), [pods[n] for n in taken]
            if staying:
                own = [each for each in pods if each[0] == staying[0]]
                if holds(own + load, *nodes[staying[0]]):
                    costs.append(cheapest(rest, staying[1:]))
            elif homeless[0] in taken:
                costs += (price(*it) + cheapest(rest, ()) for it in for_sale if holds(load, *it))
        return min(costs)

    return max(
        sum(price(*nodes[index]) for index in removed)
        - cheapest(
            tuple(n for n, each in enumerate(pods) if each[0] in removed),
            tuple(index for index in range(len(nodes)) if index not in removed),
        )
        for removed in subsets(free)
    )


@pytest.mark.parametrize("seed", range(60))
def test_no_packing_beats_the_bound(seed):
    rng, nodes, pods = Random(seed), [], []
    for pool in rng.choices(list(CAPACITY_TYPES), k=rng.randint(2, 4)):
        nodes.append((pool, rng.choice(CAPACITY_TYPES[pool]), rng.choice(list(CORES))))
    for _ in range(8):
        host = rng.randrange(len(nodes))
        new = (host, rng.choice((1, 1, 2, 3)), rng.choice((1, 4, 8)), rng.choice(list(RULES)))
        if holds([new, *(each for each in pods if each[0] == host)], *nodes[host]):
            pods.append(new)
    held = [index for index in range(len(nodes)) if rng.random() < 0.2]
    assert best_savings(nodes, pods, held) <= bound_on_savings(nodes, pods, held) + 1e-7


@pytest.mark.parametrize(
    ("rule", "other_pool", "expected"),
    [
        ("none", "mixed", 0.20),
        ("not-spot", "mixed", 0.14),
        ("pool", "mixed", 0.14),
        ("none", "batch", 0.14),
        ("tolerant", "batch", 0.20),
    ],
)
def test_the_bound_sends_a_pod_only_where_it_may_run(rule, other_pool, expected):
    nodes = [("default", keys.ON_DEMAND, "m5.xlarge"), (other_pool, keys.SPOT, "m5.large")]
    pods = [(0, 2, 8, rule)]
    assert bound_on_savings(nodes, pods) == pytest.approx(expected)
    assert best_savings(nodes, pods, ()) == pytest.approx(expected)
