"""Turns a cluster's observations into its history."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.clusters.services import bounded_transaction
from apps.insights.models import Recording
from apps.insights.recording.session import Session
from karpweb.core.model.gateway import Observation
from karpweb.core.model.snapshot import Snapshot

SAVE_SECONDS = 10.0
# When nodes come or go, someone may be watching the charts.
SAVE_NEWS_SECONDS = 2.0
# A break this short, as when a watch has to list again, is bridged by comparing snapshots.
BRIDGED_SECONDS = 30.0


class HistoryController(Controller):
    """Records history. Its clock is that of the observations, so it can take a simulated week.

    It saves every few seconds of real time. What a crash loses becomes a gap.
    """

    def __init__(self, cluster: Cluster, *, present: float | None = None) -> None:
        """When it is fed the past, give `present` to skip detail that would be pruned at once."""
        super().__init__(cluster)
        self._present, self._is_flushed = present, True
        self._session: Session | None = None
        self._saved_at = 0.0

    def reconcile(self, observation: Observation) -> None:
        snapshot, changes, gap = observation
        self._is_flushed = False
        if gap and self._session and snapshot.taken_at - self._session.until > BRIDGED_SECONDS:
            self.flush()
            self._session = None
        with self._starting_afresh_on_failure():
            if self._session is None:
                self._begin(snapshot)
                return
            if gap:
                changes = snapshot.changes_since(self._session.snapshot)
            self._session.advance(snapshot, changes)
            interval = SAVE_NEWS_SECONDS if self._session.has_news else SAVE_SECONDS
            if time.monotonic() - self._saved_at >= interval:
                self._save(self._session)

    def on_disconnect(self, cause: str) -> None:
        if not self._is_flushed:
            self._is_flushed = True
            self.flush()

    def flush(self) -> None:
        """Save everything seen so far."""
        if self._session is not None:
            with self._starting_afresh_on_failure():
                self._save(self._session, finally_=True)

    def _begin(self, snapshot: Snapshot) -> None:
        with bounded_transaction():
            recording = Recording.objects.select_for_update().filter(cluster=self.cluster).first()
            # If this clock is behind the last recorder's, we wait rather than count time twice.
            if recording is None or recording.until <= snapshot.taken_at:
                self._session = Session(self.cluster, snapshot, recording, self._present)
                self._save(self._session)

    def _save(self, session: Session, *, finally_: bool = False) -> None:
        with bounded_transaction():
            session.save(finally_=finally_)
        self._saved_at = time.monotonic()

    @contextmanager
    def _starting_afresh_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._session = None
            raise
