"""Pods that come back in bursts, and whether room for them is cheaper than launching again."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from statistics import median
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from karpweb.core.eligibility.replicas import is_job
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Pod
from karpweb.core.model.provisioning import CronJob
from karpweb.core.policy import HOUR, MINUTE, Policy
from karpweb.core.policy.cron import schedule_of

WINDOW_SECONDS, MAX_CHANGES = 90 * MINUTE, 500
# How long pods wait for a new node, and how long a node is billed while it starts and ends.
WAIT_SECONDS, UNUSED_SECONDS = 60.0, 80.0
# Bursts have ended once the next is this many times as late as the longest gap so far.
OVERDUE = 1.5
# They are regular if this share of their gaps is within that share of the median.
REGULAR_GAPS, REGULAR_WITHIN = 0.8, 0.2
# An HPA acts on a beat, so its bursts take more such gaps to count as regular than Jobs do.
FEWEST_JOB_GAPS, FEWEST_GAPS = 2, 8
# Irregular ones may not come again, so what keeping would have saved counts only this much.
IRREGULAR_WEIGHT = 0.3
# A group is in a burst while it has this many times its fewest recent pods.
BURST_RATIO = 1.5
MAX_COUNTS_TRIED = 16
# A CronJob's pods appear within this long of its start.
_START_SECONDS = 20.0


def relaunch_usd(policy: Policy, usd_per_hour: float, pods: int, launches: int = 1) -> float:
    """What it costs to launch room again for pods that each take up `usd_per_hour` of a node."""
    each = usd_per_hour * UNUSED_SECONDS / HOUR + policy.pending_cost_usd * WAIT_SECONDS / MINUTE
    return pods * each + launches * policy.launch_cost_usd


class PodCounts:
    """How many pods of one group have run lately."""

    def __init__(self, pod: Pod) -> None:
        self.spec, self.count = pod.spec, 0
        self._fewest_gaps = FEWEST_JOB_GAPS if is_job(pod) else FEWEST_GAPS
        self._changes: deque[tuple[float, int]] = deque(maxlen=MAX_CHANGES)

    def add(self, change: int, now: float) -> None:
        self.count += change
        self._changes.append((now, self.count))

    def forget(self, now: float) -> bool:
        """Drops old changes, and says whether nothing is left to know."""
        changes = self._changes
        while len(changes) > 1 and changes[1][0] < now - WINDOW_SECONDS:
            changes.popleft()
        return not self.count and changes[-1][0] < now - WINDOW_SECONDS

    def is_in_burst(self) -> bool:
        """Whether many of its pods are likely to go again, as they have before."""
        counts = [count for _, count in self._changes]
        return self.count >= BURST_RATIO * min(counts) and counts != sorted(counts)

    def worth_keeping(self, policy: Policy, usd_per_hour: float, now: float) -> tuple[int, float]:
        """For how many more pods it would have paid to keep room lately, and when they are due."""
        starts = list(self._burst_starts())
        gaps = [later - earlier for earlier, later in pairwise(starts)]
        if not gaps or now - starts[-1] > OVERDUE * max(gaps):
            return 0, now
        usual = median(gaps)
        alike = sum(abs(gap - usual) <= REGULAR_WITHIN * usual for gap in gaps)
        weight = (
            1 if alike >= max(self._fewest_gaps, REGULAR_GAPS * len(gaps)) else IRREGULAR_WEIGHT
        )
        most = max(count for _, count in self._changes) - self.count
        for more in range(most, 0, -1 - most // MAX_COUNTS_TRIED):
            idle_seconds, pods, launches = self._had_room_been_kept(self.count + more, now)
            saved = weight * relaunch_usd(policy, usd_per_hour, pods, launches)
            if launches > 1 and idle_seconds / HOUR * usd_per_hour <= saved:
                return more, starts[-1] + usual
        return 0, now

    def _burst_starts(self) -> Iterator[float]:
        """When the count rose after a fall."""
        has_fallen = False
        for (_, before), (at, count) in pairwise(self._changes):
            if count > before and has_fallen:
                yield at
            has_fallen = count < before

    def _had_room_been_kept(self, most: int, now: float) -> tuple[float, int, int]:
        """The pod-seconds that would have been idle, and the waiting pods and launches spared."""
        idle_seconds, pods, launches, kept, has_fallen = 0.0, 0, 0, 0, False
        for (at, before), (until, count) in pairwise((*self._changes, (now, self.count))):
            kept = max(kept, min(before, most))
            idle_seconds += max(kept - before, 0) * (until - at)
            if (back := min(count, kept) - before) > 0:
                pods, launches, has_fallen = pods + back, launches + has_fallen, False
            has_fallen |= count < min(before, kept)
        return idle_seconds, pods, launches


def start_worth_waiting_for(
    job: CronJob, policy: Policy, usd_per_hour: float, now: float
) -> float | None:
    """The CronJob's next start, if room until then costs less than a launch then."""
    saved = relaunch_usd(policy, usd_per_hour, job.parallelism)
    start = _next_start(job.schedule, job.time_zone, (now - _START_SECONDS) // MINUTE * MINUTE)
    if start is None or (start - now) / HOUR * job.parallelism * usd_per_hour > saved:
        return None
    return start


@lru_cache(maxsize=4096)
def _next_start(schedule: str, time_zone: str, after: float) -> float | None:
    """Within an hour. None also for a schedule that we cannot read; its bursts are still learnt."""
    try:
        starts = schedule_of(schedule).spans(1, ZoneInfo(time_zone), after + 1, after + HOUR)
    except (InputError, ZoneInfoNotFoundError, ValueError, OSError):
        return None
    return starts[0][0] if starts else None
