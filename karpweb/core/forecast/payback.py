"""How long the saving from removing a node should last, for `paybackTime: auto`."""

import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from karpweb.core.eligibility.usage import is_measured
from karpweb.core.forecast.loads import NodeLoad
from karpweb.core.policy import MINUTE

# What a new waste is expected to last. One that has lasted is given this share of its age more.
BASE_SECONDS, GROWTH = 12 * MINUTE, 0.15
# And this much more for each percent of the pool that even a rebound in demand would leave idle.
SECONDS_PER_IDLE_PERCENT, MAX_IDLE_PERCENT = 2 * MINUTE, 4
# DaemonSets and the gaps between pods take the rest of a well-packed node.
USABLE_SHARE = 0.92
# In steps, so that a plan stays the same from one look to the next.
STEPS = tuple(n * MINUTE for n in (5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60))
KEPT_MINUTES, REBOUND_MINUTES = 240, 90


class RecentDemand:
    """The most that a pool's pods requested of one resource in each recent minute, newest first."""

    def __init__(self) -> None:
        self.minutes: deque[int] = deque(maxlen=KEPT_MINUTES)
        self._minute = 0

    def note(self, amount: int, now: float) -> None:
        minute = int(now // MINUTE)
        if not self.minutes:
            self.minutes.append(amount)
        elif (passed := min(minute - self._minute, KEPT_MINUTES)) > 0:
            self.minutes.extendleft([self.minutes[0]] * (passed - 1) + [amount])
        self.minutes[0], self._minute = max(self.minutes[0], amount), minute

    def rebound(self) -> int:
        """The deepest recent dip that demand has come back from."""
        recent = list(self.minutes)[:REBOUND_MINUTES]
        later, earlier = accumulate(recent, max), reversed(list(accumulate(reversed(recent), max)))
        return max(min(*peaks) - each for each, *peaks in zip(recent, later, earlier, strict=True))


def payback_times(
    loads: Sequence[NodeLoad],
    requested: Mapping[str, int],
    recent: Mapping[str, RecentDemand],
    rise_per_second: float,
    now: float,
) -> Iterator[tuple[str, float]]:
    """By node name. `rise_per_second` is the expected one, as a share of the demand."""
    offered: Counter[str] = Counter()
    for load in loads:
        offered.update(load.node.allocatable if load.pods else {})
    fullness = {it: requested[it] / offered[it] for it in recent if offered[it] and is_measured(it)}
    if not fullness:
        return
    resource = max(fullness, key=fullness.__getitem__)
    demand, peaks = requested[resource], list(accumulate(recent[resource].minutes, max))
    surplus = USABLE_SHARE * offered[resource] - demand
    idle_percent = 100 * max(surplus - recent[resource].rebound(), 0) / offered[resource]
    for load in loads:
        # With that much more demand, the pool could not do without the node.
        size = load.node.allocatable.get(resource, 0)
        margin = max(surplus - size, size / 2)
        minutes = bisect_right(peaks, demand + margin)
        age = min(now - load.steady_since, minutes * MINUTE if minutes < len(peaks) else math.inf)
        seconds = (
            BASE_SECONDS
            + GROWTH * age
            + SECONDS_PER_IDLE_PERCENT * min(idle_percent, MAX_IDLE_PERCENT)
        )
        if rise_per_second * demand > 0:
            seconds = min(seconds, margin / (rise_per_second * demand))
        yield load.node.name, STEPS[max(bisect_right(STEPS, seconds) - 1, 0)]
