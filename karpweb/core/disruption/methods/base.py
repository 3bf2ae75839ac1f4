"""What a method decides for a run, and the rules that methods share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable

from karpweb.core.disruption.actions import Actions
from karpweb.core.disruption.drain import Drain, Waiting
from karpweb.core.disruption.recovery import is_still_short
from karpweb.core.disruption.state import (
    EvictionRecord,
    NodeRecord,
    Recovered,
    RunState,
    StepRecord,
    failure,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import budgets

PRICE_TOLERANCE_USD = 1e-6


class NoStep(Exception):
    """The run can do no more. The message says why."""


class Method(ABC):
    """Chooses a run's steps and pods. The run does the rest in the same way for every method."""

    # Whether a step's new nodes stay although no pod has come. Otherwise the clean-up deletes them.
    keeps_launches = False

    def __init__(self, run: RunState, view: ClusterView) -> None:
        self.run, self.view = run, view

    @cached_property
    def snapshot(self) -> Snapshot:
        """The whole cluster, read afresh for planning."""
        return self.view.read_cluster()

    def first_plan(self) -> Plan:
        """For a run that was not given its plan when it was asked for."""
        return Plan()

    @abstractmethod
    def has_work_left(self) -> bool:
        """Whether it is worth reading the cluster for another step."""

    @abstractmethod
    def next_step(self) -> Step:
        """Raises NoStep if none is left that holds."""

    def check_launches(self, step: StepRecord) -> None:
        """Ends the run unless the step is acceptable at the prices that its nodes launched at."""
        if unpriced := [each.node for each in step.nodes if each.usd_per_hour is None]:
            raise failure("price-unknown", f"The price of {unpriced[0]} is unknown.")
        added = sum(each.usd_per_hour or 0.0 for each in step.launches)
        freed = sum(each.usd_per_hour or 0.0 for each in step.removals)
        limit = step.planned.launch_limit_per_hour
        is_over_limit = limit is not None and added > limit + PRICE_TOLERANCE_USD
        if is_over_limit or (step.removals and added > freed - PRICE_TOLERANCE_USD):
            message = f"The new nodes cost {added:.4f} USD an hour, and the old ones {freed:.4f}."
            raise failure("launch-too-dear", f"{message} The step no longer pays.")

    def budget_reason(self, nodes: Iterable[NodeRecord]) -> str:
        """The reason under which the NodePool's budgets count the removal of these nodes."""
        has_pods = any(self.run.planned_nodes[each.node].pod_uids for each in nodes)
        return budgets.UNDERUTILIZED if has_pods else budgets.EMPTY

    def check_replacements(self, drain: Drain) -> None:
        """Raises Waiting while a node or pod that the run has brought up is no longer Ready."""
        return

    def may_drain_another(self, drain: Drain) -> bool:
        """Whether one more of the step's nodes may start to drain, if the budget allows it."""
        return True

    def failure_code(self, waiting: Waiting) -> str:
        """The code with which the run ends when this wait has lasted too long."""
        return waiting.code

    @abstractmethod
    def pods_to_move(self, drain: Drain) -> Iterable[Pod]:
        """The step's pods that are still where the plan found them."""

    @abstractmethod
    def blockers(self, drain: Drain, pods: list[Pod]) -> Iterable[tuple[str, Blocker]]:
        """What now speaks against the step, each with the name of the node or pod that it keeps."""

    @abstractmethod
    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        """Which of `free` to evict now, of all the `pods` left. Raises Waiting without room."""

    def prepare_for_batch(self, drain: Drain) -> Actions[None]:
        """Makes the writes that the latest batch needs first. Raises Waiting if there were any."""
        yield from ()


def is_unrecovered(eviction: EvictionRecord, snapshot: Snapshot) -> bool:
    key, before = eviction.workload, eviction.before
    replicas = snapshot.workloads[key].replicas if key in snapshot.workloads else None
    return before is not None and is_still_short(before, snapshot.pods_of(key), replicas)


def unrecovered_workloads(
    run: RunState, view: ClusterView, snapshot: Snapshot, only: str | None = None
) -> dict[str, Blocker]:
    """By key: the workloads that an ended run left a pod short. No run takes another from them."""
    short = {}
    for eviction in view.abandoned_evictions():
        key = eviction.workload
        if eviction.before is None or only not in (None, key):
            continue
        if is_unrecovered(eviction, snapshot):
            message = f"{key} has not recovered from the eviction of {eviction.pod}."
            remedy = "Get its pods Ready, or scale it down to those that are."
            short[key] = Blocker("not-recovered", message, eviction.pod, remedy=remedy)
        else:
            run.events.append(Recovered(eviction))
    return short


def commonest_blocker(plan: Plan, names: Collection[str]) -> str:
    """A sentence on why these nodes stay. Empty if the plan does not say."""
    firsts = [(node.name, node.blockers[0]) for node in plan.nodes if node.name in names]
    if not firsts:
        return ""
    counts = Counter(blocker.code for _, blocker in firsts)
    name, blocker = max(firsts, key=lambda first: counts[first[1].code])
    return f"{name} stays: {blocker.message}"
