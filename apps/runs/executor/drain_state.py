"""A step in mid-drain, as one turn finds it."""

from datetime import UTC, datetime
from functools import cached_property

from apps.runs.executor import evicting
from apps.runs.executor.situation import (
    Situation,
    observed_snapshot,
    with_fresh_nodes,
    with_fresh_workloads,
)
from apps.runs.executor.turn import Turn
from apps.runs.models import Run, StepNode
from karpweb.core.gates.pods import PodContext
from karpweb.core.objects import Pod
from karpweb.core.snapshot import Snapshot

TIMEOUT = "timeout"
NO_ROOM = "no-room"
# How far the observer may be behind the time that it gives.
WATCH_LAG_SECONDS = 3.0


class Waiting(Exception):
    """Nothing more can be done in this turn. `code` ends the run if the wait lasts."""

    def __init__(self, message: str, code: str = TIMEOUT) -> None:
        super().__init__(message)
        self.code = code


class Drain:
    def __init__(self, turn: Turn) -> None:
        self.turn, self.run, self.planned = turn, turn.run, turn.step.planned
        self.is_share_repair = self.run.cause == Run.Cause.SPOT_SHARE
        removals = turn.nodes(StepNode.Action.REMOVE)
        self.rows = [row for row in removals if row.step_id == turn.step.pk]
        self.earlier_rows = [row for row in removals if row.step_id != turn.step.pk]
        self.open_evictions = list(evicting.open_evictions(turn))
        nodes = {*self.planned.remove, *(move.source for move in self.planned.moves)} - {""}
        launched = turn.step.nodes.filter(action=StepNode.Action.LAUNCH)
        nodes.update(launched.values_list("node", flat=True))
        observed = observed_snapshot(turn)
        # The observer may not have seen yet which room the latest replacements took.
        seen_until = datetime.fromtimestamp(observed.taken_at - WATCH_LAG_SECONDS, UTC)
        recent = self.run.evictions.exclude(settled_at__lt=seen_until)
        workloads = {*recent.values_list("workload", flat=True), *self.run.surged}
        view = with_fresh_nodes(turn, observed, sorted(nodes))
        self.view = with_fresh_workloads(turn, view, workloads)
        self.situation = Situation(turn, self.view)

    def pod_context(self, view: Snapshot) -> PodContext:
        activity = self.situation.circumstances.activity
        progress = activity.rollout_progressed_at if activity else {}
        return PodContext(view, self.turn.policy, self.turn.now, progress)

    def rows_in(self, *states: StepNode.State) -> list[StepNode]:
        return [row for row in self.rows if row.state in states]

    @property
    def standing(self) -> list[StepNode]:
        """The step's nodes that we have yet to delete."""
        return self.rows_in(StepNode.State.PLANNED, StepNode.State.DRAINING)

    @cached_property
    def pods(self) -> list[Pod]:
        """Those still to evict, in the plan's order."""
        evicted = set(self.run.evictions.values_list("pod", flat=True))
        moves = [move for move in self.planned.moves if move.pod not in evicted]
        if self.is_share_repair:
            found = ((self.view.pods.get(move.pod), move.source) for move in moves)
            pods = [pod for pod, source in found if pod and source in ("", pod.node_name)]
        else:
            pods = [pod for row in self.standing for pod in self.view.pods_on(row.node)]
        rank = {move.pod: index for index, move in enumerate(moves)}
        left = (pod for pod in pods if pod.needs_moving and pod.key not in evicted)
        return sorted(left, key=lambda pod: rank.get(pod.key, len(rank)))
