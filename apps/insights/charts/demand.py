"""The chart of demand, its forecast and capacity."""

from collections.abc import Callable

from msgspec.structs import replace

from apps.insights.charts.drawing import Json, stepped_line, time_figure
from apps.insights.reports.history import Frame, History, time_of
from apps.policies.services import DEMAND
from karpweb.core.forecast.cycles import KEPT_SECONDS, SLOT_SECONDS, DemandHistory
from karpweb.core.policy import HOUR


def demand(history: History) -> Json:
    """In quarters of an hour. A range that reaches the present goes on for an hour more."""
    period, stored = history.period, DEMAND.own_copy(history.cluster) or {}
    pools = [each for name, each in stored.items() if history.nodepool in (None, name)]
    end = period.end if period.is_past else period.now + HOUR
    first = max(period.start, period.now - KEPT_SECONDS)
    moments = [
        n * SLOT_SECONDS for n in range(int(first // SLOT_SECONDS), int(end // SLOT_SECONDS) + 1)
    ]
    frame = replace(Frame(**history.frame()), times=list(map(time_of, moments)), end=time_of(end))

    def cores(of: Callable[[DemandHistory, float], float | None]) -> list[float | None]:
        known = ([it for pool in pools if (it := of(pool, at)) is not None] for at in moments)
        return [round(sum(each) / 1000, 2) if each else None for each in known]

    def recorded(field: str) -> list[float | None]:
        return cores(lambda pool, at: getattr(pool.slot_at(at), field, None))

    traces = [
        stepped_line(frame, "Capacity", recorded("allocatable"), "idle"),
        stepped_line(frame, "Peak demand", recorded("peak"), "5", width=1),
        stepped_line(frame, "Lasting demand", recorded("lasting"), "1"),
        stepped_line(frame, "Forecast", cores(DemandHistory.as_forecast), "2", dash="dot"),
    ]
    shown = [trace for trace in traces if any(value is not None for value in trace["y"])]
    return time_figure(frame, shown, {"title": {"text": "CPUs"}}, "Demand is kept for 15 days.")
