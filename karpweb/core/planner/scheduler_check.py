"""Checks that a plan's steps work when the scheduler, and not the plan, places the pods.

The scheduler spreads pods over the emptiest nodes, so a packing that exists may never come about.
A step is kept only if it works from the state that the scheduler leaves after the steps before it.
"""

from collections.abc import Iterable, Mapping, Sequence

from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.outcomes import ValidatedStep
from karpweb.core.planner.preferences import Preferences, preferences_of
from karpweb.core.scheduling import simulate_scheduling
from karpweb.core.scheduling.cluster_state import tolerates_removal_taint
from karpweb.core.scheduling.model import NodeInfo, PodShape

Queue = list[tuple[str, PodShape]]
# The emptiest hosts, among which the scheduler's other scores decide.
_MAX_SCORED = 8


class SchedulerCheck:
    """A second cluster state, in which the scheduler places the pods of each step."""

    def __init__(self, context: PlanningContext, removing: Iterable[Candidate]) -> None:
        """`removing` are the nodes that a run will taint. An earlier check must be reverted."""
        self._context = context
        self._state = state = context.new_state(context.models.for_scheduler_check)
        self._twins: dict[NodeInfo, NodeInfo] = {}
        for pod, node_name in context.waiting:
            if pod.node_name:
                state.unbind(pod.key)
            state.bind(pod.key, state.fit.shape_of(pod), state.fit.hosts[node_name])
        for source in removing:
            state.close(self._twin(source.host))

    def stuck_in(self, step: ValidatedStep) -> str | None:
        """Plays the step, and returns the key of a pod that would find no place, if any."""
        state = self._state
        launched = {node.host: state.launch(node.request.model) for node in step.launches}
        self._twins |= launched
        tainted = [self._twin(source.host) for source in step.sources]
        preferences = self._preferences_in(step)
        queue = self._mark_for_removal(step, tainted)
        headroom = self._context.pool(step.sources[0].nodepool).headroom
        state.keep_headroom(headroom)
        targets = {movable.key: launched[host] for movable, host in step.moves if host in launched}
        planned = {movable.key: self._twin(host) for movable, host in step.moves}
        if step.sources[0].due_for:
            # A rotation sends each pod to its planned node, unless no taint can direct it.
            loose = [(key, shape) for key, shape in queue if tolerates_removal_taint(shape)]
            with state.forked():
                if stuck := simulate_scheduling(state, loose, tainted, _MAX_SCORED):
                    return stuck
            self._pack(queue, planned, {})
        elif not headroom:
            # A pool without headroom takes its chances, and its pods only use up room here.
            self._pack(queue, targets, {})
        else:
            # A run plans again before each step, and so asks for headroom and soft rules again.
            with state.forked():
                stuck = self._pack(queue, targets, preferences)
            if stuck and preferences:
                # Best fit may give a pod the one node that keeps another's soft rule.
                with state.forked():
                    stuck = self._pack(queue, planned, preferences)
            state.keep_headroom(0.0)
            if stuck := stuck or simulate_scheduling(state, queue, tainted, _MAX_SCORED):
                return stuck
        for host in tainted:
            state.remove_node(host)
        return None

    def reopen(self, source: Candidate) -> None:
        """Lets a node that stays after all receive pods again."""
        self._state.reopen(self._twin(source.host))

    def _twin(self, host: NodeInfo) -> NodeInfo:
        return self._twins.get(host) or self._state.fit.hosts[host.name]

    def _preferences_in(self, step: ValidatedStep) -> dict[str, Preferences]:
        """By pod key: how well the soft rules that the policy respects are met before the step."""
        homes = {it.key: self._twin(it.home) for it, _ in step.moves if it.has_soft_rules}
        return {key: preferences_of(home.pods[key], home) for key, home in homes.items()}

    def _mark_for_removal(self, step: ValidatedStep, hosts: Sequence[NodeInfo]) -> Queue:
        """Taints the hosts. Returns their pods, in the plan's order and then any newcomers."""
        pods: dict[str, PodShape] = {}
        for host in hosts:
            self._state.close(host)
            self._state.taint(host)
            pods |= {key: shape for key, shape in host.pods.items() if shape.example.needs_moving}
        planned = {movable.key: index for index, (movable, _) in enumerate(step.moves)}
        return sorted(pods.items(), key=lambda pod: (planned.get(pod[0], len(planned)), pod[0]))

    def _pack(
        self, queue: Queue, targets: Mapping[str, NodeInfo], preferences: Mapping[str, Preferences]
    ) -> str | None:
        """Packs the pods tightly, as a new plan would. Returns one that is left over."""

        def move(key: str, shape: PodShape) -> NodeInfo | None:
            if key in preferences:
                return self._state.move(key, shape, targets.get(key), preferences[key].loss_on)
            return self._state.move(key, shape, targets.get(key))

        while queue:
            waiting = [pod for pod in queue if not move(*pod)]
            if len(waiting) == len(queue):
                return waiting[0][0]
            queue = waiting
        return None
