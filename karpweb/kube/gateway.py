"""The ClusterGateway of a real cluster."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast

import msgspec

from karpweb.core.model import keys
from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterError,
    ClusterRejected,
    ClusterUnavailable,
)
from karpweb.core.model.gateway import AnnotationPatch, ClaimRequest, EvictionResult
from karpweb.core.model.objects import (
    ClusterObject,
    LabelSelector,
    Namespace,
    Node,
    NodeClaim,
    NodePool,
    Pod,
    Taint,
    Workload,
)
from karpweb.core.model.policy_resource import PolicyResource, PolicyStatus
from karpweb.core.model.snapshot import KINDS, POLICY_KIND, WORKLOAD_KINDS, Snapshot, carries_stop
from karpweb.kube import encode
from karpweb.kube.client import KubeClient, NotFound
from karpweb.kube.resources import (
    PATIENCE_SECONDS,
    Hidden,
    NotInstalled,
    Progress,
    decoded,
    is_granted,
    list_objects,
    path_of,
    read_kind,
)
from karpweb.kube.watch import KubeWatch

logger = logging.getLogger(__name__)

EVICTION_SECONDS = 5.0
EVENT_SECONDS = 3.0
IDENTITY_SECONDS = 5.0
# How long we trust an answer on whether we have a right.
RIGHT_SECONDS = 60.0
# Events about objects that have no namespace live in `default`.
EVENTS = path_of("Event", namespace="default")


@lru_cache(maxsize=256)
def connect(kubeconfig: str | None, context: str | None = None) -> "KubeGateway":
    """Returns a gateway, in-cluster if `kubeconfig` is None. Callers share its connections."""
    return KubeGateway(KubeClient(kubeconfig, context))


class KubeGateway:
    def __init__(self, client: KubeClient) -> None:
        self.client = client
        self._team_events = -math.inf, False

    def snapshot(self, progress: Progress | None = None) -> Snapshot:
        started_at, hidden = time.time(), set()
        objects: list[ClusterObject] = []
        list_all = partial(list_objects, progress=progress, patience_seconds=PATIENCE_SECONDS)
        for kind in KINDS:
            try:
                objects += read_kind(self.client, kind, partial(list_all, self.client, kind)).items
            except NotInstalled:
                continue
            except Hidden:
                hidden.add(kind)
        snapshot = Snapshot.of(objects, started_at)
        return msgspec.structs.replace(snapshot, unreadable=frozenset(hidden))

    def watch(self) -> KubeWatch:
        return KubeWatch(self.client)

    def get_namespace(self, name: str) -> Namespace | None:
        return cast(Namespace | None, self._get("Namespace", name))

    def list_policy_resources(self) -> list[PolicyResource] | None:
        read = partial(list_objects, self.client, POLICY_KIND)
        try:
            return cast(list[PolicyResource], read_kind(self.client, POLICY_KIND, read).items)
        except NotInstalled:
            return None

    def set_policy_status(self, name: str, status: PolicyStatus) -> None:
        body = {"status": encode.policy_status_json(status)}
        with suppress(NotFound):
            self.client.request("PATCH", f"{path_of(POLICY_KIND, name)}/status", body=body)

    def is_stopped(self) -> bool:
        reply = self.client.request("GET", path_of("Namespace", "kube-system"))
        return carries_stop(cast(Namespace, decoded("Namespace", reply)))

    def clock_ahead_seconds(self) -> float:
        return self.client.server_clock.seconds_ahead()

    def identity(self) -> str:
        """The uid of kube-system, which tells this cluster from any other."""
        path = path_of("Namespace", "kube-system")
        reply = self.client.request("GET", path, timeout_seconds=IDENTITY_SECONDS)
        return decoded("Namespace", reply).uid

    def get_node(self, name: str) -> Node | None:
        return cast(Node | None, self._get("Node", name))

    def list_nodes(self, nodepool: str | None = None) -> list[Node]:
        return self._list_in_pool("Node", nodepool)

    def get_claim(self, name: str) -> NodeClaim | None:
        return cast(NodeClaim | None, self._get_by_listing("NodeClaim", name))

    def get_nodepool(self, name: str) -> NodePool | None:
        return cast(NodePool | None, self._get_by_listing("NodePool", name))

    def list_claims(self, nodepool: str | None = None) -> list[NodeClaim]:
        try:
            return self._list_in_pool("NodeClaim", nodepool)
        except NotFound:  # Karpenter is not installed
            return []

    def claim_warnings(self, name: str) -> list[str]:
        about = f"type=Warning,involvedObject.kind=NodeClaim,involvedObject.name={name}"
        events = self.client.json("GET", EVENTS, query={"fieldSelector": about}).get("items") or ()
        preamble = f"NodeClaim {name} event: "
        return [each["message"].removeprefix(preamble) for each in events if each.get("message")]

    def list_pods(
        self,
        *,
        node_name: str | None = None,
        namespace: str | None = None,
        selector: LabelSelector | None = None,
    ) -> list[Pod]:
        query = {}
        if node_name is not None:
            query["fieldSelector"] = f"spec.nodeName={node_name}"
        if selector is not None:
            query["labelSelector"] = encode.selector_text(selector)
        listing = list_objects(self.client, "Pod", namespace=namespace, query=query)
        return cast(list[Pod], listing.items)

    def get_workload(self, key: str) -> Workload | None:
        namespace, kind, name = key.split("/", 2)
        if kind not in WORKLOAD_KINDS:
            return None
        return cast(Workload | None, self._get(kind, name, namespace))

    def update_node(
        self,
        node: Node,
        *,
        annotations: AnnotationPatch | None = None,
        taints: Sequence[Taint] | None = None,
    ) -> Node:
        spec = {} if taints is None else {"taints": encode.taints_json(taints)}
        return cast(Node, self._patch("Node", node, spec, annotations=annotations))

    def annotate_claim(self, claim: NodeClaim, annotations: AnnotationPatch) -> NodeClaim:
        return cast(NodeClaim, self._patch("NodeClaim", claim, {}, annotations=annotations))

    def annotate_pod(self, pod: Pod, annotations: AnnotationPatch) -> Pod:
        return cast(Pod, self._patch("Pod", pod, {}, annotations=annotations))

    def may_annotate_pods(self) -> bool:
        return is_granted(self.client, "patch", "Pod")

    def create_claim(self, request: ClaimRequest) -> None:
        try:
            self.client.request("POST", path_of("NodeClaim"), body=encode.claim_json(request))
        except NotFound:
            raise ClusterRejected("The cluster has no karpenter.sh/v1 NodeClaim kind") from None
        except ClusterConflict:
            logger.debug("NodeClaim %s exists already", request.name)

    def delete_claim(self, claim: NodeClaim, *, if_unchanged: bool = False) -> None:
        options = encode.delete_options(claim, if_unchanged)
        # A conflict over the uid alone means that another claim now has its name.
        with suppress(NotFound if if_unchanged else ClusterConflict):
            self.client.request("DELETE", path_of("NodeClaim", claim.name), body=options)

    def evict(self, pod: Pod, *, if_unchanged: bool = False) -> EvictionResult:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": encode.delete_options(pod, if_unchanged),
        }
        path = f"{path_of('Pod', pod.name, pod.namespace)}/eviction"
        try:
            self.client.request("POST", path, body=eviction, timeout_seconds=EVICTION_SECONDS)
        except ClusterError as refusal:
            return _meaning_of(refusal)
        return EvictionResult.EVICTED

    def scale(
        self,
        workload: Workload,
        replicas: int,
        annotations: AnnotationPatch,
        *,
        labels: AnnotationPatch | None = None,
    ) -> None:
        spec = {"replicas": replicas}
        self._patch(workload.kind, workload, spec, annotations=annotations, labels=labels)

    def record_event(self, subject: Node | Pod, reason: str, message: str) -> None:
        event = encode.event_json(subject, reason, message)
        path = path_of("Event", namespace=subject.namespace) if subject.namespace else EVENTS
        try:
            if not subject.namespace or self._may_tell_teams():
                self.client.request("POST", path, body=event, timeout_seconds=EVENT_SECONDS)
        except ClusterError as error:
            logger.info("No event was recorded on %s: %s", subject.key, error)

    def _may_tell_teams(self) -> bool:
        """Asks now and then, since a refusal at each eviction would fill the audit log."""
        asked_at, answer = self._team_events
        if time.monotonic() > asked_at + RIGHT_SECONDS:
            answer = is_granted(self.client, "create", "Event")
            self._team_events = time.monotonic(), answer
        return answer

    def _get(self, kind: str, name: str, namespace: str | None = None) -> ClusterObject | None:
        if not name:  # the path would be that of the whole list
            return None
        try:
            return decoded(kind, self.client.request("GET", path_of(kind, name, namespace)))
        except NotFound:
            return None

    def _get_by_listing(self, kind: str, name: str) -> ClusterObject | None:
        """Reads one of Karpenter's objects, which the read role may list but not get."""
        try:
            found = list_objects(
                self.client, kind, query={"fieldSelector": f"metadata.name={name}"}
            )
        except NotFound:  # Karpenter is not installed
            return None
        return found.items[0] if found.items else None

    def _list_in_pool(self, kind: str, nodepool: str | None) -> list[Any]:
        query = {} if nodepool is None else {"labelSelector": f"{keys.NODEPOOL}={nodepool}"}
        return list_objects(self.client, kind, query=query).items

    def _patch(
        self, kind: str, item: ClusterObject, spec: encode.Json, **maps: AnnotationPatch | None
    ) -> ClusterObject:
        patch = encode.guarded_patch(item, spec, **maps)
        path = path_of(kind, item.name, item.namespace)
        is_hold = bool((maps["annotations"] or {}).get(keys.HELD))
        return decoded(kind, self.client.request("PATCH", path, body=patch, is_hold=is_hold))


def _meaning_of(refusal: ClusterError) -> EvictionResult:
    """Interprets a refused eviction by its message. A PDB can cause 403, 409, 429 or 500."""
    message = str(refusal).lower()
    if isinstance(refusal, NotFound) or "precondition" in message:
        return EvictionResult.GONE
    if "more than one poddisruptionbudget" in message:
        raise ClusterRejected(str(refusal))
    if "disruption budget" in message or "poddisruptionbudget" in message:
        return EvictionResult.BLOCKED
    if isinstance(refusal, ClusterConflict):
        raise ClusterUnavailable(str(refusal))
    raise refusal
