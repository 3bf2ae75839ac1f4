"""The recent past of a cluster, kept up to date one watch event at a time."""

from collections.abc import Sequence

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import Activity
from karpweb.core.eligibility.timers.activity import ActivityTracker, TimerHistory
from karpweb.core.eligibility.timers.unneeded import UnneededNodeTracker
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Policies
from karpweb.core.pricing.catalog import Catalog

__all__ = ["TimerHistory", "Timers"]


class Timers:
    """Follows a cluster's events, for the eligibility rules that depend on its recent past.

    `history` carries the daily limits, delays and peaks over a restart. Nodes' timers start anew.
    """

    def __init__(self, history: TimerHistory | None = None) -> None:
        self._activity = ActivityTracker(history)
        self._has_started = False
        # None while no policy has an `emptyAfter` or an `underutilizedAfter`.
        self._tracker: UnneededNodeTracker | None = None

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
        # Taken out meanwhile, so that no timer outlasts an error in following the changes.
        tracker, self._tracker = None if gap else self._tracker, None
        in_use = (DEFAULT_POLICY, *policies.values())
        if not any(it.empty_after_seconds or it.underutilized_after_seconds for it in in_use):
            return
        if tracker is not None:
            tracker.follow(snapshot, changes, catalog, now)
        if tracker is None or tracker.cache.is_outdated(policies):
            tracker = UnneededNodeTracker(snapshot, catalog, policies, now, earlier=tracker)
        tracker.search()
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
