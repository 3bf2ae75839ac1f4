from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest

from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Taint
from karpweb.core.scheduling import ClusterFit, ClusterState, can_receive_pods, simulate_scheduling
from karpweb.core.scheduling.cluster_state import lowest_first
from tests.builders import NOW, claim_for, cluster, node, nodepool, pod, spec, why_not
from tests.planner.test_properties import random_cluster

NO_DRIFT = nodepool(budgets=(Budget("0", reasons=("Drifted",)),))


def state_of(snapshot):
    return ClusterState(ClusterFit(snapshot), lambda host: can_receive_pods(host.node, snapshot))


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (node("a"), True),
        (node("a", pool=""), True),
        (node("a", ready=False), False),
        (node("a", unschedulable=True), False),
        (node("a", labels={keys.INITIALIZED: "false"}), False),
        (node("a", deleted_at=NOW), False),
        (node("a", taints=(Taint(keys.DISRUPTED_TAINT, "NoSchedule"),)), False),
        (claim_for(node("a"), deleted_at=NOW), False),
        (claim_for(node("a"), conditions=frozenset({"Drifted"})), False),
        ([claim_for(node("a"), conditions=frozenset({"Drifted"})), NO_DRIFT], True),
    ],
)
def test_only_a_working_node_that_stays_is_given_pods(part, expected):
    state = state_of(cluster(node("a"), part))
    pending = pod("new", "")
    stuck = simulate_scheduling(state, [(pending.key, state.fit.shape_of(pending))])
    assert stuck == (None if expected else pending.key)


def test_a_placed_pod_does_not_stand_in_its_replacements_way():
    big = pod("big", "a", spec=spec(3000))
    state = state_of(cluster(node("a"), big))
    assert simulate_scheduling(state, [(big.key, state.fit.shape_of(big))]) is None
    assert state.fit.hosts["a"].free["cpu"] == 1000
    assert why_not(state.fit, pod("second", "", spec=big.spec), "a") == "has too little cpu"


def test_a_pod_that_finds_no_place_stays_where_it_was():
    state = state_of(cluster(node("a"), pod("one", "a")))
    host = state.fit.hosts["a"]
    state.close(host)
    assert simulate_scheduling(state, list(host.pods.items()), [host]) == "shop/one"
    assert state.fit.host_of("shop/one") is host


@pytest.mark.parametrize("seed", range(10))
def test_a_revert_takes_back_every_change(seed):
    rng = Random(seed)
    snapshot = random_cluster(rng)
    state = state_of(snapshot)

    def contents():
        arrays = [each.tolist() for each in (state.cpu, state.memory, state.pods, state.is_open)]
        pairs = product(snapshot.pods.values(), sorted(state.fit.hosts))
        homes = {name: set(host.pods) for name, host in state.fit.hosts.items()}
        return arrays, homes, [why_not(state.fit, *pair) for pair in pairs]

    before = contents()
    with state.forked():
        for host in rng.sample(state.hosts, 2):
            state.close(host)
            state.taint(host)
            first, *others = list(host.pods.items()) or [None]
            if first:
                state.move(*first)
                simulate_scheduling(state, others, [host])
            state.remove_node(host)
        assert contents() != before
    assert contents() == before


@pytest.mark.parametrize("seed", range(20))
def test_no_assignment_leaves_less_over_than_the_overflow(seed):
    rng = Random(seed)
    taken = {name: rng.randrange(0, 4001, 500) for name in "abc"}
    residents = [pod(name, name, spec=spec(cpu, 0)) for name, cpu in taken.items()]
    state = state_of(cluster([node(name) for name in taken], residents))
    sizes = [rng.choice((500, 1500, 3000)) for _ in range(5)]

    def left_over(targets):
        used = Counter(taken)
        for size, target in zip(sizes, targets, strict=True):
            used[target] += size
        return used[None] if all(used[name] <= 4000 for name in taken) else sum(sizes)

    least = min(map(left_over, product([*taken, None], repeat=len(sizes))))
    overflow = state.overflow(Counter((size, 0) for size in sizes), ())[0, 0]
    assert sum(sizes) + sum(taken.values()) - 3 * 4000 <= overflow <= least


@pytest.mark.parametrize("count", [0, 5, 200, 201, 1000])
def test_slots_come_in_the_order_of_a_stable_sort(count):
    rng = np.random.default_rng(count)
    slots, ranks = rng.permutation(count), rng.integers(20, size=count).astype(float)
    assert list(lowest_first(slots, ranks.copy())) == list(slots[ranks.argsort(kind="stable")])
