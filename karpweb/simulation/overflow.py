"""Bounds on what a node's pods would need bought, for all nodes at once.

Pods are poured into whatever free room suits their size, so no real placement needs less.
"""

import numpy as np
from numpy.typing import NDArray

from karpweb.simulation.market import Market
from karpweb.simulation.world import Host

# Amounts have a row each, with CPU and memory as the columns.
Floats = NDArray[np.float64]

# Ways to weigh a core against a GiB. Each gives a price that no purchase can beat.
_WEIGHTS = np.array(
    [(1e-3, gib / 2**30) for gib in (0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.5)] + [(0, 2**-30)]
)


class PriceFloor:
    """The least that a market can ask, an hour."""

    def __init__(self, market: Market) -> None:
        offers = {
            (it.price, it.room.get("cpu", 0), it.room.get("memory", 0)) for it in market.shapes
        }
        table = np.array(sorted(offers), dtype=float)
        self._prices, self._rooms = table[:, 0], table[:, 1:]
        per_unit = self._prices[:, None] / np.maximum(self._rooms @ _WEIGHTS.T, 1e-9)
        self._rates = _WEIGHTS * per_unit.min(axis=0)[:, None]

    def shared(self, amounts: Floats) -> Floats:
        """On nodes that other pods fill up."""
        return np.asarray((amounts @ self._rates.T).max(axis=1, initial=0))

    def alone(self, amounts: Floats, launch_per_hour: float) -> Floats:
        """On one node of their own, or else on two at least."""
        holds = (amounts[:, None, :] <= self._rooms).all(axis=2)
        one = np.where(holds, self._prices, np.inf).min(axis=1) + launch_per_hour
        several = np.maximum(self.shared(amounts), 2 * self._prices[0]) + 2 * launch_per_hour
        return np.where(amounts.any(axis=1), np.minimum(one, several), 0.0)


def rooms_on(hosts: list[Host], headroom: float) -> Floats:
    figures = [
        (it.cpu, it.memory, it.node.allocatable.get("cpu", 0), it.node.allocatable.get("memory", 0))
        for it in hosts
    ]
    table = np.array(figures, dtype=float).reshape(-1, 4)
    return np.asarray(np.maximum(table[:, :2] - headroom * table[:, 2:], 0))


def overflow(sizes: Floats, counts: Floats, rooms: Floats, own_rooms: Floats) -> Floats:
    """What finds no place in `rooms`, for nodes with `counts` of pods by size.

    `own_rooms` is each node's own part of `rooms`, which goes with it.
    """
    left_over = np.zeros((len(counts), 2))
    for resource in (0, 1):
        # The pods of some size or more need room where one of them fits.
        order = np.argsort(-sizes[:, resource])
        needed = (counts[:, order] * sizes[order, resource]).cumsum(axis=1)
        room = _within_reach(sizes[order], rooms, resource).sum(axis=0)
        room = room - _within_reach(sizes[order], own_rooms, resource)
        left_over[:, resource] = np.maximum((needed - room).max(axis=1) - 1, 0)
    return left_over


def _within_reach(sizes: Floats, rooms: Floats, resource: int) -> Floats:
    """By room and size: the room's amount, if that size or an earlier one fits in it."""
    fits = (sizes[:, 0] <= rooms[:, :1] + 0.01) & (sizes[:, 1] <= rooms[:, 1:] + 0.01)
    return np.where(np.logical_or.accumulate(fits, axis=1), rooms[:, resource, None], 0.0)
