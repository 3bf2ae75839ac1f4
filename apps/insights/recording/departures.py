"""Why nodes leave, from what Kubernetes, Karpenter and our own runs leave behind."""

from datetime import UTC, datetime
from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.insights.causes import Cause, cause_of_step
from apps.runs.models import Eviction, Run, StepNode
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodeClaim, NodePool
from karpweb.core.pricing.catalog import capacity_type_of

_KARPENTERS_REASONS = {
    "Empty": Cause.CONSOLIDATION,
    "Underutilized": Cause.CONSOLIDATION,
    "Drifted": Cause.DRIFT,
}
_INTERRUPTION_TAINT = "aws-node-termination-handler/spot-itn"
_DELETED_BY_US = (
    StepNode.State.MARKED_FOR_DELETION,
    StepNode.State.DELETING,
    StepNode.State.DELETED,
)
# Karpenter's clock and the API server's may differ a little.
_EXPIRY_SLACK_SECONDS = 30


class RemovalCause(NamedTuple):
    cause: Cause
    run: str = ""


def removal_cause_of(
    cluster: Cluster, node: Node, claim: NodeClaim | None, pool: NodePool | None, now: float
) -> RemovalCause:
    """Finds why a node went, from the node and claim as last seen before their deletion."""
    if claim is not None and claim.disruption_reason in _KARPENTERS_REASONS:
        return RemovalCause(_KARPENTERS_REASONS[claim.disruption_reason])
    if ours := _our_removal(cluster, node, claim):
        return ours
    if claim is not None and claim.expires_at is not None:
        deleted_at = claim.deleted_at or node.deleted_at or now
        if deleted_at >= claim.expires_at - _EXPIRY_SLACK_SECONDS:
            return RemovalCause(Cause.EXPIRY)
    if node.has_taint(_INTERRUPTION_TAINT) or _seems_interrupted(node, pool):
        return RemovalCause(Cause.INTERRUPTION)
    return RemovalCause(Cause.UNKNOWN)


def left_empty(cluster: Cluster, node: Node, claim: NodeClaim | None) -> bool:
    """Whether a node that was consolidated went with no eviction."""
    if claim is not None and claim.disruption_reason:
        return claim.disruption_reason == "Empty"
    since = datetime.fromtimestamp(node.created_at, UTC)
    return not Eviction.objects.filter(run__cluster=cluster, node=node.name, at__gte=since).exists()


def was_launched_ahead(cluster: Cluster, claim: NodeClaim | None) -> bool:
    ahead = StepNode.objects.filter(step__run__cluster=cluster, step__run__cause=Run.Cause.FORECAST)
    return claim is not None and ahead.filter(claim=claim.name).exists()


def _our_removal(cluster: Cluster, node: Node, claim: NodeClaim | None) -> RemovalCause | None:
    if not node.nodepool:
        return None
    removals = StepNode.objects.filter(step__run__cluster=cluster, state__in=_DELETED_BY_US)
    # Node names come round again with their addresses; claims' names do not.
    mine = removals.filter(claim=claim.name) if claim else removals.filter(node=node.name)
    found = mine.values_list("step__spec__reason", "step__run").last()
    return RemovalCause(cause_of_step(found[0]), str(found[1])) if found else None


def _seems_interrupted(node: Node, pool: NodePool | None) -> bool:
    """Karpenter marks no object when it is warned of an interruption; it only deletes the claim.

    So this is a working spot node that went for no reason that we can see: nobody cordoned it,
    and its pool is still there.
    """
    is_working = node.ready and node.is_initialized and not node.unschedulable
    has_pool = pool is not None and pool.deleted_at is None
    return capacity_type_of(node) == keys.SPOT and is_working and has_pool
