"""Our types as the API server wants them."""

import time
from collections.abc import Iterable
from typing import Any

from karpweb.core.model.gateway import AnnotationPatch, ClaimRequest
from karpweb.core.model.objects import ClusterObject, LabelSelector, Node, Pod, Requirement, Taint
from karpweb.core.model.policy_resource import PolicyStatus
from karpweb.core.policy.durations import format_time

Json = dict[str, Any]

_SELECTOR_FORMS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


def selector_text(selector: LabelSelector) -> str:
    return ",".join(
        _SELECTOR_FORMS[each.operator].format(key=each.key, values=",".join(each.values))
        for each in selector.requirements
    )


def guarded_patch(item: ClusterObject, spec: Json, **maps: AnnotationPatch | None) -> Json:
    """A merge patch of `spec`, `annotations` or `labels`, for only the version that we read."""
    if not item.resource_version:
        raise ValueError(f"{item.key} has no resource version, so a write could undo another")
    metadata = _present(resourceVersion=item.resource_version, **maps)
    return _present(metadata=metadata, spec=spec)


def delete_options(item: ClusterObject, if_unchanged: bool) -> Json:
    version = {"resourceVersion": item.resource_version} if if_unchanged else {}
    return {"preconditions": {"uid": item.uid, **version}}


def taints_json(taints: Iterable[Taint]) -> list[Json]:
    return [
        _present(key=each.key, value=each.value, effect=each.effect, timeAdded=each.time_added)
        for each in taints
    ]


def claim_json(request: ClaimRequest) -> Json:
    pool, node_class = request.pool, request.pool.node_class
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": pool.name}
    requests = {
        name: f"{amount}m" if name == "cpu" else str(amount)
        for name, amount in request.requests.items()
    }
    spec = _present(
        nodeClassRef={"group": node_class.group, "kind": node_class.kind, "name": node_class.name},
        resources={"requests": requests},
        taints=taints_json(pool.taints),
        startupTaints=taints_json(pool.startup_taints),
        expireAfter=pool.expire_after,
        terminationGracePeriod=pool.termination_grace_period,
    )
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": request.name,
            "labels": request.labels,
            "annotations": request.annotations,
            "ownerReferences": [{**owner, "uid": pool.uid, "blockOwnerDeletion": True}],
        },
        "spec": spec | {"requirements": [_requirement(each) for each in request.requirements]},
    }


def policy_status_json(status: PolicyStatus) -> Json:
    ready = {
        "type": "Ready",
        "status": str(status.is_ready),
        "reason": status.reason,
        "message": status.message,
        "observedGeneration": status.observed_generation,
        "lastTransitionTime": format_time(status.ready_changed_at or 0),
    }
    return {
        "observedGeneration": status.observed_generation,
        "mode": status.mode,
        "nodePools": status.node_pools,
        "revision": status.revision,
        "conditions": [ready],
    }


def event_json(subject: Node | Pod, reason: str, message: str) -> Json:
    now = format_time(time.time())
    identity = _present(name=subject.name, namespace=subject.namespace, uid=subject.uid)
    return {
        "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": "v1", "kind": type(subject).__name__, **identity},
        "type": "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "karpweb"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _requirement(each: Requirement) -> Json:
    return _present(
        key=each.key, operator=each.operator, values=each.values, minValues=each.min_values
    )


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
