"""A generated cluster as `kubectl get -o json` would print it."""

from collections.abc import Iterator
from typing import Any

from benchmarks.planning.growth import DAEMONS, ZONES, Node, Workload
from benchmarks.planning.offers import VCPUS, Offer

Json = dict[str, Any]
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
BORN, TAKEN = "2026-11-28T00:00:00Z", "2026-12-01T00:00:00Z"


def uid(kind: str, name: str, namespace: str) -> str:
    return f"{kind}-{namespace}-{name}".lower()


def resource(api: str, kind: str, name: str, spec: Json, status: Json, **metadata: Any) -> Json:
    metadata["uid"] = uid(kind, name, metadata.get("namespace", ""))
    return {
        "apiVersion": api,
        "kind": kind,
        "metadata": {"name": name, "creationTimestamp": BORN, **metadata},
        "spec": spec,
        "status": status,
    }


def owned_by(api: str, kind: str, name: str, namespace: str = "") -> list[Json]:
    owner = {"apiVersion": api, "kind": kind, "name": name, "uid": uid(kind, name, namespace)}
    return [{**owner, "controller": True}]


def true_conditions(*names: str) -> list[Json]:
    common = {"status": "True", "lastTransitionTime": BORN, "message": ""}
    return [{"type": name, "reason": name, **common} for name in names]


def containers(cpu: int, memory: int) -> list[Json]:
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    return [{"name": "main", "image": "example.test/app:1", "resources": {"requests": requests}}]


def pod_spec(workload: Workload) -> Json:
    spec: Json = {"containers": containers(workload.cpu, workload.memory)}
    selector = {"matchLabels": {"app": workload.name}}
    if workload.rule == "apart":
        term = {"labelSelector": selector, "topologyKey": HOST}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    elif workload.rule == "spread":
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [{**spread, "labelSelector": selector}]
    elif workload.rule == "zonal":
        spec["nodeSelector"] = {ZONE: workload.zone}
    return spec


def daemon_spec(name: str) -> Json:
    return {"containers": containers(*DAEMONS[name]), "tolerations": [{"operator": "Exists"}]}


def pod(name: str, node: str, spec: Json, **metadata: Any) -> Json:
    status = {"phase": "Running", "startTime": BORN, "conditions": true_conditions("Ready")}
    return resource("v1", "Pod", name, {**spec, "nodeName": node}, status, **metadata)


NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}


def node_pool() -> Json:
    requirements = [
        {"key": key, "operator": operator, "values": values}
        for key, operator, values in [
            ("kubernetes.io/arch", "In", ["amd64"]),
            ("karpenter.sh/capacity-type", "In", ["on-demand"]),
            ("karpenter.k8s.aws/instance-category", "In", ["c", "m", "r"]),
            ("karpenter.k8s.aws/instance-generation", "Gt", ["4"]),
            ("karpenter.k8s.aws/instance-cpu", "In", VCPUS),
            (ZONE, "In", ZONES),
        ]
    ]
    spec = {
        "template": {"spec": {"nodeClassRef": NODE_CLASS, "requirements": requirements}},
        "disruption": {
            "consolidationPolicy": "WhenEmptyOrUnderutilized",
            "consolidateAfter": "Never",
            "budgets": [{"nodes": "10%"}],
        },
    }
    status = {"conditions": true_conditions("Ready")}
    return resource("karpenter.sh/v1", "NodePool", "default", spec, status)


def node_objects(name: str, zone: str, offer: Offer) -> Iterator[Json]:
    labels = {
        HOST: name,
        ZONE: zone,
        "kubernetes.io/arch": offer["arch"],
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": offer["instance_type"],
        "karpenter.sh/capacity-type": offer["capacity_type"],
        "karpenter.sh/nodepool": "default",
    }
    provider = {"providerID": f"aws:///{zone}/i-{name}"}
    pods = {"pods": offer["max_pods"]}
    sizes = {
        "capacity": {"cpu": offer["vcpu"], "memory": f"{offer['memory_mib']}Mi", **pods},
        "allocatable": {
            "cpu": f"{offer['alloc_cpu_milli']}m",
            "memory": f"{offer['alloc_memory_mib']}Mi",
            **pods,
        },
    }
    claim = f"default-{name}"
    ready = true_conditions("Launched", "Registered", "Initialized", "Ready")
    yield resource(
        "karpenter.sh/v1",
        "NodeClaim",
        claim,
        {"nodeClassRef": NODE_CLASS, "requirements": []},
        {"nodeName": name, **provider, **sizes, "conditions": ready},
        labels={key: value for key, value in labels.items() if key != HOST},
    )
    yield resource(
        "v1",
        "Node",
        name,
        provider,
        {**sizes, "conditions": true_conditions("Ready")},
        labels={**labels, "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"},
        ownerReferences=owned_by("karpenter.sh/v1", "NodeClaim", claim),
    )


def workload_objects(workload: Workload, hosts: list[str]) -> Iterator[Json]:
    name, namespace, count = workload.name, workload.namespace, len(hosts)
    labels = {"app": name}
    protected = workload.rule == "protected"
    metadata = {
        "labels": labels,
        "annotations": {"karpenter.sh/do-not-disrupt": "true"} if protected else {},
    }
    selector = {"selector": {"matchLabels": labels}}
    template = {"metadata": metadata, "spec": pod_spec(workload)}
    spec = {"replicas": count, **selector, "template": template}
    status = {"observedGeneration": 1}
    status |= dict.fromkeys(["replicas", "readyReplicas", "availableReplicas"], count)
    where = {"namespace": namespace, "generation": 1}
    deployment = owned_by("apps/v1", "Deployment", name, namespace)
    replica_set = owned_by("apps/v1", "ReplicaSet", f"{name}-rs", namespace)
    updated = status | {"updatedReplicas": count}
    yield resource("apps/v1", "Deployment", name, spec, updated, **where)
    yield resource(
        "apps/v1", "ReplicaSet", f"{name}-rs", spec, status, ownerReferences=deployment, **where
    )
    health = {"currentHealthy": count, "expectedPods": count, "desiredHealthy": count - 1}
    yield resource(
        "policy/v1", "PodDisruptionBudget", name, {"maxUnavailable": 1, **selector},
        {"observedGeneration": 1, "disruptionsAllowed": 1, **health}, **where,
    )  # fmt: skip
    for index, host in enumerate(hosts):
        yield pod(
            f"{name}-rs-{index}", host, pod_spec(workload),
            namespace=namespace, ownerReferences=replica_set, **metadata,
        )  # fmt: skip


def daemon_objects(name: str, hosts: list[str]) -> Iterator[Json]:
    owner = owned_by("apps/v1", "DaemonSet", name, "kube-system")
    labels = {"daemon": name}
    template = {"metadata": {"labels": labels}, "spec": daemon_spec(name)}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    counts = ["currentNumberScheduled", "desiredNumberScheduled", "numberReady", "numberAvailable"]
    status = dict.fromkeys([*counts, "updatedNumberScheduled"], len(hosts))
    status["numberMisscheduled"] = 0
    yield resource("apps/v1", "DaemonSet", name, spec, status, namespace="kube-system")
    for host in hosts:
        yield pod(
            f"{name}-{host}", host, daemon_spec(name),
            namespace="kube-system", labels=labels, ownerReferences=owner,
        )  # fmt: skip


def dump(nodes: dict[str, Node]) -> Json:
    items = [node_pool()]
    hosts: dict[Workload, list[str]] = {}
    for name, node in nodes.items():
        items += node_objects(name, node.zone, node.offer)
        for workload in node.pods:
            hosts.setdefault(workload, []).append(name)
    for daemon in DAEMONS:
        items += daemon_objects(daemon, list(nodes))
    for workload, its_hosts in hosts.items():
        items += workload_objects(workload, its_hosts)
    return {"apiVersion": "v1", "kind": "List", "items": items}
