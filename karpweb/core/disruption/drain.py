"""A step in mid-drain, as one reconcile finds it."""

from collections.abc import Sequence

from msgspec.structs import replace

from karpweb.core.disruption.state import NodeRecord, NodeState, RunState
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.pods import PodContext
from karpweb.core.model.objects import Pod
from karpweb.core.model.snapshot import Snapshot

TIMEOUT = "timeout"
NO_ROOM = "no-room"
# How far the observer may be behind the time that it gives.
WATCH_LAG_SECONDS = 3.0


class Waiting(Exception):
    """Nothing more can be done now. `code` ends the run if the wait lasts."""

    def __init__(self, message: str, code: str = TIMEOUT) -> None:
        super().__init__(message)
        self.code = code


def no_room_for(pod: Pod) -> Waiting:
    return Waiting(f"The scheduler would probably find no room for {pod.key}.", NO_ROOM)


class Drain:
    """`snapshot` is the observer's, with all that the step acts on read afresh."""

    def __init__(self, run: RunState, view: ClusterView) -> None:
        self.run, self.view, self.step = run, view, run.step
        planned, observed = self.step.planned, view.recent_snapshot()
        nodes = {*planned.remove, *(move.source for move in planned.moves)}
        nodes.update(each.node for each in self.step.launches)
        if planned.is_rotation:
            nodes.update(move.to for move in planned.moves if move.to in observed.nodes)
        # The observer may not have seen yet which room the latest replacements took.
        seen_until = observed.taken_at - WATCH_LAG_SECONDS
        recent = (
            it for it in run.evictions if it.settled_at is None or it.settled_at >= seen_until
        )
        workloads = sorted({*(each.workload for each in recent), *run.surged})
        fresh = view.refreshed(observed, nodes=sorted(nodes - {""}), workloads=workloads)
        self.snapshot = view.with_nodepool(fresh)
        self._context: PodContext | None = None

    @property
    def plan_inputs(self) -> PlanInputs:
        """Without the timers, which were met when the run began and which its work restarts."""
        return replace(self.view.plan_inputs, triggered=True)

    def pod_context(self, snapshot: Snapshot) -> PodContext:
        if self._context is None or self._context.snapshot is not snapshot:
            activity = self.view.plan_inputs.activity
            progress = activity.rollout_progressed_at if activity else {}
            self._context = PodContext(snapshot, self.view.policy, self.view.now, progress)
        return self._context

    def nodes_in(self, *states: NodeState) -> list[NodeRecord]:
        return [each for each in self.step.removals if each.state in states]

    def first_of_each_workload(self, order: Sequence[Pod], free: Sequence[Pod]) -> set[str]:
        """The keys of the pods that may go together: those of `free` on draining nodes."""
        draining = {each.node for each in self.nodes_in(NodeState.DRAINING)}
        allowed = {pod.key for pod in free if pod.node_name in draining}
        key_of = self.snapshot.workload_key
        return set({key_of(pod): pod.key for pod in order[::-1] if pod.key in allowed}.values())

    @property
    def remaining_nodes(self) -> list[NodeRecord]:
        """The step's nodes that we have yet to delete."""
        return self.nodes_in(NodeState.PLANNED, NodeState.DRAINING)


def received_pods(run: RunState, snapshot: Snapshot, node_name: str) -> list[Pod]:
    """The pods that came to a planned node after the plan was made."""
    known = set(run.planned_nodes[node_name].pod_uids)
    return [pod for pod in snapshot.movable_on(node_name) if pod.uid not in known]
