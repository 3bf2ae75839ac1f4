"""Timers that measure unbroken time, fed by every watch event."""

from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from karpweb.core.catalog import Catalog
from karpweb.core.clearance import Activity
from karpweb.core.objects import Node, Pod
from karpweb.core.policy import MINUTE, Policies
from karpweb.core.snapshot import Change, Snapshot
from karpweb.core.timers.activity import ActivityTracker
from karpweb.core.timers.candidate import Way
from karpweb.core.timers.history import History
from karpweb.core.timers.judge import Judge
from karpweb.core.timers.mirror import Mirror

# A timer stops at once. In a larger cluster than this it may start a few observations late.
MAX_SEARCHES_PER_OBSERVATION = 100
# The model never forgets a kind of pod and never rereads a volume, so it is rebuilt at times.
REBUILD_AFTER_CHANGES = 50_000
VOLUME_LAG_SECONDS = MINUTE


class Timers:
    """`history` carries the daily limits, delays and peaks over a restart. Timers start anew."""

    def __init__(self, history: History | None = None) -> None:
        self._activity = ActivityTracker(history)
        self._judge: Judge | None = None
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
        """`snapshot` has the changes applied already."""
        judge = self._judge
        if judge is None or gap:
            self._activity.restart(snapshot, policies, now)
            judge = self._rebuild(snapshot, catalog, policies, now, None)
        else:
            self._activity.advance(snapshot, policies, now)
            self._activity.note(changes, snapshot)
            judge.mirror.now = now
            if changes or catalog is not judge.catalog:
                judge.begin(snapshot, catalog)
                self._follow(judge, changes)
            if policies != judge.mirror.policies or self._is_worn(snapshot, now):
                judge = self._rebuild(snapshot, catalog, policies, now, judge.mirror)
        self._search(judge)

    def observe_events(
        self, snapshot: Snapshot, changes: Sequence[Change], policies: Policies, gap: bool = False
    ) -> None:
        """As `observe`, far faster, for policies that never wait for an idle node's timer."""
        self._judge = None
        if gap:
            self._activity.restart(snapshot, policies, snapshot.taken_at)
        else:
            self._activity.advance(snapshot, policies, snapshot.taken_at)
            self._activity.note(changes, snapshot)

    def activity(self) -> Activity:
        candidates = self._judge.mirror.candidates.items() if self._judge else ()
        return replace(
            self._activity.activity(),
            empty_since={n: c.empty_since for n, c in candidates if c.empty_since is not None},
            underutilized_since={name: each.since[-1] for name, each in candidates if each.since},
        )

    def history(self) -> History:
        pools = self._activity.pools.items()
        removals = {name: list(pool.removals) for name, pool in pools if name and pool.removals}
        return History(observed_at=self._activity.now, activity=self.activity(), removals=removals)

    def _follow(self, judge: Judge, changes: Sequence[Change]) -> None:
        """In order, with a check at each moment when the cluster is fullest: before a departure."""
        mirror, has_grown = judge.mirror, False
        for old, new in changes:
            if isinstance(new, Pod):
                if not new.node_name or mirror.has_seated(new.key, new):
                    continue
                is_departure = new.deleted_at is not None or new.is_finished
            elif isinstance(new or old, Pod | Node):
                is_departure = isinstance(old, Pod) or isinstance(new, Node)
            else:
                continue
            if is_departure and has_grown:
                judge.recheck(distant=False)
            has_grown = not is_departure
            mirror.apply(old, new, judge.snapshot)
        judge.recheck()
        self._changes_seen += len(changes)
        self._is_search_due = True

    def _search(self, judge: Judge) -> None:
        candidates, queue = judge.mirror.candidates, self._search_queue
        if not queue and self._is_search_due:
            self._is_search_due = False
            wanting = (each for each in candidates.values() if each.way < Way.DELETED)
            queue.extend(each.host.name for each in wanting if each.nodepool and each.pods)
        names = [queue.popleft() for _ in range(min(len(queue), MAX_SEARCHES_PER_OBSERVATION))]
        judge.search([candidates[name] for name in names if name in candidates])

    def _is_worn(self, snapshot: Snapshot, now: float) -> bool:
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
        earlier: Mirror | None,
    ) -> Judge:
        """With an `earlier` model that has seen every change, the timers that still hold go on."""
        mirror = Mirror(snapshot, dict(policies), now)
        judge = self._judge = Judge(mirror, snapshot, catalog)
        for name, old in earlier.candidates.items() if earlier else ():
            if (new := mirror.candidates.get(name)) is not None:
                new.carry_on(old)
                if old.way == Way.DELETED:
                    judge.place(new, old.placement)
        judge.recheck()
        self._built_from, self._built_at, self._changes_seen = snapshot, now, 0
        self._search_queue.clear()
        self._is_search_due = True
        return judge
