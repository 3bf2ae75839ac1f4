"""A replay's Plotly figures."""

from collections.abc import Callable, Sequence
from html import escape
from itertools import accumulate, cycle
from typing import Any

from apps.replays.models import Replay, Trial
from apps.replays.services import advice_of
from karpweb.core.policy.durations import format_time
from karpweb.simulation.replay.results import Figures, Point, Result
from karpweb.simulation.replay.variants import CURRENT, KARPENTER_DEFAULT, LATEST

Figure = dict[str, Any]
Points = list[tuple[Trial, Figures]]

# As many as the theme has colours. Further lines repeat them with another dash.
_COLOR_COUNT = 8
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
# Open, so that policies with the same figures do not hide each other.
_SYMBOLS = [
    f"{it}-open" for it in ("circle", "square", "diamond", "triangle-up", "star", "x", "cross")
]
_STYLES = {
    "karpweb": {"marker": {"size": 10, "color": "var(--chart-karpweb)"}},
    CURRENT: {"marker": {"size": 10, "color": "var(--chart-unknown)", "symbol": "square"}},
    LATEST: {"marker": {"size": 14, "color": "var(--chart-target)", "symbol": "square-open"}},
}
_CURVE = {
    "mode": "lines+markers",
    "marker": {"size": 10, "symbol": "diamond"},
    "line": {"width": 1, "dash": "dot"},
}
_WAITING = {"empty": "No policy has finished yet."}


def shown_figures(replay: Replay, result: Result) -> Figures:
    """The figures to show: of the whole replay, or for a sweep of its second half."""
    return result.second_half if replay.goal == Replay.Goal.RECOMMEND else result.whole


def frontier(replay: Replay) -> Figure:
    points = [(it, shown_figures(replay, it.result)) for it in replay.trials.all() if it.result]
    is_sweep = replay.goal == Replay.Goal.RECOMMEND
    data = _by_family(points) if is_sweep else _one_by_one(points)
    if advice := advice_of(replay):
        figures = advice.recommendation.figures
        name = "Recommended" if advice.recommendation.within_tolerance else "Closest"
        ring = {"symbol": "circle-open", "size": 22, "line": {"width": 2}}
        data.append(
            {"type": "scatter", "mode": "markers", "name": name, "hoverinfo": "skip"}
            | {"x": [figures.evictions], "y": [figures.compute_cost]}
            | {"marker": ring | {"color": "var(--chart-target)"}}
        )
    layout = {
        "xaxis": {"title": {"text": "Evictions"}, "rangemode": "tozero", "type": "linear"},
        "yaxis": {"title": {"text": "Compute cost, USD"}, "rangemode": "normal"},
        "hovermode": "closest",
        "showlegend": True,
        "meta": _WAITING,
    }
    return {"data": data, "layout": layout}


def _one_by_one(points: Points) -> list[Figure]:
    """Each policy has a symbol of its own, and the colour of its line in the other charts."""
    return [
        _scatter(escape(trial.variant.name), [(trial, figures)])
        | {"marker": {"size": 13, "symbol": symbol, "color": _color(index), "line": {"width": 2}}}
        for index, ((trial, figures), symbol) in enumerate(zip(points, cycle(_SYMBOLS)))
    ]


def _by_family(points: Points) -> list[Figure]:
    families: dict[str, Points] = {}
    for trial, figures in points:
        variant = trial.variant
        name = variant.name if variant.name in (CURRENT, LATEST) else "karpweb"
        if variant.karpenter:
            name = f"Karpenter {variant.karpenter.consolidation_policy}"
        families.setdefault(name, []).append((trial, figures))
    return [_scatter(name, its) | _STYLES.get(name, _CURVE) for name, its in families.items()]


def _scatter(name: str, points: Points) -> Figure:
    return {
        "type": "scatter",
        "name": name,
        "mode": "markers",
        "cliponaxis": False,
        "x": [figures.evictions for _, figures in points],
        "y": [figures.compute_cost for _, figures in points],
        # Plotly reads some HTML in its text, and users name their policies.
        "text": [escape(trial.variant.name) for trial, _ in points],
        "hovertemplate": "%{text}<br>%{x:,} evictions<br>%{y:,.2f} USD<extra></extra>",
    }


def _color(index: int) -> str:
    return f"var(--chart-{index % _COLOR_COUNT + 1})"


def cost(replay: Replay) -> Figure:
    return _lines(replay, "USD an hour", lambda points: [each.usd_per_hour for each in points])


def evictions(replay: Replay) -> Figure:
    return _lines(
        replay, "Evictions so far", lambda points: list(accumulate(p.evictions for p in points))
    )


def _lines(
    replay: Replay, title: str, values: Callable[[Sequence[Point]], Sequence[float]]
) -> Figure:
    results = [trial.result for trial in replay.trials.all() if trial.result]
    if replay.goal == Replay.Goal.RECOMMEND:
        found = advice.recommendation if (advice := advice_of(replay)) else None
        wanted = {
            CURRENT,
            LATEST,
            KARPENTER_DEFAULT,
            *((found.policy, found.rival) if found else ()),
        }
        results = [each for each in results if each.policy in wanted]
    data = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": escape(each.policy),
            "x": [format_time(point.at) for point in each.timeline],
            "y": values(each.timeline),
            "line": {"color": _color(index), "dash": _DASHES[index // _COLOR_COUNT]},
        }
        for index, each in enumerate(results)
    ]
    layout = {"yaxis": {"title": {"text": title}, "rangemode": "tozero"}, "meta": _WAITING}
    return {"data": data, "layout": layout | {"xaxis": {"type": "date"}, "showlegend": True}}


CHARTS: dict[str, Callable[[Replay], Figure]] = {
    "frontier": frontier,
    "cost": cost,
    "evictions": evictions,
}
