"""Chooses the cheapest new nodes that it can find for a set of parcels."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from random import Random

from karpweb.core.planner.economics import TINY
from karpweb.core.planner.packing import Load, Parcel, Space, fill, load_of

by_value = attrgetter("value")
# How many kinds of node are tried for each launch.
_TRIES = 3
# Parcels are packed this many at a time, so that each launch serves few old nodes.
_WINDOW = 110


class Buyer:
    def __init__(
        self, kinds: Sequence[Space], rates: Mapping[str, float], slots: Mapping[str, int]
    ) -> None:
        """`slots` are the free ones of each reservation."""
        self.kinds = sorted(kinds, key=attrgetter("usd_per_hour"))
        self._cpu_rate, self._memory_rate = rates.get("cpu", 0.0), rates.get("memory", 0.0)
        self._slots = slots
        self._reserved = {
            kind: kind.blueprint.offering.reservation_id
            for kind in kinds
            if kind.blueprint and kind.blueprint.offering.reservation_id
        }
        self._holdable: dict[Parcel, bool] = {}

    def can_hold(self, parcel: Parcel) -> bool:
        if parcel not in self._holdable:
            self._holdable[parcel] = self.smallest((parcel,), self.kinds) is not None
        return self._holdable[parcel]

    def buy(
        self, parcels: Sequence[Parcel], bought: Iterable[Load] = (), rng: Random | None = None
    ) -> list[Load] | None:
        """Launches for all the parcels, beside those `bought` already. None if there are none."""
        loads = list(bought)
        held: list[Parcel] = []
        known = len(loads)
        queue = list(reversed(parcels))
        best: list[Load] | None = None
        while queue or held:
            while queue and len(held) < _WINDOW:
                held.append(queue.pop())
            oldest = held[0]
            offered = sorted(held, key=by_value, reverse=True)
            kinds = self.on_sale(loads)
            whole = None if queue else self.smallest(offered, kinds)
            if whole and (best is None or cost_of([*loads, whole]) < cost_of(best) - TINY):
                best = [*loads, whole]
            load = self._best_launch(oldest if queue else offered[0], offered, kinds, rng)
            if load is None or (best is not None and cost_of([*loads, load]) >= cost_of(best)):
                return None if best is None else best[known:]
            loads.append(load)
            taken = set(load.parcels)
            held = [parcel for parcel in held if parcel not in taken]
        return loads[known:]

    def on_sale(self, bought: Iterable[Load]) -> list[Space]:
        reserved = self._reserved
        if not reserved:
            return self.kinds
        used = Counter(reserved.get(load.space) for load in bought)
        return [
            kind
            for kind in self.kinds
            if kind not in reserved or used[reserved[kind]] < self._slots[reserved[kind]]
        ]

    def smallest(self, parcels: Sequence[Parcel], kinds: Sequence[Space]) -> Load | None:
        """The cheapest single node that holds them all."""
        cpu = memory = 0
        places = -1
        for parcel in parcels:
            cpu += parcel.cpu
            memory += parcel.memory
            places &= parcel.places
        for kind in kinds:
            if (
                cpu <= kind.cpu
                and memory <= kind.memory
                and len(parcels) <= kind.pods
                and places & kind.bit
            ):
                odd = [(n, parcel) for n, parcel in enumerate(parcels) if not parcel.is_plain]
                if all(parcel.gets_on_with(parcels[:n], kind) for n, parcel in odd):
                    return load_of(kind, parcels)
        return None

    def _best_launch(
        self, first: Parcel, offered: list[Parcel], kinds: Sequence[Space], rng: Random | None
    ) -> Load | None:
        """The node that takes the most value for its price. A paid one must take `first`."""
        for kind in kinds:
            if kind in self._reserved and (load := fill(load_of(kind), offered)[0]).parcels:
                return load
        others = [parcel for parcel in offered if parcel is not first]
        best, best_yield = None, -1.0
        for kind in self._promising(first, offered, kinds, rng):
            load, _ = fill(load_of(kind, (first,)), others, rng.uniform(0.8, 1.25) if rng else 1)
            load = self.smallest(load.parcels, kinds) or load
            its_yield = (load.value + TINY * len(load.parcels)) / (load.space.usd_per_hour + TINY)
            if its_yield > best_yield:
                best, best_yield = load, its_yield
        return best

    def _promising(
        self, first: Parcel, offered: list[Parcel], kinds: Sequence[Space], rng: Random | None
    ) -> list[Space]:
        cpu, memory = sum(it.cpu for it in offered), sum(it.memory for it in offered)

        def promise(kind: Space) -> float:
            # Halfway between taking the parcels as they come and picking the ones that suit it.
            share = min(
                kind.cpu / (cpu or 1), kind.memory / (memory or 1), kind.pods / len(offered), 1
            )
            value = self._cpu_rate * (share * cpu + min(kind.cpu, cpu))
            value += self._memory_rate * (share * memory + min(kind.memory, memory))
            noise = rng.uniform(0.93, 1.07) if rng else 1
            return noise * (value + TINY * share) / (kind.usd_per_hour + TINY)

        fitting = [
            kind
            for kind in kinds
            if first.cpu <= kind.cpu
            and first.memory <= kind.memory
            and first.places & kind.bit
            and (first.is_plain or first.gets_on_with((), kind))
        ]
        # Of one size in several zones, the zone that the most parcels may use.
        sizes: dict[tuple[float, float, float], Space] = {}
        everywhere = sum(kind.bit for kind in fitting)
        choosy = [it for it in offered if it.places & everywhere != everywhere]
        ranked = sorted(fitting, key=promise, reverse=True)
        for kind in ranked:
            size = (kind.cpu, kind.memory, kind.usd_per_hour)
            if size not in sizes and len(sizes) == (_TRIES if rng else 2 * _TRIES):
                break
            rival = sizes.setdefault(size, kind)
            if rival is not kind and _appeal(kind, choosy) > _appeal(rival, choosy):
                sizes[size] = kind
        return list(sizes.values())


def _appeal(kind: Space, parcels: Iterable[Parcel]) -> float:
    return sum(parcel.value for parcel in parcels if parcel.places & kind.bit)


def cost_of(loads: Iterable[Load]) -> float:
    return math.fsum(load.space.usd_per_hour for load in loads)
