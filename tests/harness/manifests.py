"""Manifests with defaults for everything that a test does not care about."""

import time

from tests.harness.crds import NODE_CLASS
from tests.harness.fields import annotations_of, name_of
from tests.harness.offerings import CAPACITY_TYPE

NODEPOOL = "karpenter.sh/nodepool"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"


def manifest(api_version, kind, name, namespace=None, *, metadata=None, **fields):
    identity = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": identity | (metadata or {}),
    } | fields


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def owner_reference(item, api_version, kind):
    reference = {"apiVersion": api_version, "kind": kind, "name": name_of(item)}
    return reference | {"uid": item["metadata"]["uid"], "blockOwnerDeletion": True}


def node_class(name=NODE_CLASS["name"], **spec):
    return manifest("karpenter.kwok.sh/v1alpha1", NODE_CLASS["kind"], name, spec=spec)


def nodepool(
    name="default",
    *,
    consolidate_after="Never",
    consolidation_policy="WhenEmptyOrUnderutilized",
    budgets=({"nodes": "100%"},),
    requirements=None,
    labels=None,
    annotations=None,
    template_spec=None,
    **spec,
):
    if requirements is None:
        requirements = [one_of(CAPACITY_TYPE, "on-demand")]
    claim_spec = {"nodeClassRef": NODE_CLASS, "requirements": requirements, "expireAfter": "Never"}
    template = {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "spec": claim_spec | (template_spec or {}),
    }
    disruption = {
        "consolidateAfter": consolidate_after,
        "consolidationPolicy": consolidation_policy,
        "budgets": list(budgets),
    }
    spec = {"template": template, "disruption": disruption} | spec
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)


def node_claim(pool, name, requirements, requests, *, annotations=None, labels=None, spec=None):
    """A claim as Karpenter would make it for `pool`, narrowed by `requirements`."""
    template = pool["spec"]["template"]
    inherited, reference = template.get("metadata", {}), template["spec"]["nodeClassRef"]
    class_label = {f"{reference['group']}/{reference['kind'].lower()}": reference["name"]}
    hashes = {key: annotations_of(pool)[key] for key in (POOL_HASH, POOL_HASH_VERSION)}
    metadata = {
        "labels": {NODEPOOL: name_of(pool), **class_label}
        | inherited.get("labels", {})
        | (labels or {}),
        "annotations": inherited.get("annotations", {}) | hashes | (annotations or {}),
        "ownerReferences": [owner_reference(pool, "karpenter.sh/v1", "NodePool")],
    }
    narrowed = {each["key"] for each in requirements}
    kept = [each for each in template["spec"]["requirements"] if each["key"] not in narrowed]
    own = {"requirements": [*requirements, *kept], "resources": {"requests": requests}}
    spec = template["spec"] | own | (spec or {})
    return manifest("karpenter.sh/v1", "NodeClaim", name, metadata=metadata, spec=spec)


def warning(claim, reason, message):
    """An Event about a NodeClaim."""
    about = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name_of(claim)}
    fields = {"involvedObject": about, "type": "Warning", "reason": reason, "message": message}
    return manifest("v1", "Event", f"{name_of(claim)}.{time.time_ns():x}", "default", **fields)


def pod_template(app, *, cpu="500m", memory="256Mi", labels=None, annotations=None, spec=None):
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    container = {"name": "main", "image": "example.invalid/app", "resources": resources}
    return {
        "metadata": {"labels": {"app": app} | (labels or {}), "annotations": annotations or {}},
        "spec": {"containers": [container], "automountServiceAccountToken": False} | (spec or {}),
    }


def workload(kind, name, namespace, template, **spec):
    selector = {"matchLabels": {"app": template["metadata"]["labels"]["app"]}}
    spec = {"selector": selector, "template": template} | spec
    return manifest("apps/v1", kind, name, namespace, spec=spec)


def pod(name, namespace, template, node=None):
    spec = template["spec"] | ({"nodeName": node} if node else {})
    return manifest("v1", "Pod", name, namespace, metadata=template["metadata"], spec=spec)


def disruption_budget(name, namespace, app, **spec):
    spec = {"selector": {"matchLabels": {"app": app}}} | spec
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)
