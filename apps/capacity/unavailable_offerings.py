"""Remembers interruptions and failed launches, so that plans keep away from those pools."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from apps.capacity.catalogs import changing_prices
from apps.capacity.models import UnavailableOffering
from apps.clusters.models import Cluster
from apps.runs.models import Run, StepNode
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import NodeClaim
from karpweb.core.model.plan import Launch, Option
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import UnavailableReason
from karpweb.core.scheduling.claims import options_of

# Our clock and Karpenter's may differ on when a node expires.
EXPIRY_SLACK_SECONDS = 60.0


def note_failed_launch(*, run: Run, launch: Launch, **_: Any) -> None:
    """Records every option of a failed launch as unavailable, since EC2 tried them all.

    An on-demand launch often fails over its own pool's settings, and it lists most of the types
    that other pools use. So only its own pool avoids them.
    """
    nodepool = launch.nodepool if launch.capacity_type == keys.ON_DEMAND else ""
    kind = UnavailableReason.FAILED_LAUNCH
    _record(run.cluster, kind, timezone.now(), options_of(launch), nodepool)


def note_interruptions(cluster: Cluster, observation: Observation) -> None:
    """Records spot nodes that went for no known reason. No object marks an interruption."""
    snapshot = observation.snapshot
    lost = [each for each in _deleted_claims(observation) if _is_unexplained(each, snapshot)]
    if not lost:
        return
    ours = StepNode.objects.filter(
        step__run__cluster=cluster, claim__in=[claim.name for claim in lost]
    ).exclude(state__in=(StepNode.State.KEPT, StepNode.State.LOST))
    deleted_by_us = set(ours.values_list("claim", flat=True))
    if interrupted := [claim for claim in lost if claim.name not in deleted_by_us]:
        at = datetime.fromtimestamp(snapshot.taken_at, UTC)
        _record(cluster, UnavailableReason.INTERRUPTION, at, interrupted)


def _deleted_claims(observation: Observation) -> Iterator[NodeClaim]:
    for old, new in observation.changes:
        if isinstance(old, NodeClaim) and old.deleted_at is None:
            if new is None:
                yield old
            elif isinstance(new, NodeClaim) and new.deleted_at is not None:
                yield new


def _is_unexplained(claim: NodeClaim, snapshot: Snapshot) -> bool:
    pool, lifetime = snapshot.nodepools.get(claim.nodepool), claim.expire_after_seconds
    age = snapshot.taken_at - claim.created_at
    return (
        claim.capacity_type == keys.SPOT
        and bool(claim.instance_type)
        and "Initialized" in claim.conditions
        and not claim.disruption_reason
        and not (lifetime and age >= lifetime - EXPIRY_SLACK_SECONDS)
        and pool is not None
        and pool.deleted_at is None
        and pool.replicas is None
    )


def _record(
    cluster: Cluster,
    kind: str,
    at: datetime,
    offerings: Iterable[Option | Launch | NodeClaim],
    nodepool: str = "",
) -> None:
    with changing_prices(cluster):
        UnavailableOffering.objects.bulk_create(
            UnavailableOffering(
                cluster=cluster,
                kind=kind,
                at=at,
                instance_type=each.instance_type,
                zone=each.zone,
                capacity_type=each.capacity_type,
                nodepool=nodepool,
            )
            for each in offerings
        )
