"""The inventory's pools and nodes as REST gives them."""

from collections.abc import Iterable
from typing import Any

from django.utils import timezone
from msgspec.structs import asdict

from apps.clusters.models import Cluster
from apps.policies.services import policies_of
from apps.runs.assessment_store import move_lister
from apps.runs.inventory import Inventory, KnownCost, load_inventory
from apps.runs.models import PoolState
from apps.runs.plan_inputs import pool_plan_inputs
from apps.runs.plan_summary import Standing
from karpweb.core import eligibility
from karpweb.core.disruption.holds import consolidates
from karpweb.core.model.objects import Node
from karpweb.core.model.plan import KeptNode
from karpweb.core.policy import DEFAULT_POLICY


def describe_pools(cluster: Cluster) -> list[dict[str, Any]]:
    inventory, policies = load_inventory(cluster), policies_of(cluster)
    if inventory is None:
        return []
    plan_inputs = pool_plan_inputs(cluster, policies, timezone.now().timestamp())
    states = {state.nodepool: state for state in PoolState.objects.filter(cluster=cluster)}
    pools = []
    for name, pool in sorted(inventory.machines.nodepools.items()):
        rows, potential = inventory.rows_in(name), inventory.still_to_save(name)
        blockers = eligibility.pool_blockers(name, inventory.machines, policies, plan_inputs)
        pools.append(
            {
                "name": name,
                "cluster": cluster.name,
                "observed_at": cluster.observed_at,
                "mode": policies.get(name, DEFAULT_POLICY).mode,
                "karpenter_consolidates": consolidates(pool),
                "nodes": len(rows),
                "usd_per_hour": _rounded(KnownCost.of(rows).per_hour),
                "potential_savings_per_hour": potential and _rounded(potential.savings_per_hour),
                "assessed_at": inventory.assessed_at,
                "blockers": blockers,
                "failures_in_a_row": states[name].failures_in_a_row if name in states else 0,
            }
        )
    return pools


def describe_nodes(
    cluster: Cluster, inventory: Inventory, nodes: Iterable[Node]
) -> list[dict[str, Any]]:
    moves_of = move_lister(cluster)
    return [
        {
            **asdict(row.assessment.now or KeptNode(name=row.node.name, blockers=())),
            "moves": moves_of(row.node.name).once_cleared,
            "cluster": cluster.name,
            "observed_at": cluster.observed_at,
            "nodepool": row.node.nodepool,
            "instance_type": row.node.instance_type,
            "capacity_type": row.capacity_type,
            "zone": row.node.zone,
            "ready": row.node.ready,
            "held": row.is_held,
            "usd_per_hour": row.usd_per_hour,
            "allocatable": row.node.allocatable,
            "requested": {"pods": row.load.pods, **row.load.requested},
            "assessed_at": inventory.assessed_at if row.is_assessed else None,
            "removable": row.assessment.standing == Standing.REMOVABLE,
        }
        for row in map(inventory.row_of, nodes)
    ]


def _rounded(usd: float | None) -> float | None:
    return None if usd is None else round(usd, 6)
