"""Iterated local search over a cell's final layout: which nodes go, and where their pods end up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from karpweb.core.planner.buying import by_value, cost_of
from karpweb.core.planner.packing import Load, Parcel, Space, fill, load_of
from karpweb.core.planner.search.cells import Cell, Tenant

# How many loose parcels one refill looks at.
_SAMPLE = 24
_REFILLS_PER_ROUND = 30
_LEAST_PATIENCE = 25
# How many nodes a shake brings back, and how many it removes.
_EXCHANGES = ((0, 1), (0, 1), (1, 1), (1, 1), (1, 0), (1, 2), (2, 1), (0, 3))


@dataclass(slots=True)
class Layout:
    removed: dict[Tenant, None]
    # The guests of each running node that stays.
    holes: dict[Space, Load]
    launches: list[Load]
    # Parcels without a place, while the layout is being changed.
    loose: list[Parcel]

    def copy(self) -> "Layout":
        return Layout(dict(self.removed), dict(self.holes), list(self.launches), list(self.loose))

    @property
    def cost_per_hour(self) -> float:
        """Relative to doing nothing."""
        return cost_of(self.launches) - math.fsum(it.gain_per_hour for it in self.removed)

    @property
    def evictions(self) -> int:
        return sum(len(tenant.parcels) for tenant in self.removed)


class Repacker:
    def __init__(self, cell: Cell) -> None:
        self._cell, self._buyer = cell, cell.buyer
        self._rng = Random(len(cell.tenants))
        self._cpu_rate, self._memory_rate = (cell.rates.get(it, 0.0) for it in ("cpu", "memory"))
        self._owners = {parcel: it for it in cell.tenants for parcel in it.parcels}
        self._turns = {tenant: turn for turn, tenant in enumerate(_by_zone(cell.tenants))}
        self._burdens: dict[Parcel, float] = {
            parcel: (parcel.value + 1e-6) ** 1.03 * (1 if cell.buyer.can_hold(parcel) else 10)
            for parcel in self._owners
        }
        # From the node that is best removed to the one that is best kept.
        self._ranked = sorted(cell.tenants, key=self._waste, reverse=True)

    def search(self, chosen: Sequence[Tenant], rounds: int) -> Layout:
        """It ends early when it stalls, unless a limit on evictions makes each round cheap."""
        current = best = self._first_layout(chosen, 3 * rounds)
        gains = [max(tenant.gain_per_hour, 0) for tenant in self._cell.tenants]
        warmth, improved_in = 0.01 * sum(gains) / len(gains), 0
        patience = max(rounds // 3 if self._cell.evictions == math.inf else rounds, _LEAST_PATIENCE)
        for done in range(rounds):
            trial = current.copy()
            if self._shake(trial) and self._mend(trial):
                tolerance = warmth * (1 - done / rounds) * self._rng.expovariate(1)
                if self._score(trial) <= self._score(current) + tolerance:
                    current = trial
                if trial.cost_per_hour < best.cost_per_hour - 1e-9:
                    best, improved_in = trial, done
            if done - improved_in > patience:
                break
        return self._fold(best)

    def pack(self, parcels: Sequence[Parcel], refills: int) -> Iterable[Load]:
        """As many as it can, into the nodes that are not candidates, and with no launch."""
        going = {tenant.space for tenant in self._cell.tenants}
        holes = {hole: load_of(hole) for hole in self._cell.holes if hole not in going}
        layout = Layout({}, holes, [], list(parcels))
        self._top_up(layout)
        self._refill(layout, refills)
        return layout.holes.values()

    def _fold(self, layout: Layout) -> Layout:
        """Remove now each node that the next plan would, or its guests would move twice."""
        for tenant in self._ranked:
            if tenant not in layout.removed and self._may_remove(layout, tenant):
                trial = layout.copy()
                self._remove(trial, tenant)
                self._top_up(trial)
                if self._may_beat(trial, layout) and self._buy(trial, None):
                    is_better = trial.cost_per_hour < layout.cost_per_hour - 1e-9
                    layout = trial if is_better and self._keeps_spare(trial) else layout
        return layout

    def _may_beat(self, trial: Layout, layout: Layout) -> bool:
        least = 0.0 if self._cell.reservation_slots else sum(it.value for it in trial.loose)
        return trial.cost_per_hour + 0.9 * least < layout.cost_per_hour

    def _score(self, layout: Layout) -> float:
        """Of equal costs, the layout with less on new nodes is nearer to dropping one."""
        return layout.cost_per_hour + 0.1 * sum(load.value for load in layout.launches)

    def _waste(self, tenant: Tenant) -> float:
        waste = tenant.gain_per_hour - sum(parcel.value for parcel in tenant.parcels)
        return waste / (len(tenant.parcels) + 1)

    def _first_layout(self, chosen: Sequence[Tenant], refills: int) -> Layout:
        layout = Layout({}, {hole: load_of(hole) for hole in self._cell.holes}, [], [])
        for tenant in chosen:
            if self._may_remove(layout, tenant):
                self._remove(layout, tenant)
        self._top_up(layout)
        self._refill(layout, refills)
        while not self._buy(layout, None):
            stuck = [parcel for parcel in layout.loose if not self._buyer.can_hold(parcel)]
            self._restore(layout, self._owners[max(stuck or layout.loose, key=by_value)])
            self._top_up(layout)
        return layout

    def _shake(self, layout: Layout) -> bool:
        """Drop some launches, or change which nodes go, or both. False if nothing changed."""
        rng, before = self._rng, (len(layout.launches), set(layout.removed))
        if layout.launches and rng.random() < 0.8:
            for _ in range(min(rng.choice((1, 1, 2, 2, 3)), len(layout.launches))):
                self._drop_a_launch(layout)
            if rng.random() < 0.5:
                return True
        restores, removals = rng.choice(_EXCHANGES)
        kept = [tenant for tenant in self._ranked if tenant not in layout.removed]
        gone = [tenant for tenant in reversed(self._ranked) if tenant in layout.removed]
        for _ in range(min(restores, len(gone))):
            self._restore(layout, self._draw(gone))
        for turn in range(min(removals, len(kept))):
            tenant = self._draw(kept)
            while not turn and gone and not self._may_remove(layout, tenant):
                self._restore(layout, self._draw(gone))
            if self._may_remove(layout, tenant):
                self._remove(layout, tenant)
        return before != (len(layout.launches), set(layout.removed))

    def _draw(self, tenants: list[Tenant]) -> Tenant:
        """Takes one out, most likely from the front."""
        return tenants.pop(int(len(tenants) * self._rng.random() ** 3))

    def _drop_a_launch(self, layout: Layout) -> None:
        weights = [self._slack(it) + 0.02 * it.space.usd_per_hour + 1e-9 for it in layout.launches]
        index = self._rng.choices(range(len(weights)), weights)[0]
        layout.loose += layout.launches.pop(index).parcels

    def _mend(self, layout: Layout) -> bool:
        self._top_up(layout)
        self._refill(layout, min(_REFILLS_PER_ROUND, 2 * len(layout.holes)))
        return self._buy(layout, self._rng) and self._keeps_spare(layout)

    def _may_remove(self, layout: Layout, tenant: Tenant) -> bool:
        cell = self._cell
        return len(layout.removed) + 1 <= cell.removals and (
            cell.evictions == math.inf or layout.evictions + len(tenant.parcels) <= cell.evictions
        )

    def _keeps_spare(self, layout: Layout) -> bool:
        return all(
            sum(tenant.space.host.node.allocatable.get(name, 0) for tenant in layout.removed)
            - sum(load.space.host.node.allocatable.get(name, 0) for load in layout.launches)
            <= spare
            for name, spare in self._cell.spare.items()
        )

    def _remove(self, layout: Layout, tenant: Tenant) -> None:
        layout.removed[tenant] = None
        layout.loose += (*tenant.parcels, *layout.holes.pop(tenant.space).parcels)

    def _restore(self, layout: Layout, tenant: Tenant) -> None:
        del layout.removed[tenant]
        own = set(tenant.parcels)

        def without(load: Load) -> Load:
            if own.isdisjoint(load.parcels):
                return load
            return load_of(load.space, (it for it in load.parcels if it not in own))

        layout.holes = {space: without(load) for space, load in layout.holes.items()}
        layout.holes[tenant.space] = load_of(tenant.space)
        layout.launches = [without(load) for load in layout.launches]
        layout.loose = [parcel for parcel in layout.loose if parcel not in own]

    def _slack(self, load: Load) -> float:
        """The worth of the room that is left, mostly by the part that a pod could use."""
        cpu, memory = max(load.cpu, 0) * self._cpu_rate, max(load.memory, 0) * self._memory_rate
        return (cpu + memory) * (0.2 + min(cpu, memory) / (max(cpu, memory) + 1e-12))

    def _top_up(self, layout: Layout) -> None:
        """Put loose parcels into the room that there is, the smallest room first."""
        loose = sorted(layout.loose, key=by_value, reverse=True)
        if loose:
            cpu, memory = min(it.cpu for it in loose), min(it.memory for it in loose)
            roomy = [it for it in layout.holes.values() if it.cpu >= cpu and it.memory >= memory]
            for load in sorted(roomy, key=self._slack):
                layout.holes[load.space], loose = fill(load, loose)
            for index, load in enumerate(layout.launches):
                layout.launches[index], loose = fill(load, loose)
        layout.loose = loose

    def _refill(self, layout: Layout, count: int) -> None:
        """Empty a few spaces and fill them again, if that leaves less worth loose."""
        rng, loose = self._rng, layout.loose
        loads = [*layout.holes.values(), *layout.launches]
        weights = [self._slack(load) + 1e-9 for load in loads]
        indexes = range(len(loads))
        for _ in range(count if loads else 0):
            if not loose:
                break
            picked = list(dict.fromkeys((rng.choice(indexes), *rng.choices(indexes, weights, k=2))))
            rng.shuffle(picked)
            if len(loose) > _SAMPLE:
                for index in range(1, _SAMPLE + 1):
                    other = int(rng.random() * (len(loose) - index + 1))
                    loose[-index], loose[other] = loose[other], loose[-index]
            sample = loose[-_SAMPLE:]
            refilled, rest = self._pack([loads[index] for index in picked], sample)
            if self._burden(rest) <= self._burden(sample):
                loose[-_SAMPLE:] = rest
                for index, load in zip(picked, refilled, strict=True):
                    loads[index], weights[index] = load, self._slack(load) + 1e-9
        layout.launches = loads[len(layout.holes) :]
        layout.holes = dict(zip(layout.holes, loads, strict=False))

    def _pack(self, loads: list[Load], loose: list[Parcel]) -> tuple[list[Load], list[Parcel]]:
        random = self._rng.random
        offered = [*loose, *(parcel for load in loads for parcel in load.parcels)]
        offered.sort(key=lambda parcel: parcel.value * (0.4 + random()), reverse=True)
        refilled = []
        for old in loads:
            space = old.space
            empty = Load(space, (), space.cpu, space.memory, space.pods, 0.0)
            load, offered = fill(empty, offered, 0.6 + 0.8 * random())
            refilled.append(load)
        return refilled, offered

    def _burden(self, parcels: Iterable[Parcel]) -> float:
        """A large parcel is worse loose than two of half its size, which fit in more places."""
        return sum(map(self._burdens.__getitem__, parcels))

    def _buy(self, layout: Layout, rng: Random | None) -> bool:
        buyer = self._buyer
        launches: list[Load] = []
        unsized = [load for load in layout.launches if load.parcels]
        while unsized:
            load = unsized.pop()
            kinds = buyer.on_sale((*launches, *unsized))
            launches.append(buyer.smallest(load.parcels, kinds) or load)
        layout.loose.sort(key=lambda parcel: self._turns[self._owners[parcel]])
        bought = buyer.buy(layout.loose, launches, rng)
        if bought is not None:
            layout.launches, layout.loose = launches + bought, []
        return bought is not None


def _by_zone(tenants: Iterable[Tenant]) -> list[Tenant]:
    return sorted(tenants, key=lambda tenant: tenant.space.host.node.zone)
