"""A cluster's pools and nodes as they stand, with their prices and why each node is there."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.policies.services import policies_of
from apps.runs.assessment import load_assessment
from apps.runs.circumstances import current_circumstances
from apps.runs.models import PoolState
from karpweb.core import gates, keys
from karpweb.core.catalog import capacity_type_of
from karpweb.core.gates.holds import consolidates
from karpweb.core.plan import KeptNode, Plan
from karpweb.core.policy import DEFAULT_POLICY
from karpweb.core.snapshot import Snapshot


def describe_pools(cluster: Cluster) -> list[dict[str, Any]]:
    snapshot, catalog = load_snapshot(cluster) or Snapshot(), load_catalog(cluster)
    policies, assessment = policies_of(cluster), load_assessment(cluster)
    circumstances = current_circumstances(cluster, policies, timezone.now().timestamp())
    states = {state.nodepool: state for state in PoolState.objects.filter(cluster=cluster)}
    steps = assessment.potential.steps if assessment else ()
    return [
        {
            "name": name,
            "cluster": cluster.name,
            "observed_at": cluster.observed_at,
            "mode": policies.get(name, DEFAULT_POLICY).mode,
            "karpenter_consolidates": consolidates(pool),
            "nodes": len(snapshot.nodes_in(name)),
            "usd_per_hour": _total(map(catalog.price_of, snapshot.nodes_in(name))),
            "potential_savings_per_hour": assessment
            and _total(step.savings_per_hour for step in steps if step.nodepool == name),
            "blockers": msgspec.to_builtins(
                gates.pool_blockers(name, snapshot, policies, circumstances)
            ),
            "failures_in_a_row": states[name].failures_in_a_row if name in states else 0,
        }
        for name, pool in sorted(snapshot.nodepools.items())
    ]


class NodeDescriber:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.catalog = cluster, load_catalog(cluster)
        self.snapshot = load_snapshot(cluster) or Snapshot()
        assessment = load_assessment(cluster)
        plan = assessment.plan if assessment else Plan()
        self.assessed_at = assessment.made_at if assessment else None
        self.kept = {node.name: node for node in plan.nodes}
        self.removable = set(plan.removed_nodes)

    def describe(self, name: str) -> dict[str, Any]:
        node, pods = self.snapshot.nodes[name], self.snapshot.pods_on(name)
        requested = Counter({"pods": len(pods)})
        for pod in pods:
            requested.update(dict(pod.spec.requests))
        is_assessed = name in self.kept or name in self.removable
        kept = self.kept.get(name, KeptNode(name=name, blockers=()))
        return {
            **msgspec.to_builtins(kept),
            "cluster": self.cluster.name,
            "observed_at": self.cluster.observed_at,
            "nodepool": node.nodepool,
            "instance_type": node.instance_type,
            "capacity_type": capacity_type_of(node),
            "zone": node.zone,
            "ready": node.ready,
            "held": keys.HELD in node.annotations,
            "usd_per_hour": self.catalog.price_of(node),
            "allocatable": node.allocatable,
            "requested": requested,
            "assessed_at": self.assessed_at if is_assessed else None,
            "removable": name in self.removable,
        }


def _total(amounts: Iterable[float | None]) -> float | None:
    known = list(amounts)
    return None if None in known else round(sum(filter(None, known)), 6)
