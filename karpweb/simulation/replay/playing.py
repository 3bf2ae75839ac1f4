"""Plays one scenario under one variant."""

from collections.abc import Callable

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.replay.controller import SimulatedController
from karpweb.simulation.replay.results import Result, read, result_of
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.demand import Scenario, play

# Even, so that one reading falls in the middle.
TIMELINE_POINTS = 168


def check_prices(scenario: Scenario) -> None:
    """Raises InputError if a NodePool's node has no price, since every cost would be wrong."""
    for node in scenario.snapshot.nodes.values():
        if node.nodepool and scenario.catalog.price_of(node) is None:
            kind = f"{node.capacity_type} {node.instance_type}".strip()
            raise InputError(f"has no price for node {node.name} ({kind})", field="catalog")


def stage(
    scenario: Scenario, variant: PolicyVariant
) -> tuple[SimulatedCluster, SimulatedController]:
    """Builds the cluster at the scenario's first moment, with its demand scheduled."""
    cluster = SimulatedCluster(
        scenario.snapshot, scenario.catalog, seed=scenario.seed, timings=scenario.timings
    )
    cluster.world.meter.bill(_prepaid_usd_per_hour(scenario), cluster.now)
    play(cluster, scenario.demand)
    return cluster, SimulatedController(cluster, scenario, variant)


def replay(
    scenario: Scenario, variant: PolicyVariant, on_progress: Callable[[float], object] = bool
) -> Result:
    cluster, _ = stage(scenario, variant)
    readings, seconds = [], scenario.end - scenario.start
    for index in range(TIMELINE_POINTS + 1):
        cluster.advance(scenario.start + seconds * index / TIMELINE_POINTS)
        readings.append(read(cluster.world.meter, cluster.now))
        on_progress(index / TIMELINE_POINTS)
    return result_of(variant.name, readings)


def _prepaid_usd_per_hour(scenario: Scenario) -> float:
    """Reserved slots in use at the start. They cost the same whether they stay in use or not."""
    nodes = scenario.snapshot.nodes.values()
    reserved = (each for each in nodes if each.nodepool and each.capacity_type == keys.RESERVED)
    return sum(scenario.catalog.price_of(node) or 0.0 for node in reserved)
