"""Plays steps as they will really go: the scheduler, and not the plan, places the pods.

The scheduler spreads pods over the emptiest nodes, so a packing that exists may never come about.
A step is kept only if it works from the state that the scheduler leaves after the steps before it.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.outcomes import ValidatedStep
from karpweb.core.scheduling.cluster_state import tolerates_removal_taint
from karpweb.core.scheduling.filters import refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.scores import best_host

Queue = list[tuple[str, PodShape]]
# The emptiest hosts, among which the scheduler's other scores decide.
_FINALISTS = 8


class SchedulerCheck:
    def __init__(self, context: PlanningContext, removing: Iterable[Candidate]) -> None:
        """`removing` are the nodes that a run will fence, so that they receive no pods.

        An earlier rehearsal must have been rewound.
        """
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
        """The key of a pod that the step would strand. If there is none, the step is played."""
        state = self._state
        launched = {node.host: state.launch(node.template) for node in step.launches}
        self._twins |= launched
        tainted = [self._twin(source.host) for source in step.sources]
        queue = self._mark_for_removal(step, tainted)
        headroom = self._context.pool(step.sources[0].nodepool).headroom
        state.keep_headroom(headroom)
        targets = {movable.key: launched[host] for movable, host in step.moves if host in launched}
        if not headroom:
            # A pool without headroom takes its chances, and its pods only use up room here.
            self._pack(queue, targets)
        else:
            # A run plans again before each step, and goes on only if the headroom is still there.
            with state.undo_log.trial():
                stuck = self._pack(queue, targets)
            state.keep_headroom(0.0)
            if stuck := stuck or self._schedule(queue, tainted):
                return stuck
        for host in tainted:
            state.remove_node(host)
        return None

    def reopen(self, source: Candidate) -> None:
        """The node stays after all."""
        self._state.reopen(self._twin(source.host))

    def _twin(self, host: NodeInfo) -> NodeInfo:
        return self._twins.get(host) or self._state.fit.hosts[host.name]

    def _mark_for_removal(self, step: ValidatedStep, hosts: Sequence[NodeInfo]) -> Queue:
        """The pods to evict, in the plan's order and then any that have landed there since."""
        pods: dict[str, PodShape] = {}
        for host in hosts:
            self._state.mark_for_removal(host)
            pods |= {key: shape for key, shape in host.pods.items() if shape.example.needs_moving}
        planned = {movable.key: index for index, (movable, _) in enumerate(step.moves)}
        return sorted(pods.items(), key=lambda pod: (planned.get(pod[0], len(planned)), pod[0]))

    def _pack(self, queue: Queue, targets: Mapping[str, NodeInfo]) -> str | None:
        """As a new plan would. Returns a pod that it leaves over."""
        state = self._state
        while queue:
            waiting = []
            for key, shape in queue:
                mark = state.undo_log.mark()
                state.unbind(key)
                host = targets.get(key)
                if host is None or not state.admits(shape, host):
                    host = next(state.tightest(shape), None)
                if host is None:
                    state.undo_log.revert(mark)
                    waiting.append((key, shape))
                else:
                    state.bind(key, shape, host)
            if len(waiting) == len(queue):
                return waiting[0][0]
            queue = waiting
        return None

    def _schedule(self, queue: Queue, tainted: Sequence[NodeInfo]) -> str | None:
        for key, shape in queue:
            self._state.unbind(key)
            host = self._likeliest(shape, tainted if tolerates_removal_taint(shape) else ())
            if host is None or host in tainted:
                return key
            self._state.bind(key, shape, host)
        return None

    def _likeliest(self, shape: PodShape, also: Sequence[NodeInfo]) -> NodeInfo | None:
        state = self._state
        slots = state.with_room(shape)
        # LeastAllocated plus BalancedAllocation comes to the smaller of the two shares left.
        left = np.minimum(
            (state.cpu[slots] - shape.cpu) / np.maximum(state.all_cpu[slots], 1),
            (state.memory[slots] - shape.memory) / np.maximum(state.all_memory[slots], 1),
        )
        ranked = state.passing(shape, slots[(-left).argsort(kind="stable")])
        finalists = [*(it for it in also if not refusal(shape, it)), *islice(ranked, _FINALISTS)]
        return best_host(shape, finalists) if finalists else None
