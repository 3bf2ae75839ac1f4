"""Stores a cluster's latest assessment: its plans, and the summary of them that pages read."""

from collections.abc import Callable
from datetime import datetime

import msgspec
from django.db import transaction
from msgspec import Raw

from apps.clusters.blobs import Blobs, packed
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot
from apps.runs.models import Assessment, StoredMoves, StoredPlanSummary
from apps.runs.plan_summary import NodeMoves, PlanSummary, moves_by_node, summarize_plans
from karpweb.core.model.plan import Plan
from karpweb.core.model.snapshot import Snapshot

_NODE_MOVES = msgspec.msgpack.Decoder(NodeMoves)

_summaries = Blobs(StoredPlanSummary, PlanSummary)
_moves = Blobs(StoredMoves, dict[str, Raw])


def store_assessment(
    cluster: Cluster,
    snapshot: Snapshot,
    plans: tuple[Plan, Plan],
    *,
    made_at: datetime,
    inputs: str,
) -> None:
    """Stores the plan for now and the potential one, with their summary."""
    plan, potential = (msgspec.json.encode(each).decode() for each in plans)
    plan_summary, moves = packed(summarize_plans(*plans, snapshot)), packed(moves_by_node(*plans))
    with transaction.atomic():
        Assessment.objects.filter(cluster=cluster).update(
            plan_json=plan, potential_json=potential, made_at=made_at, inputs=inputs
        )
        _summaries.store(cluster, inputs, plan_summary)
        _moves.store(cluster, inputs, moves)


def load_plan_summary(cluster: Cluster) -> tuple[PlanSummary, datetime] | tuple[None, None]:
    """Returns the summary, and the time at which it last held."""
    inputs, made_at = _stamp(cluster)
    if made_at is None:
        return None, None
    if (plan_summary := _summaries.at(cluster, inputs)) is None:
        plan_summary = summarize_plans(*_plans(cluster), load_snapshot(cluster) or Snapshot())
    return plan_summary, made_at


def move_lister(cluster: Cluster) -> Callable[[str], NodeMoves]:
    """Gives where the assessment would put a node's pods."""
    stored = _moves.at(cluster, _stamp(cluster)[0])
    encoded = moves_by_node(*_plans(cluster)) if stored is None else stored
    return lambda name: _NODE_MOVES.decode(encoded[name]) if name in encoded else NodeMoves()


def _stamp(cluster: Cluster) -> tuple[str, datetime | None]:
    rows = Assessment.objects.filter(cluster=cluster)
    return rows.values_list("inputs", "made_at").first() or ("", None)


def _plans(cluster: Cluster) -> tuple[Plan, Plan]:
    """Decodes the whole plans, for when a worker of an earlier release stored no summary."""
    assessment = Assessment.objects.filter(cluster=cluster).exclude(made_at=None).first()
    return (assessment.plan, assessment.potential) if assessment else (Plan(), Plan())
