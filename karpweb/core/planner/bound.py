"""The lower bound: a cost that no plan under the given policies can beat."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import compress

import numpy as np

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, Requirement, Taint
from karpweb.core.model.selectors import matches, repelling_taint
from karpweb.core.planner.candidates import Candidate, demand_of
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.lp import Program, in_units
from karpweb.core.scheduling.model import NodeInfo, NodeRules
from karpweb.core.scheduling.offerings.templates import NodeTemplate

_GROUP_LABELS = (keys.NODEPOOL, keys.CAPACITY_TYPE, keys.ARCH)


class NodeGroup:
    """The running and launchable nodes of one pool, capacity type and architecture."""

    def __init__(self) -> None:
        self.labels: list[Labels] = []
        self.taints: set[tuple[Taint, ...]] = set()
        self._variants: dict[str, list[Labels]] = {}

    def may_admit(self, rules: NodeRules) -> bool:
        """False only if such a pod tolerates no node, or has a requirement that none meets."""
        spec = rules.spec
        selector = (Requirement(key, "In", (value,)) for key, value in spec.node_selector)
        terms = (all(map(self._may_meet, term.labels)) for term in spec.node_terms or ())
        return (
            any(repelling_taint(spec.tolerations, taints) is None for taints in self.taints)
            and all(map(self._may_meet, selector))
            and (spec.node_terms is None or any(terms))
        )

    def _may_meet(self, requirement: Requirement) -> bool:
        if (key := requirement.key) not in self._variants:
            self._variants[key] = list({each.get(key): each for each in self.labels}.values())
        # Pods pinned to single nodes would make this quadratic.
        return key == keys.HOSTNAME or any(matches(requirement, it) for it in self._variants[key])


def max_savings_per_hour(context: PlanningContext) -> float | None:
    """Solves a linear program in which pods can be split, and nodes kept or bought in fractions.

    Blocked nodes stay, the limits on evictions and removals hold, and a pod uses only the node
    groups that may admit it. Other placement rules, headroom and the price of churn are ignored.
    Call it before any step is taken. None if a candidate has no price.
    """
    sources = [source for source in context.candidates if context.is_free(source)]
    if any(source.usd_per_hour is None for source in sources):
        return None
    state, program = context.state, Program()
    resources = list(demand_of(movable for source in sources for movable in source.movables))
    pools = [context.pool(name) for name in sorted({source.nodepool for source in sources})]
    hosts = [state.hosts[slot] for slot in np.flatnonzero(state.is_open).tolist()]
    nodes = [(host.labels, host.node.taints) for host in hosts]
    limits: dict[Hashable, float] = defaultdict(float)
    for host in hosts:
        for row, amount in _room_rows(host.labels, host.free, resources):
            limits[row] += amount
    for pool in pools:
        limits[pool.name, "evictions"] = max(pool.remaining.evictions, 0)
        limits[pool.name, "removals"] = max(pool.remaining.removals, 0)
        for offerings in pool.launchable.values():
            eligible = offerings.eligible(())
            nodes += ((it.labels, it.pool.taints) for it in compress(offerings.templates, eligible))
            extras = frozenset(resources[3:])
            for each in offerings.types.front(eligible, frozenset(_GROUP_LABELS), extras, 0.0):
                _add_launch(program, context, each, resources)
    program.limits = limits
    _add_removals(program, sources, set(hosts), nodes, resources)
    change = program.solve()
    return None if change is None else -change


def _add_launch(
    program: Program, context: PlanningContext, each: NodeTemplate, resources: list[str]
) -> None:
    room = {row: -amount for row, amount in _room_rows(each.labels, each.room, resources)}
    slots = context.reservation_slots.get(each.offering.reservation_id, math.inf)
    program.add(each.usd_per_hour, room, upper=slots)


def _add_removals(
    program: Program,
    sources: Sequence[Candidate],
    destinations: set[NodeInfo],
    nodes: Sequence[tuple[Labels, tuple[Taint, ...]]],
    resources: list[str],
) -> None:
    """A removal frees its pods' requests, which must flow to the groups that they may use."""
    groups: dict[Hashable, NodeGroup] = defaultdict(NodeGroup)
    for labels, taints in nodes:
        group = groups[_group_of(labels)]
        group.labels.append(labels)
        group.taints.add(taints)

    @cache
    def usable(rules: NodeRules) -> tuple[Hashable, ...]:
        return tuple(key for key, group in groups.items() if group.may_admit(rules))

    demands: dict[tuple[tuple[Hashable, ...], str], None] = {}
    for source in sources:
        weights: dict[Hashable, float] = defaultdict(float)
        for shape, count in Counter(movable.shape for movable in source.movables).items():
            for name, amount in shape.requests:
                demand = usable(shape.node_rules), name
                demands[demand] = None
                weights[demand] += in_units(name, amount * count)
        if source.host in destinations:
            weights.update(_room_rows(source.host.labels, source.host.free, resources))
        weights[source.nodepool, "evictions"] = len(source.movables)
        weights[source.nodepool, "removals"] = 1
        program.add(-(source.usd_per_hour or 0.0), weights, upper=1)
    for targets, name in demands:
        for target in targets:
            program.add(0.0, {(targets, name): -1.0, (target, name): 1.0})


def _group_of(labels: Labels) -> Hashable:
    return tuple(map(labels.get, _GROUP_LABELS))


def _room_rows(
    labels: Labels, room: dict[str, int], resources: list[str]
) -> Iterator[tuple[Hashable, float]]:
    group = _group_of(labels)
    return (((group, name), in_units(name, max(room.get(name, 0), 0))) for name in resources)
