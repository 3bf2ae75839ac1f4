"""Pods that start, and pods that are taken off their nodes, each with its cause."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from apps.clusters.models import Cluster
from apps.insights.causes import OWN_DOING, Cause, cause_of_step
from apps.insights.measures import DAY, MINUTE, Measure
from apps.insights.models import Disruption
from apps.insights.recording.departures import RemovalCause
from apps.insights.recording.metric_buffer import MetricBuffer
from apps.insights.recording.nodes import NodeRecorder, TrackedNode
from apps.insights.recording.replicas import ReplicaRecorder, is_followed
from apps.insights.recording.savings_recorder import SavingsRecorder
from apps.runs.models import Eviction
from karpweb.core.model.objects import Pod, Workload
from karpweb.core.model.snapshot import Snapshot

# Watches are not in step, so a pod's deletion may reach us before its cause does.
_PATIENCE_SECONDS = 5.0
# How long a fall in replicas, or a rollout, explains the deletions that follow it.
_SCALING_SECONDS = 10 * MINUTE
_ROLLOUT_SECONDS = MINUTE
# A CronJob names each Job after the minute for which it was scheduled.
_SCHEDULED_JOB = re.compile(r"([^/]+)/Job/(.+)-[0-9]{8}")
_QUERY_BATCH = 500


@dataclass(slots=True)
class _Departure:
    pod: Pod
    workload: str
    at: float
    seen_at: float
    host: TrackedNode | None


class PodRecorder:
    """Counts pod starts, and finds the cause of each pod's removal."""

    def __init__(
        self,
        cluster: Cluster,
        metrics: MetricBuffer,
        savings: SavingsRecorder,
        nodes: NodeRecorder,
        replicas: ReplicaRecorder,
    ) -> None:
        self._cluster, self._metrics, self._savings = cluster, metrics, savings
        self._nodes, self._replicas = nodes, replicas
        self._undecided: list[_Departure] = []
        self._unsaved: list[tuple[str, Disruption]] = []
        # By workload key: how many deletions scaling still explains, and until when.
        self._scaled_down: dict[str, tuple[int, float]] = {}
        self._rolling_until: dict[str, float] = {}

    def change_workload(self, old: Workload | None, new: Workload | None, now: float) -> None:
        if old is None or old.kind == "DaemonSet":
            return
        wanted = new.replicas if new and new.deleted_at is None else 0
        was_wanted = old.replicas if old.deleted_at is None else 0
        if wanted < was_wanted:
            owed, until = self._scaled_down.get(old.key, (0, now))
            # Deleting it in mid-rollout also takes the surge.
            fall = was_wanted - wanted if wanted else max(was_wanted, old.current_replicas)
            self._scaled_down[old.key] = (owed if until > now else 0) + fall, now + _SCALING_SECONDS
        if not is_followed(old):
            return
        # For a moment after any edit a workload looks as if it were rolling out.
        if new is not None and new.rolling_out and wanted == was_wanted:
            self._rolling_until[old.key] = math.inf
        elif self._rolling_until.get(old.key) == math.inf or (
            new is not None and _revision(new) != _revision(old)
        ):
            self._rolling_until[old.key] = now + _ROLLOUT_SECONDS

    def change_pod(
        self, old: Pod | None, new: Pod | None, snapshots: tuple[Snapshot, Snapshot], now: float
    ) -> None:
        earlier, snapshot = snapshots
        if old is not None and new is not None and old.uid != new.uid:
            self.change_pod(old, None, snapshots, now)
            old = None
        pod = new or old
        if pod is None or pod.is_node_bound:
            return
        if new is not None and new.node_name and not (old and old.node_name):
            host = self._nodes.find(new.node_name)
            at = min(max(new.started_at or now, earlier.taken_at), now)
            self._metrics.count(at, Measure.POD_STARTS, host.life.nodepool if host else "")
            self._replicas.count_start(snapshot.workload_key(new), now)
        if old is not None and old.needs_moving and (new is None or _has_left(new)):
            known_to = snapshot if snapshot.workload_of(pod) else earlier
            workload = _SCHEDULED_JOB.sub(r"\1/CronJob/\2", known_to.workload_key(pod))
            host = self._nodes.find(pod.node_name)
            # A deletion timestamp lies a grace period ahead, but not once the pod has gone.
            asked_at = (pod.deleted_at or now) - pod.spec.grace_seconds
            at = asked_at if pod.deleted_at and earlier.taken_at < asked_at <= now else now
            self._undecided.append(_Departure(pod, workload, at, now, host))

    def decide(self, snapshot: Snapshot, now: float, *, finally_: bool = False) -> None:
        if not self._undecided:
            return
        departures, self._undecided = self._undecided, []
        ours = self._our_evictions([each for each in departures if each.seen_at == now])
        for departure in departures:
            is_overdue = now - departure.seen_at > _PATIENCE_SECONDS
            verdict = None if is_overdue else self._judge(departure, ours, snapshot)
            if verdict is None and not (is_overdue or finally_):
                self._undecided.append(departure)
            elif verdict or departure.pod.disruption_reason or self._is_followed(departure):
                # Without any of these it is a task that its own controller has cleared away.
                self._record(departure, verdict or RemovalCause(Cause.UNKNOWN))

    def unsaved_workloads(self) -> set[str]:
        return {workload for workload, _ in self._unsaved}

    def save(self, workload_ids: Mapping[str, int], now: float) -> None:
        for workload, row in self._unsaved:
            row.workload_id = workload_ids[workload]
        Disruption.objects.bulk_create((row for _, row in self._unsaved), batch_size=1000)
        self._unsaved.clear()
        self._scaled_down = {k: v for k, v in self._scaled_down.items() if v[1] > now}
        self._rolling_until = {k: v for k, v in self._rolling_until.items() if v > now}

    def _is_followed(self, departure: _Departure) -> bool:
        return departure.workload in self._replicas.counts

    def _our_evictions(self, departures: list[_Departure]) -> dict[str, RemovalCause]:
        """By the uid of each pod that we evicted."""
        uids = [each.pod.uid for each in departures if each.pod.uid and each.host]
        if not uids:
            return {}
        since = datetime.fromtimestamp(departures[0].seen_at, UTC) - timedelta(seconds=DAY)
        # With the cluster in the query, SQLite looks for each uid in every run that it ever had.
        recent = Eviction.objects.filter(at__gte=since).order_by()
        return {
            uid: RemovalCause(cause_of_step(reason), str(run))
            for offset in range(0, len(uids), _QUERY_BATCH)
            for uid, run, cluster, reason in recent.filter(
                pod_uid__in=uids[offset : offset + _QUERY_BATCH]
            ).values_list("pod_uid", "run", "run__cluster", "step__spec__reason")
            if cluster == self._cluster.pk
        }

    def _judge(
        self, departure: _Departure, ours: Mapping[str, RemovalCause], snapshot: Snapshot
    ) -> RemovalCause | None:
        pod, host = departure.pod, departure.host
        if pod.uid in ours:
            return ours[pod.uid]
        if not pod.disruption_reason and (cause := self._own_doing(departure, snapshot)):
            return RemovalCause(cause)
        return host.verdict if host else None

    def _own_doing(self, departure: _Departure, snapshot: Snapshot) -> Cause | None:
        key, pod, seen_at = departure.workload, departure.pod, departure.seen_at
        parent = f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}" if pod.owner else key
        # A Deployment shrinks a ReplicaSet without shrinking itself only to replace its pods.
        is_replaced = parent != key and self._spend(parent, seen_at)
        if self._spend(key, seen_at):
            return Cause.SCALING
        workload = snapshot.workloads.get(key)
        is_rolling = self._rolling_until.get(key, 0.0) > seen_at or (
            workload and workload.rolling_out
        )
        return Cause.ROLLOUT if is_replaced or is_rolling else None

    def _spend(self, key: str, at: float) -> bool:
        """Whether a fall in this workload's replicas has a deletion left to explain."""
        owed, until = self._scaled_down.get(key, (0, 0.0))
        if not owed or until <= at:
            return False
        self._scaled_down[key] = owed - 1, at + _SCALING_SECONDS
        return True

    def _record(self, departure: _Departure, verdict: RemovalCause) -> None:
        pod, at = departure.pod, departure.at
        if not pod.node_name:
            return
        pool = departure.host.life.nodepool if departure.host else ""
        self._metrics.count(at, Measure.POD_REMOVALS, pool, verdict.cause)
        if verdict.cause not in OWN_DOING:
            self._metrics.count_eviction(at, departure.workload, pool)
        if verdict.run:
            self._savings.open(verdict.run, pool, at)
        row = Disruption(
            cluster_id=self._cluster.pk,
            at=datetime.fromtimestamp(at, UTC),
            pod=pod.name,
            node=pod.node_name,
            nodepool=pool,
            cause=verdict.cause,
            reason=pod.disruption_reason[:64],
            run=verdict.run,
        )
        self._unsaved.append((departure.workload, row))


def _has_left(pod: Pod) -> bool:
    """Whether the pod was disrupted. Ending by itself does not count; a kubelet eviction does."""
    return pod.deleted_at is not None or (pod.is_finished and bool(pod.disruption_reason))


def _revision(workload: Workload) -> object:
    revisions = [value for key, value in workload.annotations.items() if key.endswith("/revision")]
    return revisions, workload.template, workload.template_labels
