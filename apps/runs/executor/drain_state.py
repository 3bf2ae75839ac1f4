"""A step in mid-drain, as one turn finds it."""

from functools import cached_property

from apps.runs.executor import evicting
from apps.runs.executor.situation import observed_snapshot, with_fresh_nodes, with_fresh_workloads
from apps.runs.executor.turn import Turn
from apps.runs.models import Run, StepNode
from karpweb.core.objects import Pod

TIMEOUT = "timeout"
NO_ROOM = "no-room"


class Waiting(Exception):
    """Nothing more can be done in this turn. `code` ends the run if the wait lasts."""

    def __init__(self, message: str, code: str = TIMEOUT) -> None:
        super().__init__(message)
        self.code = code


class Drain:
    def __init__(self, turn: Turn) -> None:
        self.turn, self.run, self.planned = turn, turn.run, turn.step.planned
        self.is_share_repair = self.run.cause == Run.Cause.SPOT_SHARE
        self.rows = list(turn.step.nodes.filter(action=StepNode.Action.REMOVE))
        self.open_evictions = list(evicting.open_evictions(turn))
        nodes = {*self.planned.remove, *(move.source for move in self.planned.moves)} - {""}
        launched = turn.step.nodes.filter(action=StepNode.Action.LAUNCH)
        nodes.update(launched.values_list("node", flat=True))
        workloads = {row.workload for row in self.open_evictions} | set(self.run.surged)
        view = with_fresh_nodes(turn, observed_snapshot(turn), sorted(nodes))
        self.view = with_fresh_workloads(turn, view, workloads)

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
