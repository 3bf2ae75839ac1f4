"""The objects that made-up clusters are made of, and how such a cluster first comes up."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.node_class import NodeClass
from karpweb.core.model.objects import (
    ClusterObject,
    DisruptionBudget,
    Labels,
    LabelSelector,
    Namespace,
    NodeClassRef,
    NodePool,
    Owner,
    Pod,
    PodSpec,
    PodTerm,
    Requirement,
    Spread,
    Toleration,
    Workload,
)
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.workloads import TEMPLATE_HASH
from karpweb.simulation.karpenter import Karpenter
from karpweb.simulation.scenarios.prices import ZONES

MIB = 2**20
# Long enough for every age in a default policy to have passed.
WARM_UP_SECONDS = 3600.0
_DAEMONS = {"cni": (50, 64), "logs": (100, 256)}
_FIRST_HASH = "5d9c7b6f4"


def sized(cpu: int, memory_mib: int, **fields: Any) -> PodSpec:
    return PodSpec(requests=(("cpu", cpu), ("memory", memory_mib * MIB)), **fields)


def selector(app: str) -> LabelSelector:
    return LabelSelector((Requirement("app", "In", (app,)),))


def one_per_node(app: str) -> tuple[PodTerm, ...]:
    return (PodTerm(keys.HOSTNAME, selector(app)),)


def across_zones(app: str) -> tuple[Spread, ...]:
    return (Spread(keys.ZONE, selector=selector(app)),)


def nodepool(name: str, requirements: Iterable[Requirement], **fields: Any) -> NodePool:
    fields["node_class"] = NodeClassRef("karpenter.k8s.aws", "EC2NodeClass", "default")
    return NodePool(name=name, uid=f"nodepool-{name}", requirements=tuple(requirements), **fields)


def _node_class(catalog: Catalog) -> NodeClass:
    zones = {*ZONES, *(each.zone for each in catalog.offerings if each.zone)}
    return NodeClass(
        kind="EC2NodeClass", name="default", zones=tuple((it, "") for it in sorted(zones))
    )


def general_pool(catalog: Catalog) -> NodePool:
    """On-demand nodes of up to 16 vCPUs, under Karpenter's default disruption settings.

    Each limit is kept only where the catalog has something within it.
    """
    offerings = [each for each in catalog.offerings if each.capacity_type != keys.RESERVED]
    tests: tuple[Callable[[Offering], bool], ...] = (
        lambda each: each.capacity_type == keys.ON_DEMAND,
        lambda each: each.arch == "amd64" and each.os == "linux" and not each.gpu_count,
        lambda each: 2 <= each.vcpu <= 16,
        lambda each: each.instance_type[:1] in "cmr" and each.instance_type[1:2] in "56789",
    )
    for test in tests:
        offerings = [each for each in offerings if test(each)] or offerings
    if not offerings:
        raise InputError("has no offering to launch", field="catalog")
    values = {
        keys.INSTANCE_TYPE: {each.instance_type for each in offerings},
        keys.CAPACITY_TYPE: {each.capacity_type for each in offerings},
        keys.ZONE: {each.zone for each in offerings if each.zone} or set(ZONES),
    }
    return nodepool("default", (Requirement(k, "In", tuple(sorted(v))) for k, v in values.items()))


def _workload(kind: str, app: str, namespace: str, spec: PodSpec, **fields: Any) -> Workload:
    fields = {"name": app, "template_labels": {"app": app}, "uid": f"{kind}-{app}".lower()} | fields
    return Workload(kind=kind, namespace=namespace, selector=selector(app), template=spec, **fields)


def deployment(
    namespace: str, app: str, spec: PodSpec, replicas: int, annotations: Labels | None = None
) -> list[ClusterObject]:
    common = {"replicas": replicas, "template_annotations": annotations or {}}
    revision = {
        "name": f"{app}-{_FIRST_HASH}",
        "owner": Owner("Deployment", app),
        "template_labels": {"app": app, TEMPLATE_HASH: _FIRST_HASH},
    }
    return [
        _workload("Deployment", app, namespace, spec, **common),
        _workload("ReplicaSet", app, namespace, spec, **common, **revision),
    ]


def stateful_set(namespace: str, app: str, spec: PodSpec, replicas: int) -> Workload:
    return _workload("StatefulSet", app, namespace, spec, replicas=replicas)


def budget(namespace: str, app: str, replicas: int, max_unavailable: int = 1) -> DisruptionBudget:
    return DisruptionBudget(
        name=app,
        namespace=namespace,
        selector=selector(app),
        expected_pods=replicas,
        current_healthy=replicas,
        desired_healthy=replicas - max_unavailable,
        disruptions_allowed=max_unavailable,
    )


def job_pod(namespace: str, app: str, spec: PodSpec, annotations: Labels | None = None) -> Pod:
    return Pod(
        name=app,
        namespace=namespace,
        labels={"app": app},
        annotations=annotations or {},
        owner=Owner("Job", app),
        spec=spec,
    )


def bring_up(
    objects: Sequence[ClusterObject], catalog: Catalog, at: float, seed: int = 0
) -> Snapshot:
    """The cluster that Karpenter provisions and consolidates for these objects, settled by `at`."""
    everywhere = (Toleration(operator="Exists"),)
    daemons = [
        _workload("DaemonSet", name, "kube-system", sized(*size, tolerations=everywhere))
        for name, size in _DAEMONS.items()
    ]
    names = sorted({each.namespace for each in (*objects, *daemons) if each.namespace})
    born = at - WARM_UP_SECONDS
    everything = (*objects, *daemons, _node_class(catalog), *(Namespace(name=n) for n in names))
    first = Snapshot.of((replace(each, created_at=born) for each in everything), born)
    cluster = SimulatedCluster(first, catalog, seed=seed, timings=Timings(interruption_factor=0))
    quiet = at - WARM_UP_SECONDS / 3
    Karpenter(
        cluster, lambda it: replace(it, consolidate_after="Never") if cluster.now > quiet else it
    )
    cluster.advance(at)
    return cluster.snapshot()
