"""The taints and deletion costs that a cluster should have, and the writes that make it so."""

from collections.abc import Iterator

from msgspec import Struct

from karpweb.core.disruption.actions import AnnotatePod, UpdateNode
from karpweb.core.disruption.steering.deletion_costs import cost_changes, with_cost
from karpweb.core.disruption.steering.levels import (
    needed_by_soft_rules,
    taint_count,
    taints_for,
    wanted_levels,
)
from karpweb.core.disruption.steering.occupancy import Occupancy, occupancy_of
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Taint
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policies, budgets
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import can_receive_pods

# Karpenter would take a taint on a new node to mean that the pods it is meant for need another.
MIN_NODE_AGE_SECONDS = 30.0

SteeringWrite = UpdateNode | AnnotatePod


class SteeringInputs(Struct, frozen=True, kw_only=True):
    policies: Policies
    catalog: Catalog
    # As in HoldRules.
    paused: frozenset[str] = frozenset()
    # The pools in which a run is at work. It has planned with their taints as they are.
    busy: frozenset[str] = frozenset()


def with_taints(node: Node, level: int) -> UpdateNode:
    others = (taint for taint in node.taints if taint.key not in keys.STEERING_TAINTS)
    ours = (Taint(key, "PreferNoSchedule") for key in keys.STEERING_TAINTS[:level])
    return UpdateNode(node, taints=(*others, *ours))


def untainting(snapshot: Snapshot, paused: frozenset[str]) -> Iterator[UpdateNode]:
    """Lifts the taints in these pools. "" stands for all of them."""
    for node in snapshot.nodes.values():
        if (
            taint_count(node)
            and node.deleted_at is None
            and not paused.isdisjoint(("", node.nodepool))
        ):
            yield with_taints(node, 0)


def unsteering(snapshot: Snapshot) -> Iterator[SteeringWrite]:
    """Removes all of steering's marks."""
    yield from untainting(snapshot, frozenset({""}))
    for pod in snapshot.pods.values():
        if keys.STEERING_COST in pod.annotations and pod.needs_moving:
            yield with_cost(pod, None)


class Steerer:
    """It remembers only what saves time or writes. The cluster's marks are its state."""

    def __init__(self) -> None:
        self._occupancy: dict[str, Occupancy] = {}
        self._levels: dict[str, int] = {}

    def writes(
        self, snapshot: Snapshot, inputs: SteeringInputs, now: float
    ) -> Iterator[SteeringWrite]:
        """Taints first, since they decide where the next pods go."""
        self._occupancy = {
            name: self._occupancy_of(node, snapshot, inputs.policies)
            for name, node in snapshot.nodes.items()
        }
        earlier = self._levels
        levels: dict[str, int] = {}
        taints: dict[str, int] = {}
        for name, policy in inputs.policies.items():
            if policy.steers:
                nodes = [it for it in snapshot.nodes_in(name) if can_receive_pods(it, snapshot)]
                levels |= (own := wanted_levels(nodes, self._occupancy, inputs.catalog, earlier))
                if policy.mode == Mode.DRIVE and inputs.paused.isdisjoint(("", name)):
                    taints |= self._taints_in(name, nodes, own, snapshot, inputs, now)
        self._levels = levels
        for name, node in snapshot.nodes.items():
            if node.deleted_at is None and (level := taints.get(name, 0)) != taint_count(node):
                yield with_taints(node, level)
        for pod, cost in cost_changes(snapshot, self._occupancy, levels):
            yield with_cost(pod, cost)

    def _taints_in(
        self,
        nodepool: str,
        nodes: list[Node],
        levels: dict[str, int],
        snapshot: Snapshot,
        inputs: SteeringInputs,
        now: float,
    ) -> dict[str, int]:
        everyone = snapshot.nodes_in(nodepool)
        if nodepool in inputs.busy:
            return {node.name: taint_count(node) for node in everyone}
        # Karpenter would not count the room on tainted nodes for a drifted node's pods.
        if any(budgets.awaits_drift(node, snapshot, now) for node in everyone):
            return {}
        needed = needed_by_soft_rules(nodes, levels, self._occupancy, snapshot)
        return {
            name: taints_for(level)
            for name, level in levels.items()
            if name not in needed and now - snapshot.nodes[name].created_at >= MIN_NODE_AGE_SECONDS
        }

    def _occupancy_of(self, node: Node, snapshot: Snapshot, policies: Policies) -> Occupancy:
        pods, policy = snapshot.movable_on(node.name), policies.get(node.nodepool, DEFAULT_POLICY)
        known = self._occupancy.get(node.name)
        is_same = known is not None and known.pods is pods and known.policy is policy
        return known if known and is_same else occupancy_of(pods, policy)
