"""A run's plan as before and after, beside what has really happened."""

from collections import Counter
from typing import NamedTuple

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast

from apps.runs.models import Eviction, Run, StepNode
from karpweb.core.disruption.state import REMOVED_STATES
from karpweb.core.model import money
from karpweb.core.model.caching import cached_property
from karpweb.core.model.plan import KeptNode, Launch, Plan
from karpweb.core.model.wording import counted

State, Action = StepNode.State, StepNode.Action

SHOWN_NODES = 50
# A run that misses less of its planned saving needs no explanation.
SHORTFALL_SHARE = 0.02

_REMOVAL_STATES: dict[str, tuple[str, str]] = {
    State.PLANNED: ("Next", "info"),
    State.DRAINING: ("Draining", "warn"),
    State.MARKED_FOR_DELETION: ("Drained", "warn"),
    State.DELETING: ("Deleted", "ok"),
    State.DELETED: ("Gone", "ok"),
    State.KEPT: ("Left in service", "plain"),
    State.LOST: ("Removed by others", "plain"),
}
_LAUNCH_STATES: dict[str, tuple[str, str]] = {
    State.PLANNED: ("Launching", "info"),
    State.CREATED: ("Launching", "info"),
    State.READY: ("Ready", "ok"),
    State.KEPT: ("In service", "ok"),
    State.LOST: ("Lost", "bad"),
}
_PLANNED, _UNUSED = ("Planned", "plain"), ("Unused, deleted", "plain")
_STAYING = (State.CREATED, State.READY, State.KEPT)
_GIVEN_BACK = (State.MARKED_FOR_DELETION, *REMOVED_STATES)


class PlanNode(NamedTuple):
    name: str
    # Its instance_type, capacity_type, zone and usd_per_hour.
    machine: Launch | StepNode | dict[str, object]
    # Those that the plan moves off it or onto it. None for a launch that the plan did not name.
    pods: int | None
    state: str
    tone: str


class _StoredPlan(Plan, frozen=True, kw_only=True):
    # Undecoded, since in a large cluster they are most of the plan and few are shown.
    nodes: tuple[msgspec.Raw, ...] = ()  # type: ignore[assignment]


class RunReport:
    def __init__(self, run: Run) -> None:
        self.run = run
        texts = Run.objects.filter(pk=run.pk).values_list(Cast("plan", TextField()), flat=True)
        self.plan = msgspec.json.decode(texts.get() or "{}", type=_StoredPlan)
        self.launches = [new for step in self.plan.steps for new in step.launch]
        self.rows = list(StepNode.objects.filter(step__run=run))
        self._leaving = Counter(move.source for step in self.plan.steps for move in step.moves)
        self._arriving = Counter(move.to for step in self.plan.steps for move in step.moves)

    @property
    def kept(self) -> list[KeptNode]:
        """The first of the nodes that stay."""
        return [msgspec.json.decode(each, type=KeptNode) for each in self.plan.nodes[:SHOWN_NODES]]

    @cached_property
    def before(self) -> list[PlanNode]:
        states = {row.node: row.state for row in self.rows if row.action == Action.REMOVE}
        untouched = ("Left in service", "plain") if self.run.is_finished else _PLANNED
        return [
            PlanNode(
                name,
                self.run.planned_nodes.get(name, {}),
                self._leaving[name],
                *_REMOVAL_STATES.get(states.get(name, ""), untouched),
            )
            for name in self.plan.removed_nodes
        ]

    @cached_property
    def after(self) -> list[PlanNode]:
        """Each step is planned afresh, so once a run acts, its real launches replace the plan's."""
        real = [
            PlanNode(row.node or row.claim, row, None, *_LAUNCH_STATES.get(row.state, _UNUSED))
            for row in self.rows
            if row.action == Action.LAUNCH
        ]
        if self.run.is_finished and not self.run.dry_run:
            return real
        begun = {row.node for row in self.rows if row.action == Action.REMOVE}
        ahead = (step for step in self.plan.steps if begun.isdisjoint(step.remove))
        awaited = (new for step in ahead for new in step.launch)
        return real + [
            PlanNode(new.name, new, self._arriving[new.name], *_PLANNED) for new in awaited
        ]

    @property
    def receivers(self) -> list[tuple[str, int]]:
        """The nodes that are there already and take pods in."""
        launched = {new.name for new in self.launches}
        return [pair for pair in self._arriving.most_common() if pair[0] not in launched]

    @cached_property
    def removed(self) -> list[StepNode]:
        return [r for r in self.rows if r.action == Action.REMOVE and r.state in REMOVED_STATES]

    @cached_property
    def launched(self) -> list[StepNode]:
        return [r for r in self.rows if r.action == Action.LAUNCH and r.state in _STAYING]

    @property
    def given_back(self) -> int:
        """How many nodes it launched and then deleted unused."""
        return sum(r.action == Action.LAUNCH and r.state in _GIVEN_BACK for r in self.rows)

    @property
    def shortfall(self) -> list[tuple[str, float]]:
        """The parts of the planned saving that a finished run did not make, in USD an hour."""
        planned, saved = self.plan.savings_per_hour, self.saving_per_hour
        if not (self.run.is_finished and self.rows) or planned is None or saved is None:
            return []
        removed = {row.node for row in self.removed}
        left = [step for step in self.plan.steps if not removed.issuperset(step.remove)]
        undone = sum(step.savings_per_hour or 0.0 for step in left)
        rest = planned - saved - undone
        parts = {
            f"{counted(len(left), 'planned step')} not completed, for the reason above": undone,
            "New nodes cost more than planned, or outlasted their step"
            if rest > 0
            else "Made up for by other steps or cheaper nodes": rest,
        }
        is_short = planned - saved > SHORTFALL_SHARE * abs(planned)
        return [part for part in parts.items() if is_short and round(part[1], 4)]

    @cached_property
    def evicted(self) -> int:
        return self.run.evictions.exclude(state=Eviction.State.INTENDED).count()

    @property
    def saving_per_hour(self) -> float | None:
        """So far, while the run lasts."""
        if self.run.is_finished and self.rows:
            return self.run.realised_savings_per_hour
        freed, added = ([r.usd_per_hour for r in rows] for rows in (self.removed, self.launched))
        return money.total(freed, less=added)

    @property
    def progress(self) -> tuple[int, int]:
        """Done and planned, counting each eviction and each removal as one."""
        planned = self.plan.evictions + len(self.plan.removed_nodes)
        return min(self.evicted + len(self.removed), planned), planned
