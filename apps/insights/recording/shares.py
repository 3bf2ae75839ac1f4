"""Records each workload's split between spot and on-demand, whenever it changes."""

import time
from datetime import UTC, datetime

import msgspec

from apps.clusters.models import Cluster
from apps.insights.models import SharePeriod
from apps.insights.present import SpotShare
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.shares import survey

# So that a rollout does not add a row for every pod.
_LEAST_SECONDS = 5.0
# A count reads every pod with a share, so we wait this many times as long before the next.
_BACKOFF_FACTOR = 100


class ShareRecorder:
    def __init__(self, cluster: Cluster, snapshot: Snapshot, last_seen: float | None) -> None:
        self._cluster, self._due_at = cluster, 0.0
        # By workload key.
        self._open: dict[str, tuple[SpotShare, SharePeriod]] = {}
        self._unsaved: list[SharePeriod] = []
        left_open = SharePeriod.objects.filter(cluster=cluster, end=None)
        self._off_since = {row.workload: row.decoded().off_since for row in left_open}
        left_open.update(end=last_seen)
        self.count(snapshot, snapshot.taken_at)

    @property
    def shares(self) -> list[SpotShare]:
        return sorted((share for share, _ in self._open.values()), key=SpotShare.rank)

    def count(self, snapshot: Snapshot, now: float, *, finally_: bool = False) -> None:
        if now < self._due_at and not finally_:
            return
        cpu_before, moment = time.thread_time(), datetime.fromtimestamp(round(now), UTC)
        found = msgspec.convert(survey(snapshot), list[SpotShare], from_attributes=True)
        for share in found:
            if share.drift:
                share.off_since = self._off_since.get(share.workload) or moment
        self._off_since = {share.workload: share.off_since for share in found}
        self._note({share.workload: share for share in found}, now)
        cpu_seconds = time.thread_time() - cpu_before
        self._due_at = now + max(_LEAST_SECONDS, _BACKOFF_FACTOR * cpu_seconds)

    def save(self) -> None:
        ended = [row for row in self._unsaved if row.pk is not None]
        new = [row for row in self._unsaved if row.pk is None]
        SharePeriod.objects.bulk_update(ended, ["end"], batch_size=500)
        SharePeriod.objects.bulk_create(new, batch_size=500)
        self._unsaved.clear()

    def _note(self, found: dict[str, SpotShare], now: float) -> None:
        for key, (share, row) in list(self._open.items()):
            if found.get(key) != share:
                del self._open[key]
                row.end = now
                if row.pk is not None:
                    self._unsaved.append(row)
        for key in found.keys() - self._open.keys():
            text = msgspec.json.encode(found[key]).decode()
            row = SharePeriod(cluster=self._cluster, workload=key, start=now, share=text)
            self._open[key] = found[key], row
            self._unsaved.append(row)
