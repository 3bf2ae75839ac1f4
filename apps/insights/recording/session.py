"""One unbroken stretch of watching a cluster."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from apps.insights.measures import Measure, key_of
from apps.insights.models import Gap, Recording, TrackedWorkload
from apps.insights.packing import Sums
from apps.insights.present import CurrentLevels
from apps.insights.recording.metric_buffer import MetricBuffer
from apps.insights.recording.node_totals import NodeTotals
from apps.insights.recording.nodes import NodeRecorder
from apps.insights.recording.pods import PodRecorder
from apps.insights.recording.replicas import ReplicaRecorder
from apps.insights.recording.savings_recorder import SavingsRecorder
from apps.insights.recording.shares import ShareRecorder
from karpweb.core.model.errors import KarpwebError
from karpweb.core.model.objects import Node, NodeClaim, Pod, Workload
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.pricing import reservations

_CATALOG_SECONDS = 5.0


class RecorderSuperseded(KarpwebError):
    def __init__(self) -> None:
        super().__init__("another observer now records this cluster's history")


class Session:
    """Records observations until the watch breaks. Make and save it inside a transaction."""

    def __init__(
        self,
        cluster: Cluster,
        snapshot: Snapshot,
        recording: Recording | None,
        present: float | None,
    ) -> None:
        self.cluster, self.snapshot = cluster, snapshot
        self.until = now = snapshot.taken_at
        self.has_news = False
        self._writer = uuid.uuid4().hex
        watched_seconds = self._take_over(recording)
        self._catalog, self._catalog_read_at = load_catalog(cluster), now
        self._metrics = MetricBuffer(present)
        self._savings = SavingsRecorder(cluster, self._metrics, watched_seconds)
        self._savings.advance(now, 0)
        self._totals = NodeTotals(snapshot)
        self._replicas = ReplicaRecorder(snapshot, now)
        self._nodes = NodeRecorder(cluster, self._metrics, self._savings, self._catalog)
        self._pods = PodRecorder(cluster, self._metrics, self._savings, self._nodes, self._replicas)
        last_seen = recording.until if recording else None
        self._nodes.resume(snapshot, now, last_seen)
        self._totals.update(snapshot, self._catalog)
        self._reservations = reservations.report(self._catalog, snapshot, now)
        self._shares = ShareRecorder(cluster, snapshot, last_seen)

    def advance(self, snapshot: Snapshot, changes: Sequence[Change]) -> None:
        since, now = self.until, max(snapshot.taken_at, self.until)
        self._metrics.hold(since, now, self._levels(), self._totals.namespace_costs)
        self._savings.advance(now, now - since)
        self._replicas.advance(now)
        self._nodes.advance(snapshot, now)
        if now - self._catalog_read_at >= _CATALOG_SECONDS:
            self._read_catalog(snapshot, now)
        for old, new in changes:
            self._apply(old, new, snapshot, since, now)
        self._pods.decide(snapshot, now)
        self._totals.update(snapshot, self._catalog)
        self._shares.count(snapshot, now)
        self.snapshot, self.until = snapshot, now

    def save(self, *, finally_: bool = False) -> None:
        if finally_:
            self._pods.decide(self.snapshot, self.until, finally_=True)
            self._shares.count(self.snapshot, self.until, finally_=True)
        ours = Recording.objects.filter(cluster=self.cluster, writer=self._writer)
        present = msgspec.json.encode(self._present()).decode()
        watched_seconds = self._savings.watched_seconds
        if not ours.update(until=self.until, watched_seconds=watched_seconds, present=present):
            raise RecorderSuperseded
        workload_ids = self._save_workloads()
        self._replicas.save(workload_ids)
        self._pods.save(workload_ids, self.until)
        self._nodes.save()
        self._shares.save()
        self._savings.save(self.until)
        self._metrics.save(self.cluster, workload_ids)
        self.has_news = False

    def _take_over(self, recording: Recording | None) -> float:
        """Shuts out the recorder before. Returns how long the cluster has been watched in all."""
        if recording is not None and recording.until < self.until:
            Gap.objects.create(cluster=self.cluster, start=recording.until, end=self.until)
        ours = {"until": self.until, "writer": self._writer}
        row, _ = Recording.objects.update_or_create(
            ours, create_defaults=ours | {"since": self.until}, cluster=self.cluster
        )
        return row.watched_seconds

    def _read_catalog(self, snapshot: Snapshot, now: float) -> None:
        catalog, self._catalog_read_at = load_catalog(self.cluster), now
        if catalog is not self._catalog:
            self._catalog = catalog
            self._totals.touch(snapshot.nodes)
            self._nodes.reprice(catalog)
        has_some = bool(catalog.reservations)
        self._reservations = reservations.report(catalog, snapshot, now) if has_some else []

    def _apply(
        self, old: object, new: object, snapshot: Snapshot, since: float, now: float
    ) -> None:
        if isinstance(old, Pod | None) and isinstance(new, Pod | None):
            self._totals.change_pod(old, new)
            self._pods.change_pod(old, new, (self.snapshot, snapshot), now)
        elif isinstance(old, Workload | None) and isinstance(new, Workload | None):
            self._replicas.change(old, new, now)
            self._pods.change_workload(old, new, now)
        elif isinstance(old, NodeClaim | None) and isinstance(new, NodeClaim | None):
            self._nodes.change_claim(old, new, now)
        elif isinstance(old, Node | None) and isinstance(new, Node | None):
            self._totals.touch(node.name for node in (old, new) if node)
            self._nodes.change_node(old, new, since, now)
            self.has_news |= old is None or new is None

    def _levels(self) -> Sums:
        levels = self._totals.levels | self._savings.levels()
        counts = self._replicas.counts.values()
        levels[key_of(Measure.WANTED_REPLICAS)] = sum(wanted for wanted, _ in counts)
        levels[key_of(Measure.READY_REPLICAS)] = sum(ready for _, ready in counts)
        for use in self._reservations:
            levels[key_of(Measure.USED_SLOTS, "", use.reservation_id)] = use.used
            levels[key_of(Measure.IDLE_SLOTS, "", use.reservation_id)] = use.available
            levels[key_of(Measure.IDLE_SLOT_COST, "", use.reservation_id)] = use.idle_usd_per_hour
        return levels

    def _present(self) -> CurrentLevels:
        return CurrentLevels(
            levels=self._levels(),
            namespace_costs=self._totals.namespace_costs,
            nodepools=sorted(self.snapshot.nodepools),
            shares=self._shares.shares,
            reservations=self._reservations,
        )

    def _save_workloads(self) -> dict[str, int]:
        counts = self._replicas.counts
        replicas: dict[str, int | None] = {
            key: counts[key][0] if key in counts else None for key in self._pods.unsaved_workloads()
        }
        seen_at = datetime.fromtimestamp(self.until, UTC)
        rows = TrackedWorkload.objects.bulk_create(
            (
                TrackedWorkload(cluster=self.cluster, key=key, replicas=count, seen_at=seen_at)
                for key, count in (replicas | self._replicas.unsaved_workloads()).items()
            ),
            batch_size=1000,
            update_conflicts=True,
            unique_fields=["cluster", "key"],
            update_fields=["replicas", "seen_at"],
        )
        return {row.key: row.pk for row in rows}
