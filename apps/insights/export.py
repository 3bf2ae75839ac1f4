"""Costs as CSV that a spreadsheet opens as data, and never as formulas."""

import csv
from collections.abc import Iterable, Iterator

from django.http import HttpResponse

from apps.insights.measures import HOUR
from apps.insights.reports.cost import cost_groups
from apps.insights.reports.history import History
from karpweb.core.policy.durations import format_time

# Spreadsheets also take the full-width forms of these for the start of a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def cost_csv(history: History, by: str) -> HttpResponse:
    name = f"karpweb-cost-{history.cluster.name}-{format_time(history.period.start)[:10]}"
    return csv_download(name, _rows(history, by))


def csv_download(name: str, rows: Iterable[list[str]]) -> HttpResponse:
    response = HttpResponse(
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}.csv"'},
    )
    csv.writer(response).writerows(rows)
    return response


def as_text(cell: str) -> str:
    plain = "".join(c if c.isprintable() and c != ";" else " " for c in cell)
    return f"'{plain}" if plain.lstrip().startswith(_FORMULA_STARTS) else plain


def _rows(history: History, by: str) -> Iterator[list[str]]:
    """Yields the rows. An unknown amount is an empty cell, as is all of an unwatched step."""
    yield ["start", "end", "watched_seconds", by, "usd", "usd_per_hour", "known_usd"]
    groups = [
        (as_text(name), group.cost.tolist(), group.unpriced_nodes.tolist())
        for name, group in cost_groups(history, by).items()
    ]
    start, _, step, now, _ = history.period
    for index, watched in enumerate(history.watched.tolist()):
        if (moment := start + index * step) > now:
            return
        lead = [format_time(moment), format_time(moment + step), f"{watched:.0f}"]
        if not watched:
            yield [*lead, "", "", "", ""]
            continue
        for name, cost, unpriced in groups:
            usd, hourly = f"{cost[index] / HOUR:.6f}", f"{cost[index] / watched:.6f}"
            if unpriced[index]:
                yield [*lead, name, "", "", usd]
            elif cost[index]:
                yield [*lead, name, usd, hourly, usd]
