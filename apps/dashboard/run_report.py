"""A run's plan as before and after, beside what has really happened."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast

from apps.runs.models import Eviction, Run, StepNode
from karpweb.core.disruption.state import REMOVED_STATES
from karpweb.core.model import money
from karpweb.core.model.plan import CostPerHour, KeptNode, Plan, Step

State, Action = StepNode.State, StepNode.Action

SHOWN_NODES = 50

STATUS_TONES = {
    Run.Status.AWAITING_APPROVAL: "warn",
    Run.Status.RUNNING: "info",
    Run.Status.SUCCEEDED: "ok",
    Run.Status.FAILED: "bad",
}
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
_STAYING = (State.CREATED, State.READY, State.KEPT)


class PlanNode(NamedTuple):
    name: str
    instance_type: str
    capacity_type: str
    zone: str
    usd_per_hour: float | None
    # Those that the plan moves off it or onto it. None for a launch that the plan did not name.
    pods: int | None
    state: str = ""
    tone: str = "plain"


@dataclass
class PlanOutline:
    """What a plan takes away and what it puts in their place."""

    plan: Plan
    # By node name: instance_type, capacity_type, zone and usd_per_hour.
    described: dict[str, dict[str, object]]

    @cached_property
    def before(self) -> list[PlanNode]:
        leaving = Counter(move.source for step in self.plan.steps for move in step.moves)
        return [
            PlanNode(name, *_machine(self.described.get(name, {})), leaving[name])
            for name in self.plan.removed_nodes
        ]

    @cached_property
    def after(self) -> list[PlanNode]:
        return [
            PlanNode(
                new.name,
                new.instance_type,
                new.capacity_type,
                new.zone,
                new.usd_per_hour,
                self._arriving[new.name],
            )
            for step in self.plan.steps
            for new in step.launch
        ]

    @property
    def receivers(self) -> list[tuple[str, int]]:
        """The nodes that are there already and take pods in."""
        launched = {new.name for step in self.plan.steps for new in step.launch}
        return [pair for pair in self._arriving.most_common() if pair[0] not in launched]

    @property
    def launches(self) -> int:
        return sum(len(step.launch) for step in self.plan.steps)

    @cached_property
    def _arriving(self) -> Counter[str]:
        return Counter(move.to for step in self.plan.steps for move in step.moves)


class RunReport:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.plan, self.kept_count = _shown_plan(run)
        self.outline = PlanOutline(self.plan, run.planned_nodes)
        self.rows = list(StepNode.objects.filter(step__run=run))

    @cached_property
    def before(self) -> list[PlanNode]:
        states = {row.node: row.state for row in self.rows if row.action == Action.REMOVE}
        untouched = ("Left in service" if self.run.is_finished else "Planned", "plain")
        nodes = self.outline.before
        if self.run.dry_run:
            return nodes
        return [
            _in_state(node, _REMOVAL_STATES.get(states.get(node.name, ""), untouched))
            for node in nodes
        ]

    @cached_property
    def after(self) -> list[PlanNode]:
        """Each step is planned afresh, so once a run acts, its real launches replace the plan's."""
        if self.run.dry_run or not (self.rows or self.run.is_finished):
            return self.outline.after
        real = [
            PlanNode(
                row.node or row.claim,
                row.instance_type,
                row.capacity_type,
                row.zone,
                row.usd_per_hour,
                None,
                *_LAUNCH_STATES.get(row.state, ("Unused, deleted", "plain")),
            )
            for row in self.rows
            if row.action == Action.LAUNCH
        ]
        begun = {row.node for row in self.rows if row.action == Action.REMOVE}
        ahead = [step for step in self.plan.steps if begun.isdisjoint(step.remove)]
        awaited = set() if self.run.is_finished else {n.name for s in ahead for n in s.launch}
        planned = (node for node in self.outline.after if node.name in awaited)
        return real + [_in_state(node, ("Planned", "plain")) for node in planned]

    @cached_property
    def removed(self) -> list[StepNode]:
        return [r for r in self.rows if r.action == Action.REMOVE and r.state in REMOVED_STATES]

    @cached_property
    def launched(self) -> list[StepNode]:
        return [r for r in self.rows if r.action == Action.LAUNCH and r.state in _STAYING]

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


class _StoredPlan(msgspec.Struct):
    cost_per_hour: CostPerHour = CostPerHour()
    steps: tuple[Step, ...] = ()
    # Undecoded, since in a large cluster they are most of the plan and few are shown.
    nodes: list[msgspec.Raw] = []
    notes: tuple[str, ...] = ()


def _shown_plan(run: Run) -> tuple[Plan, int]:
    """With only the first of the nodes that stay, and how many there are."""
    texts = Run.objects.filter(pk=run.pk).values_list(Cast("plan", TextField()), flat=True)
    stored = msgspec.json.decode(texts.get() or "{}", type=_StoredPlan)
    kept = tuple(msgspec.json.decode(each, type=KeptNode) for each in stored.nodes[:SHOWN_NODES])
    plan = Plan(
        cost_per_hour=stored.cost_per_hour, steps=stored.steps, nodes=kept, notes=stored.notes
    )
    return plan, len(stored.nodes)


def _in_state(node: PlanNode, state: tuple[str, str]) -> PlanNode:
    return node._replace(state=state[0], tone=state[1])


def _machine(facts: dict[str, object]) -> tuple[str, str, str, float | None]:
    kind, capacity, zone = (
        str(facts.get(k, "")) for k in ("instance_type", "capacity_type", "zone")
    )
    price = facts.get("usd_per_hour")
    return kind, capacity, zone, price if isinstance(price, int | float) else None
