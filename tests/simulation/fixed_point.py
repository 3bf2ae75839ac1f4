"""Where the model of Karpenter ends on one snapshot, as a baseline for the planner."""

from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.world import SimNode
from karpweb.simulation.karpenter import Command, Survey, choose

_AT_ONCE = Timings(
    register_seconds=0,
    initialize_seconds=0,
    terminate_seconds=0,
    pod_start_seconds=0,
    pod_stop_seconds=0,
    interruption_factor=0,
)
# Longer than a drain's poll and a nomination.
_SETTLE_SECONDS = 30.0


class FixedPoint(NamedTuple):
    usd_per_hour: float
    evictions: int
    launches: int


def fixed_point(snapshot: Snapshot, catalog: Catalog, consolidation_policy: str) -> FixedPoint:
    """Pods land where Karpenter's own simulation put them, which the scheduler need not do."""
    cluster = SimulatedCluster(snapshot, catalog, timings=_AT_ONCE)
    pools = {
        name: replace(pool, consolidation_policy=consolidation_policy, consolidate_after="0s")
        for name, pool in snapshot.nodepools.items()
    }
    while command := choose(Survey(cluster, pools)):
        if not _carry_out(cluster, command):
            break
        cluster.advance(cluster.now + _SETTLE_SECONDS)
    meter = cluster.world.meter
    return FixedPoint(meter.usd_per_hour, meter.evictions.total(), meter.launches)


def _carry_out(cluster: SimulatedCluster, command: Command) -> bool:
    bought = cluster.provisioner.buy(command.purchase) if command.purchase else None
    if command.purchase and bought is None:
        return False
    cluster.advance(cluster.now)
    movable = [member for host in command.sources for member in host.movable]
    for kind, count, place in command.trial.placed if command.trial else ():
        target = place if isinstance(place, SimNode) else bought
        assert target is not None
        cluster.pods.choose_node = lambda pod, name=target.name: name  # type: ignore[misc]
        for member in [each for each in movable if each.kind is kind][:count]:
            movable.remove(member)
            cluster.workloads.evict(member, TerminationCause.CONSOLIDATION)
    cluster.pods.choose_node = cluster.world.fit.likely_node
    for host in command.sources:
        cluster.machines.delete(host, TerminationCause.CONSOLIDATION)
    return True
