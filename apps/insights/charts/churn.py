"""The charts of the Replica churn and Workload pages."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from html import escape

from apps.insights.causes import COLORS, EVICTION_CAUSES, Cause
from apps.insights.charts.drawing import (
    NOT_WATCHED,
    ON_SPOT,
    Json,
    count_axis,
    count_bars,
    line,
    stepped_line,
    tallest,
    time_axis,
    time_figure,
)
from apps.insights.measures import Measure
from apps.insights.reports import churn
from apps.insights.reports.history import Counts, Frame, History
from apps.insights.reports.workloads import WorkloadReport
from karpweb.core.model.wording import counted
from karpweb.core.policy.durations import format_duration


def timeline(history: History) -> Json:
    report = churn.churn_report(history)
    names = _short_names([series.workload for series in report.workloads])
    replicas = [
        stepped_line(report, name, series.wanted, str(number))
        for number, (name, series) in enumerate(zip(names, report.workloads, strict=True), 1)
    ]
    removed: Counts = [
        None if None in counts else -sum(counts)
        for counts in zip(*report.node_removals.values(), strict=True)
    ]
    below = {"yaxis": "y2", "showlegend": False}
    nodes = [
        count_bars(report, "nodes launched", report.node_launches, "2", **below),
        count_bars(report, "nodes removed", removed, "unknown", **below)
        | {"customdata": [count and -count for count in removed], "hovertemplate": "%{customdata}"},
    ]
    most_replicas = max((tallest([series.wanted]) for series in report.workloads), default=0)
    most_nodes = max(tallest([report.node_launches]), -min(filter(None, removed), default=0), 1)
    return time_figure(
        report,
        [*replicas, *nodes, *(_lanes(report) if any(report.watched_seconds) else [])],
        count_axis("Replicas", most_replicas, domain=[0.46, 1]),
        hoversubplots="axis",
        xaxis=time_axis(report) | {"anchor": "y3"},
        yaxis2={
            "title": {"text": "Nodes ±"},
            "domain": [0.19, 0.41],
            "range": [-most_nodes * 1.1, most_nodes * 1.1],
            "tickvals": [-most_nodes, 0, most_nodes],
            "ticktext": [f"\u2212{most_nodes:.0f}", "0", f"+{most_nodes:.0f}"],
            "fixedrange": True,
        },
        yaxis3={
            "domain": [0, 0.15],
            "range": [-0.6, 2.6],
            "tickvals": [0, 1, 2],
            "ticktext": ["Paused", "Closed", "Runs"],
            "zeroline": False,
            "fixedrange": True,
        },
    )


def evictions(history: History) -> Json:
    removals = churn.removals_by_cause(history, Measure.POD_REMOVALS)
    shown = {cause.value: removals[cause] for cause in EVICTION_CAUSES}
    return _by_cause(Frame(**history.frame()), shown, "Pods", "No pod was evicted in this range.")


def node_removals(history: History) -> Json:
    removals = churn.removals_by_cause(history, Measure.NODE_REMOVALS)
    return _by_cause(Frame(**history.frame()), removals, "Nodes", "No node went in this range.")


def consolidations(history: History) -> Json:
    frame, sums = Frame(**history.frame()), history.sums(Measure.CONSOLIDATIONS)
    kinds = (("empty", "With no eviction", "2"), ("drained", "After evictions", "5"))
    traces = [
        count_bars(frame, label, history.counts(sums[how]), color)
        for how, label, color in kinds
        if how in sums
    ]
    axis = count_axis("Nodes", tallest([trace["y"] for trace in traces]))
    return time_figure(frame, traces, axis, "None was recorded in this range.")


def pod_turnover(history: History) -> Json:
    frame = Frame(**history.frame())
    removals = churn.removals_by_cause(history, Measure.POD_REMOVALS)
    figure = _by_cause(frame, removals, "Pods", "No pod started or went in this range.")
    starts = history.counts(history.sum(Measure.POD_STARTS))
    if any(starts):
        figure["data"].append(line(frame, "Started", starts, "unknown", width=1))
        most = max(tallest([starts]), tallest(list(removals.values())))
        figure["layout"]["yaxis"] = count_axis("Pods", most)
    return figure


def lifetimes(history: History) -> Json:
    classes = churn.lifetimes(history)
    labels = [_lifetime_label(each.from_seconds, each.until_seconds) for each in classes]
    counts = [each.nodes for each in classes]
    trace = {"type": "bar", "name": "nodes", "x": labels, "y": counts, "meta": {"color": "1"}}
    empty = "No node went in this range." if history.watched.any() else NOT_WATCHED
    layout = {
        "xaxis": {"type": "category", "fixedrange": True},
        "yaxis": count_axis("Nodes", max(counts)),
        "meta": {"empty": empty},
    }
    return {"data": [trace] if any(counts) else [], "layout": layout}


def workload_replicas(report: WorkloadReport) -> Json:
    series = report.replicas
    traces = [
        stepped_line(report, "Wanted", series.wanted, "target", dash="dot"),
        stepped_line(report, "Ready", series.ready, "1"),
        stepped_line(report, "Fewest ready", series.fewest_ready, "5", width=1),
    ]
    empty = "No replicas were recorded for it. Jobs and bare pods have none."
    return time_figure(
        report, traces[::-1], count_axis("Replicas", tallest([series.wanted])), empty
    )


def workload_share(report: WorkloadReport) -> Json:
    traces = [
        stepped_line(report, "Actual", report.spot_share.get("actual", []), "spot"),
        stepped_line(report, "Target", report.spot_share.get("target", []), "target", dash="dot"),
    ]
    return time_figure(report, traces, ON_SPOT, "It asked for no spot share in this range.")


def workload_removals(report: WorkloadReport) -> Json:
    return _by_cause(report, report.pod_removals, "Pods", "None of its pods went in this range.")


def _lifetime_label(least: int, most: int | None) -> str:
    if most is None:
        return f"over {format_duration(least)}"
    return f"{format_duration(least) if least else 0}\u2013{format_duration(most)}"


def _by_cause(frame: Frame, removals: Mapping[str, Counts], unit: str, empty: str) -> Json:
    traces = [
        count_bars(frame, str(Cause(cause).label), counts, COLORS[cause])
        for cause, counts in removals.items()
        if any(counts)
    ]
    return time_figure(frame, traces, count_axis(unit, tallest(list(removals.values()))), empty)


def _lanes(report: churn.ChurnReport) -> list[Json]:
    step = timedelta(seconds=report.step_seconds)
    runs = [
        (start, start + step * 0.8, counted(count, "run"))
        for start, count in zip(report.times, report.runs, strict=True)
        if count
    ]
    closed = [(span.start, span.end, span.nodepool) for span in report.closed]
    # A short pause must still show in a long range.
    pauses = [
        (span.start, max(span.end, span.start + step / 2), f"{span.owner}: {span.reason[:60]}")
        for span in report.pauses
    ]
    lanes = (("paused", pauses, "reserved"), ("closed", closed, "idle"), ("runs", runs, "karpweb"))
    return [_lane(height, *lane) for height, lane in enumerate(lanes)]


def _lane(
    height: int, name: str, spans: Iterable[tuple[datetime, datetime, str]], color: str
) -> Json:
    points = [
        point
        for start, end, text in spans
        for point in ((start, height, escape(text)), (end, height, escape(text)), (end, None, ""))
    ]
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "yaxis": "y3",
        "x": [point[0] for point in points] or [None],
        "y": [point[1] for point in points] or [None],
        "text": [point[2] for point in points],
        "hoverinfo": "text+name",
        "line": {"width": 9},
        "showlegend": False,
        "meta": {"color": color},
    }


def _short_names(workloads: list[str]) -> list[str]:
    """Drops the kind from workload names, unless two would then read the same."""
    short = [f"{key.partition('/')[0]}/{key.rpartition('/')[2]}" for key in workloads]
    return [
        name if short.count(name) == 1 else key for name, key in zip(short, workloads, strict=True)
    ]
