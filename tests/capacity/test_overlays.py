"""NodeOverlays: Karpenter's rules for prices and capacity, applied once."""

import json
import random
from io import StringIO

import pytest
from django.core.management import call_command

from apps.capacity.controllers import CatalogController
from apps.capacity.prices import load_catalog_file, set_discount
from apps.clusters.services import load_catalog, register_cluster, store_snapshot
from karpweb.core import planner
from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import PodSpec, Requirement
from karpweb.core.model.provisioning import NodeOverlay
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling.overlays import apply_overlays
from karpweb.files.catalogs import read_catalog
from tests.builders import (
    CATALOG,
    MIB,
    NOW,
    UNHINDERED,
    ZONES,
    cluster,
    deployment,
    node,
    nodepool,
    offering,
    spec,
)
from tests.capacity import replies
from tests.decode.manifests import as_list, condition, decoded, manifest, small_cluster
from tests.planner.support import launched, plan_for

FAMILY, FUSE = "karpenter.k8s.aws/instance-family", "smarter-devices/fuse"


def overlay(name, price="", weight=0, *, where=None, capacity=None, **fields):
    rules = tuple(Requirement(key, "In", (value,)) for key, value in (where or {}).items())
    added = tuple((capacity or {}).items())
    return NodeOverlay(
        name=name, price=price, weight=weight, requirements=rules, capacity=added, **fields
    )


def price_with(*overlays, machine=None, catalog=CATALOG):
    """Of an m5.xlarge, which lists at 0.192."""
    machine = machine or node("a")
    return apply_overlays(catalog, cluster(machine, *overlays)).price_of(machine)


def karpenter(**container):
    template = {"spec": {"containers": [{"name": "controller", **container}]}}
    return manifest("Deployment", "karpenter", {"template": template}, namespace="kube-system")


def gates(value):
    return {
        "env": [{"name": "TOKEN", "value": "hunter2"}, {"name": "FEATURE_GATES", "value": value}]
    }


def run(*arguments):
    call_command(*arguments, stdout=(out := StringIO()), stderr=StringIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("change", "usd"),
    [("0.5", 0.5), ("+0.5", 0.692), ("-.1", 0.092), ("-1", 0), ("+50%", 0.288), ("-100%", 0)],
)
def test_a_price_is_set_or_adjusted(change, usd):
    assert price_with(overlay("o", change)) == usd


@pytest.mark.parametrize(
    ("overlays", "usd"),
    [
        # The heaviest wins, and adjustments do not add up.
        ([overlay("a", "+1", 2), overlay("b", "+2", 1)], 1.192),
        # Of one weight the later name wins, and the other is dropped even where it is alone.
        ([overlay("a", "+1"), overlay("b", "+2")], 2.192),
        ([overlay("a", "+1"), overlay("b", "+2", where={keys.INSTANCE_TYPE: "m5.large"})], 0.192),
        ([overlay("a", "+1", capacity={FUSE: 1}), overlay("b", capacity={FUSE: 2})], 0.192),
        ([overlay("a", "+1", capacity={FUSE: 1}), overlay("b", capacity={"x.io/y": 2})], 1.192),
        ([overlay("a", "+1"), overlay("b", "+2", where={FAMILY: "c5"})], 1.192),
        ([overlay("a", "+1", capacity={"vpc.amazonaws.com/efa": 1})], 0.192),
        # Karpenter's own verdict stands.
        ([overlay("a", "+1", is_valid=False)], 0.192),
        # The node lacks this label, which follows from its type.
        ([overlay("a", "+1", where={FAMILY: "m5"})], 1.192),
        ([overlay("a", "+1", where={keys.ZONE: ZONES[0]})], 1.192),
        ([overlay("a", "+1", where={keys.ZONE: ZONES[1]})], 0.192),
        ([overlay("a", "+1", where={keys.CAPACITY_TYPE: keys.SPOT})], 0.192),
    ],
)
def test_weights_conflicts_and_requirements(overlays, usd):
    assert price_with(*overlays) == usd


@pytest.mark.parametrize("where", [{keys.NODEPOOL: "licensed"}, {"team": "data"}])
def test_an_overlay_reaches_only_the_pools_that_it_selects(where):
    nodes = [node("a", pool="licensed"), node("b"), node("unmanaged", pool="")]
    licensed = nodepool("licensed", template_labels={"team": "data"})
    catalog = apply_overlays(CATALOG, cluster(nodes, licensed, overlay("fee", "+1", where=where)))
    assert list(map(catalog.price_of, nodes)) == [1.192, 0.192, 0.192]


@pytest.mark.parametrize("seed", range(20))
def test_the_heaviest_match_prices_a_node_however_often_overlays_are_applied(seed):
    chance = random.Random(seed)
    choices = {
        keys.ZONE: ZONES,
        keys.NODEPOOL: ("p", "q"),
        keys.INSTANCE_TYPE: ("m5.large", "m5.xlarge"),
    }
    nodes = [
        node(f"{zone}-{pool}-{name}", name, pool=pool, zone=zone)
        for zone in ZONES
        for pool in "pq"
        for name in choices[keys.INSTANCE_TYPE]
    ]
    wheres = [
        {
            key: chance.choice(choices[key])
            for key in chance.sample(sorted(choices), chance.randint(0, 2))
        }
        for _ in range(4)
    ]
    snapshot = cluster(
        nodes, [overlay(f"o{n}", f"+{n}", n, where=it) for n, it in enumerate(wheres, 1)]
    )
    catalog = apply_overlays(CATALOG, snapshot)
    assert apply_overlays(catalog, snapshot) == catalog
    for each in nodes:
        fees = [n for n, where in enumerate(wheres, 1) if where.items() <= each.labels.items()]
        assert catalog.price_of(each) == pytest.approx(
            CATALOG.price_of(each) + max(fees, default=0)
        )


@pytest.mark.parametrize(("fee", "cost", "launches"), [("+0", 0.768, 3), ("+0.5", 1.268, 0)])
def test_a_fee_for_each_node_keeps_one_large_node(fee, cost, launches):
    pods = deployment("api", ["go"] * 3, pod_spec=spec(3000))
    snapshot = cluster(node("go", "m5.4xlarge"), pods, overlay("licence", fee))
    listed = Catalog(offerings=(offering("m5.xlarge"), offering("m5.4xlarge")))
    plan = plan_for(snapshot, apply_overlays(listed, snapshot))
    assert (plan.cost_per_hour.before, len(launched(plan))) == (cost, launches)
    assert "NodeOverlay licence" in plan.notes[0]


def test_nodes_that_an_overlay_makes_free_are_planned():
    pods = deployment("web", ["a", "b"])
    snapshot = cluster(node("a"), node("b"), node("empty"), pods, overlay("free", "-100%"))
    assert plan_for(snapshot, apply_overlays(CATALOG, snapshot)).cost_per_hour.after == 0


def needing_fuse(*overlays):
    big = node("big", "m5.4xlarge")
    big = node("big", "m5.4xlarge", allocatable=big.allocatable | {FUSE: 4})
    requests = (("cpu", 500), ("memory", 512 * MIB), (FUSE, 1))
    pods = deployment("web", ["big"] * 2, pod_spec=PodSpec(requests=requests))
    return cluster(big, pods, *overlays)


@pytest.mark.parametrize(
    ("overlays", "types"),
    [
        ([], []),
        ([overlay("a", capacity={FUSE: 2})], ["m5.large"]),
        # One matching offering gives it to the whole type.
        (
            [
                overlay(
                    "a",
                    capacity={FUSE: 2},
                    where={keys.ZONE: ZONES[2], "node.kubernetes.io/instance-type": "m5.xlarge"},
                )
            ],
            ["m5.xlarge"],
        ),
        (
            [overlay("a", capacity={FUSE: 2}), overlay("b", "", 1, capacity={FUSE: 1})],
            ["m5.large"] * 2,
        ),
        ([overlay("a", capacity={FUSE: 2, "hugepages-2Mi": 7680 * MIB})], ["m5.xlarge"]),
    ],
)
def test_capacity_lets_a_type_that_has_not_run_take_pods(overlays, types):
    snapshot = needing_fuse(*overlays)
    catalog, policies = apply_overlays(CATALOG, snapshot), {"default": UNHINDERED}
    assert launched(planner.plan(snapshot, catalog, policies, NodeEligibility(now=NOW))) == types


def test_a_run_launches_by_overlaid_capacity(bench_of):
    snapshot = needing_fuse(overlay("a", "+0.1", capacity={FUSE: 2}))
    scene = bench_of(snapshot, apply_overlays(CATALOG, snapshot))
    assert scene.run().status == "succeeded"
    assert [each.instance_type for each in scene.nodes.values()] == ["m5.large"]


def test_karpenters_prices_are_not_overlaid_again_even_by_way_of_a_csv(tmp_path):
    (metrics := tmp_path / "metrics.txt").write_text(replies.METRICS)
    (saved := tmp_path / "prices.csv").write_text(run("catalog", metrics))
    (aws := tmp_path / "aws").mkdir()
    for number, reply in enumerate(
        (replies.PRODUCTS, replies.TYPES, replies.ZONES, replies.SPOT_PRICES)
    ):
        (aws / f"{number}.json").write_text(json.dumps(reply))
    fee, machine = overlay("fee", "+1"), node("a", "m5.large")
    prices = [
        price_with(fee, machine=machine, catalog=read_catalog(it)) for it in (metrics, saved, aws)
    ]
    assert prices == [0.09, 0.09, 1.096]
    spot = node("b", "m5.large", labels={keys.CAPACITY_TYPE: keys.SPOT})
    assert price_with(fee, machine=spot, catalog=read_catalog(aws)) == 1.04


@pytest.mark.parametrize(
    ("controller", "cost"),
    [
        ([], 2.076),
        ([karpenter(**gates("NodeRepair=false,NodeOverlay=true"))], 2.076),
        ([karpenter(**gates("NodeRepair=true,NodeOverlay=false"))], 0.576),
        ([karpenter(**gates("SpotToSpotConsolidation=true"))], 0.576),
        (
            [karpenter(**gates("NodeOverlay=true"), args=["--feature-gates", "NodeOverlay=false"])],
            0.576,
        ),
        ([karpenter(**gates("***REDACTED***"))], 2.076),
        ([karpenter(env=[{"name": "FEATURE_GATES", "valueFrom": {}}])], 2.076),
        ([karpenter(env=7)], 2.076),
    ],
)
def test_a_dumps_overlay_applies_unless_its_gate_is_known_to_be_off(tmp_path, controller, cost):
    fee = manifest("NodeOverlay", "licence", {"requirements": [], "priceAdjustment": "+0.5"})
    items = [*small_cluster(), fee | {"apiVersion": "karpenter.sh/v1alpha1"}, *controller]
    (dump := tmp_path / "dump.json").write_text(json.dumps(as_list(items)))
    plan = json.loads(run("plan", dump, "--catalog", "aws-list", "--no-advice", "-o", "json"))
    assert plan["cost_per_hour"]["before"] == cost
    assert ("feature gate is off" in " ".join(plan["notes"])) == (cost == 0.576)


def test_only_the_gates_are_kept_of_karpenters_environment():
    found = decoded(
        "Deployment",
        karpenter(**gates("NodeOverlay=true"))["spec"],
        labels={keys.APP_NAME: "karpenter"},
    )
    assert found.enabled_gates == ("NodeOverlay",) and "hunter2" not in repr(found)


@pytest.mark.parametrize(
    "fields",
    [
        {"price": "-1"},
        {"priceAdjustment": "0.5"},
        {"priceAdjustment": "+nan"},
        {"price": "1", "priceAdjustment": "+1"},
    ],
)
def test_a_price_that_the_api_server_would_refuse_is_named(fields):
    with pytest.raises(InputError, match=r"NodeOverlay thing: spec\.price"):
        decoded("NodeOverlay", fields)


@pytest.mark.parametrize(("seen", "is_valid"), [(2, False), (1, None)])
def test_a_verdict_on_an_earlier_generation_does_not_count(seen, is_valid):
    status = {"conditions": [condition("ValidationSucceeded", "False", observedGeneration=seen)]}
    assert decoded("NodeOverlay", {"price": 0.5}, status, generation=2).is_valid is is_valid


def test_an_installation_follows_overlays_and_its_snapshot_applies_them_once(db, tmp_path):
    stored = register_cluster("default", connection="in-cluster")
    load_catalog_file(stored, "aws-list")
    set_discount(stored, 50, actor="ada")
    controller = CatalogController(stored)

    def observed(*overlays, at):
        snapshot = cluster(node("a"), *overlays, taken_at=NOW + at)
        store_snapshot(stored, snapshot)
        controller.reconcile(Observation(snapshot, (), gap=False))
        return load_catalog(stored).price_of(node("a"))

    assert [observed(at=0), observed(overlay("fee", "+1"), at=10)] == [0.096, 1.096]
    run("snapshot", saved := tmp_path / "saved.json")
    assert (
        json.loads(run("plan", saved, "--no-advice", "-o", "json"))["cost_per_hour"]["before"]
        == 1.096
    )
    assert observed(at=20) == 0.096
