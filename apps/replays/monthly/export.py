"""The report as CSV. Each table is a file, with no totals, so that a column can be summed."""

from collections.abc import Iterator

from msgspec.structs import astuple

from apps.insights.services import as_text
from apps.replays.monthly.report import ClusterMonth, MonthlyReport
from karpweb.core.policy import HOUR
from karpweb.core.policy.durations import format_time

_LEAD = ["start", "end", "cluster", "recorded_hours"]
_POOL_COLUMNS = {
    "spend_usd": "usd",
    "known_spend_usd": "known_usd",
    "realised_savings_usd": "realised_usd",
    "evictions": "evictions",
    "karpweb_evictions": "karpweb_evictions",
    "launches": "launches",
}
_ACCOUNTS = ("recorded", "model_as_run", "model_karpenter_alone")


def pool_rows(report: MonthlyReport) -> Iterator[list[str]]:
    yield [*_LEAD, "nodepool", *_POOL_COLUMNS]
    for cluster in report.clusters:
        lead = _lead(report, cluster)
        for pool, totals in cluster.pools:
            figures = (getattr(totals, name) for name in _POOL_COLUMNS.values())
            yield [*lead, as_text(pool), *map(_cell, figures)]
        if not cluster.pools:
            yield [*lead, "", *[""] * len(_POOL_COLUMNS)]


def model_rows(report: MonthlyReport) -> Iterator[list[str]]:
    columns = [f"{it}_{figure}" for it in _ACCOUNTS for figure in ("usd", "evictions", "launches")]
    yield [*_LEAD, "compared_hours", *columns]
    for cluster in report.clusters:
        seconds, *outcomes = astuple(cluster.comparison)
        cells = [
            cell if seconds else ""
            for each in outcomes
            for cell in (_cell(each.usd), f"{each.evictions:.0f}", f"{each.launches:.0f}")
        ]
        yield [*_lead(report, cluster), f"{seconds / HOUR:.2f}", *cells]


TABLES = {"pools": pool_rows, "model": model_rows}


def _lead(report: MonthlyReport, cluster: ClusterMonth) -> list[str]:
    times = (format_time(int(each.timestamp())) for each in (report.start, report.until))
    return [*times, as_text(cluster.name), f"{cluster.watched_seconds / HOUR:.2f}"]


def _cell(figure: float | None) -> str:
    return "" if figure is None else str(figure) if isinstance(figure, int) else f"{figure:z.6f}"
