"""Chooses the cheapest new nodes that it can find for a set of items."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from random import Random

from karpweb.core.planner.economics import TINY
from karpweb.core.planner.packing import Bin, Item, PackedBin, fill, load_of

by_value = attrgetter("value")
# How many kinds of node are tried for each launch.
_TRIES = 3
# Items are packed this many at a time, so that each launch serves few old nodes.
_WINDOW = 110


class LaunchChooser:
    """Picks among kinds of new node, by the value of the pods that each holds for its price."""

    def __init__(
        self, kinds: Sequence[Bin], rates: Mapping[str, float], slots: Mapping[str, int]
    ) -> None:
        """`slots` are the free ones of each reservation."""
        self.kinds = sorted(kinds, key=attrgetter("usd_per_hour"))
        self.cpu_rate, self.memory_rate = rates.get("cpu", 0.0), rates.get("memory", 0.0)
        self.slots = slots
        self._reserved = {
            kind: kind.template.offering.reservation_id
            for kind in kinds
            if kind.template and kind.template.offering.reservation_id
        }
        self._fitting = cache(lambda item: list(filter(item.fits_alone, self.kinds)))

    def can_hold(self, item: Item) -> bool:
        return any(map(item.fits_alone, reversed(self.kinds)))

    def choose(
        self, items: Sequence[Item], chosen: Iterable[PackedBin] = (), rng: Random | None = None
    ) -> list[PackedBin] | None:
        """Launches for all the items, beside those `chosen` already. None if there are none."""
        loads = list(chosen)
        held: list[Item] = []
        known = len(loads)
        queue = list(reversed(items))
        best: list[PackedBin] | None = None
        while queue or held:
            while queue and len(held) < _WINDOW:
                held.append(queue.pop())
            oldest = held[0]
            offered = sorted(held, key=by_value, reverse=True)
            kinds = self.available(loads)
            whole = None if queue else self.smallest(offered, kinds)
            if whole and (best is None or cost_of([*loads, whole]) < cost_of(best) - TINY):
                best = [*loads, whole]
            load = self._best_launch(oldest if queue else offered[0], offered, kinds, rng)
            if load is None or (best is not None and cost_of([*loads, load]) >= cost_of(best)):
                return None if best is None else best[known:]
            loads.append(load)
            taken = set(load.items)
            held = [item for item in held if item not in taken]
        return loads[known:]

    def available(self, chosen: Iterable[PackedBin]) -> list[Bin]:
        reserved = self._reserved
        if not reserved:
            return self.kinds
        used = Counter(reserved.get(load.space) for load in chosen)
        return [
            kind
            for kind in self.kinds
            if kind not in reserved or used[reserved[kind]] < self.slots[reserved[kind]]
        ]

    def smallest(self, items: Sequence[Item], kinds: Sequence[Bin]) -> PackedBin | None:
        """The cheapest single node that holds them all."""
        cpu = memory = 0.0
        places = -1
        for item in items:
            cpu += item.cpu
            memory += item.memory
            places &= item.places
        for kind in kinds:
            if (
                cpu <= kind.cpu
                and memory <= kind.memory
                and len(items) <= kind.pods
                and places & kind.bit
            ):
                odd = [(n, item) for n, item in enumerate(items) if not item.is_plain]
                if all(item.is_compatible_with(items[:n], kind) for n, item in odd):
                    return load_of(kind, items)
        return None

    def _best_launch(
        self, first: Item, offered: list[Item], kinds: Sequence[Bin], rng: Random | None
    ) -> PackedBin | None:
        """The node that takes the most value for its price. A paid one must take `first`."""
        for kind in kinds:
            if kind in self._reserved and (load := fill(load_of(kind), offered)[0]).items:
                return load
        others = [item for item in offered if item is not first]
        best, best_yield = None, -1.0
        for kind in self._promising(first, offered, kinds, rng):
            load, _ = fill(load_of(kind, (first,)), others, rng.uniform(0.8, 1.25) if rng else 1)
            load = self.smallest(load.items, kinds) or load
            its_yield = (load.value + TINY * len(load.items)) / (load.space.usd_per_hour + TINY)
            if its_yield > best_yield:
                best, best_yield = load, its_yield
        return best

    def _promising(
        self, first: Item, offered: list[Item], kinds: Sequence[Bin], rng: Random | None
    ) -> list[Bin]:
        cpu, memory = sum(it.cpu for it in offered), sum(it.memory for it in offered)

        @cache
        def worth(room_cpu: float, room_memory: float, pods: int) -> float:
            # Halfway between taking the items as they come and picking the ones that suit it.
            share = min(room_cpu / (cpu or 1), room_memory / (memory or 1), pods / len(offered), 1)
            value = self.cpu_rate * (share * cpu + min(room_cpu, cpu))
            value += self.memory_rate * (share * memory + min(room_memory, memory))
            return value + TINY * share

        def promise(kind: Bin) -> float:
            noise = 0.93 + 0.14 * rng.random() if rng else 1
            return noise * worth(kind.cpu, kind.memory, kind.pods) / (kind.usd_per_hour + TINY)

        fitting = self._fitting(first)
        if len(kinds) < len(self.kinds):
            fitting = [kind for kind in fitting if kind in kinds]
        # Of one size in several zones, the zone that the most items may use.
        sizes: dict[tuple[float, float, float], Bin] = {}
        everywhere = sum(kind.bit for kind in fitting)
        constrained = [it for it in offered if it.places & everywhere != everywhere]
        ranked = sorted(fitting, key=promise, reverse=True)
        for kind in ranked:
            size = (kind.cpu, kind.memory, kind.usd_per_hour)
            if size not in sizes and len(sizes) == (_TRIES if rng else 2 * _TRIES):
                break
            rival = sizes.setdefault(size, kind)
            if rival is not kind and _appeal(kind, constrained) > _appeal(rival, constrained):
                sizes[size] = kind
        return list(sizes.values())


def _appeal(kind: Bin, items: Iterable[Item]) -> float:
    return sum(item.value for item in items if item.places & kind.bit)


def cost_of(loads: Iterable[PackedBin]) -> float:
    return math.fsum(load.space.usd_per_hour for load in loads)
