"""A replay's Plotly figures."""

from collections.abc import Callable, Sequence
from html import escape
from itertools import accumulate
from typing import Any

from apps.replays.models import Replay, Trial
from apps.replays.services import advice_of
from karpweb.core.policy.durations import format_time
from karpweb.simulation.replay.results import Figures, Point, Result
from karpweb.simulation.replay.variants import CURRENT, KARPENTER_DEFAULT

Figure = dict[str, Any]

MAX_LINES = 8
_COLORS = {
    "karpweb": {"color": "var(--chart-karpweb)"},
    "In force": {"color": "var(--chart-unknown)", "symbol": "square"},
}
_WAITING = {"empty": "No policy has finished yet."}


def shown_figures(replay: Replay, result: Result) -> Figures:
    """The figures to show: of the whole replay, or for a sweep of its second half."""
    return result.second_half if replay.goal == Replay.Goal.RECOMMEND else result.whole


def frontier(replay: Replay) -> Figure:
    families: dict[str, list[tuple[Trial, Figures]]] = {}
    for trial in replay.trials.all():
        if trial.result:
            point = trial, shown_figures(replay, trial.result)
            families.setdefault(_family_of(trial), []).append(point)
    data = [_scatter(name, points, replay.goal) for name, points in families.items()]
    if advice := advice_of(replay):
        figures = advice.recommendation.figures
        ring = {"symbol": "circle-open", "size": 22, "line": {"width": 2}}
        data.append(
            {"type": "scatter", "mode": "markers", "name": "Recommended", "hoverinfo": "skip"}
            | {"x": [figures.evictions], "y": [figures.compute_cost]}
            | {"marker": ring | {"color": "var(--chart-target)"}}
        )
    layout = {
        "xaxis": {"title": {"text": "Evictions"}, "rangemode": "tozero", "type": "linear"},
        "yaxis": {"title": {"text": "Compute cost, USD"}, "rangemode": "normal"},
        "hovermode": "closest",
        "meta": _WAITING,
    }
    return {"data": data, "layout": layout}


def _family_of(trial: Trial) -> str:
    variant = trial.variant
    if variant.karpenter:
        return f"Karpenter {variant.karpenter.consolidation_policy}"
    return "karpweb" if variant.policies else "In force"


def _scatter(name: str, points: list[tuple[Trial, Figures]], goal: str) -> Figure:
    is_karpenter = name.startswith("Karpenter")
    is_curve = is_karpenter and goal == Replay.Goal.RECOMMEND
    return {
        "type": "scatter",
        "name": name,
        "mode": "lines+markers" if is_curve else "markers",
        "x": [figures.evictions for _, figures in points],
        "y": [figures.compute_cost for _, figures in points],
        # Plotly reads some HTML in its text, and users name their policies.
        "text": [escape(trial.variant.name) for trial, _ in points],
        "marker": {"size": 10, "symbol": "diamond" if is_karpenter else "circle"}
        | _COLORS.get(name, {}),
        "line": {"width": 1, "dash": "dot"},
        "hovertemplate": "%{text}<br>%{x:,} evictions<br>%{y:,.2f} USD<extra></extra>",
    }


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
        wanted = {CURRENT, KARPENTER_DEFAULT, *((found.policy, found.rival) if found else ())}
        results = [each for each in results if each.policy in wanted]
    data = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": escape(each.policy),
            "x": [format_time(point.at) for point in each.timeline],
            "y": values(each.timeline),
        }
        for each in results[:MAX_LINES]
    ]
    layout = {"yaxis": {"title": {"text": title}, "rangemode": "tozero"}, "meta": _WAITING}
    return {"data": data, "layout": layout | {"xaxis": {"type": "date"}, "showlegend": True}}


CHARTS: dict[str, Callable[[Replay], Figure]] = {
    "frontier": frontier,
    "cost": cost,
    "evictions": evictions,
}
