"""Plays steps as they will really go: the scheduler, and not the plan, places the pods.

The scheduler spreads pods over the emptiest nodes, so a packing that exists may never come about.
A step is kept only if it works from the state that the scheduler leaves after the steps before it.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from karpweb.core.fit.filters import refusal
from karpweb.core.fit.model import Host, Shape
from karpweb.core.fit.scores import best_host
from karpweb.core.planner.floor import ignores_fence
from karpweb.core.planner.outcomes import Taken
from karpweb.core.planner.sources import Source
from karpweb.core.planner.workspace import Workspace

Queue = list[tuple[str, Shape]]
# The emptiest hosts, among which the scheduler's other scores decide.
_FINALISTS = 8


class Rehearsal:
    def __init__(self, work: Workspace, doomed: Iterable[Source]) -> None:
        """`doomed` are the nodes that a run will fence, so that they receive no pods.

        An earlier rehearsal must have been rewound.
        """
        self._work = work
        self._floor = floor = work.new_floor(work.models.for_rehearsal)
        self._twins: dict[Host, Host] = {}
        for pod, node_name in work.waiting:
            if pod.node_name:
                floor.lift(pod.key)
            floor.seat(pod.key, floor.fit.shape_of(pod), floor.fit.hosts[node_name])
        for source in doomed:
            floor.close(self._twin(source.host))

    def stuck_in(self, step: Taken) -> str | None:
        """The key of a pod that the step would strand. If there is none, the step is played."""
        floor = self._floor
        launched = {node.host: floor.launch(node.blueprint) for node in step.launches}
        self._twins |= launched
        fenced = [self._twin(source.host) for source in step.sources]
        queue = self._fence(step, fenced)
        headroom = self._work.pool(step.sources[0].nodepool).headroom
        floor.keep_headroom(headroom)
        targets = {mover.key: launched[host] for mover, host in step.moves if host in launched}
        if not headroom:
            # A pool without headroom takes its chances, and its pods only use up room here.
            self._pack(queue, targets)
        else:
            # A run plans again before each step, and goes on only if the headroom is still there.
            with floor.journal.trial():
                stuck = self._pack(queue, targets)
            floor.keep_headroom(0.0)
            if stuck := stuck or self._schedule(queue, fenced):
                return stuck
        for host in fenced:
            floor.retire(host)
        return None

    def reopen(self, source: Source) -> None:
        """The node stays after all."""
        self._floor.reopen(self._twin(source.host))

    def _twin(self, host: Host) -> Host:
        return self._twins.get(host) or self._floor.fit.hosts[host.name]

    def _fence(self, step: Taken, hosts: Sequence[Host]) -> Queue:
        """The pods to evict, in the plan's order and then any that have landed there since."""
        pods: dict[str, Shape] = {}
        for host in hosts:
            self._floor.fence(host)
            pods |= {key: shape for key, shape in host.pods.items() if shape.example.needs_moving}
        planned = {mover.key: index for index, (mover, _) in enumerate(step.moves)}
        return sorted(pods.items(), key=lambda pod: (planned.get(pod[0], len(planned)), pod[0]))

    def _pack(self, queue: Queue, targets: Mapping[str, Host]) -> str | None:
        """As a new plan would. Returns a pod that it leaves over."""
        floor = self._floor
        while queue:
            waiting = []
            for key, shape in queue:
                mark = floor.journal.mark()
                floor.lift(key)
                host = targets.get(key)
                if host is None or not floor.admits(shape, host):
                    host = next(floor.tightest(shape), None)
                if host is None:
                    floor.journal.rewind(mark)
                    waiting.append((key, shape))
                else:
                    floor.seat(key, shape, host)
            if len(waiting) == len(queue):
                return waiting[0][0]
            queue = waiting
        return None

    def _schedule(self, queue: Queue, fenced: Sequence[Host]) -> str | None:
        for key, shape in queue:
            self._floor.lift(key)
            host = self._likeliest(shape, fenced if ignores_fence(shape) else ())
            if host is None or host in fenced:
                return key
            self._floor.seat(key, shape, host)
        return None

    def _likeliest(self, shape: Shape, also: Sequence[Host]) -> Host | None:
        floor = self._floor
        slots = floor.with_room(shape)
        # LeastAllocated plus BalancedAllocation comes to the smaller of the two shares left.
        left = np.minimum(
            (floor.cpu[slots] - shape.cpu) / np.maximum(floor.all_cpu[slots], 1),
            (floor.memory[slots] - shape.memory) / np.maximum(floor.all_memory[slots], 1),
        )
        ranked = floor.passing(shape, slots[(-left).argsort(kind="stable")])
        finalists = [*(it for it in also if not refusal(shape, it)), *islice(ranked, _FINALISTS)]
        return best_host(shape, finalists) if finalists else None
