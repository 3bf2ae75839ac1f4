"""What has happened lately: arrivals and departures by pool, evictions, rollouts and peaks."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.eligibility.inputs import Activity, PoolActivity
from karpweb.core.model.objects import Node, Pod, Workload
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import DAY, DEFAULT_POLICY, Policies
from karpweb.core.policy.windows import counting_since

EVICTED = "EvictionByEvictionAPI"
_FORGET_EVERY_SECONDS = 600.0


class TimerHistory(Struct, kw_only=True, omit_defaults=True):
    """What the timers hand to other processes, and to themselves after a restart.

    Stored with these field names: add fields with defaults and rename none.
    """

    observed_at: float
    activity: Activity
    # By pool: when its nodes recently left.
    removals: dict[str, list[float]] = {}


class PoolTracker:
    """Tracks one pool's demand, its peak, and its recent arrivals and departures."""

    def __init__(self, past: PoolActivity | None = None, removals: Iterable[float] = ()) -> None:
        self.events = replace(past or PoolActivity(), peak_demand={})
        self.removals = list(removals)
        self.demand: dict[str, int] = defaultdict(int)
        self.peak: dict[str, float] = dict(past.peak_demand) if past else {}

    def count(self, pod: Pod, sign: int) -> None:
        for resource, amount in pod.spec.requests:
            total = self.demand[resource] = self.demand[resource] + sign * amount
            if total > self.peak.get(resource, 0):
                self.peak[resource] = total

    def note_removal(self, moment: float) -> None:
        """Counts a node from when its deletion begins, or a second run would start meanwhile."""
        self.events.node_removed_at = moment
        self.removals.append(moment)

    def decay(self, seconds: float, half_life_seconds: float) -> None:
        """Lowers the peak towards demand, by half of the difference in each half-life."""
        kept = 0.5 ** (seconds / half_life_seconds) if half_life_seconds else 0.0
        for resource, peak in self.peak.items():
            demand = self.demand[resource]
            self.peak[resource] = demand + (peak - demand) * kept


class ActivityTracker:
    """Keeps what the delays, daily limits, rollout waits and spare capacity depend on."""

    def __init__(self, history: TimerHistory | None) -> None:
        past = history or TimerHistory(observed_at=0.0, activity=Activity())
        self.pools: dict[str, PoolTracker] = defaultdict(PoolTracker)
        for name, events in past.activity.pools.items():
            self.pools[name] = PoolTracker(events, past.removals.get(name, ()))
        self.evictions = {key: list(times) for key, times in past.activity.evictions.items()}
        self.rollouts = dict(past.activity.rollout_progressed_at)
        self.now = past.observed_at
        self._policies: Policies = {}
        self._pool_of_node: dict[str, str] = {}
        self._leaving: set[str] = set()
        self._counted: dict[str, tuple[PoolTracker, Pod]] = {}
        self._forgot_at = 0.0

    def restart(self, snapshot: Snapshot, policies: Policies, now: float) -> None:
        """Starts again from a snapshot after a gap, when the objects' own times are all we have."""
        self.now = self.now or now
        for name in self._pool_of_node.keys() - snapshot.nodes.keys():
            self._note_departure(name, now)
        self._counted.clear()
        for pool in self.pools.values():
            pool.demand.clear()
        if not self._pool_of_node:
            # The process before us has counted these.
            self._leaving = {n.name for n in snapshot.nodes.values() if n.deleted_at is not None}
        for node in snapshot.nodes.values():
            self._note_node(node, min(node.created_at, now))
        for pod in snapshot.pods.values():
            self._note_pod(pod.key, pod, min(pod.started_at or pod.created_at, now))
        self.rollouts = {
            key: self.rollouts.get(key) or each.progressed_at or now
            for key, each in snapshot.workloads.items()
            if each.rolling_out
        }
        self.advance(snapshot, policies, now)

    def advance(self, snapshot: Snapshot, policies: Policies, now: float) -> None:
        for name, pool in self.pools.items():
            half_life_seconds = policies.get(name, DEFAULT_POLICY).spare_capacity_half_life_seconds
            pool.decay(max(0.0, now - self.now), half_life_seconds)
        self.now, self._policies = now, policies
        if now >= self._forgot_at + _FORGET_EVERY_SECONDS:
            self._forget(snapshot)

    def note(self, changes: Iterable[Change], snapshot: Snapshot) -> None:
        for old, new in changes:
            if isinstance(subject := new or old, Pod):
                self._note_pod(subject.key, subject if new else None, self.now)
                was_evicted = isinstance(old, Pod) and old.disruption_reason == EVICTED
                if subject.disruption_reason == EVICTED and not was_evicted:
                    self.evictions.setdefault(snapshot.workload_key(subject), []).append(self.now)
            elif isinstance(subject, Workload):
                self._note_workload(subject.key, old, new)
            elif isinstance(new, Node):
                self._note_node(new, self.now)
            elif isinstance(old, Node):
                self._note_departure(old.name, self.now)

    def activity(self) -> Activity:
        return Activity(
            pools={
                name: self._activity_of(name, pool) for name, pool in self.pools.items() if name
            },
            evictions={key: list(times) for key, times in self.evictions.items()},
            rollout_progressed_at=dict(self.rollouts),
        )

    def _activity_of(self, name: str, pool: PoolTracker) -> PoolActivity:
        policy, removed, peak = self._policies.get(name, DEFAULT_POLICY), 0, {}
        if policy.max_nodes_per_window is not None:
            since = counting_since(policy.windows, self.now)
            removed = sum(moment >= since for moment in pool.removals)
        if policy.spare_capacity_half_life_seconds:
            peak = {resource: round(amount) for resource, amount in pool.peak.items()}
        return replace(pool.events, nodes_removed_in_window=removed, peak_demand=peak)

    def _note_pod(self, key: str, pod: Pod | None, moment: float) -> None:
        earlier = self._counted.pop(key, None)
        if earlier:
            earlier[0].count(earlier[1], -1)
        if pod is not None and pod.node_name in self._pool_of_node and pod.needs_moving:
            pool = self.pools[self._pool_of_node[pod.node_name]]
            self._counted[key] = pool, pod
            pool.count(pod, 1)
            if earlier is None or earlier[1].uid != pod.uid:
                pool.events.pod_added_at = max(moment, pool.events.pod_added_at or 0.0)

    def _note_node(self, node: Node, moment: float) -> None:
        if self._pool_of_node.get(node.name) != node.nodepool:
            self._pool_of_node[node.name] = node.nodepool
            events = self.pools[node.nodepool].events
            events.node_added_at = max(moment, events.node_added_at or 0.0)
        if node.deleted_at is not None and node.name not in self._leaving:
            self._leaving.add(node.name)
            self.pools[node.nodepool].note_removal(self.now)

    def _note_departure(self, node_name: str, moment: float) -> None:
        pool = self.pools[self._pool_of_node.pop(node_name, "")]
        if node_name in self._leaving:
            self._leaving.remove(node_name)
        else:
            pool.note_removal(moment)

    def _note_workload(self, key: str, old: object, new: object) -> None:
        if not (isinstance(new, Workload) and new.rolling_out):
            self.rollouts.pop(key, None)
        # Readiness is no sign of progress, since a crash-looping pod keeps changing it.
        elif not (isinstance(old, Workload) and old.rolling_out) or (
            new.updated_replicas != old.updated_replicas
        ):
            self.rollouts[key] = self.now

    def _forget(self, snapshot: Snapshot) -> None:
        self._forgot_at, yesterday = self.now, self.now - DAY
        self.evictions = {
            key: [moment for moment in times if moment > yesterday]
            for key, times in self.evictions.items()
            if times[-1] > yesterday
        }
        for name, pool in list(self.pools.items()):
            windows = self._policies.get(name, DEFAULT_POLICY).windows
            since = min(yesterday, counting_since(windows, self.now))
            pool.removals = [moment for moment in pool.removals if moment >= since]
            if not (pool.removals or name in snapshot.nodepools or snapshot.nodes_in(name)):
                del self.pools[name]
