import json
from io import StringIO

import pytest
from django.core.management import call_command
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Requirement
from karpweb.core.policy import HOUR, MINUTE, SpotStrategy
from karpweb.core.pricing import strategies
from karpweb.core.pricing.catalog import Catalog, UnavailableOffering, UnavailableReason
from karpweb.core.spot.spot_breadth import narrow_choices
from karpweb.core.spot.spot_comparison import Demand, compare
from tests.builders import CATALOG, NOW, ZONES, cluster, deployment, node, offering, policy
from tests.capacity.scenes import launches_of, plan_for, pool, spot_node, with_offerings

# Average spot prices in us-east-2, from a published comparison of Auto Scaling strategies.
PUBLISHED = {
    "c4.large": 0.01831, "c5.large": 0.01955, "c5a.large": 0.019, "c5d.large": 0.019,
    "c5n.large": 0.019, "m4.large": 0.01962, "m5.large": 0.02013,
}  # fmt: skip


def spot(instance_type, usd_per_hour, band, **fields):
    rating = {"usd_per_hour": usd_per_hour, "interruption_band": band}
    return offering(instance_type, capacity_type="spot", **rating | fields)


def lost(instance_type, ago_seconds, zone=""):
    kind = UnavailableReason.INTERRUPTION
    return UnavailableOffering(
        kind=kind, at=NOW - ago_seconds, instance_type=instance_type, zone=zone
    )


MARKET = with_offerings(
    CATALOG,
    spot("c4.large", 0.020, 4),
    spot("c5.large", 0.030, 1),
    spot("m4.large", 0.034, 2),
    spot("r5.large", 0.045, 0),
    spot("m5.xlarge", 0.080, 1),
)


def thin(host):
    return cluster(pool("spot", "on-demand"), host, deployment("web", [host.name] * 2))


@pytest.mark.parametrize(
    ("strategy", "types"),
    [
        ("price-capacity-optimized", ["c5.large", "m4.large", "r5.large", "m5.xlarge"]),
        ("capacity-optimized", ["r5.large", "c5.large", "m5.xlarge"]),
        ("capacity-optimized-prioritized", ["m4.large", "r5.large"]),
        ("lowest-price", ["c4.large", "c5.large", "m4.large"]),
    ],
)
def test_the_strategy_shapes_the_list_and_every_entry_saves(strategy, types):
    priorities = ("c4.large", "m4.large", "r5.large")
    settings = {"spot_strategy": SpotStrategy(strategy), "spot_priorities": priorities}
    [launch] = launches_of(plan_for(thin(node("a")), MARKET, **settings))
    assert launch.instance_type == types[0]
    assert list(dict.fromkeys(option.instance_type for option in launch.options)) == types
    assert {option.zone for option in launch.options} == set(ZONES)
    assert all(option.usd_per_hour < 0.192 for option in launch.options)


@pytest.mark.parametrize("strategy", SpotStrategy)
def test_spot_to_spot_never_slides_into_the_least_reliable_pools(strategy):
    [launch] = launches_of(plan_for(thin(spot_node("a")), MARKET, spot_strategy=strategy))
    assert "c4.large" not in {option.instance_type for option in launch.options}


def test_a_pool_that_just_lost_a_node_is_left_alone_for_a_while():
    catalog = replace(MARKET, setbacks=(lost("c5.large", MINUTE, ZONES[0]),))

    def pools(now):
        [launch] = launches_of(plan_for(thin(node("a")), catalog, now))
        return {(option.instance_type, option.zone) for option in launch.options}

    assert ("c5.large", ZONES[0]) not in pools(NOW)
    assert ("c5.large", ZONES[0]) in pools(NOW + 15 * MINUTE)


def test_repeated_failures_double_the_wait_but_nodes_lost_together_do_not():
    def wait(*setbacks):
        return strategies.backoff_ends_at(setbacks, NOW) - NOW

    assert wait(lost("c5.large", 0), lost("c5.large", 0)) == 15 * MINUTE
    assert wait(*(lost("c5.large", hours * HOUR) for hours in range(3))) == HOUR
    assert wait(*(lost("c5.large", hours * HOUR) for hours in range(20))) == 8 * HOUR


def test_interruptions_that_we_saw_outweigh_a_good_published_band():
    seen = tuple(lost("c5.large", (30 + hours) * HOUR) for hours in range(4))
    [launch] = launches_of(plan_for(thin(node("a")), replace(MARKET, setbacks=seen)))
    assert launch.instance_type == "m4.large"


def test_on_demand_is_listed_when_it_undercuts_spot():
    candidates = [spot("c5.large", 0.1, 0), offering("m5.large")]
    assert strategies.shape_options(candidates, policy(), MARKET, NOW) == [offering("m5.large")]


def test_too_few_cheaper_types_for_karpenter_is_explained_with_the_requirement_to_widen():
    families = [f"m{number}" for number in range(1, 21)]
    offerings = [spot(f"{family}.large", 0.03, 1) for family in families]
    catalog = Catalog(offerings=(*offerings, spot("m5.4xlarge", 0.25, 1)))
    family = Requirement("karpenter.k8s.aws/instance-family", "In", tuple(families[:6]))
    host, pods = spot_node("a", "m5.4xlarge"), deployment("web", ["a"] * 2)
    snapshot = cluster(pool("spot", more=[family]), host, pods)
    [choice] = narrow_choices(snapshot, catalog)
    assert (choice.cheaper_types, choice.types_gained) == (6, 14)
    assert choice.requirement.startswith(family.key) and "needs 15" in choice.message
    assert not narrow_choices(cluster(pool("spot"), host, pods), catalog)
    assert plan_for(snapshot, catalog).removed_nodes == ["a"]


def test_the_published_example(tmp_path):
    rows = "".join(f"{name},2,4096,spot,{price}\n" for name, price in PUBLISHED.items())
    path = tmp_path / "us-east-2.csv"
    path.write_text("instance_type,vcpu,memory_mib,capacity_type,usd_per_hour\n" + rows)
    arguments = ["compare_spot", "--catalog", path, "--nodes", "10", "--priorities", "m5.large"]
    arguments += ["--fleet", "c4.large=2,c5n.large=2,c5d.large=3,m4.large=1,c5a.large=2"]
    call_command(*arguments, "-o", "json", stdout=(out := StringIO()))
    fleets = {fleet["strategy"]: fleet for fleet in json.loads(out.getvalue())["fleets"]}
    assert fleets["capacity-optimized-prioritized"]["usd_per_30_days"] == 144.94
    assert fleets["given"]["usd_per_30_days"] == 136.25
    assert fleets["lowest-price"]["usd_per_30_days"] == 131.83
    assert fleets["price-capacity-optimized"]["usd_per_30_days"] == 136.60
    assert fleets["given"]["interruptions_per_30_days"] is None
    call_command(*arguments, stdout=(out := StringIO()))
    assert "144.94" in out.getvalue() and "10 m5.large" in out.getvalue()


def test_the_comparison_weighs_cost_against_interruptions():
    result = compare(MARKET, Demand(nodes=10, vcpu=2), NOW)
    fleets = {fleet.strategy: fleet for fleet in result.fleets}
    assert all(sum(pick.nodes for pick in fleet.picks) == 10 for fleet in result.fleets)
    cheapest, steadiest = fleets["lowest-price"], fleets["capacity-optimized"]
    assert (cheapest.usd_per_30_days, cheapest.interruptions_per_30_days) == (144.0, 2.5)
    assert (steadiest.usd_per_30_days, steadiest.interruptions_per_30_days) == (324.0, 0.25)
    assert fleets["price-capacity-optimized"].largest_pool_share == 0.4
    assert result.on_demand_usd_per_30_days == 691.2


@pytest.mark.parametrize(
    "fields",
    [{"nodes": 0}, {"vcpu": float("nan")}, {"vcpu": 999}, {"priorities": (keys.SPOT,)}],
)
def test_a_bad_demand_names_its_field(fields):
    with pytest.raises(InputError) as caught:
        compare(MARKET, Demand(**{"nodes": 1, "vcpu": 2} | fields), NOW)
    assert caught.value.field in fields
