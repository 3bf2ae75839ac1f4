"""Dumps of one oversized node as the AWS provider would make it, and their plans."""

import json

from django.core.management import call_command

from tests.decode.manifests import as_list, condition, container, manifest, owner

AWS, AUTO = "karpenter.k8s.aws", "eks.amazonaws.com"
CLASS_KINDS = {AWS: "EC2NodeClass", AUTO: "NodeClass", "karpenter.azure.com": "AKSNodeClass"}
TYPE, ZONE = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"
# Type, vCPUs, MiB and AWS's list price.
PRICES = """instance_type,vcpu,memory_mib,usd_per_hour
t3a.micro,2,1024,0.0094
a1.large,2,4096,0.051
c4.large,2,3840,0.1
c6a.large,2,4096,0.0765
c6g.medium,1,2048,0.034
c6g.large,2,4096,0.068
m5.large,2,8192,0.096
m5.xlarge,4,16384,0.192
m5.4xlarge,16,65536,0.768
r5d.large,2,16384,0.144
r5d.2xlarge,8,65536,0.576
r5d.4xlarge,16,131072,1.152
g4dn.xlarge,4,16384,0.526
g5.xlarge,4,16384,1.006
g5.8xlarge,32,131072,2.448
"""
POLICY = """apiVersion: karpweb.io/v2
kind: ConsolidationPolicy
metadata: {name: default}
spec: {singleReplica: evict}
"""
ROOM = {"cpu": "15890m", "memory": "57691Mi", "pods": "234"}
LARGER = {
    "r5d.4xlarge": {"memory": "118312Mi"},
    "g5.8xlarge": {"cpu": "31850m", "memory": "118312Mi"},
}


def need(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def pool(*requirements, group=AWS):
    reference = {"group": group, "kind": CLASS_KINDS[group], "name": "default"}
    template = {"spec": {"nodeClassRef": reference, "requirements": requirements}}
    return manifest("NodePool", "default", {"template": template})


def node_class(group=AWS, status=None, **spec):
    return manifest(CLASS_KINDS[group], "default", spec, status) | {"apiVersion": f"{group}/v1"}


def running(kind="m5.4xlarge", *, name="big", room=None, labels=None, pods=2, spec=None, asks=None):
    """A node with its claim and its pods."""
    own = {
        "karpenter.sh/nodepool": "default",
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/initialized": "true",
        "karpenter.sh/registered": "true",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        TYPE: kind,
        ZONE: "us-east-1a",
    } | (labels or {})
    ready = [condition(each) for each in ("Launched", "Registered", "Initialized", "Ready")]
    status = {"allocatable": ROOM | LARGER.get(kind, {}) | (room or {}), "conditions": ready}
    requests = {"cpu": "100m", "memory": "64Mi"} | (asks or {})
    pod_spec = {"nodeName": name, "containers": [container(**requests)]} | (spec or {})
    is_ready = {"phase": "Running", "conditions": [condition("Ready")]}
    where = {"namespace": "shop", "ownerReferences": owner("ReplicaSet", name)}
    return [
        manifest("Node", name, {}, status, labels=own),
        manifest("NodeClaim", name, {}, status | {"nodeName": name}, labels=own),
        *(manifest("Pod", f"{name}-{n}", pod_spec, is_ready, **where) for n in range(pods)),
    ]


def planned(folder, items, *catalogs):
    """The JSON of `karpweb plan`, with each of `catalogs` as the text of a file."""
    (folder / "dump.json").write_text(json.dumps(as_list(items)))
    arguments = ["-o", "json", "--now", "2026-12-01T00:00:00Z", "--no-advice"]
    (folder / "policy.yaml").write_text(POLICY)
    arguments += ["--policy", folder / "policy.yaml"]
    for index, text in enumerate(catalogs or [PRICES]):
        (folder / f"prices{index}").write_text(text)
        arguments += ["--catalog", folder / f"prices{index}"]
    with (folder / "plan.json").open("w") as out:
        call_command("plan", folder / "dump.json", *arguments, stdout=out)
    return json.loads((folder / "plan.json").read_text())


def launches(plan):
    return [launch for step in plan["steps"] for launch in step["launch"]]


def offered(plan, field="instance_type"):
    return {option[field] for launch in launches(plan) for option in launch["options"]}


def blocker(plan, name="big"):
    (found,) = next(node for node in plan["nodes"] if node["name"] == name)["blockers"]
    return found
