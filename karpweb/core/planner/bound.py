"""The lower bound: a cost that no plan under the given policies can beat."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache

import numpy as np

from karpweb.core import keys
from karpweb.core.objects import Labels, Node
from karpweb.core.planner.candidates import Candidate, demand_of
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.lp import Program, in_units
from karpweb.core.scheduling.model import NodeInfo, NodeRules
from karpweb.core.scheduling.offerings.templates import NodeTemplate
from karpweb.core.selectors import matches, repelling_taint

_GROUP_LABELS = (keys.NODEPOOL, keys.CAPACITY_TYPE, keys.ARCH)


class NodeGroup:
    """The running and launchable nodes of one pool, capacity type and architecture."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._labels = labels = nodes[0].labels
        self._varying = {key for node in nodes for key, _ in node.labels.items() ^ labels.items()}
        self._taints = set(nodes[0].taints).intersection(*(node.taints for node in nodes))

    def may_admit(self, rules: NodeRules) -> bool:
        """False only if what all of its nodes have in common keeps such a pod off them."""
        spec, labels, varying = rules.spec, self._labels, self._varying
        terms = (
            all(each.key in varying or matches(each, labels) for each in term.labels)
            for term in spec.node_terms or ()
        )
        return (
            repelling_taint(spec.tolerations, self._taints) is None
            and all(key in varying or labels.get(key) == value for key, value in spec.node_selector)
            and (spec.node_terms is None or any(terms))
        )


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
    nodes = [host.node for host in hosts]
    limits: dict[Hashable, float] = defaultdict(float)
    for host in hosts:
        for row, amount in _room_rows(host.labels, host.free, resources):
            limits[row] += amount
    for pool in pools:
        limits[pool.name, "evictions"] = max(pool.remaining.evictions, 0)
        limits[pool.name, "removals"] = max(pool.remaining.removals, 0)
        if offerings := pool.offerings:
            eligible = offerings.eligible(())
            nodes += (offerings.templates[n].node("") for n in eligible.nonzero()[0].tolist())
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
    nodes: Sequence[Node],
    resources: list[str],
) -> None:
    """A removal frees its pods' requests, which must flow to the groups that they may use."""
    members = defaultdict(list)
    for node in nodes:
        members[_group_of(node.labels)].append(node)
    groups = {key: NodeGroup(its) for key, its in members.items()}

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
        for group in targets:
            program.add(0.0, {(targets, name): -1.0, (group, name): 1.0})


def _group_of(labels: Labels) -> Hashable:
    return tuple(map(labels.get, _GROUP_LABELS))


def _room_rows(
    labels: Labels, room: dict[str, int], resources: list[str]
) -> Iterator[tuple[Hashable, float]]:
    group = _group_of(labels)
    return (((group, name), in_units(name, max(room.get(name, 0), 0))) for name in resources)
