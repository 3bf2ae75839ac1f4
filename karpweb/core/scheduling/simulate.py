"""Plays evictions through the scheduler's filters and scores."""

from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from karpweb.core.scheduling.cluster_state import ClusterState, lowest_first
from karpweb.core.scheduling.filters import refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.schedulers import Scoring
from karpweb.core.scheduling.scores import best_host


def simulate_scheduling(
    state: ClusterState,
    pods: Iterable[tuple[str, PodShape]],
    removing: Collection[NodeInfo] = (),
    max_scored: int | None = None,
) -> str | None:
    """Moves each pod in turn to where the scheduler would put its replacement, of that shape.

    It stops at the first pod that would be Pending or land on a node in `removing`, and returns
    its key. Those nodes must be closed, but only their taints keep the scheduler off them.
    `max_scored` saves time by scoring only that many of the likeliest nodes.
    """
    for key, shape in pods:
        fork = state.fork()
        if state.fit.host_of(key):
            state.unbind(key)
        slots = state.with_room(shape)
        likeliest: Iterable[int]
        if max_scored is None:
            likeliest = slots.tolist()
        else:
            # With BalancedAllocation, a score comes to the smaller of the shares left, or used.
            left = (
                (state.cpu[slots] - shape.cpu) / np.maximum(state.all_cpu[slots], 1),
                (state.memory[slots] - shape.memory) / np.maximum(state.all_memory[slots], 1),
            )
            packs = shape.scoring == Scoring.MOST_ALLOCATED
            worse = np.maximum(*left) if packs else -np.minimum(*left)
            likeliest = lowest_first(slots, worse)
        hosts = [host for host in removing if not refusal(shape, host)]
        hosts += islice(state.passing(shape, likeliest), max_scored)
        if not hosts or (host := best_host(shape, hosts)) in removing:
            state.revert(fork)
            return key
        state.bind(key, shape, host)
    return None
