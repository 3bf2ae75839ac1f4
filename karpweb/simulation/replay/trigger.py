"""When a simulated karpweb looks at its cluster.

The real one plans every few seconds. Looking only when there may be something new is far cheaper.
"""

import math
from datetime import datetime

from karpweb.core.eligibility import codes
from karpweb.core.forecast.cycles import SLOT_SECONDS
from karpweb.core.model.plan import Plan
from karpweb.core.policy import HOUR, MINUTE, Policies
from karpweb.core.policy.windows import window_state
from karpweb.simulation.cluster.world import SimNode, World

# The real assessment waits longer after a larger cluster.
SOONEST_SECONDS, SOONEST_SECONDS_PER_POD = 5.0, 0.01
LATEST_SECONDS, LATEST_SECONDS_PER_POD = (MINUTE, 5 * MINUTE), 0.5
# So that the looks do not keep step with a CronJob.
DRIFT = 1.03
# This share of the cluster's CPU must come free to be news.
NOTABLE_SHARE = 0.02
# After this long without a change no estimate grows any more.
IDLE_AFTER_SECONDS = 6 * HOUR


class ReconcileTrigger:
    """Says when there may be something new to plan for."""

    def __init__(self, world: World) -> None:
        self._world = world
        pods, (least, most) = len(world.live.pods), LATEST_SECONDS
        self.soonest_seconds = min(max(SOONEST_SECONDS, SOONEST_SECONDS_PER_POD * pods), least)
        self.latest_seconds = min(max(least, LATEST_SECONDS_PER_POD * pods), most)
        self._expected_at = self._looked_at = -math.inf
        self._free = self._least_free = 0
        self._empty: set[SimNode] = set()
        self._version = self._idle_version = -1
        self._idle_from = self._rests_until = -math.inf

    @property
    def tick_seconds(self) -> float:
        return self.soonest_seconds * DRIFT

    def may_skip_tick(self, policies: Policies) -> bool:
        """An idle cluster is looked at in each slot of the demand's history, and at a window."""
        now, version = self._world.event_queue.now, self._world.store.version
        if version != self._idle_version or now >= self._expected_at:
            self._idle_version, self._idle_from = version, now + IDLE_AFTER_SECONDS
        if self._idle_from <= now < self._rests_until:
            return True
        changes = (window_state(each.windows, now).changes_at for each in policies.values())
        self._rests_until = min([(now // SLOT_SECONDS + 1) * SLOT_SECONDS, *filter(None, changes)])
        return False

    def expect_news(self, at: float) -> None:
        self._expected_at = min(self._expected_at, at)

    def expect_timers_of(self, plan: Plan) -> None:
        """Schedules a reconcile for when the first blocker clears, `minPodAge` aside.

        Some pod reaches that age at almost any time, so the regular reconciles cover it.
        """
        firsts = (node.blockers[0] for node in plan.nodes)
        ends = [each.clears_at for each in firsts if each.code != codes.MIN_POD_AGE]
        if first := min(filter(None, ends), default=None):
            self.expect_news(datetime.fromisoformat(first).timestamp())

    def has_news(self) -> bool:
        """Whether room has come free or a reconcile is due, since this last returned True."""
        now = self._world.event_queue.now
        is_due = now >= min(self._expected_at, self._looked_at + self.latest_seconds)
        if not (self._has_room_come_free() or is_due):
            return False
        self._looked_at, self._least_free = now, self._free
        if now >= self._expected_at:
            self._expected_at = math.inf
        return True

    def _has_room_come_free(self) -> bool:
        if self._version == self._world.store.version:
            return False
        self._version = self._world.store.version
        hosts = [each for each in self._world.hosts.values() if each.is_initialized]
        before, self._empty = self._empty, {h for h in hosts if not (h.movable or h.leaving)}
        self._free = sum([host.cpu for host in hosts if not host.leaving])
        self._least_free = min(self._least_free, self._free)
        size = sum([host.node.allocatable.get("cpu", 0) for host in hosts])
        return self._free - self._least_free > NOTABLE_SHARE * size or not self._empty <= before
