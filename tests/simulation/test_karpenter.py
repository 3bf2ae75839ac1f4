"""The model of Karpenter's consolidation."""

import json

import pytest

from benchmarks.planning import baseline
from benchmarks.planning.dumps import dump
from benchmarks.planning.growth import fragmented
from benchmarks.planning.offers import read_offers, write_small_catalog
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget
from karpweb.files.catalogs import read_catalog
from karpweb.files.dumps import read_dump
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.karpenter import Karpenter
from karpweb.simulation.scenarios import builders as blueprints
from tests import builders as b
from tests.simulation.fixed_point import fixed_point


def consolidated(*parts, seconds=900, **pool):
    pool = b.nodepool(**{"consolidate_after": "0s"} | pool)
    cluster = SimulatedCluster(b.cluster(pool, *parts), b.CATALOG)
    Karpenter(cluster)
    cluster.advance(cluster.now + seconds)
    return cluster


def types(cluster):
    return sorted(node.instance_type for node in cluster.list_nodes())


def test_thin_nodes_become_one_that_just_holds_their_pods():
    cluster = consolidated(*map(b.node, "abc"), b.deployment("web", list("aabbcc")))
    assert types(cluster) == ["m5.xlarge"]
    assert cluster.get_workload("shop/Deployment/web").ready_replicas == 6
    assert cluster.world.meter.pending_seconds(cluster.now) == 0


def test_a_node_is_replaced_by_a_cheaper_one_only_once_that_is_up():
    parts = b.node("a", "m5.4xlarge"), b.deployment("web", ["a"] * 3)
    assert not consolidated(*parts, seconds=60).world.meter.evictions
    assert types(consolidated(*parts)) == ["m5.large"]


def test_it_never_replaces_one_node_by_two():
    web = b.deployment("web", ["a"] * 5, pod_spec=b.spec(cpu=2000))
    assert types(consolidated(b.node("a", "m5.4xlarge"), web)) == ["m5.4xlarge"]


@pytest.mark.parametrize(
    "obstacle",
    [
        [b.deployment("web", ["a"] * 2, annotations={keys.DO_NOT_DISRUPT: "true"})],
        [b.deployment("web", ["a"] * 2), b.pdb("web", 0)],
    ],
    ids=["do-not-disrupt", "pdb"],
)
def test_protected_pods_keep_their_node(obstacle):
    assert types(consolidated(b.node("a", "m5.4xlarge"), *obstacle)) == ["m5.4xlarge"]


def test_anti_affinity_keeps_pods_on_nodes_of_their_own():
    apart = b.spec(anti_affinity=blueprints.one_per_node("web"))
    cluster = consolidated(*map(b.node, "abc"), b.deployment("web", list("abc"), pod_spec=apart))
    assert types(cluster) == ["m5.large"] * 3


def test_a_zone_spread_keeps_a_node_in_each_zone():
    nodes = [b.node(name, zone=zone) for name, zone in zip("abc", b.ZONES, strict=True)]
    spread = b.spec(spreads=blueprints.across_zones("web"))
    cluster = consolidated(nodes, b.deployment("web", list("abc"), pod_spec=spread))
    assert sorted(node.zone for node in cluster.list_nodes()) == list(b.ZONES)
    assert types(cluster) == ["m5.large"] * 3


def test_consolidate_after_counts_from_the_last_pod_event():
    parts = b.node("a", "m5.4xlarge"), b.deployment("web", ["a"] * 2, created_at=b.NOW)
    assert types(consolidated(*parts, consolidate_after="30m", seconds=1790)) == ["m5.4xlarge"]
    assert types(consolidated(*parts, consolidate_after="30m", seconds=2000)) == ["m5.large"]


def test_when_empty_takes_only_empty_nodes():
    parts = b.node("a", "m5.4xlarge"), b.node("b"), b.deployment("web", ["a"])
    assert types(consolidated(*parts, consolidation_policy="WhenEmpty")) == ["m5.4xlarge"]


def test_balanced_refuses_many_evictions_for_a_small_share_of_the_cost():
    parts = (
        [b.node(f"big-{n}", "m5.4xlarge") for n in range(3)],
        b.deployment("db", [f"big-{n}" for n in range(3)], pod_spec=b.spec(cpu=16000)),
        b.node("a"),
        b.deployment("web", ["a"] * 20, pod_spec=b.spec(cpu=50, memory_mib=64)),
    )
    assert "m5.large" in types(consolidated(*parts))
    assert "m5.large" not in types(consolidated(*parts, consolidation_policy="Balanced"))


def test_the_budget_bounds_how_many_nodes_go_at_once():
    cluster = consolidated(*map(b.node, "abcde"), seconds=20, budgets=(Budget("2"),))
    assert sum(node.has_taint(keys.DISRUPTED_TAINT) for node in cluster.list_nodes()) == 2


@pytest.mark.parametrize(
    ("size", "seed"),
    [
        (30, 1),
        (100, 1),
        pytest.param(100, 2, marks=pytest.mark.long),
        pytest.param(100, 3, marks=pytest.mark.long),
        pytest.param(300, 1, marks=pytest.mark.long),
        pytest.param(1000, 1, marks=pytest.mark.long),
    ],
)
def test_it_ends_near_an_independent_model(tmp_path, size, seed):
    prices = write_small_catalog(tmp_path / "catalog.csv")
    offers, catalog = read_offers(prices), read_catalog(prices)
    nodes = fragmented(size, seed, offers)
    (tmp_path / "dump.json").write_text(json.dumps(dump(nodes)))
    snapshot = read_dump([tmp_path / "dump.json"]).snapshot
    snapshot.taken_at = b.NOW

    for policy in ("WhenEmptyOrUnderutilized", "Balanced"):
        ours = fixed_point(snapshot, catalog, policy).usd_per_hour
        theirs = baseline.karpenter(nodes, offers, balanced=policy == "Balanced").usd_per_hour
        print(f"{size} nodes, seed {seed}, {policy}: {ours:.2f} against {theirs:.2f}")
        assert ours == pytest.approx(theirs, rel=0.03)
