"""One worker's lease on a run. Its writes fail once another worker has taken the run over."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, Self

from django.db import Error as DatabaseFailure
from django.db import IntegrityError, connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from apps.clusters.services import bounded_transaction, eviction_lock
from apps.policies.services import begin_write, end_write
from apps.runs import breaker
from apps.runs.models import Run
from apps.runs.records import RunRecords
from karpweb.core.disruption.state import Phase, RunState
from karpweb.waits import is_waiting

LEASE = timedelta(seconds=15)
HEARTBEAT_SECONDS = 4.0
# Clocks of different hosts never agree exactly.
EARLY = timedelta(milliseconds=100)
# No lease or delay of a run is longer.
LONGEST_WAIT = timedelta(minutes=1)


class Superseded(Exception):
    """Another worker has the run now."""


def due_runs(now: datetime) -> QuerySet[Run]:
    unleased = Run.objects.exclude(is_waiting("leased_until", now, LONGEST_WAIT))
    return unleased.exclude(is_waiting("due_at", now, LONGEST_WAIT)).exclude(phase=Phase.ENDED)


class LeasedRun:
    """The RunStore of the workers."""

    def __init__(self, row: Run) -> None:
        self.row, self._records = row, RunRecords(row)
        self._write_id = 0

    @classmethod
    def take(cls, run_id: str) -> Self | None:
        """None if the run is not due or is taken, so a repeated message does nothing."""
        now = timezone.now()
        with bounded_transaction():
            due = due_runs(now + EARLY).filter(pk=run_id)
            if not due.update(turn=F("turn") + 1, leased_until=now + LEASE):
                return None
            row = Run.objects.select_related("cluster").get(pk=run_id)
        return cls(row)

    @property
    def state(self) -> RunState:
        return self._records.state

    def reload(self) -> RunState:
        """Drops what has not been saved."""
        self._records = RunRecords(Run.objects.get(pk=self.row.pk))
        return self.state

    def hand_back(self, delay_seconds: float) -> None:
        self._update(leased_until=None, due_at=timezone.now() + timedelta(seconds=delay_seconds))

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Keeps the lease through a long listing or search."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(HEARTBEAT_SECONDS):
                with suppress(DatabaseFailure):
                    ours = self._if_still_ours().exclude(leased_until=None)
                    ours.update(leased_until=timezone.now() + LEASE)
                connection.close()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def save(self, run: RunState) -> None:
        columns = self._records.changed_columns(run)
        if run.phase == Phase.ENDED:
            columns["holds_pool"] = False
        with bounded_transaction():
            self._update(**columns)
            self._records.save_related(run)
            if "finished_at" in columns and not run.dry_run:
                breaker.count_outcome(self.row.cluster, run)

    def cancelled_by(self) -> str:
        return Run.objects.values_list("cancelled_by", flat=True).get(pk=self.row.pk)

    def take_nodepool(self) -> bool:
        row = self.row
        earlier = Q(phase=Phase.QUEUED, dry_run=False, created_at__lt=row.created_at)
        others = Run.objects.filter(cluster=row.cluster, nodepool=row.nodepool).exclude(pk=row.pk)
        if not row.holds_pool and others.filter(earlier | Q(holds_pool=True)).exists():
            return False
        try:
            with bounded_transaction():
                self._update(holds_pool=True)
        except IntegrityError:
            return False
        return True

    def lock(self) -> AbstractContextManager[None]:
        return eviction_lock(self.row.cluster)

    def begin_write(self) -> None:
        self._write_id = begin_write(self.row.cluster, self.row.nodepool)

    def end_write(self) -> None:
        end_write(self._write_id)

    def _update(self, **columns: Any) -> None:
        if not self._if_still_ours().update(**{"leased_until": timezone.now() + LEASE} | columns):
            raise Superseded

    def _if_still_ours(self) -> QuerySet[Run]:
        return Run.objects.filter(pk=self.row.pk, turn=self.row.turn)
