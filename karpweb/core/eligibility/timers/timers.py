"""Timers that measure unbroken time, fed by every watch event."""

from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import Activity
from karpweb.core.eligibility.timers.activity import ActivityTracker
from karpweb.core.eligibility.timers.cache import ClusterCache
from karpweb.core.eligibility.timers.history import TimerHistory
from karpweb.core.eligibility.timers.node import ConsolidationMethod
from karpweb.core.eligibility.timers.unneeded import UnneededNodeTracker
from karpweb.core.model.objects import Node, NodeClaim, Pod
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import DEFAULT_POLICY, MINUTE, Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling.following import REBUILD_AFTER_CHANGES

# A timer stops at once. In a larger cluster than this it may start a few observations late.
MAX_SEARCHES_PER_OBSERVATION = 100
# The scheduler's model never rereads a volume, so it is rebuilt this long after one changes.
VOLUME_LAG_SECONDS = MINUTE


class Timers:
    """Follows a cluster's events, for the eligibility rules that depend on its recent past.

    `history` carries the daily limits, delays and peaks over a restart. Nodes' timers start anew.
    """

    def __init__(self, history: TimerHistory | None = None) -> None:
        self._activity = ActivityTracker(history)
        self._has_started = False
        # None while no policy has an `emptyAfter` or an `underutilizedAfter`.
        self._tracker: UnneededNodeTracker | None = None
        self._built_from = Snapshot()
        self._built_at = 0.0
        self._changes_seen = 0
        self._search_queue: deque[str] = deque()
        self._is_search_due = False

    def observe(
        self,
        snapshot: Snapshot,
        changes: Sequence[Change],
        catalog: Catalog,
        policies: Policies,
        now: float,
        gap: bool = False,
    ) -> None:
        """Takes in the changes, which `snapshot` has applied already. `gap`: some were missed."""
        if gap or not self._has_started:
            self._activity.restart(snapshot, policies, now)
        else:
            self._activity.advance(snapshot, policies, now)
            self._activity.note(changes, snapshot)
        self._has_started = True
        tracker, self._tracker = self._tracker, None
        in_use = (DEFAULT_POLICY, *policies.values())
        if not any(it.empty_after_seconds or it.underutilized_after_seconds for it in in_use):
            return
        if tracker is None or gap:
            tracker = self._rebuild(snapshot, catalog, policies, now, None)
        else:
            tracker.cache.now = now
            changes = [*changes, *tracker.cache.drift_changes(snapshot)]
            if changes or catalog is not tracker.catalog:
                tracker.begin(snapshot, catalog)
                self._follow(tracker, changes)
            if policies != tracker.cache.policies or self._is_outdated(snapshot, now):
                tracker = self._rebuild(snapshot, catalog, policies, now, tracker.cache)
        self._search(tracker)
        self._tracker = tracker

    def activity(self) -> Activity:
        nodes = self._tracker.cache.nodes.items() if self._tracker else ()
        return replace(
            self._activity.activity(),
            empty_since={name: it.empty_since for name, it in nodes if it.empty_since is not None},
            underutilized_since={name: it.since[-1] for name, it in nodes if it.since},
        )

    def history(self) -> TimerHistory:
        pools = self._activity.pools.items()
        removals = {name: list(pool.removals) for name, pool in pools if name and pool.removals}
        return TimerHistory(
            observed_at=self._activity.now, activity=self.activity(), removals=removals
        )

    def _follow(self, tracker: UnneededNodeTracker, changes: Sequence[Change]) -> None:
        """Applies the changes, with a check whenever the cluster is fullest: before a departure."""
        cache, has_grown = tracker.cache, False
        for old, new in changes:
            if isinstance(new, Pod):
                if not new.node_name or cache.has_pod(new):
                    continue
                is_departure = new.deleted_at is not None or new.is_finished
            elif isinstance(new or old, Pod | Node):
                is_departure = isinstance(old, Pod) or isinstance(new, Node)
            elif isinstance(new, NodeClaim):
                cache.apply(old, new, tracker.snapshot)
                continue
            else:
                continue
            if is_departure and has_grown:
                tracker.recheck(with_counters=False)
            has_grown = not is_departure
            cache.apply(old, new, tracker.snapshot)
        tracker.recheck()
        self._changes_seen += len(changes)
        self._is_search_due = True

    def _search(self, tracker: UnneededNodeTracker) -> None:
        nodes, queue = tracker.cache.nodes, self._search_queue
        if not queue and self._is_search_due:
            self._is_search_due = False
            waiting = (it for it in nodes.values() if it.policy.underutilized_after_seconds)
            queue += (it.host.name for it in waiting if it.method < ConsolidationMethod.DELETE)
        names = [queue.popleft() for _ in range(min(len(queue), MAX_SEARCHES_PER_OBSERVATION))]
        tracker.search([nodes[name] for name in names if name in nodes])

    def _is_outdated(self, snapshot: Snapshot, now: float) -> bool:
        if self._changes_seen > REBUILD_AFTER_CHANGES:
            return True
        return now >= self._built_at + VOLUME_LAG_SECONDS and any(
            getattr(snapshot, kind) is not getattr(self._built_from, kind)
            and getattr(snapshot, kind) != getattr(self._built_from, kind)
            for kind in ("volumes", "volume_claims", "namespaces")
        )

    def _rebuild(
        self,
        snapshot: Snapshot,
        catalog: Catalog,
        policies: Policies,
        now: float,
        earlier: ClusterCache | None,
    ) -> UnneededNodeTracker:
        """Builds the model anew. The timers of an `earlier` cache go on if they still hold."""
        cache = ClusterCache(snapshot, dict(policies), now)
        tracker = UnneededNodeTracker(cache, snapshot, catalog)
        for name, old in earlier.nodes.items() if earlier else ():
            if name in cache.nodes:
                cache.nodes[name].take_over(old, cache.fit.hosts)
        tracker.recheck()
        self._built_from, self._built_at, self._changes_seen = snapshot, now, 0
        self._search_queue.clear()
        self._is_search_due = True
        return tracker
