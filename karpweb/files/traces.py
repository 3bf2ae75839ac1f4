"""Reads a CSV of replicas, request rates or single requests over time."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from karpweb.core.model.errors import InputError
from karpweb.core.model.wording import listed
from karpweb.core.policy import DAY, MINUTE
from karpweb.files.names import unique_name
from karpweb.files.reading import MIB, errors_in, read_bytes, source_name, unzip
from karpweb.files.tables import Row, Table, columns_of, decode_table
from karpweb.kube.decode.values import parse_milli
from karpweb.simulation.scenarios.library import MAX_DAYS
from karpweb.simulation.scenarios.traces import MAX_PODS, Series, autoscaled

MAX_TRACE_BYTES = 16 * MIB
MAX_WORKLOADS = 500
MEASURES = ("replicas", "rate", "requests")

_TIME_COLUMNS = ("timestamp", "time", "datetime", "date", "seconds")
_WORKLOAD_COLUMNS = ("workload", "deployment", "service", "app", "name")
_REPLICA_COLUMNS = ("replicas", "pods")
_RATE_COLUMNS = ("value", "rate", "requests", "rps", "count")
# Unix times above this are in milliseconds, as Grafana exports them.
_MILLISECONDS_FROM = 1e11
_LATEST_TIME = 4e9
# A spreadsheet counts days from 1900; these are the years 2009 to 2064.
_SPREADSHEET_DAYS = range(40_000, 60_000)

Samples = dict[float, float]


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    # One of MEASURES. Empty: told from the columns and the rows.
    measure: str = ""
    # The rate that one pod serves. None: whatever makes the busiest moment need `peak_pods`.
    rate_per_pod: float | None = None
    peak_pods: int = 100
    # For workloads that the file does not size.
    cpu_milli: int = 1000
    memory_mib: int = 2048


class Trace(NamedTuple):
    series: list[Series]
    # Says which columns, measure and unit of time were used, since they are guessed.
    note: str


def read_trace(path: str | Path, options: TraceOptions | None = None) -> Trace:
    return parse_trace(read_bytes(path, MAX_TRACE_BYTES), source_name(path), options)


def parse_trace(data: bytes, source: str, options: TraceOptions | None = None) -> Trace:
    with errors_in(source):
        text = decode_table(unzip(data, MAX_TRACE_BYTES))
        return _Reader(text, options or TraceOptions()).read()


class _Reader:
    """Finds the columns of a trace and turns its rows into one series for each workload."""

    def __init__(self, text: str, options: TraceOptions) -> None:
        self._options = options
        self._time = next((name for name in _TIME_COLUMNS if columns_of(text, name)), "")
        if not self._time:
            raise InputError("has no header row with a column named timestamp or time")
        columns = [each for each in columns_of(text, self._time) if each]
        self._workload = _first(_WORKLOAD_COLUMNS, columns)
        others = [c for c in columns if c not in (*_TIME_COLUMNS, self._workload, "cpu", "memory")]
        named = _first((*_REPLICA_COLUMNS, *_RATE_COLUMNS), others)
        # Otherwise each column is a workload, as in a dashboard's export.
        self._values = [named] if named else others
        self._rows = list(Table(text, self._time, self._values).rows())
        if not self._rows:
            raise InputError("has no rows below its header")
        self._time_units: set[str] = set()
        self._times = [self._time_of(row) for row in self._rows]
        first, last = min(self._times), max(self._times)
        if last - first > MAX_DAYS * DAY:
            raise InputError(f"spans more than the limit of {MAX_DAYS} days", field=self._time)
        if int(first) in _SPREADSHEET_DAYS and 0 < last - first < MINUTE:
            cause = "looks like a spreadsheet's day number; format the column as yyyy-mm-dd hh:mm"
            raise self._rows[0].error(self._time, cause)
        self._sizes: dict[str, Row] = {}
        # Names that differ only in how they were typed are one workload.
        names = {row.text(self._workload) for row in self._rows}
        chosen = {_folded(name): name for name in sorted(names, key=_plainest_last)}
        self._labels = {name: chosen[_folded(name)] for name in names}

    def read(self) -> Trace:
        measure = self._options.measure or self._guess_measure()
        samples = self._count_requests() if measure == "requests" else self._read_values(measure)
        if not samples:
            raise InputError("has no column of replicas or request rates with a number in it")
        if len(samples) > MAX_WORKLOADS:
            raise InputError(f"has more than the limit of {MAX_WORKLOADS} workloads")
        busiest = sum(max(each.values()) for each in samples.values())
        per_pod = self._options.rate_per_pod or busiest / self._options.peak_pods or 1.0
        if busiest / (1 if measure == "replicas" else per_pod) > MAX_PODS:
            raise InputError(f"asks for more than the limit of {MAX_PODS:,} pods")
        found: list[Series] = []
        for label, values in sorted(samples.items()):
            points = sorted(values.items())
            counts = [(at, math.ceil(value)) for at, value in points]
            replicas = counts if measure == "replicas" else list(autoscaled(points, per_pod))
            name = unique_name(label, {each.name for each in found}, default="app", length=50)
            found.append(Series(name, *self._size_of(label), replicas))
        return Trace(found, self._describe(measure))

    def _describe(self, measure: str) -> str:
        columns = listed([repr(each[:40]) for each in self._values])
        values = {
            "replicas": f"replicas from {columns}",
            "rate": f"request rates from {columns}",
            "requests": "one request from each row",
        }[measure]
        units = " and ".join(sorted(self._time_units))
        names = f", workloads from {self._workload!r}" if self._workload else ""
        return f"Read the trace's times from {self._time!r} as {units}{names}, and {values}."

    def _guess_measure(self) -> str:
        if self._values and self._values[0] in _REPLICA_COLUMNS:
            return "replicas"
        if self._values and self._values[0] in _RATE_COLUMNS:
            return "rate"
        gaps = [later - earlier for earlier, later in pairwise(sorted(set(self._times)))]
        is_dense = sum(gap < 1 for gap in gaps) > len(gaps) / 2
        return "requests" if is_dense or not self._values else "rate"

    def _count_requests(self) -> dict[str, Samples]:
        start = min(self._times)
        minutes: dict[str, Counter[int]] = defaultdict(Counter)
        for row, at in zip(self._rows, self._times, strict=True):
            minutes[self._label_of(row, "app")][int((at - start) // MINUTE)] += 1
        last = {label: max(counts) for label, counts in minutes.items()}
        return {
            label: {
                start + minute * MINUTE: counts[minute] / MINUTE
                for busy in list(counts)
                # Idle minutes matter only until an HPA has scaled down.
                for minute in range(busy, min(busy + 8, last[label] + 1))
            }
            for label, counts in minutes.items()
        }

    def _read_values(self, measure: str) -> dict[str, Samples]:
        samples: dict[str, Samples] = defaultdict(dict)
        spellings: dict[tuple[str, float], str] = {}
        for row, at in zip(self._rows, self._times, strict=True):
            name = row.text(self._workload)
            if (other := spellings.setdefault((self._labels[name], at), name)) != name:
                cause = f"and {other[:40]!r} have a row at the same time; rename or remove one"
                raise row.error(self._workload, cause)
            for column in self._values:
                if (value := row.number(column)) is None:
                    continue
                if not 0 <= value < math.inf:
                    raise row.error(column, f"is not a possible number of {measure}")
                label = self._label_of(row, column if len(self._values) > 1 else "app")
                if len(self._values) > 1 and self._workload:
                    label = f"{label}-{column}"
                # A clock that goes back repeats its times, and the order of rows must not count.
                samples[label][at] = max(value, samples[label].get(at, 0.0))
        return samples

    def _label_of(self, row: Row, otherwise: str) -> str:
        label = self._labels[row.text(self._workload)] or otherwise
        if row.text("cpu") or row.text("memory"):
            self._sizes.setdefault(label, row)
        return label

    def _size_of(self, label: str) -> tuple[int, int]:
        row = self._sizes.get(label)
        cpu, memory = (_quantity(row, column) for column in ("cpu", "memory"))
        if row is not None and memory is not None and memory < 1000 * MIB:
            raise row.error("memory", "is under 1Mi; give a unit, as in 512Mi")
        memory_mib = memory // 1000 // MIB if memory else self._options.memory_mib
        return cpu or self._options.cpu_milli, memory_mib

    def _time_of(self, row: Row) -> float:
        text = row.text(self._time)
        if re.fullmatch(r"\d{1,16}([.,]\d+)?(e\+?\d\d?)?", text, re.ASCII | re.IGNORECASE):
            seconds = float(text.replace(",", "."))
            unit = "Unix seconds"
            if seconds > _MILLISECONDS_FROM:
                seconds, unit = seconds / 1000, "Unix milliseconds"
        elif (moment := row.time(self._time, "2026-12-01T09:30:00Z, or Unix seconds")) is None:
            raise row.error(self._time, "is empty")
        else:
            seconds, unit = moment, "dates"
        self._time_units.add(unit)
        if not 0 <= seconds < _LATEST_TIME:
            raise row.error(self._time, "is not a time between 1970 and 2096")
        return seconds


def _first(wanted: Sequence[str], columns: Sequence[str]) -> str:
    return next((name for name in wanted if name in columns), "")


def _quantity(row: Row | None, column: str) -> int | None:
    if row is None or not row.text(column):
        return None
    try:
        milli = parse_milli(row.text(column).replace(",", "."))
    except InputError:
        milli = 0
    if milli <= 0:
        raise row.error(column, "is not a quantity above zero, such as 250m, 2 or 512Mi")
    return milli


def _folded(name: str) -> str:
    """The name without its case, character forms, repeated spaces or a last full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _plainest_last(name: str) -> tuple[bool, str]:
    return name == _folded(name), name
