"""Quick lower bounds on what a node's pods would need launched, and on its price.

They show that most removals in a well-packed cluster cannot pay, without placing a pod.
Tables of amounts have a row each, with CPU and memory as the columns.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Slots = NDArray[np.intp]

# Ways to weigh a core against a GiB. Each gives a price that no launch can beat.
_WEIGHTS = np.array(
    [(1e-3, gib / 2**30) for gib in (0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.5)] + [(0, 2**-30)]
)


def overflow(sizes: Floats, counts: Floats, rooms: Floats, own: Slots | None = None) -> Floats:
    """The amounts that cannot fit in `rooms`, for each row of `counts` of pods by size.

    `own` gives for each row the room that goes away with those pods.
    """
    fits = (sizes[:, :1] - 0.01 <= rooms[:, 0]) & (sizes[:, 1:] - 0.01 <= rooms[:, 1])
    left_over = np.empty((len(counts), 2))
    for resource in (0, 1):
        # The pods of some size or more can use only the rooms where one of them fits.
        order = (-sizes[:, resource]).argsort()
        usable = np.logical_or.accumulate(fits[order]) * rooms[:, resource]
        lacking = (counts * sizes[:, resource])[:, order].cumsum(axis=1) - usable.sum(axis=1)
        if own is not None:
            lacking += usable[:, own].T
        left_over[:, resource] = lacking.max(axis=1, initial=0)
    return np.floor(left_over)


class PriceBound:
    """The least that new nodes for some amounts can cost, in USD an hour."""

    def __init__(self, offers: Floats) -> None:
        """`offers` are cheapest first: a price, and the CPU and memory that it leaves for pods."""
        self._prices, self._rooms = offers[:, 0], offers[:, 1:]
        per_unit = self._prices[:, None] / np.maximum(self._rooms @ _WEIGHTS.T, 1e-9)
        self._rates = _WEIGHTS * per_unit.min(axis=0)[:, None]

    def shared(self, amounts: Floats) -> Floats:
        """On nodes that other pods fill up."""
        return np.asarray((amounts @ self._rates.T).max(axis=1, initial=0))

    def on_one_node(self, amounts: Floats) -> Floats:
        holds = (amounts[:, :1] <= self._rooms[:, 0]) & (amounts[:, 1:] <= self._rooms[:, 1])
        return np.where(holds.any(axis=1), self._prices[holds.argmax(axis=1)], np.inf)

    def on_several_nodes(self, amounts: Floats) -> Floats:
        return np.asarray(np.maximum(self.shared(amounts), 2 * self._prices[0]))
