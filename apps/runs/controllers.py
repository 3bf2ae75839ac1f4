import uuid
from collections.abc import Iterator
from contextlib import suppress

from django.utils import timezone

from apps.clusters.controller import Controller
from apps.runs.models import Run
from karpweb.core import budgets, keys
from karpweb.core.gateway import Observation
from karpweb.core.snapshot import Snapshot

CHECK_SECONDS = 5.0


class LeftoverSweeper(Controller):
    """Has an ended run clean up again if the cluster still bears its marks.

    That happens when the cluster was unreachable at the run's end, or a frozen worker woke later.
    """

    checked_at = 0.0

    def reconcile(self, observation: Observation) -> None:
        snapshot = observation.snapshot
        if snapshot.taken_at - self.checked_at < CHECK_SECONDS:
            return
        self.checked_at = snapshot.taken_at
        ids = set()
        for mark in _marks(snapshot):
            with suppress(ValueError):
                ids.add(uuid.UUID(mark))
        if ids:
            now = timezone.now()
            ended = self.cluster.runs.filter(pk__in=ids, phase=Run.Phase.ENDED)
            ended.update(phase=Run.Phase.CLEANING_UP, due_at=now, progressed_at=now)


def _marks(snapshot: Snapshot) -> Iterator[str]:
    for node in snapshot.nodes.values():
        if not budgets.is_leaving(node, snapshot):
            yield from (taint.value for taint in node.taints if taint.key in keys.OUR_TAINTS)
            if keys.RUN in node.annotations:
                yield node.annotations[keys.RUN]
    for claim in snapshot.claims.values():
        if claim.deleted_at is None and keys.RUN in claim.annotations:
            yield claim.annotations[keys.RUN]
    for workload in snapshot.workloads.values():
        if keys.SURGED in workload.annotations:
            yield workload.annotations[keys.SURGED]
