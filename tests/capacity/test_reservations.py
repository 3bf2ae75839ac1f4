import pytest

from karpweb.core.policy import HOUR, MINUTE
from karpweb.core.pricing import reservations
from karpweb.core.pricing.catalog import Discount
from karpweb.core.pricing.discounts import apply_discounts, commitment_uses
from tests.builders import CATALOG, NOW, cluster, deployment, node, spec
from tests.capacity.scenes import (
    MIXED_CATALOG,
    launches_of,
    plan_for,
    pool,
    reservation,
    reserved_node,
    spot_node,
    with_offerings,
)

RESERVING = pool("reserved", "on-demand")
# Two of these fill an m5.xlarge, and one an m5.large.
BIG = spec(cpu=1800)


def oversized():
    return cluster(RESERVING, node("a", "m5.2xlarge"), deployment("web", ["a"] * 2, pod_spec=BIG))


def reserved_launches(plan):
    return [each for each in launches_of(plan) if each.capacity_type == "reserved"]


def test_two_free_reserved_nodes_are_taken_rather_than_one_larger_paid_one():
    plan = plan_for(oversized(), with_offerings(CATALOG, reservation(2)))
    launches = [(each.instance_type, each.reservation_id) for each in launches_of(plan)]
    assert launches == [("m5.large", "cr-1")] * 2
    assert plan.savings_per_hour == pytest.approx(0.384)


def test_with_one_free_slot_two_are_never_launched():
    plan = plan_for(oversized(), with_offerings(CATALOG, reservation(1)))
    assert len(reserved_launches(plan)) == 1
    assert plan.savings_per_hour == pytest.approx(0.384 - 0.096)


def test_pools_share_the_slots():
    parts = [
        [
            pool("reserved", "on-demand", name=name),
            node(name, pool=name),
            *deployment(name, [name], pod_spec=BIG),
        ]
        for name in ("x", "y", "z")
    ]
    plan = plan_for(cluster(*parts), with_offerings(CATALOG, reservation(1)))
    assert len(reserved_launches(plan)) == 1


def test_on_demand_nodes_are_drained_before_reserved_ones():
    nodes = [reserved_node(f"r{n}") for n in range(15)] + [
        node(f"o{n}", "m5.large") for n in range(5)
    ]
    hosts = [each.name for each in nodes[5:]]
    snapshot = cluster(RESERVING, nodes, deployment("web", hosts, pod_spec=BIG))
    plan = plan_for(snapshot, with_offerings(CATALOG, reservation(0)))
    assert sorted(plan.removed_nodes) == [f"o{n}" for n in range(5)]
    assert not launches_of(plan)


def test_freeing_a_reserved_node_saves_nothing_so_no_pod_moves_for_it():
    nodes = [reserved_node("r0"), reserved_node("r1")]
    snapshot = cluster(RESERVING, nodes, deployment("web", ["r0", "r1"]))
    assert not plan_for(snapshot, with_offerings(CATALOG, reservation(0))).steps


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"ends_at": NOW - 1}, "ended"),
        ({"ends_at": NOW + 30 * MINUTE}, "expiring"),
        ({"ends_at": NOW + 1.5 * HOUR, "capacity_block": True}, "expiring"),
        ({"node_classes": ()}, "unselected"),
        ({"node_classes": ("other",)}, "active"),
    ],
)
def test_a_reservation_that_cannot_serve_is_not_planned(fields, state):
    catalog = with_offerings(CATALOG, reservation(2, **fields))
    assert not reserved_launches(plan_for(oversized(), catalog))
    assert reservations.report(catalog, oversized(), NOW)[0].state == state


def test_free_slots_follow_the_nodes_between_refreshes():
    catalog = with_offerings(CATALOG, reservation(2, total=5))

    def use(nodes):
        snapshot = cluster([reserved_node(f"r{n}") for n in range(nodes)])
        recounted = reservations.recount(catalog, {"cr-1": 1}, snapshot)
        [each] = reservations.report(recounted, snapshot, NOW)
        return each.used, each.available, round(each.idle_usd_per_hour, 3)

    assert [use(n) for n in (0, 1, 3, 4)] == [(0, 3, 0.288), (1, 2, 0.192), (3, 0, 0), (4, 0, 0)]


def test_a_family_discount_comes_before_the_accounts_and_spot_gets_none():
    discounts = [Discount(percent=10), Discount(percent=50, family="m5")]
    catalog = apply_discounts(MIXED_CATALOG, discounts, None)
    assert catalog.price_of(node("a")) == 0.096
    assert catalog.price_of(spot_node("a")) == 0.064


def on_spot(*names):
    return [
        [
            pool("spot", "on-demand", name=name),
            spot_node(name, pool=name),
            *deployment(name, [name], pod_spec=spec(cpu=3600)),
        ]
        for name in names
    ]


def test_a_savings_plan_that_undercuts_spot_decides():
    snapshot = cluster(*on_spot("x"))
    assert not plan_for(snapshot, MIXED_CATALOG).steps
    catalog = apply_discounts(MIXED_CATALOG, [Discount(percent=75)], snapshot)
    [launch] = launches_of(plan_for(snapshot, catalog))
    assert (launch.capacity_type, launch.usd_per_hour) == ("on-demand", 0.048)


def test_pools_share_one_commitment():
    commitment = [Discount(percent=75, commitment_usd_per_hour=0.1)]
    snapshot = cluster(*on_spot("x", "y", "z"))
    plan = plan_for(snapshot, apply_discounts(MIXED_CATALOG, commitment, snapshot))
    assert 0 < sum(each.usd_per_hour for each in launches_of(plan)) <= 0.1
    assert "commitment" in {blocker.code for kept in plan.nodes for blocker in kept.blockers}
    assert plan.cost_per_hour.after == pytest.approx(0.192 - plan.savings_per_hour)


def test_a_commitment_that_is_used_up_discounts_nothing_more():
    snapshot = cluster([node(name, pool=name) for name in "xyz"])
    commitment = [Discount(percent=75, commitment_usd_per_hour=0.1)]
    catalog = apply_discounts(CATALOG, commitment, snapshot)
    [line] = commitment_uses(catalog, snapshot)
    assert line.used_usd_per_hour == pytest.approx(0.144) and line.is_overdrawn
    assert catalog.saving_of(node("x")) == 0.192
