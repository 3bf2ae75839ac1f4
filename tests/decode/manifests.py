"""Kubernetes objects as the API server writes them."""

import json

from karpweb.kube.decode import decode_object

BORN = "2026-11-28T00:00:00Z"
GROUPS = {
    "NodePool": "karpenter.sh/v1",
    "NodeClaim": "karpenter.sh/v1",
    "PodDisruptionBudget": "policy/v1",
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
}


def manifest(kind, name="thing", spec=None, status=None, **metadata):
    return {
        "apiVersion": GROUPS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": name, "creationTimestamp": BORN, **metadata},
        "spec": spec or {},
        "status": status or {},
    }


def decoded(kind, spec=None, status=None, **metadata):
    return decode_object(
        kind, json.dumps(manifest(kind, spec=spec, status=status, **metadata)).encode()
    )


def container(name="app", limits=None, sidecar=False, **requests):
    fields = {"name": name, "resources": {"requests": requests, "limits": limits or {}}}
    return fields | ({"restartPolicy": "Always"} if sidecar else {})


def condition(name, status="True", **fields):
    return {"type": name, "status": status, **fields}


def owner(kind, name):
    return [{"kind": kind, "name": name, "controller": True}]


def small_cluster(hosts=("a", "b", "c")):
    """One pod on each node of four CPUs, so that one node would do."""
    pool = {
        "template": {"spec": {"requirements": [], "nodeClassRef": {"name": "default"}}},
        "disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]},
    }
    items = [manifest("NodePool", "default", pool)]
    labels = {
        "karpenter.sh/nodepool": "default",
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/initialized": "true",
        "karpenter.sh/registered": "true",
        "node.kubernetes.io/instance-type": "m5.xlarge",
        "topology.kubernetes.io/zone": "us-east-1a",
    }
    room = {"cpu": "4", "memory": "16Gi", "pods": "58"}
    ready = [condition(name) for name in ("Launched", "Registered", "Initialized", "Ready")]
    where = {"namespace": "shop", "labels": {"app": "web", "version": "1.10"}}
    secrets = {"env": [{"name": "PASSWORD", "value": "hunter2"}], "command": ["run", "hunter2"]}
    shape = {"containers": [container(cpu="500m", memory="512Mi") | secrets]}
    for host in hosts:
        status = {"capacity": room, "allocatable": room, "conditions": ready}
        running = {"phase": "Running", "startTime": BORN, "conditions": [condition("Ready")]}
        items += [
            manifest("Node", host, {}, status, labels=labels | {"kubernetes.io/hostname": host}),
            manifest("NodeClaim", f"claim-{host}", {}, status | {"nodeName": host}, labels=labels),
            manifest(
                "Pod",
                f"web-{host}",
                shape | {"nodeName": host},
                running,
                ownerReferences=owner("ReplicaSet", "web"),
                annotations={"kubectl.kubernetes.io/last-applied-configuration": "hunter2"},
                **where,
            ),
        ]
    spec = {"replicas": len(hosts), "template": {"spec": shape}}
    counts = dict.fromkeys(("replicas", "readyReplicas"), len(hosts))
    return [*items, manifest("ReplicaSet", "web", spec, counts, **where)]


def as_list(items):
    return {"apiVersion": "v1", "items": items, "kind": "List"}
