"""The parts of Plotly figures, as plain JSON. The page's script adds the theme."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import Any

from apps.insights.reports.history import Frame

Json = dict[str, Any]
Values = Sequence[float | None]

NOT_WATCHED = "Nothing was recorded in this time range. Try a longer one."
USD_AN_HOUR = {"title": {"text": "USD an hour"}, "tickprefix": "$"}
ON_SPOT = {"range": [-0.02, 1.02], "tickformat": ".0%", "title": {"text": "On spot"}}
# Narrower gaps have no room for a label.
_LABELLED_GAP_SHARE = 0.22


def _trace(frame: Frame, name: str, values: Values, color: str) -> Json:
    name = escape(name, quote=False)
    return {"name": name, "x": frame.times, "y": values, "meta": {"color": color}}


def bars(frame: Frame, name: str, values: Values, color: str, **more: Any) -> Json:
    """Makes stacked bars. Areas would hide gaps, as Plotly stacks a missing value as zero."""
    shape = {"type": "bar", "offset": 0, "width": _widths(frame, 1)}
    return _trace(frame, name, values, color) | shape | more


def count_bars(frame: Frame, name: str, values: Values, color: str, **more: Any) -> Json:
    return bars(frame, name, values, color, width=_widths(frame, 0.8), **more)


def _widths(frame: Frame, share: float) -> list[int]:
    """In milliseconds. The range may cut the first step and the last."""
    steps = pairwise([*frame.times, frame.end])
    return [round((end - start).total_seconds() * 1000 * share) for start, end in steps]


def line(frame: Frame, name: str, values: Values, color: str, **style: Any) -> Json:
    # A line needs two points in a row, and a new install has only one.
    mode = "lines+markers" if sum(value is not None for value in values) < 3 else "lines"
    return _trace(frame, name, values, color) | {"type": "scatter", "mode": mode, "line": style}


def stepped_line(frame: Frame, name: str, values: Values, color: str, **style: Any) -> Json:
    return line(frame, name, values, color, shape="hv", **style)


def count_axis(title: str, largest: float, **more: Any) -> Json:
    """Makes an axis with ticks only at whole numbers."""
    ticks = {"dtick": 1} if largest < 5 else {}
    return {"title": {"text": title}, "rangemode": "tozero", "fixedrange": True, **ticks, **more}


def time_axis(frame: Frame) -> Json:
    """Makes a time axis without the year, which on a phone runs into the next label."""
    formats = [
        {"dtickrange": [None, 86_399_999], "value": "%H:%M\n%a %-d %b"},
        {"dtickrange": [86_400_000, None], "value": "%-d %b"},
    ]
    return {
        "type": "date",
        "range": [frame.start, frame.end],
        "tickformatstops": formats,
        "hoverformat": "%a %-d %b %Y, %H:%M",
    }


def tallest(stacked: Sequence[Values]) -> float:
    return max((sum(filter(None, column)) for column in zip(*stacked, strict=True)), default=0)


def time_figure(
    frame: Frame, traces: list[Json], yaxis: Json, empty: str = "", **more: Any
) -> Json:
    span = frame.end - frame.start
    shapes = [
        {
            "type": "rect",
            "name": "gap",
            "yref": "paper",
            "x0": gap.start,
            "x1": gap.end,
            "y0": 0,
            "y1": 1,
            "layer": "below",
            "fillcolor": "var(--chart-gap)",
            "label": {
                "text": "not watched" if gap.end - gap.start > span * _LABELLED_GAP_SHARE else "",
                "textposition": "top center",
            },
        }
        for gap in frame.gaps
    ]
    layout = {
        "barmode": "relative",
        "hovermode": "x unified",
        "showlegend": True,
        "xaxis": time_axis(frame),
        "yaxis": {"rangemode": "tozero", "fixedrange": True, **yaxis},
        "shapes": shapes,
        "meta": {"empty": empty if empty and any(frame.watched_seconds) else NOT_WATCHED},
    }
    return {"data": traces, "layout": layout | more}
