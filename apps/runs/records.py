"""A run's state in the database: loading it, and saving what has changed."""

from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from django.db import models

from apps.clusters.models import Cluster
from apps.runs.events import record_event
from apps.runs.models import Eviction, Run, Step, StepNode
from karpweb.core.disruption.state import EvictionRecord, NodeRecord, RunState, StepRecord

Record = TypeVar("Record", NodeRecord, StepRecord, EvictionRecord, RunState)

# Fields whose columns have another name.
_COLUMNS: dict[type, dict[str, str]] = {
    RunState: {"tainted_at": "fenced_at"},
    StepRecord: {"planned": "spec"},
    EvictionRecord: {"before": "departure"},
}
# Fields that are kept in other tables, or worked out from other columns.
_NOT_COLUMNS = frozenset(
    {"is_approved", "confirmed_surges", "steps", "evictions", "events", "nodes", "step_number"}
)


def load_steps(rows: models.QuerySet[Step]) -> list[StepRecord]:
    nodes = defaultdict(list)
    for node in StepNode.objects.filter(step__in=rows).values():
        nodes[node["step_id"]].append(_record_of(node, NodeRecord))
    return [_record_of(row, StepRecord, nodes=nodes[row["id"]]) for row in rows.values()]


def load_evictions(rows: models.QuerySet[Eviction]) -> list[EvictionRecord]:
    numbered = rows.annotate(step_number=models.F("step__number")).values()
    return [_record_of(row, EvictionRecord, step_number=row["step_number"]) for row in numbered]


def abandoned_evictions(cluster: Cluster, *filters: models.Q) -> list[EvictionRecord]:
    """Those of ended runs whose workloads were not seen to recover."""
    rows = Eviction.objects.filter(*filters, run__cluster=cluster, run__holds_pool=False)
    unsettled = (Eviction.State.INTENDED, Eviction.State.EVICTED)
    return load_evictions(rows.filter(state__in=unsettled, departure__isnull=False))


class RunRecords:
    """Saves only the columns that the run has changed, since people approve it meanwhile."""

    def __init__(self, row: Run) -> None:
        self._row = row
        surges = row.events.filter(kind="surged").values_list("object", flat=True)
        self.state = _record_of(
            vars(row),
            RunState,
            id=str(row.id),
            outcome=row.outcome or None,
            is_approved=row.approved_at is not None,
            confirmed_surges=set(surges) if row.surged else set(),
            steps=load_steps(row.steps.all()),
            evictions=load_evictions(row.evictions.all()),
        )
        self._saved_run = _copy_of(self.state)
        self._saved_steps = {step.number: copy(step) for step in self.state.steps}
        self._saved_nodes = {key: copy(node) for key, node in _nodes_of(self.state).items()}
        self._saved_evictions = {each.pod_uid: copy(each) for each in self.state.evictions}

    def changed_columns(self, run: RunState) -> dict[str, Any]:
        """Those of the Run's own row. The caller writes them."""
        columns = _columns(run, self._saved_run)
        self._saved_run = _copy_of(run)
        return columns

    def save(self, run: RunState) -> None:
        """For a run that no worker has."""
        Run.objects.filter(pk=self._row.pk).update(**self.changed_columns(run))
        self.save_related(run)

    def save_related(self, run: RunState) -> None:
        """Saves the steps, nodes, evictions and events."""
        steps = self._row.steps
        for step in run.steps:
            if (saved := self._saved_steps.get(step.number)) is None:
                steps.create(**_columns(step))
            elif columns := _columns(step, saved):
                steps.filter(number=step.number).update(**columns)
            self._saved_steps[step.number] = copy(step)
        for key, node in _nodes_of(run).items():
            if (known := self._saved_nodes.get(key)) is None:
                StepNode.objects.create(step_id=self._step_id(key[0]), **_columns(node))
            elif node != known:
                row = StepNode.objects.filter(step_id=self._step_id(key[0]), claim=node.claim)
                row.update(**_columns(node, known))
            self._saved_nodes[key] = copy(node)
        self._save_evictions(run)
        for event in run.events:
            record_event(self._row, event)
        run.events.clear()

    def _save_evictions(self, run: RunState) -> None:
        rows, saved = self._row.evictions, self._saved_evictions
        for uid in saved.keys() - {each.pod_uid for each in run.evictions}:
            rows.filter(pod_uid=uid).delete()
            del saved[uid]
        for eviction in run.evictions:
            if (known := saved.get(eviction.pod_uid)) == eviction:
                continue
            if known is None:
                rows.create(step_id=self._step_id(eviction.step_number), **_columns(eviction))
            else:
                rows.filter(pod_uid=eviction.pod_uid).update(**_columns(eviction, known))
            saved[eviction.pod_uid] = copy(eviction)

    def _step_id(self, number: int) -> int:
        return self._row.steps.values_list("pk", flat=True).get(number=number)


def _nodes_of(run: RunState) -> dict[tuple[int, str], NodeRecord]:
    return {(step.number, node.claim): node for step in run.steps for node in step.nodes}


def _copy_of(run: RunState) -> RunState:
    return msgspec.structs.replace(run, surged=list(run.surged), tainted_at=dict(run.tainted_at))


@cache
def _column_names(kind: type[Record]) -> dict[str, str]:
    fields = (name for name in kind.__struct_fields__ if name not in _NOT_COLUMNS)
    return {name: _COLUMNS.get(kind, {}).get(name, name) for name in fields}


def _record_of(row: Mapping[str, Any], kind: type[Record], **given: object) -> Record:
    values = {
        name: value.timestamp() if isinstance(value := row[column], datetime) else value
        for name, column in _column_names(kind).items()
    }
    return msgspec.convert(values | given, kind)


def _columns(record: Record, saved: Record | None = None) -> dict[str, Any]:
    """The record's values by column, but for those that are the same in `saved`."""
    columns = {}
    for name, column in _column_names(type(record)).items():
        value = getattr(record, name)
        if saved is None or not (value is getattr(saved, name) or value == getattr(saved, name)):
            is_time = isinstance(value, int | float) and (name == "at" or name.endswith("_at"))
            columns[column] = (
                datetime.fromtimestamp(value, UTC) if is_time else msgspec.to_builtins(value)
            )
    return columns
