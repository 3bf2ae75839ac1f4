"""Questions about spot that the page, the API and the command all ask."""

import time
from collections.abc import Mapping
from typing import Any

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.policies.services import policies_of
from karpweb.core.policy import DEFAULT_POLICY, Mode
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.spot.spot_breadth import NarrowChoice, narrow_choices
from karpweb.core.spot.spot_comparison import Comparison, Demand, compare, parse_fleet, parse_types


def compare_for(catalog: Catalog, fields: Mapping[str, Any]) -> Comparison:
    demand = Demand(
        nodes=fields["nodes"],
        vcpu=fields["vcpu"],
        memory_gib=fields["memory_gib"] or 0.0,
        arch=fields["arch"],
        instance_types=parse_types(fields["instance_types"]),
        priorities=parse_types(fields["priorities"]),
    )
    return compare(catalog, demand, time.time(), parse_fleet(fields["fleet"]))


def narrow_choices_of(cluster: Cluster) -> list[NarrowChoice]:
    """The narrow choices in the pools that Karpenter consolidates, largest saving first."""
    snapshot, policies = load_snapshot(cluster), policies_of(cluster)
    found = narrow_choices(snapshot, load_catalog(cluster)) if snapshot else []
    left = [
        each for each in found if policies.get(each.nodepool, DEFAULT_POLICY).mode != Mode.DRIVE
    ]
    return sorted(left, key=lambda each: -each.savings_per_hour)
