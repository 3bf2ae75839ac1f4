"""A spot launch lists three types, unless there are fewer of its size."""

import pytest

from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement
from karpweb.core.planner import Effort
from karpweb.core.policy import SpotStrategy
from tests.builders import ZONES, cluster, deployment, node, nodepool, offering, pod, spec
from tests.planner.support import catalog, codes, plan_for

SPOT = {keys.CAPACITY_TYPE: keys.SPOT}
POOL = nodepool(
    requirements=(
        Requirement(keys.CAPACITY_TYPE, "In", (keys.SPOT,)),
        Requirement(keys.ZONE, "In", ZONES),
    )
)


def spot(instance_type, usd, band=1, **fields):
    fields |= {"capacity_type": keys.SPOT, "interruption_band": band}
    return offering(instance_type, usd_per_hour=usd, **fields)


def oversized(count=1):
    names = [f"n{index}" for index in range(count)]
    nodes = [node(name, "m5.2xlarge", labels=SPOT) for name in names]
    return cluster(POOL, nodes, deployment("web", names, pod_spec=spec(3500)))


def listed(plan):
    launches = (launch for step in plan.steps for launch in step.launch)
    return [{option.instance_type for option in launch.options} for launch in launches]


@pytest.mark.parametrize("strategy", SpotStrategy)
@pytest.mark.parametrize("effort", Effort)
def test_a_node_stays_if_only_two_of_three_like_types_pay(strategy, effort):
    two = spot("m5.2xlarge", 0.2), spot("m5.xlarge", 0.1), spot("m6i.xlarge", 0.11)
    settings = {"spot_strategy": strategy, "options": {"effort": effort}}
    plan = plan_for(oversized(), catalog(*two, spot("m5d.xlarge", 0.21)), **settings)
    assert codes(plan, "n0") == ["spot-breadth"]
    plan = plan_for(oversized(), catalog(*two, spot("m5d.xlarge", 0.19)), **settings)
    assert listed(plan) == [{"m5.xlarge", "m6i.xlarge", "m5d.xlarge"}]


def test_a_pool_of_one_family_still_gets_a_smaller_node():
    prices = catalog(spot("m5.xlarge", 0.1), spot("m5.2xlarge", 0.2), spot("m5.4xlarge", 0.4))
    assert listed(plan_for(oversized(), prices)) == [{"m5.xlarge"}]


def test_one_steady_type_that_pays_does_not_push_three_others_off_the_list():
    shaky = [spot(f"{family}.xlarge", 0.1, band=3) for family in ("m5", "m5a", "m6i")]
    prices = catalog(*shaky, spot("m5.2xlarge", 0.2, band=3), spot("m6a.2xlarge", 0.19, band=0))
    assert listed(plan_for(oversized(), prices)) == [{each.instance_type for each in shaky}]


def test_later_pods_do_not_fill_a_launch_past_what_its_other_types_hold():
    lean = {"memory_mib": 8192, "alloc_memory_mib": 8192}
    prices = catalog(
        spot("m5.4xlarge", 0.4),
        spot("m5.large", 0.05),
        spot("m5.xlarge", 0.1),
        *(spot(f"{family}.xlarge", 0.11, **lean) for family in ("c5", "c6i")),
    )
    nodes = [node("a", "m5.4xlarge", labels=SPOT), node("b", "m5.large", labels=SPOT)]
    pods = [pod("web", "a", spec=spec(3000, 4096)), pod("db", "b", app="db", spec=spec(500, 7000))]
    limited = {"effort": Effort.QUICK}
    plan = plan_for(cluster(POOL, nodes, pods), prices, options=limited, launch_cost_usd=0)
    assert plan.steps and all(len(types) >= 3 for types in listed(plan))
