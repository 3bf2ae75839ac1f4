"""Stretches of time, each from its start up to but not including its end."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


def merged(spans: Iterable[tuple[float, float]]) -> list[Span]:
    """Sorts the spans, and joins those that overlap or touch."""
    result: list[Span] = []
    first = last = -math.inf
    for start, end in [*sorted(spans), (math.inf, math.inf)]:
        if start > last:
            if first < last:
                result.append(Span(first, last))
            first, last = start, end
        elif end > last:
            last = end
    return result if first == math.inf else [*result, Span(first, last)]


def clipped(spans: Iterable[Span], start: float, end: float) -> list[Span]:
    cut = (Span(max(span.start, start), min(span.end, end)) for span in spans)
    return [span for span in cut if span.start < span.end]


def without(spans: list[Span], holes: list[Span]) -> list[Span]:
    """Cuts the holes out of the spans. Both lists must be merged."""
    result: list[Span] = []
    first = 0
    for start, end in spans:
        while first < len(holes) and holes[first].end <= start:
            first += 1
        index = first
        while index < len(holes) and holes[index].start < end:
            if holes[index].start > start:
                result.append(Span(start, holes[index].start))
            start = holes[index].end
            index += 1
        if start < end:
            result.append(Span(start, end))
    return result
