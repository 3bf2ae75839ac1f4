"""Iterated local search for which nodes of a partition go, and where their pods end up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from karpweb.core.planner.launch_choice import by_value, cost_of
from karpweb.core.planner.packing import Bin, Item, PackedBin, fill, load_of
from karpweb.core.planner.search.partitions import SMALL_PARTITION, Member, Partition

# How many loose items one refill looks at.
_SAMPLE = 24
_REFILLS_PER_ROUND = 30
_MIN_PATIENCE = 25
# How many nodes a shake brings back, and how many it removes.
_EXCHANGES = ((0, 1), (0, 1), (1, 1), (1, 1), (1, 0), (1, 2), (2, 1), (0, 3))


@dataclass(slots=True)
class Layout:
    """One answer: the nodes that go, and the bins that hold their pods."""

    removed: dict[Member, None]
    # The pods moved to each running node that stays.
    running: dict[Bin, PackedBin]
    launches: list[PackedBin]
    # Items without a place, while the layout is being changed.
    loose: list[Item]

    def copy(self) -> "Layout":
        return Layout(dict(self.removed), dict(self.running), list(self.launches), list(self.loose))

    @property
    def cost_per_hour(self) -> float:
        """The change in cost, against doing nothing."""
        return cost_of(self.launches) - math.fsum(it.gain_per_hour for it in self.removed)

    @property
    def evictions(self) -> int:
        return sum(len(member.items) for member in self.removed)


class Repacker:
    def __init__(self, partition: Partition) -> None:
        self._partition, self._chooser = partition, partition.chooser
        self._rng = Random(len(partition.members))
        self._cpu_rate, self._memory_rate = self._chooser.cpu_rate, self._chooser.memory_rate
        self._owners = {item: it for it in partition.members for item in it.items}
        by_zone = sorted(partition.members, key=lambda member: member.space.host.node.zone)
        self._turns = {member: turn for turn, member in enumerate(by_zone)}
        self._burdens: dict[Item, float] = {
            item: (item.value + 1e-6) ** 1.03 * (1 if partition.chooser.can_hold(item) else 10)
            for item in self._owners
        }
        # From the node that is best removed to the one that is best kept.
        self._ranked = sorted(partition.members, key=self._waste, reverse=True)

    def search(self, chosen: Sequence[Member], rounds: int) -> Layout:
        """Returns the best layout found. Without a limit on evictions, it ends when it stalls.

        A small partition stalls soon, on a layout that depends on chance, so it starts again.
        """
        current = best = self._first_layout(chosen, 3 * rounds)
        gains = [max(member.gain_per_hour, 0) for member in self._partition.members]
        temperature, improved_in = 0.01 * sum(gains) / len(gains), 0
        is_small = len(gains) <= SMALL_PARTITION
        is_capped = self._partition.evictions < math.inf
        patience = max(rounds if is_capped else rounds // (6 if is_small else 3), _MIN_PATIENCE)
        for done in range(rounds):
            trial = current.copy()
            if self._perturb(trial) and self._repair(trial):
                tolerance = temperature * (1 - done / rounds) * self._rng.expovariate(1)
                if self._score(trial) <= self._score(current) + tolerance:
                    current = trial
                if trial.cost_per_hour < best.cost_per_hour - 1e-9:
                    best, improved_in = trial, done
            if done - improved_in > patience:
                if not (is_small and best.launches):
                    break
                current, improved_in = self._first_layout(chosen, rounds), done
        return self._fold(best)

    def pack(self, items: Sequence[Item], refills: int) -> Iterable[PackedBin]:
        """Packs as many items as it can into the nodes that are not candidates, with no launch."""
        layout = self._empty_layout()
        for member in self._partition.members:
            del layout.running[member.space]
        layout.loose += items
        self._top_up(layout)
        self._refill(layout, refills)
        return layout.running.values()

    def _fold(self, layout: Layout) -> Layout:
        """Also removes each node that the next plan would, so that no pod moves twice."""
        for member in self._ranked:
            if member not in layout.removed and self._may_remove(layout, member):
                trial = layout.copy()
                self._remove(trial, member)
                self._top_up(trial)
                if self._may_beat(trial, layout) and self._choose_launches(trial, None):
                    is_better = trial.cost_per_hour < layout.cost_per_hour - 1e-9
                    layout = trial if is_better and self._keeps_spare(trial) else layout
        return layout

    def _may_beat(self, trial: Layout, layout: Layout) -> bool:
        least = 0.0 if self._chooser.slots else sum(it.value for it in trial.loose)
        return trial.cost_per_hour + 0.9 * least < layout.cost_per_hour

    def _score(self, layout: Layout) -> float:
        """The cost. Of equal costs, the layout with less on new nodes is nearer to dropping one."""
        return layout.cost_per_hour + 0.1 * sum(load.value for load in layout.launches)

    def _waste(self, member: Member) -> float:
        waste = member.gain_per_hour - sum(item.value for item in member.items)
        return waste / (len(member.items) + 1)

    def _empty_layout(self) -> Layout:
        return Layout({}, {space: load_of(space) for space in self._partition.running}, [], [])

    def _first_layout(self, chosen: Sequence[Member], refills: int) -> Layout:
        layout = self._empty_layout()
        for member in chosen:
            if self._may_remove(layout, member):
                self._remove(layout, member)
        self._top_up(layout)
        self._refill(layout, refills)
        while not self._choose_launches(layout, None):
            stuck = [item for item in layout.loose if not self._chooser.can_hold(item)]
            self._restore(layout, self._owners[max(stuck or layout.loose, key=by_value)])
            self._top_up(layout)
        return layout

    def _perturb(self, layout: Layout) -> bool:
        """Drop some launches, or change which nodes go, or both. False if nothing changed."""
        rng, before = self._rng, (len(layout.launches), set(layout.removed))
        if layout.launches and rng.random() < 0.8:
            for _ in range(min(rng.choice((1, 1, 2, 2, 3)), len(layout.launches))):
                self._drop_a_launch(layout)
            if rng.random() < 0.5:
                return True
        restores, removals = rng.choice(_EXCHANGES)
        kept = [member for member in self._ranked if member not in layout.removed]
        gone = [member for member in reversed(self._ranked) if member in layout.removed]
        gone = [member for member in gone if not member.source.due_for]
        for _ in range(min(restores, len(gone))):
            self._restore(layout, self._pick(gone))
        for turn in range(min(removals, len(kept))):
            member = self._pick(kept)
            while not turn and gone and not self._may_remove(layout, member):
                self._restore(layout, self._pick(gone))
            if self._may_remove(layout, member):
                self._remove(layout, member)
        return before != (len(layout.launches), set(layout.removed))

    def _pick(self, members: list[Member]) -> Member:
        """Takes one out, most likely from the front."""
        return members.pop(int(len(members) * self._rng.random() ** 3))

    def _drop_a_launch(self, layout: Layout) -> None:
        weights = [self._slack(it) + 0.02 * it.space.usd_per_hour + 1e-9 for it in layout.launches]
        index = self._rng.choices(range(len(weights)), weights)[0]
        layout.loose += layout.launches.pop(index).items

    def _repair(self, layout: Layout) -> bool:
        self._top_up(layout)
        self._refill(layout, min(_REFILLS_PER_ROUND, 2 * len(layout.running)))
        return self._choose_launches(layout, self._rng) and self._keeps_spare(layout)

    def _may_remove(self, layout: Layout, member: Member) -> bool:
        partition = self._partition
        return len(layout.removed) + 1 <= partition.removals and (
            partition.evictions == math.inf
            or layout.evictions + len(member.items) <= partition.evictions
        )

    def _keeps_spare(self, layout: Layout) -> bool:
        return all(
            sum(member.space.host.node.allocatable.get(name, 0) for member in layout.removed)
            - sum(load.space.host.node.allocatable.get(name, 0) for load in layout.launches)
            <= spare
            for name, spare in self._partition.spare.items()
        )

    def _remove(self, layout: Layout, member: Member) -> None:
        layout.removed[member] = None
        layout.loose += (*member.items, *layout.running.pop(member.space).items)

    def _restore(self, layout: Layout, member: Member) -> None:
        del layout.removed[member]
        own = set(member.items)

        def without(load: PackedBin) -> PackedBin:
            if own.isdisjoint(load.items):
                return load
            return load_of(load.space, (it for it in load.items if it not in own))

        layout.running = {space: without(load) for space, load in layout.running.items()}
        layout.running[member.space] = load_of(member.space)
        layout.launches = [without(load) for load in layout.launches]
        layout.loose = [item for item in layout.loose if item not in own]

    def _slack(self, load: PackedBin) -> float:
        """The worth of the room that is left, mostly by the part that a pod could use."""
        cpu, memory = max(load.cpu, 0) * self._cpu_rate, max(load.memory, 0) * self._memory_rate
        return (cpu + memory) * (0.2 + min(cpu, memory) / (max(cpu, memory) + 1e-12))

    def _top_up(self, layout: Layout) -> None:
        """Put loose items into the room that there is, the smallest room first."""
        loose = sorted(layout.loose, key=by_value, reverse=True)
        if loose:
            cpu, memory = min(it.cpu for it in loose), min(it.memory for it in loose)
            roomy = [it for it in layout.running.values() if it.cpu >= cpu and it.memory >= memory]
            for load in sorted(roomy, key=self._slack):
                layout.running[load.space], loose = fill(load, loose)
            for index, load in enumerate(layout.launches):
                layout.launches[index], loose = fill(load, loose)
        layout.loose = loose

    def _refill(self, layout: Layout, count: int) -> None:
        """Empties a few bins and fills them again, if that leaves less value without a place."""
        rng, loose = self._rng, layout.loose
        loads = [*layout.running.values(), *layout.launches]
        weights = [self._slack(load) + 1e-9 for load in loads]
        indexes, totals = range(len(loads)), list(accumulate(weights))
        for _ in range(count if loads else 0):
            if not loose:
                break
            drawn = (rng.choice(indexes), *rng.choices(indexes, cum_weights=totals, k=2))
            picked = list(dict.fromkeys(drawn))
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
                totals = list(accumulate(weights))
        layout.launches = loads[len(layout.running) :]
        layout.running = dict(zip(layout.running, loads, strict=False))

    def _pack(
        self, loads: list[PackedBin], loose: list[Item]
    ) -> tuple[list[PackedBin], list[Item]]:
        random = self._rng.random
        offered = [*loose, *(item for load in loads for item in load.items)]
        offered.sort(key=lambda item: item.value * (0.4 + random()), reverse=True)
        refilled = []
        for old in loads:
            space = old.space
            empty = PackedBin(space, (), space.cpu, space.memory, space.pods, 0.0)
            load, offered = fill(empty, offered, 0.6 + 0.8 * random())
            refilled.append(load)
        return refilled, offered

    def _burden(self, items: Iterable[Item]) -> float:
        """How bad it is to leave these without a place. One large item is worse than two halves."""
        return sum(map(self._burdens.__getitem__, items))

    def _choose_launches(self, layout: Layout, rng: Random | None) -> bool:
        chooser = self._chooser
        launches: list[PackedBin] = []
        unsized = [load for load in layout.launches if load.items]
        while unsized:
            load = unsized.pop()
            kinds = chooser.available((*launches, *unsized))
            launches.append(chooser.smallest(load.items, kinds) or load)
        layout.loose.sort(key=lambda item: self._turns[self._owners[item]])
        chosen = chooser.choose(layout.loose, launches, rng)
        if chosen is not None:
            layout.launches, layout.loose = launches + chosen, []
        return chosen is not None
