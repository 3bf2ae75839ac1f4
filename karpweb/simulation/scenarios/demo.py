"""The demo's cluster: a small shop, whose load is a function of the time alone."""

import math
from bisect import insort
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import (
    Budget,
    ClusterObject,
    NodePool,
    NodeTerm,
    Owner,
    Pod,
    PodSpec,
    Requirement,
    Taint,
    Toleration,
    Workload,
)
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DAY, HOUR, MINUTE
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import shares
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.demand import Demand, RollOut, Scale, Scenario, Upgrade, play
from karpweb.simulation.scenarios.prices import BUILT_IN_CATALOG, ZONES

# Faster than life, so that a run takes about a minute.
DEMO_TIMINGS = Timings(
    register_seconds=5,
    initialize_seconds=8,
    terminate_seconds=3,
    pod_start_seconds=2,
    pod_stop_seconds=1,
    interruption_factor=15,
)
TICK_SECONDS = 30.0
RESERVED_SLOTS = 2
# A sale ends shortly before the demo opens, and leaves the nodes half empty.
SALE_FROM_SECONDS, SALE_UNTIL_SECONDS = 3 * HOUR, 40 * MINUTE
# A new image came out. The nodes that something keeps still wait for it.
UPGRADE_SECONDS = 30 * HOUR
# After that, smaller rushes keep adding nodes for a run to take away.
RUSH_EVERY_SECONDS, RUSH_SECONDS = 10 * MINUTE, 90.0

_BATCH = Taint("workload", "NoSchedule", "batch")
_STEADY = (NodeTerm((Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND, keys.RESERVED)),)),)


class Service(NamedTuple):
    namespace: str
    app: str
    spec: PodSpec
    replicas: int

    @property
    def key(self) -> str:
        return f"{self.namespace}/Deployment/{self.app}"


_SERVICES = (
    Service("shop", "storefront", make.sized(1000, 2048), 8),
    Service("shop", "catalog", make.sized(1000, 3072), 6),
    Service("shop", "search", make.sized(1500, 6144), 4),
    Service("shop", "cart", make.sized(500, 1536), 6),
    Service("shop", "reviews", make.sized(750, 2048), 4),
    Service("shop", "recommendations", make.sized(2000, 6144), 4),
    Service("shop", "checkout", make.sized(1000, 3072, node_terms=_STEADY), 6),
    Service("payments", "gateway", make.sized(1000, 3072, node_terms=_STEADY), 5),
    Service("payments", "fraud-check", make.sized(1500, 4096, node_terms=_STEADY), 4),
    Service("media", "thumbnails", make.sized(1500, 3072), 4),
    Service("media", "uploads", make.sized(750, 2048), 4),
    Service("platform", "ingress", make.sized(500, 1024), 4),
    Service("platform", "notifications", make.sized(500, 2048), 4),
)
_REPORTS = Service(
    "analytics",
    "reports",
    make.sized(
        1500,
        6144,
        node_selector=((keys.NODEPOOL, "batch"),),
        tolerations=(Toleration(_BATCH.key, value=_BATCH.value),),
    ),
    2,
)


def demo_catalog(free_slots: int = 0) -> Catalog:
    """The built-in prices and one reservation, which is full once the cluster is up."""
    listed = BUILT_IN_CATALOG.find("m6a.2xlarge", keys.ON_DEMAND)
    assert listed is not None
    reservation = replace(
        listed,
        capacity_type=keys.RESERVED,
        zone=ZONES[0],
        reservation_id="cr-0de300000000demo1",
        available=free_slots,
        total=RESERVED_SLOTS,
        targeted=True,
        node_classes=("default",),
    )
    return Catalog(offerings=(*BUILT_IN_CATALOG.offerings, reservation))


def _pools() -> Iterator[NodePool]:
    sizes = Requirement("karpenter.k8s.aws/instance-cpu", "In", ("4", "8"))
    common = (sizes, Requirement(keys.ZONE, "In", ZONES))
    kinds = Requirement(keys.CAPACITY_TYPE, "In", (keys.RESERVED, keys.SPOT, keys.ON_DEMAND))
    yield make.nodepool(
        "default", (*common, kinds), consolidate_after="Never", budgets=(Budget("30%"),), weight=10
    )
    yield make.nodepool(
        "batch",
        (*common, Requirement(keys.CAPACITY_TYPE, "In", (keys.SPOT,))),
        taints=(_BATCH,),
        consolidate_after="Never",
        budgets=(Budget("50%"),),
    )


def _objects(replicas: dict[str, int]) -> Iterator[ClusterObject]:
    yield from _pools()
    for each in (*_SERVICES, _REPORTS):
        yield from make.deployment(each.namespace, each.app, each.spec, replicas[each.key])
        if each.namespace == "payments":
            yield make.budget(each.namespace, each.app, replicas[each.key])
    yield from _split_across_spot("shop", "sessions", replicas=8, spot_percentage=75)
    # Each of these keeps its nodes for another reason.
    steady = make.sized(1000, 4096, node_terms=_STEADY)
    apart = replace(steady, anti_affinity=make.one_per_node("orders-db"))
    yield make.stateful_set("shop", "orders-db", apart, 2)
    yield make.budget("shop", "orders-db", 2, max_unavailable=0)
    yield from make.deployment("platform", "legacy-admin", steady, 1)
    protected = {keys.DO_NOT_DISRUPT: "true"}
    yield from make.deployment("media", "transcoder", make.sized(2000, 4096), 2, protected)
    cache = make.sized(500, 4096, local_storage=("hostPath",))
    yield from make.deployment("platform", "image-cache", cache, 2)


def _split_across_spot(
    namespace: str, app: str, *, replicas: int, spot_percentage: int
) -> Iterator[ClusterObject]:
    """A Deployment whose pods are as the spot split webhook would have admitted them."""
    spec, asked = make.sized(250, 1024), {keys.SPOT_PERCENTAGE: str(spot_percentage)}
    deployment, replica_set = make.deployment(namespace, app, spec, replicas, asked)
    assert isinstance(replica_set, Workload)
    yield from (deployment, replica_set)
    for slot in range(replicas):
        side = shares.Share(spot_percentage).side_of_slot(slot)
        yield Pod(
            name=f"{replica_set.name}-slot{slot}",
            namespace=namespace,
            uid=f"{app}-{slot}",
            labels=replica_set.template_labels,
            annotations=asked | {shares.STEERED: side, shares.SLOT: str(slot)},
            owner=Owner("ReplicaSet", replica_set.name, replica_set.uid),
            spec=shares.steered_spec(spec, side, was_steered=False),
            phase="Pending",
        )


def replicas_at(when: float, opens_at: float) -> dict[str, int]:
    """Each workload's replica count at a moment, for a demo first shown at `opens_at`."""
    wave = math.cos(2 * math.pi * (when - 14 * HOUR) / DAY)
    level, since = 1 + 0.3 * wave, when - opens_at
    if -SALE_FROM_SECONDS <= since < -SALE_UNTIL_SECONDS:
        level = 1.3 + 0.45 * min(1.0, (since + SALE_FROM_SECONDS) / HOUR)
    elif since >= -SALE_UNTIL_SECONDS:
        is_rush = since > RUSH_SECONDS and -since % RUSH_EVERY_SECONDS < RUSH_SECONDS
        level = 1.4 if is_rush else 1 + 0.1 * wave
    replicas = {}
    for index, service in enumerate(_SERVICES):
        # Each service's load drifts at a moment of its own, every few minutes.
        turn = (when + index * TICK_SECONDS) // (len(_SERVICES) * TICK_SECONDS)
        drift = Random(f"{service.app}{turn}").uniform(0.9, 1.1)
        replicas[service.key] = max(2, round(service.replicas * level * drift))
    replicas[_REPORTS.key] = _REPORTS.replicas * (6 if HOUR <= when % DAY < 4 * HOUR else 1)
    return replicas


def changes_between(earlier: float, later: float, opens_at: float) -> list[Scale]:
    before, after = replicas_at(earlier, opens_at), replicas_at(later, opens_at)
    return [Scale(later, key, count) for key, count in after.items() if count != before[key]]


def lead_up(opens_at: float, seconds: float) -> Scenario:
    """The time before the demo opens. Only its last hours need be free of consolidation."""
    start, step = opens_at - seconds, 30 * MINUTE
    objects = list(_objects(replicas_at(start, opens_at)))
    demand: list[Demand] = []
    for tick in range(1, round(seconds / step) + 1):
        at = start + tick * step
        demand += changes_between(at - step, at, opens_at)
        if 10 * HOUR <= at % DAY < 10 * HOUR + step and at < opens_at - SALE_FROM_SECONDS:
            demand.append(RollOut(at, _SERVICES[int(at // DAY) % len(_SERVICES)].key))
    if seconds > UPGRADE_SECONDS:
        insort(demand, Upgrade(opens_at - UPGRADE_SECONDS, "default"), key=lambda each: each.at)
    snapshot = make.bring_up(objects, demo_catalog(RESERVED_SLOTS), start)
    return Scenario(
        name="demo",
        snapshot=snapshot,
        catalog=demo_catalog(),
        demand=[replace(each, at=min(each.at, opens_at - 5 * MINUTE)) for each in demand],
        end=opens_at,
        timings=DEMO_TIMINGS,
    )


def fresh_cluster(opens_at: float) -> Snapshot:
    """The demo's cluster as the sale leaves it, without any history."""
    scenario = lead_up(opens_at, SALE_FROM_SECONDS + HOUR)
    cluster = SimulatedCluster(scenario.snapshot, scenario.catalog, timings=scenario.timings)
    play(cluster, scenario.demand)
    cluster.advance(opens_at)
    return cluster.snapshot()
