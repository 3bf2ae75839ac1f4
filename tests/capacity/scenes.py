"""Clusters with spot shares, and catalogs with spot prices and reservations."""

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement
from karpweb.core.planner.decide import decide
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import shares
from tests import builders
from tests.builders import NOW, SIZES, ZONES, node, offering

SPOT_OFFERINGS = tuple(
    offering(f"m5.{size}", capacity_type="spot", usd_per_hour=vcpu * 0.016, interruption_band=1)
    for size, vcpu in SIZES.items()
)
MIXED_CATALOG = Catalog(offerings=builders.CATALOG.offerings + SPOT_OFFERINGS)


def pool(*capacity_types, name="default", more=(), **fields):
    requirements = (
        Requirement(keys.CAPACITY_TYPE, "In", capacity_types),
        Requirement(keys.ZONE, "In", ZONES),
        *more,
    )
    return builders.nodepool(name, requirements=requirements, **fields)


def spot_node(name, instance_type="m5.xlarge", **fields):
    return node(name, instance_type, labels={keys.CAPACITY_TYPE: "spot"}, **fields)


def reserved_node(name, instance_type="m5.large", reservation_id="cr-1", **fields):
    labels = {keys.CAPACITY_TYPE: "reserved", keys.RESERVATION_ID: reservation_id}
    return node(name, instance_type, labels=labels, **fields)


def reservation(available, instance_type="m5.large", reservation_id="cr-1", **fields):
    place = {"capacity_type": "reserved", "zone": ZONES[0], "reservation_id": reservation_id}
    return offering(instance_type, available=available, **place | fields)


def with_offerings(catalog, *more):
    return replace(catalog, offerings=catalog.offerings + more)


def shared_deployment(app, hosts, percentage=90, *, steered=True, ranked=True, **fields):
    """Hosts named spot-* are spot. `steered` may be a list of what the webhook chose."""
    annotations = {keys.SPOT_PERCENTAGE: str(percentage)} | fields.pop("annotations", {})
    deployment, replica_set, *pods = builders.deployment(
        app, hosts, annotations=annotations, **fields
    )
    for index, pod in enumerate(pods):
        side = "spot" if pod.node_name.startswith("spot") else "on-demand"
        stamps = {shares.SLOT: str(index)} if ranked else {}
        if steered:
            stamps[shares.STEERED] = side if steered is True else steered[index]
            pod = replace(pod, spec=shares.steered_spec(pod.spec, side, was_steered=False))
        pods[index] = replace(pod, annotations=annotations | stamps)
    return [deployment, replica_set, *pods]


def plan_for(snapshot, catalog, now=NOW, **policy):
    policies = dict.fromkeys(snapshot.nodepools, builders.policy(**policy))
    return decide(snapshot, catalog, policies, PlanInputs(now=now))


def launches_of(plan):
    return [launch for step in plan.steps for launch in step.launch]
