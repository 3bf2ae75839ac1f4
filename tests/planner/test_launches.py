from itertools import product

import pytest
from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.model import keys
from karpweb.core.model.objects import NodeClassRef, NodeTerm, Requirement
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling.offerings.instance_types import instance_types_of
from karpweb.core.scheduling.offerings.labels import AWS, KWOK
from tests.builders import (
    CATALOG,
    MIB,
    ZONES,
    cluster,
    deployment,
    node,
    nodepool,
    offering,
    pod,
    spec,
)
from tests.planner.support import catalog, codes, families, kept, launched, plan_for

FAMILY = f"{AWS}/instance-family"
SPOT = {keys.CAPACITY_TYPE: keys.SPOT}


def pool_of(*requirements, name="default", capacity=(keys.ON_DEMAND,), **fields):
    stated = (Requirement(keys.CAPACITY_TYPE, "In", capacity), Requirement(keys.ZONE, "In", ZONES))
    return nodepool(name, requirements=(*stated, *requirements), **fields)


def oversized(*parts, pod_spec=None, **fields):
    return cluster(
        node("a", "m5.4xlarge", **fields), pod("web", "a", spec=pod_spec or spec()), *parts
    )


def test_a_launch_obeys_the_pools_requirements():
    pool = pool_of(
        Requirement(f"{AWS}/instance-category", "NotIn", ("c",)),
        Requirement(f"{AWS}/instance-cpu", "Gt", ("2",)),
    )
    (launch,) = plan_for(oversized(pool), catalog(*families())).steps[0].launch
    types = {option.instance_type for option in launch.options}
    assert launch.instance_type == "m5.xlarge"
    assert types == {"m5.xlarge", "m5.2xlarge", "r5.xlarge", "r5.2xlarge"}


def test_every_pairing_of_the_options_types_and_zones_pays():
    expensive_in_one_zone = offering("m5.xlarge", zone=ZONES[1], usd_per_hour=0.9)
    prices = catalog(*CATALOG.offerings, expensive_in_one_zone)
    (launch,) = plan_for(oversized(), prices).steps[0].launch
    listed = {(option.instance_type, option.zone) for option in launch.options}
    assert listed == set(product(("m5.large", "m5.2xlarge"), ZONES))


def test_spot_options_are_wide_and_leave_out_the_least_reliable_pools():
    spot = families(capacity_type=keys.SPOT, interruption_band=1)
    shaky = offering("t3.large", capacity_type=keys.SPOT, usd_per_hour=0.01, interruption_band=4)
    snapshot = oversized(pool_of(capacity=(keys.SPOT,)), labels=SPOT)
    (launch,) = plan_for(snapshot, catalog(*spot, shaky)).steps[0].launch
    types = {option.instance_type for option in launch.options}
    assert len(types) == 10 and "t3.large" not in types and launch.instance_type == "c5.large"


@pytest.mark.parametrize(("needed", "goes"), [(3, True), (15, False)])
def test_too_few_cheaper_types_for_min_values_names_the_requirement_to_widen(needed, goes):
    pool = pool_of(
        Requirement(keys.INSTANCE_TYPE, "Exists", min_values=needed),
        Requirement(FAMILY, "In", ("m5",)),
        capacity=(keys.SPOT,),
    )
    plan = plan_for(oversized(pool, labels=SPOT), catalog(*families(capacity_type=keys.SPOT)))
    if goes:
        assert len({option.instance_type for option in plan.steps[0].launch[0].options}) == 3
    else:
        (blocker,) = kept(plan, "a").blockers
        assert blocker.code == "min-values" and "15" in blocker.message and "3" in blocker.message
        assert f"Widen the NodePool's requirement on {FAMILY}" in blocker.remedy


def test_an_oversized_node_that_the_pool_pins_names_the_requirement_to_widen():
    pool = pool_of(Requirement(f"{AWS}/instance-size", "In", ("4xlarge",)))
    assert "instance-size" in kept(plan_for(oversized(pool)), "a").blockers[0].remedy


def test_a_custom_label_gets_the_value_that_the_pod_selects():
    pool = pool_of(Requirement("team", "In", ("blue", "red")))
    snapshot = oversized(
        pool, pod_spec=spec(node_selector=(("team", "red"),)), labels={"team": "red"}
    )
    (launch,) = plan_for(snapshot).steps[0].launch
    assert launch.requirements == (Requirement("team", "In", ("red",)),)


@pytest.mark.parametrize(
    "wish",
    [
        Requirement("by-hand", "In", ("yes",)),
        Requirement("by-hand", "NotIn", ("no",)),
        Requirement(f"{AWS}/instance-something-new", "DoesNotExist"),
    ],
)
def test_no_launch_counts_on_a_label_that_cannot_be_known(wish):
    choosy = spec(node_terms=(NodeTerm((wish,)),))
    assert plan_for(oversized(pod_spec=choosy, labels={"by-hand": "yes"})).steps == ()


def test_a_label_seen_on_a_node_of_the_type_is_known():
    bandwidth = f"{AWS}/instance-memory-bandwidth"
    choosy = spec(node_terms=(NodeTerm((Requirement(bandwidth, "Gt", ("1000",)),)),))
    sample = node("b", "m5.xlarge", labels={bandwidth: "1250"}, unschedulable=True)
    plan = plan_for(oversized(sample, pod_spec=choosy, labels={bandwidth: "5000"}), held=["b"])
    assert launched(plan) == ["m5.xlarge"]


def test_observed_allocatable_overrides_the_catalog_and_warns_for_other_types():
    room = {"cpu": 1500, "memory": 8192 * MIB, "pods": 20}
    snapshot = replace(oversized(node("b", "m5.large", allocatable=room)), node_classes={})
    market = instance_types_of(snapshot.nodepools["default"], snapshot, CATALOG)
    expected = {each.offering.instance_type: each.allocatable for each in market.templates}
    assert expected["m5.large"] == room
    assert (expected["m5.xlarge"]["cpu"], expected["m5.xlarge"]["pods"]) == (3500, 20)


def test_without_a_node_class_a_pool_uses_only_zones_that_have_nodes():
    pool = nodepool(requirements=(Requirement(keys.ZONE, "NotIn", ("z-3",)),))
    snapshot = cluster(pool, node("a", zone="z-1"), node("b", zone="z-3"), has_class=False)
    prices = catalog(
        offering(), offering("m5.large", zone="z-2"), offering(arch="arm64", zone="z-4")
    )
    templates = instance_types_of(pool, snapshot, prices).templates
    assert [(it.offering.instance_type, it.offering.zone) for it in templates] == [
        ("m5.xlarge", "z-1")
    ]


def test_kwok_nodes_get_kwoks_labels_and_overhead():
    pool = nodepool(node_class=NodeClassRef(KWOK, "KWOKNodeClass", "default"))
    kind = Offering(instance_type="c-4x-amd64-linux", vcpu=4, memory_mib=8192, usd_per_hour=0.1)
    born, _ = planner.node_for(pool, kind, ZONES[0], "x", cluster(pool))
    traits = [born.labels[f"{KWOK}/instance-{it}"] for it in ("family", "size", "cpu", "memory")]
    assert traits == ["c", "4", "4", "8Gi"]
    assert born.allocatable == {"cpu": 3900, "memory": 8182 * MIB, "pods": 110}


def reservation(available):
    fields = {"capacity_type": keys.RESERVED, "zone": ZONES[0], "reservation_id": "cr-1"}
    return offering("m5.large", available=available, **fields)


def with_reserved(name="default"):
    return pool_of(name=name, capacity=(keys.ON_DEMAND, keys.RESERVED))


def reserved_launches(plan):
    return sum(it.reservation_id == "cr-1" for step in plan.steps for it in step.launch)


@pytest.mark.parametrize("effort", [planner.Effort.QUICK, planner.Effort.DEFAULT])
@pytest.mark.parametrize(("free", "taken", "added"), [(2, 2, 0), (1, 1, 0.096), (0, 0, 0.192)])
def test_free_reserved_slots_are_filled_before_a_paid_node(free, taken, added, effort):
    pods = deployment("web", "aa", pod_spec=spec(1500))
    snapshot = cluster(with_reserved(), node("a", "m5.2xlarge"), pods)
    prices = catalog(*CATALOG.offerings, reservation(free))
    plan = plan_for(snapshot, prices, options={"effort": effort})
    assert reserved_launches(plan) == taken
    assert plan.cost_per_hour.after == pytest.approx(added)


def test_pools_share_a_reservations_slots():
    parts = [with_reserved("blue"), with_reserved("red")]
    for name in ("blue", "red"):
        mine = spec(1500, node_selector=((keys.NODEPOOL, name),))
        parts += [node(name, pool=name), *deployment(name, [name], pod_spec=mine)]
    plan = plan_for(cluster(parts), catalog(*CATALOG.offerings, reservation(1)))
    assert len(plan.removed_nodes) == 2 and reserved_launches(plan) == 1


def test_on_demand_nodes_drain_onto_reserved_ones_which_stay():
    marks = {keys.CAPACITY_TYPE: keys.RESERVED, keys.RESERVATION_ID: "cr-1"}
    nodes = [node(f"r{index}", "m5.large", labels=marks) for index in range(15)]
    nodes += [node(f"o{index}", "m5.large") for index in range(5)]
    pods = deployment("web", [each.name for each in nodes[2:]], pod_spec=spec(900))
    plan = plan_for(
        cluster(with_reserved(), nodes, pods), catalog(*CATALOG.offerings, reservation(0))
    )
    assert sorted(plan.removed_nodes) == [f"o{index}" for index in range(5)]
    assert codes(plan, "r0") == ["reserved"] and kept(plan, "r0").savings_per_hour == 0


def test_a_reservation_of_another_node_class_is_not_used():
    foreign = replace(reservation(5), node_classes=("other",))
    plan = plan_for(oversized(with_reserved()), catalog(*CATALOG.offerings, foreign))
    assert plan.steps and reserved_launches(plan) == 0


def test_a_spot_share_keeps_its_on_demand_pod_on_demand():
    pods = deployment("web", "sd", annotations={keys.SPOT_PERCENTAGE: "50"})
    pool = pool_of(capacity=(keys.ON_DEMAND, keys.SPOT))
    snapshot = cluster(pool, node("s", labels=SPOT), node("d"), pods)
    prices = catalog(offering(), offering(capacity_type=keys.SPOT, usd_per_hour=0.06))
    assert plan_for(snapshot, prices).steps == ()
