"""A cluster's latest assessment in the database: its plans, and the findings drawn from them."""

from collections.abc import Callable
from datetime import datetime

import msgspec
from django.db import transaction
from msgspec import Raw

from apps.clusters.blobs import Blobs, packed
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot
from apps.runs.findings import Findings, NodeMoves, findings_of, moves_by_node
from apps.runs.models import Assessment, StoredFindings, StoredMoves
from karpweb.core.plan import Plan
from karpweb.core.snapshot import Snapshot

_NODE_MOVES = msgspec.msgpack.Decoder(NodeMoves)

_findings = Blobs(StoredFindings, Findings)
_moves = Blobs(StoredMoves, dict[str, Raw])


def store_assessment(
    cluster: Cluster,
    snapshot: Snapshot,
    plans: tuple[Plan, Plan],
    *,
    made_at: datetime,
    inputs: str,
) -> None:
    """`plans` are the one for now and the potential one."""
    plan, potential = (msgspec.json.encode(each).decode() for each in plans)
    findings, moves = packed(findings_of(*plans, snapshot)), packed(moves_by_node(*plans))
    with transaction.atomic():
        Assessment.objects.filter(cluster=cluster).update(
            plan_json=plan, potential_json=potential, made_at=made_at, inputs=inputs
        )
        _findings.store(cluster, inputs, findings)
        _moves.store(cluster, inputs, moves)


def load_findings(cluster: Cluster) -> tuple[Findings, datetime] | tuple[None, None]:
    """With the time at which they last held."""
    inputs, made_at = _stamp(cluster)
    if made_at is None:
        return None, None
    if (findings := _findings.at(cluster, inputs)) is None:
        findings = findings_of(*_plans(cluster), load_snapshot(cluster) or Snapshot())
    return findings, made_at


def move_lister(cluster: Cluster) -> Callable[[str], NodeMoves]:
    """Gives where the assessment would put a node's pods."""
    stored = _moves.at(cluster, _stamp(cluster)[0])
    encoded = moves_by_node(*_plans(cluster)) if stored is None else stored
    return lambda name: _NODE_MOVES.decode(encoded[name]) if name in encoded else NodeMoves()


def _stamp(cluster: Cluster) -> tuple[str, datetime | None]:
    rows = Assessment.objects.filter(cluster=cluster)
    return rows.values_list("inputs", "made_at").first() or ("", None)


def _plans(cluster: Cluster) -> tuple[Plan, Plan]:
    """The slow way, for when a worker of an earlier release stored the plans alone."""
    assessment = Assessment.objects.filter(cluster=cluster).exclude(made_at=None).first()
    return (assessment.plan, assessment.potential) if assessment else (Plan(), Plan())
