"""Records each cluster's demand, for replay."""

from collections.abc import Sequence
from statistics import median

from apps.clusters.blobs import packed
from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.replays.models import RecordedStretch
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import NodeClaim, Pod
from karpweb.core.model.snapshot import Change
from karpweb.core.policy import HOUR, MINUTE
from karpweb.simulation.scenarios.recording import Stretch, demand_in

KEYFRAME_SECONDS = 6 * HOUR
# A delay cannot be measured between observations that are further apart than this.
PRECISION_SECONDS = 5.0
# A pod that turns Ready later than this is recovering, not starting.
MAX_START_SECONDS = 15 * MINUTE


class DemandRecorder(Controller):
    """Records demand. It takes its time from observations, so it can be fed a simulated past."""

    save_every_seconds = 10.0
    stretch_seconds = 15 * MINUTE

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._row: RecordedStretch | None = None
        self._stretch = Stretch()
        self._keyframe_at = self._saved_at = 0.0
        self._saved_events = 0
        self._launch_seconds: list[float] = []
        self._pod_start_seconds: list[float] = []

    def reconcile(self, observation: Observation) -> None:
        snapshot, now = observation.snapshot, observation.snapshot.taken_at
        if observation.gap or self._row is None:
            self._begin(now, Stretch(keyframe=snapshot, follows_gap=True))
            return
        self._stretch.demand += demand_in(observation.changes, snapshot)
        if now - self._row.ended_at <= PRECISION_SECONDS:
            self._measure(observation.changes, now)
        self._row.ended_at = now
        if now - self._keyframe_at >= KEYFRAME_SECONDS:
            self._begin(now, Stretch(keyframe=snapshot))
        elif (
            self._stretch.keyframe is not None or now - self._row.started_at >= self.stretch_seconds
        ):
            self._begin(now, Stretch())
        elif now - self._saved_at >= self.save_every_seconds:
            self.flush()

    def flush(self) -> None:
        if (row := self._row) is None:
            return
        if row.pk is None or self._saved_events != len(self._stretch.demand):
            row.data = packed(self._stretch)
        row.launch_seconds = median(self._launch_seconds) if self._launch_seconds else None
        row.pod_start_seconds = median(self._pod_start_seconds) if self._pod_start_seconds else None
        row.save()
        self._saved_at, self._saved_events = row.ended_at, len(self._stretch.demand)

    def _begin(self, now: float, stretch: Stretch) -> None:
        self.flush()
        has_keyframe = stretch.keyframe is not None
        self._keyframe_at = now if has_keyframe else self._keyframe_at
        self._stretch, self._launch_seconds, self._pod_start_seconds = stretch, [], []
        self._row = RecordedStretch(
            cluster=self.cluster, started_at=now, ended_at=now, has_keyframe=has_keyframe
        )
        if has_keyframe:
            self.flush()

    def _measure(self, changes: Sequence[Change], now: float) -> None:
        for old, new in changes:
            if isinstance(old, Pod) and isinstance(new, Pod):
                since = now - (new.started_at or 0.0)
                if new.ready and not old.ready and 0 <= since <= MAX_START_SECONDS:
                    self._pod_start_seconds.append(since)
            elif (
                isinstance(old, NodeClaim)
                and isinstance(new, NodeClaim)
                and "Initialized" in new.conditions - old.conditions
            ):
                self._launch_seconds.append(max(0.0, now - new.created_at))
