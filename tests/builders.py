"""Small clusters for tests of the core. Everything is three days old and healthy unless said."""

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.node_class import NodeClass, NodeSettings
from karpweb.core.model.objects import (
    Budget,
    DisruptionBudget,
    LabelSelector,
    Node,
    NodeClaim,
    NodeClassRef,
    NodePool,
    Owner,
    Pod,
    PodSpec,
    Requirement,
    Workload,
)
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Mode, Policy, SingleReplica
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.scheduling.filters import refusal

NOW = 1_796_083_200.0  # 2026-12-01T00:00:00Z, a Tuesday
BORN = NOW - 3 * 86400
MIB = 2**20
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
SIZES = {"large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16}

UNHINDERED = Policy(
    mode=Mode.DRIVE,
    wait_for_rollouts=False,
    headroom_percent=0,
    empty_after_seconds=0,
    underutilized_after_seconds=0,
    utilization_threshold_percent=None,
    min_node_age_seconds=0,
    min_pod_age_seconds=0,
    delay_after_add_seconds=0,
    delay_after_pod_change_seconds=0,
    delay_after_delete_seconds=0,
    delay_after_failure_seconds=0,
    spare_capacity_half_life_seconds=0,
    single_replica=SingleReplica.EVICT,
    min_savings_percent=0,
    eviction_cost_usd=0,
    launch_cost_usd=0,
    max_evictions_per_run=None,
    max_evictions_per_workload_per_day=None,
)


def offering(instance_type="m5.xlarge", **fields):
    """0.048 USD and 4 GiB for each CPU, all of it allocatable."""
    vcpu = SIZES[instance_type.partition(".")[2]]
    sizes = {"vcpu": vcpu, "memory_mib": vcpu * 4096, "usd_per_hour": round(vcpu * 0.048, 6)}
    room = {"max_pods": 110, "alloc_cpu_milli": vcpu * 1000, "alloc_memory_mib": vcpu * 4096}
    return Offering(instance_type=instance_type, **sizes | room | fields)


CATALOG = Catalog(offerings=tuple(offering(f"m5.{size}") for size in SIZES))


def policy(**fields):
    return replace(UNHINDERED, **fields)


def nodepool(name="default", **fields):
    defaults = {
        "uid": f"pool-{name}",
        "requirements": (
            Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND,)),
            Requirement(keys.ZONE, "In", ZONES),
        ),
        "node_class": NodeClassRef("karpenter.k8s.aws", "EC2NodeClass", "default"),
        "consolidate_after": "Never",
        "budgets": (Budget("100%"),),
    }
    return NodePool(name=name, created_at=BORN, **defaults | fields)


def node_class(zones=ZONES, **settings):
    subnets = tuple((zone, "") for zone in sorted(zones))
    return NodeClass(
        kind="EC2NodeClass", name="default", zones=subnets, settings=NodeSettings(**settings)
    )


def node(name, instance_type="m5.xlarge", *, pool="default", zone=ZONES[0], labels=None, **fields):
    vcpu = SIZES[instance_type.partition(".")[2]]
    room = {"cpu": vcpu * 1000, "memory": vcpu * 4096 * MIB, "pods": 110}
    own_labels = {
        keys.HOSTNAME: name,
        keys.ZONE: zone,
        keys.ARCH: "amd64",
        keys.OS: "linux",
        keys.INSTANCE_TYPE: instance_type,
        keys.CAPACITY_TYPE: keys.ON_DEMAND,
    }
    if pool:
        own_labels |= {keys.NODEPOOL: pool, keys.INITIALIZED: "true", keys.REGISTERED: "true"}
    defaults = {"capacity": room, "allocatable": room, "ready": True, "created_at": BORN}
    identity = {"uid": f"node-{name}", "provider_id": f"test:///{name}"}
    return Node(name=name, labels=own_labels | (labels or {}), **identity | defaults | fields)


def claim_for(node, **fields):
    defaults = {
        "uid": f"claim-{node.name}",
        "labels": {key: value for key, value in node.labels.items() if key != keys.HOSTNAME},
        "node_name": node.name,
        "provider_id": node.provider_id,
        "capacity": node.capacity,
        "allocatable": node.allocatable,
        "conditions": frozenset({"Launched", "Registered", "Initialized", "Ready"}),
        "created_at": node.created_at,
    }
    return NodeClaim(name=f"claim-{node.name}", **defaults | fields)


def spec(cpu=500, memory_mib=512, **fields):
    return PodSpec(requests=(("cpu", cpu), ("memory", memory_mib * MIB)), **fields)


def selector(app):
    return LabelSelector((Requirement("app", "In", (app,)),))


def pod(name, node_name, *, app="web", namespace="shop", **fields):
    defaults = {
        "uid": f"pod-{namespace}-{name}",
        "labels": {"app": app},
        "owner": Owner("ReplicaSet", f"{app}-rs"),
        "spec": spec(),
        "ready": True,
        "created_at": BORN,
        "started_at": BORN,
    }
    return Pod(name=name, namespace=namespace, node_name=node_name, **defaults | fields)


def deployment(app, hosts, *, pod_spec=None, namespace="shop", **pod_fields):
    """A Deployment, its ReplicaSet, and one pod for each entry of `hosts`."""
    pod_spec, count = pod_spec or spec(), len(hosts)
    counts = ("replicas", "current_replicas", "ready_replicas", "updated_replicas")
    common = dict.fromkeys(counts, count) | {
        "namespace": namespace,
        "selector": selector(app),
        "template": pod_spec,
        "template_labels": {"app": app},
        "template_annotations": pod_fields.get("annotations", {}),
        "created_at": BORN,
    }
    return [
        Workload(kind="Deployment", name=app, **common),
        Workload(kind="ReplicaSet", name=f"{app}-rs", owner=Owner("Deployment", app), **common),
        *(
            pod(f"{app}-{index}", host, app=app, namespace=namespace, spec=pod_spec, **pod_fields)
            for index, host in enumerate(hosts)
        ),
    ]


def pdb(app, allowed=1, *, name=None, namespace="shop", **fields):
    return DisruptionBudget(
        name=name or app,
        namespace=namespace,
        selector=selector(app),
        disruptions_allowed=allowed,
        **fields,
    )


def cluster(*parts, taken_at=NOW, has_class=True):
    """A snapshot of objects and lists of them, with the pools, claims and class that they lack."""
    objects = [each for part in parts for each in (part if isinstance(part, list) else [part])]
    given = Snapshot.of(objects)
    managed = [each for each in given.nodes.values() if each.nodepool]
    pools = [nodepool(name) for name in sorted({each.nodepool for each in managed})]
    zones = {*ZONES, *(each.zone for each in given.nodes.values())}
    classes = [node_class(zones)] if has_class else []
    claims = [claim_for(each) for each in managed if not given.claim_of(each)]
    return Snapshot.of([*pools, *claims, *classes, *objects], taken_at)


def why_not(fit, unbound_pod, node_name):
    return refusal(fit.shape_of(unbound_pod), fit.hosts[node_name])
