"""A pool's lasting demand over the past weeks, and the rise that it points to."""

from statistics import median_low

from msgspec import Struct

from karpweb.core.policy import DAY, HOUR, MINUTE

SLOT_SECONDS = 15 * MINUTE
WEEK = 7 * DAY
KEPT_SECONDS = 2 * WEEK + DAY


class Slot(Struct, array_like=True):
    """A quarter of an hour, in millicores. Stored in this order: add fields at the end."""

    # The least that pods other than Jobs requested, which leaves out short bursts.
    lasting: int
    # The most that all pods requested, and the most that the nodes offered them.
    peak: int
    allocatable: int


class DemandHistory(Struct, kw_only=True, omit_defaults=True):
    """One pool's slots, by their number since 1970. Those that nobody watched are missing."""

    slots: dict[int, Slot] = {}

    def note(self, now: float, seen: Slot) -> None:
        number = int(now // SLOT_SECONDS)
        if (slot := self.slots.get(number)) is None:
            oldest = number - KEPT_SECONDS / SLOT_SECONDS
            self.slots = {key: each for key, each in self.slots.items() if key > oldest}
            slot = self.slots[number] = seen
        slot.lasting, slot.peak = min(slot.lasting, seen.lasting), max(slot.peak, seen.peak)
        slot.allocatable = max(slot.allocatable, seen.allocatable)

    def change(self, now: float) -> float:
        """By how many millicores lasting demand should change in the next hour.

        The last hour, yesterday and last week each have a vote, so no single event decides.
        """
        day, two_days, week, two_weeks = (
            self._change_at(now - ago, HOUR) for ago in (DAY, 2 * DAY, WEEK, 2 * WEEK)
        )
        votes = (self._trend(now), day, two_days if week is None else week)
        usual = median_low([each for each in votes if each is not None] or [0.0])
        # Such as a Monday morning, of which Sunday says nothing.
        weekly = min(week or 0.0, two_weeks or 0.0)
        return weekly if weekly > max(usual, 0.0) else usual

    def as_forecast(self, moment: float) -> float | None:
        """The lasting demand that was expected for that moment an hour before."""
        known = self.slot_at(moment - HOUR)
        return max(known.lasting + self.change(moment - HOUR), 0) if known else None

    def slot_at(self, moment: float) -> Slot | None:
        return self.slots.get(int(moment // SLOT_SECONDS))

    def _change_at(self, moment: float, seconds: float) -> float | None:
        before, after = self.slot_at(moment), self.slot_at(moment + seconds)
        return after.lasting - before.lasting if before and after else None

    def _trend(self, now: float) -> float | None:
        """The lesser change of the last two half hours, since one step is no trend."""
        half = HOUR / 2
        first, second = (self._change_at(now - SLOT_SECONDS - n * half, half) for n in (1, 2))
        if first is None or second is None:
            return None
        return 2 * min(first, second, key=abs) if first * second > 0 else 0
