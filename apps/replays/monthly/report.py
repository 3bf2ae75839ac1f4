"""Adds up a month's stored days. Unless a zone is given a month is in UTC, as on an AWS bill."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import groupby

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.clusters.models import Cluster
from apps.insights.services import DAY, NO_POOL, PoolTotals, totals_by_step
from apps.replays.models import ReportDay
from apps.replays.monthly.comparison import Comparison
from karpweb.core.model.caching import cached_property
from karpweb.core.model.errors import InputError
from karpweb.core.policy import MINUTE
from karpweb.core.policy.windows import zone_named

WAITING = "not yet replayed"
SPLIT = "the model covers whole days in UTC"


@dataclass
class ClusterMonth:
    name: str
    is_removed: bool
    # Those with any time watched, in order.
    days: list[ReportDay]
    # How much of the month the report reaches over.
    seconds: float

    @cached_property
    def pools(self) -> list[tuple[str, PoolTotals]]:
        """The costliest first."""
        sums: defaultdict[str, PoolTotals] = defaultdict(PoolTotals)
        for day in self.days:
            for pool, totals in msgspec.convert(day.pools, dict[str, PoolTotals]).items():
                sums[pool or NO_POOL] += totals
        return sorted(sums.items(), key=lambda pair: (-pair[1].known_usd, pair[0]))

    @property
    def totals(self) -> PoolTotals:
        return sum((totals for _, totals in self.pools), PoolTotals())

    @property
    def watched_seconds(self) -> float:
        return sum(day.watched_seconds for day in self.days)

    @property
    def missing_seconds(self) -> float:
        """Less than a minute is only the recorder's lag."""
        missing = self.seconds - self.watched_seconds
        return missing if missing >= MINUTE else 0.0

    @property
    def watched_days(self) -> str:
        return _day_ranges(self.days)

    @property
    def compared_days(self) -> str:
        return _day_ranges([day for day in self.days if day.comparison])

    @cached_property
    def comparison(self) -> Comparison:
        stored = [day.comparison for day in self.days if day.comparison]
        return sum(msgspec.convert(stored, list[Comparison]), Comparison())

    @property
    def not_compared(self) -> list[tuple[str, int]]:
        """Each cause, with its number of days."""
        left = (day for day in self.days if not day.comparison)
        return Counter(WAITING if day.attempts_left else day.fault for day in left).most_common()


@dataclass
class MonthlyReport:
    start: datetime
    end: datetime
    # Where the stored figures end: the month's end, once they have reached it.
    until: datetime
    clusters: list[ClusterMonth]

    @property
    def totals(self) -> PoolTotals:
        return sum((each.totals for each in self.clusters), PoolTotals())

    @property
    def comparison(self) -> Comparison:
        return sum((each.comparison for each in self.clusters), Comparison())

    @property
    def incomplete(self) -> list[str]:
        return [each.name for each in self.clusters if each.missing_seconds]


def stored_months(access: Access, zone: tzinfo | None) -> list[datetime]:
    return list(_visible_days(access).datetimes("start", "month", "DESC", tzinfo=zone))


def monthly_report(access: Access, month: str, zone_name: str) -> MonthlyReport:
    """`month` is such as `2026-12`, or empty for the present one."""
    zone = zone_named(zone_name or "UTC")
    start = _start_of(month or f"{timezone.localtime(timezone=zone):%Y-%m}", zone)
    end = (start + timedelta(days=31)).replace(day=1)
    days = _visible_days(access).filter(
        start__gt=start.astimezone(UTC) - timedelta(days=1), start__lt=end
    )
    rows = list(days.order_by("start"))
    until = max(start, min(end, max((row.stored_at for row in rows), default=start)))
    for row in rows:
        if not start.timestamp() <= row.start.timestamp() <= end.timestamp() - DAY:
            _cut_to(row, start, until)
        row.start = max(row.start, start).astimezone(zone)
    present = dict(access.visible(Cluster.objects.all(), "name").values_list("name", "created_at"))
    # A cluster that was never read has no days, and the totals must not seem to include it.
    names = {row.cluster_name for row in rows} | {it for it in present if present[it] < until}
    clusters = [
        ClusterMonth(
            name,
            is_removed=name not in present,
            days=[row for row in rows if row.cluster_name == name and row.watched_seconds],
            seconds=until.timestamp() - start.timestamp(),
        )
        for name in sorted(names)
    ]
    return MonthlyReport(start, end, until.astimezone(zone), clusters if until > start else [])


def _cut_to(day: ReportDay, start: datetime, end: datetime) -> None:
    """Leaves in a day only its part of a zone's month. Only history can say what that was."""
    day.watched_seconds, day.pools = 0.0, {}
    day.comparison, day.attempts_left, day.fault = None, 0, SPLIT
    if day.cluster and start < end:
        for part in totals_by_step(day.cluster, start.timestamp(), end.timestamp(), DAY):
            if part.start // DAY == day.start.timestamp() // DAY:
                day.watched_seconds = part.watched_seconds
                day.pools = msgspec.to_builtins(part.pools)


def _visible_days(access: Access) -> QuerySet[ReportDay]:
    return access.visible(ReportDay.objects.all(), "cluster_name")


def _start_of(month: str, zone: tzinfo) -> datetime:
    if not (found := re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", month)):
        raise InputError("must be a year and a month, such as 2026-12", field="month")
    return datetime(int(found[1]), int(found[2]), 1, tzinfo=zone)


def _day_ranges(days: list[ReportDay]) -> str:
    """Such as `1 to 4, 7`."""
    numbers = sorted({day.start.day for day in days})
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
