"""Scenarios made from replica counts or request rates over time."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, MINUTE
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.demand import Scale, Scenario
from karpweb.simulation.scenarios.library import HPA_TOLERANCE, MAX_DAYS, Part, assemble

# An HPA's default window for scaling down.
STABILIZATION_SECONDS = 5 * MINUTE
FEWEST_REPLICAS = 2
MAX_PODS = 20_000

Points = Sequence[tuple[float, float]]


class Series(NamedTuple):
    """One Deployment. Each count holds until the next, through any gap."""

    name: str
    cpu_milli: int
    memory_mib: int
    replicas: Sequence[tuple[float, int]]


def autoscaled(rates: Points, per_pod: float) -> Iterator[tuple[float, int]]:
    """The replicas that an HPA with default behaviour keeps for these rates."""
    replicas = 0
    recent: deque[tuple[float, int]] = deque()
    for at, rate in rates:
        load = rate / per_pod
        is_close = abs(load - replicas) <= HPA_TOLERANCE * replicas
        recent.append((at, max(FEWEST_REPLICAS, replicas if is_close else math.ceil(load))))
        while recent[0][0] < at - STABILIZATION_SECONDS:
            recent.popleft()
        replicas = max(wanted for _, wanted in recent)
        yield at, replicas


def trace_scenario(
    name: str, trace: Sequence[Series], seed: int = 1, catalog: Catalog | None = None
) -> Scenario:
    start = min(series.replicas[0][0] for series in trace)
    seconds = max(series.replicas[-1][0] for series in trace) - start
    if not MINUTE <= seconds <= MAX_DAYS * DAY:
        raise InputError(f"must span from one minute to {MAX_DAYS} days", field="trace")
    if sum(max(count for _, count in series.replicas) for series in trace) > MAX_PODS:
        raise InputError(f"asks for more than the limit of {MAX_PODS:,} pods", field="trace")
    part = Part([], [])
    for series in trace:
        first_at, count = series.replicas[0]
        count = count if first_at == start else 0
        spec = make.sized(series.cpu_milli, series.memory_mib)
        part.objects.extend(make.deployment("trace", series.name, spec, count))
        for at, wanted in series.replicas:
            if wanted != count:
                count = wanted
                part.demand.append(Scale(at - start, f"trace/Deployment/{series.name}", count))
    return assemble(name, part, seconds, start=start, seed=seed, catalog=catalog)
