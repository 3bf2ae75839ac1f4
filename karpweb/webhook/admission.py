"""Answers AdmissionReviews. Every pod is allowed; at worst it is left as it came."""

import base64
import copy
import logging
from typing import Any

import msgspec

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Pod
from karpweb.core.scheduling import shares
from karpweb.kube.decode import decode_object
from karpweb.webhook.owner_counts import ADMISSION, FALLING_BACK, Placement
from karpweb.webhook.pod_cache import IncomingPod, PodCache

logger = logging.getLogger(__name__)

Json = dict[str, Any]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Metadata(msgspec.Struct):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Kind(msgspec.Struct):
    kind: str = "Pod"


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind = msgspec.field(default_factory=_Kind)
    operation: str = "CREATE"
    sub_resource: str | None = None
    namespace: str | None = None
    dry_run: bool | None = None
    object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(msgspec.Struct, rename="camel"):
    request: _Request
    api_version: str = "admission.k8s.io/v1"


_decode_review = msgspec.json.Decoder(_Review).decode
_decode_metadata = msgspec.json.Decoder(_Object | None).decode


def answer(body: bytes, cache: PodCache, max_wait_seconds: float) -> bytes:
    """Answers an AdmissionReview. Raises InputError only if the body is not one."""
    try:
        review = _decode_review(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"not an AdmissionReview: {error}") from None
    try:
        outcome = _admit(review.request, cache, max_wait_seconds)
    except (InputError, msgspec.DecodeError) as error:
        outcome = _unchanged(str(error))
    except Exception:
        logger.exception("Admitted a pod unchanged after a fault")
        outcome = _unchanged("the webhook failed; see its log")
    response = {"uid": review.request.uid, "allowed": True, **outcome}
    reply = {"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(reply)


def _admit(request: _Request, cache: PodCache, max_wait_seconds: float) -> Json:
    if (request.kind.kind, request.operation) != ("Pod", "CREATE") or request.sub_resource:
        return {}
    metadata = (_decode_metadata(request.object) or _Object()).metadata
    share = shares.share_of(metadata.annotations or {}, metadata.labels or {})
    if share is None:
        return {}
    raw = msgspec.json.decode(request.object)
    pod = _decoded(raw)
    if pod.owner is None or pod.owner.kind not in shares.OWNER_KINDS:
        return _unchanged("a spot share needs a Deployment, a StatefulSet or an Argo Rollout")
    if pod.node_name:
        return _unchanged("it names its node")
    if shares.has_capacity_rule(pod.spec):
        is_ours = ADMISSION in pod.annotations
        return {} if is_ours else _unchanged("its own rule on the capacity type wins")
    incoming = IncomingPod(
        request_uid=request.uid,
        namespace=request.namespace or pod.namespace,
        name=raw["metadata"].get("name") or "",
        owner=pod.owner,
        share=share,
        is_dry_run=bool(request.dry_run),
    )
    patch = _patch(raw, incoming, cache.place(incoming, max_wait_seconds))
    return {
        "patchType": "JSONPatch",
        "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
    }


def _decoded(raw: Json) -> Pod:
    metadata = raw["metadata"]
    name = metadata.get("name") or metadata.get("generateName") or "unnamed"
    pod = decode_object("Pod", raw | {"metadata": metadata | {"name": name}})
    assert isinstance(pod, Pod)
    return pod


def _unchanged(cause: str) -> Json:
    # The API server drops a warning that has control characters.
    printable = "".join(each for each in cause[:200] if each.isprintable())
    return {"warnings": [f"karpweb left this pod unchanged: {printable}"]}


def _patch(raw: Json, incoming: IncomingPod, placement: Placement) -> list[Json]:
    annotations = dict(raw["metadata"].get("annotations") or {})
    annotations.pop(FALLING_BACK, None)
    annotations |= {shares.STEERED: placement.target, ADMISSION: incoming.request_uid}
    if placement.slot is not None:
        annotations[shares.SLOT] = str(placement.slot)
        if incoming.owner.kind == "ReplicaSet":
            annotations.setdefault(keys.DELETION_COST, str(-placement.slot))
    side = keys.SPOT if placement.target == keys.SPOT else keys.ON_DEMAND
    return [
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec/affinity", "value": _affinity(raw["spec"], side)},
    ]


def _affinity(spec: Json, side: str) -> Json:
    """Adds our requirement to each node selector term, since a node need match only one."""
    ours = {"key": keys.CAPACITY_TYPE, "operator": "In", "values": shares.CAPACITY_TYPES_OF[side]}
    affinity: Json = copy.deepcopy(spec["affinity"]) if spec.get("affinity") else {}
    node_affinity = affinity["nodeAffinity"] = affinity.get("nodeAffinity") or {}
    terms = (node_affinity.get(REQUIRED) or {}).get("nodeSelectorTerms")
    if not terms:
        node_affinity[REQUIRED] = {"nodeSelectorTerms": [{"matchExpressions": [ours]}]}
    for term in terms or ():
        # An empty term matches no node, and must not begin to.
        if term.get("matchExpressions") or term.get("matchFields"):
            term["matchExpressions"] = [*(term.get("matchExpressions") or ()), ours]
    return affinity
