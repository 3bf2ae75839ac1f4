"""Chooses the nodes to remove from a partition, by a linear program that may split pods.

Pods are pooled in classes of like size, shape and reach. Each node keeps its own free room, so the
program sees that spare CPU on one node is of no use with spare memory on another.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from karpweb.core.planner.lp import Program, in_units
from karpweb.core.planner.packing import Bin, Item
from karpweb.core.planner.search.partitions import Member, Partition

# The share of a space that real pods can be expected to fill.
_RUNNING_FILL, _LAUNCH_FILL = 0.99, 0.97
_NEARLY = 0.02
_MAX_CLASSES = 120
_SOLVES_FOR_WHOLE, _MAX_COLUMNS_FOR_WHOLE = 12, 5000
# Added to a due node's gain, in USD an hour: more than any replacement costs.
_DUE_BONUS = 1000.0
_RESOURCES = ("cpu", "memory", "pods")


@dataclass(eq=False, slots=True)
class _Class:
    """Pods of like size and reach, which the program treats as one divisible amount."""

    count: int = 0
    cpu: float = 0.0
    memory: float = 0.0
    value: float = 0.0
    places: int = 0

    def fits(self, space: Bin) -> bool:
        has_room = self.cpu <= space.cpu * self.count and self.memory <= space.memory * self.count
        return bool(has_room and space.pods > 0 and self.places & space.bit)

    def needs(self, owner: Hashable) -> dict[Hashable, float]:
        """The rows that its average pod uses in a space."""
        return {
            self: -1.0,
            (owner, "cpu"): in_units("cpu", self.cpu / self.count),
            (owner, "memory"): in_units("memory", self.memory / self.count),
            (owner, "pods"): 1.0,
        }


def select(partition: Partition, solves: int) -> list[Member]:
    """The nodes to remove, the surest first. `solves` bounds the work."""
    program, columns = _program(partition)
    if program.solve() is None:
        return []
    values = program.values()
    # A limit on evictions makes it a knapsack, which rounding solves badly.
    is_knapsack = sum(len(member.items) for member in partition.members) > partition.evictions
    if is_knapsack and solves >= _SOLVES_FOR_WHOLE and program.size <= _MAX_COLUMNS_FOR_WHOLE:
        values = program.values() if program.solve_whole(columns.values()) else values
    else:
        values = _dive(program, list(columns.values()), solves)
    shares = {member: values[column] for member, column in columns.items()}
    return sorted((it for it in shares if shares[it] > 0.5), key=lambda it: -shares[it])


def _dive(program: Program, columns: list[int], solves: int) -> Sequence[float]:
    """Round the columns that are nearest to decided, solve again, and repeat."""
    values = program.values()
    for left in range(solves, 0, -1):
        doubts = sorted((min(values[it], 1 - values[it]), it) for it in columns)
        split = [column for doubt, column in doubts if doubt > _NEARLY]
        batch = split[: math.ceil(len(split) / left)]
        for column in batch:
            program.fix(column, round(values[column]))
        if batch and program.solve() is None:
            for column in batch:
                program.fix(column, 0)
        if not batch or program.solve() is None:
            break
        values = program.values()
    return values


def _program(partition: Partition) -> tuple[Program, dict[Member, int]]:
    program = Program()
    classes = _classify(partition)
    distinct = list(dict.fromkeys(classes.values()))
    for running_bin in partition.running:
        for each in distinct:
            if each.fits(running_bin):
                program.add(0.0, each.needs(running_bin))
        program.limits.update(_room(running_bin, running_bin, _RUNNING_FILL))
    _add_launches(program, partition, distinct)
    columns = {}
    for member in partition.members:
        weights: dict[Hashable, float] = defaultdict(float)
        weights.update(_room(member.space, member.space, _RUNNING_FILL))
        for item in member.items:
            its_class = classes[item]
            weights[its_class] += (item.value + 1e-9) / (its_class.value / its_class.count + 1e-9)
        weights.update(evictions=len(member.items), removals=1)
        for name in partition.spare:
            weights["spare", name] = in_units(name, member.space.host.node.allocatable.get(name, 0))
        gain = member.gain_per_hour + (_DUE_BONUS if member.source.due_for else 0)
        columns[member] = program.add(-gain, weights, upper=1)
    program.limits.update(evictions=partition.evictions, removals=partition.removals)
    program.limits.update(
        {("spare", n): in_units(n, amount) for n, amount in partition.spare.items()}
    )
    return program, columns


def _add_launches(program: Program, partition: Partition, classes: list[_Class]) -> None:
    """Adds the new nodes' columns. Kinds that take the same classes pool their room."""
    groups: dict[tuple[bool, ...], list[Bin]] = defaultdict(list)
    for kind in partition.chooser.kinds:
        groups[tuple(bool(each.places & kind.bit) for each in classes)].append(kind)
    for group, kinds in enumerate(groups.values()):
        for each in classes:
            if any(each.fits(kind) for kind in kinds):
                program.add(0.0, each.needs(group))
        for kind in kinds:
            assert kind.template is not None
            weights = {row: -amount for row, amount in _room(group, kind, _LAUNCH_FILL).items()}
            for name in partition.spare:
                weights["spare", name] = -in_units(name, kind.template.allocatable.get(name, 0))
            slots = partition.chooser.slots.get(kind.template.offering.reservation_id, math.inf)
            program.add(kind.usd_per_hour, weights, upper=slots)


def _room(owner: Hashable, space: Bin, fill: float) -> dict[Hashable, float]:
    amounts = (space.cpu * fill, space.memory * fill, space.pods)
    return {
        (owner, name): max(in_units(name, amount), 0.0)
        for name, amount in zip(_RESOURCES, amounts, strict=True)
    }


def _classify(partition: Partition) -> dict[Item, _Class]:
    items = [item for member in partition.members for item in member.items]
    mean_value = sum(item.value for item in items) / max(len(items), 1) + 1e-9
    traits: list[tuple[int, ...]] = [
        (
            round(math.log2((item.memory / 2**20 + 16) / (item.cpu + 16))),
            item.places,
            max(int(math.log2(item.value / mean_value + 1e-9)), 0),
        )
        for item in items
    ]
    while len(set(traits)) > _MAX_CLASSES:
        traits = [each[:-1] for each in traits]
    by_traits: dict[Hashable, _Class] = defaultdict(_Class)
    classes = {}
    for item, its_traits in zip(items, traits, strict=True):
        each = classes[item] = by_traits[its_traits]
        each.count += 1
        each.cpu += item.cpu
        each.memory += item.memory
        each.value += item.value
        each.places |= item.places
    return classes
