"""The charts of the Spot ratio and Cost pages."""

from apps.insights.charts.drawing import (
    ON_SPOT,
    USD_AN_HOUR,
    Json,
    bars,
    count_axis,
    count_bars,
    line,
    tallest,
    time_figure,
)
from apps.insights.measures import Measure
from apps.insights.reports.cost import IDLE, cost_groups
from apps.insights.reports.history import Frame, History, Series
from apps.insights.reports.savings import projection, savings
from apps.insights.reports.spot import SpotReport, spot_report
from karpweb.core.model import keys

MEASURES = {"nodes": "Nodes", "cpu": "CPU", "cost": "Cost"}
NO_PRICES = "These nodes have no known price. Add a source on the Prices page."
_NO_NODES = "There were no nodes in this range."
_CHARTED_GROUPS = 7
_MONEY = {"hovertemplate": "$%{y:,.3f}"}
_MEAN = {"hovertemplate": "%{y:,.1f}"}


def capacity(history: History, measure: str) -> Json:
    report = spot_report(history)
    hover = _MONEY if measure == "cost" else _MEAN
    stacked = _stacked(report, measure)
    traces = [
        bars(report, kind, each, kind, **hover) for kind, each in stacked.items() if any(each)
    ]
    if measure != "cost":
        axis = count_axis(MEASURES[measure], tallest(list(stacked.values())))
        return time_figure(report, traces, axis, _NO_NODES)
    return _noting_unpriced(time_figure(report, traces, USD_AN_HOUR, NO_PRICES), history)


def spot_share(history: History) -> Json:
    report = spot_report(history)
    traces = []
    for color, (measure, label) in zip(("spot", "1", "3"), MEASURES.items(), strict=True):
        stacked = _stacked(report, measure)
        wholes = [sum(filter(None, column)) for column in zip(*stacked.values(), strict=True)]
        steps = zip(stacked[keys.SPOT], wholes, report.unpriced_nodes, strict=True)
        shares = [
            (spot or 0) / whole if whole and not (measure == "cost" and unpriced) else None
            for spot, whole, unpriced in steps
        ]
        traces.append(line(report, label, shares, color))
    return time_figure(report, traces, ON_SPOT, _NO_NODES)


def interruptions(history: History) -> Json:
    frame, counts = Frame(**history.frame()), history.counts(history.sum(Measure.INTERRUPTIONS))
    traces = [count_bars(frame, "interruptions", counts, "interruption")] if any(counts) else []
    empty = "No spot node was interrupted in this range."
    return time_figure(
        frame, traces, count_axis("Nodes", tallest([counts])), empty, showlegend=False
    )


def reservations(history: History) -> Json:
    report = spot_report(history)
    used, idle = report.used_reserved_slots, report.idle_reserved_slots
    traces = [
        bars(report, "used", used, "reserved", **_MEAN),
        bars(report, "idle", idle, "idle", **_MEAN),
    ]
    most, empty = tallest([used, idle]), "The prices held no reservation in this range."
    return time_figure(report, traces if most else [], count_axis("Slots", most), empty)


def cost(history: History, by: str) -> Json:
    frame, groups = Frame(**history.frame()), cost_groups(history, by)
    idle = groups.pop(IDLE, None)
    ranked = list(groups.items())
    shown = len(ranked) if len(ranked) <= _CHARTED_GROUPS + 1 else _CHARTED_GROUPS
    series = [
        (name, group.usd_per_hour(history), name if by == "capacity_type" else str(number))
        for number, (name, group) in enumerate(ranked[:shown], 1)
    ]
    if rest := ranked[shown:]:
        others = history.means(history.add(group.cost for _, group in rest))
        series.append((f"{len(rest):,} others", others, "unknown"))
    if idle is not None:
        series.append(("idle", idle.usd_per_hour(history), "idle"))
    traces = [bars(frame, name, each, color, **_MONEY) for name, each, color in series if any(each)]
    has_nodes = history.sum(Measure.NODES).any()
    empty = NO_PRICES if has_nodes else _NO_NODES
    figure = time_figure(frame, traces, USD_AN_HOUR, empty)
    if not history.period.is_past and (bound := projection(history).lower_bound_per_hour):
        figure["layout"]["shapes"].append(_lower_bound(bound))
    return _noting_unpriced(figure, history)


def realised_savings(history: History) -> Json:
    frame, found = Frame(**history.frame()), savings(history)
    overlap = [amount and -amount for amount in found.overlap_per_hour]
    traces = [
        bars(frame, "Saved, after relaunches", found.saved_per_hour, "2", **_MONEY),
        bars(frame, "Overlap", overlap, "5", **_MONEY),
    ]
    if not any(found.saved_per_hour) and not any(overlap):
        traces = []
    empty = "No run has saved anything in this range. Runs happen in drive mode."
    return time_figure(frame, traces, USD_AN_HOUR, NO_PRICES if found.saved_usd is None else empty)


def _stacked(report: SpotReport, measure: str) -> dict[str, Series]:
    return {"nodes": report.nodes, "cpu": report.cpu, "cost": report.usd_per_hour}[measure]


def _lower_bound(usd_per_hour: float) -> Json:
    return {
        "type": "line",
        "name": "lower bound under current policies",
        "showlegend": True,
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": usd_per_hour,
        "y1": usd_per_hour,
        "line": {"color": "var(--chart-target)", "width": 1.2, "dash": "dash"},
    }


def _noting_unpriced(figure: Json, history: History) -> Json:
    if history.sum(Measure.UNPRICED_NODES).any():
        figure["layout"]["yaxis"]["title"] = {"text": "USD an hour, of the nodes with a price"}
    return figure
