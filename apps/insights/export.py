"""Costs as CSV that a spreadsheet opens as data, and never as formulas."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from django.http import HttpResponse

from apps.insights.measures import HOUR
from apps.insights.reports.cost import cost_groups
from apps.insights.reports.history import History, time_of
from karpweb.core.policy.durations import format_time

# Spreadsheets also take the full-width forms of these for the start of a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def cost_csv(history: History, by: str) -> HttpResponse:
    start, end = (f"{time_of(each):%Y%m%dT%H%MZ}" for each in history.period[:2])
    pool = f"-in-{history.nodepool[:63]}" if history.nodepool else ""
    name = f"karpweb-cost-{history.cluster.name}-by-{by}{pool}-{start}-to-{end}"
    return csv_download(name, _rows(history, by))


def csv_download(name: str, rows: Iterable[list[str]]) -> HttpResponse:
    name = re.sub(r"[^A-Za-z0-9.+-]+", "_", name)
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
    for index, (start, end) in enumerate(pairwise(history.period.edges)):
        if start > history.period.now:
            return
        watched = float(history.watched[index])
        lead = [format_time(start), format_time(end), f"{watched:.0f}"]
        if not watched:
            yield [*lead, "", "", "", ""]
            continue
        for name, cost, unpriced in groups:
            usd, hourly = f"{cost[index] / HOUR:.6f}", f"{cost[index] / watched:.6f}"
            if unpriced[index]:
                yield [*lead, name, "", "", usd]
            elif cost[index]:
                yield [*lead, name, usd, hourly, usd]
