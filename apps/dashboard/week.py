"""Lays a pool's schedule out as days of 24 wall-clock hours in the viewer's time zone."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from django.utils import timezone

from apps.runs.services import ScheduleEntry

DAYS = 7
MINUTES_A_DAY = 24 * 60
# Expiries this close share one mark.
MARK_MINUTES = 20
EXPIRY = "expiry"

KIND_LABELS = {
    "open": "Open",
    "deny": "Deny window",
    "pause": "Pause",
    "zero-budget": "Budget of no nodes",
    "budget": "Karpenter's budget",
    "unbudgeted": "No budget",
    "rotation": "Planned rotation",
    EXPIRY: "Node expiry",
}


class Block(NamedTuple):
    kind: str
    start_minute: float
    end_minute: float
    description: str

    @property
    def place(self) -> str:
        left, right = (100 * m / MINUTES_A_DAY for m in (self.start_minute, self.end_minute))
        return f"left: {left:.2f}%; width: {max(right - left, 0):.2f}%"

    @property
    def hours(self) -> str:
        start, end = (f"{int(m) // 60:02}:{int(m) % 60:02}" for m in self[1:3])
        return start if self.kind == EXPIRY else f"{start} to {end}"


class Day(NamedTuple):
    date: date
    blocks: list[Block]
    past_percent: float


def midnight(day: date) -> datetime:
    return datetime.combine(day, time.min, timezone.get_current_timezone())


def week_of(entries: list[ScheduleEntry], first_day: date, now: datetime) -> list[Day]:
    spans = [(entry, entry.start.timestamp(), entry.end.timestamp()) for entry in entries]
    days = []
    for day in (first_day + timedelta(days=ahead) for ahead in range(DAYS)):
        limits = midnight(day).timestamp(), midnight(day + timedelta(days=1)).timestamp()
        blocks = [
            Block(entry.kind, _minute(start, *limits), _minute(end, *limits), entry.description)
            for entry, start, end in spans
            if start < limits[1] and (end > limits[0] or start >= limits[0])
        ]
        past_percent = 100 * _minute(now.timestamp(), *limits) / MINUTES_A_DAY
        days.append(Day(day, _with_expiries_gathered(blocks), past_percent))
    return days


def _minute(moment: float, day_start: float, day_end: float) -> float:
    """By the clock, so that the hour labels hold on days of 23 and 25 hours too."""
    if not day_start < moment < day_end:
        return 0 if moment <= day_start else MINUTES_A_DAY
    local = datetime.fromtimestamp(moment, timezone.get_current_timezone())
    return local.hour * 60 + local.minute + local.second / 60


def _with_expiries_gathered(blocks: list[Block]) -> list[Block]:
    marks: dict[float, list[Block]] = {}
    for block in blocks:
        if block.kind == EXPIRY:
            marks.setdefault(block.start_minute // MARK_MINUTES, []).append(block)
    return [block for block in blocks if block.kind != EXPIRY] + [
        near[0]._replace(description=f"{len(near)} nodes expire") if near[1:] else near[0]
        for near in marks.values()
    ]
