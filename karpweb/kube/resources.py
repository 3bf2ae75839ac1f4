"""Where each kind lives in the API, and listing one in pages."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable, InputError
from karpweb.core.model.objects import ClusterObject
from karpweb.kube.client import NO_QUERY, Expired, KubeClient, NotFound, Query, Throttled
from karpweb.kube.decode import Page, decode_object, decode_page

ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
PAGE_SIZE = 500
PAGE_SECONDS = 30.0
# For a list of a whole kind. A continue token lasts five minutes.
PATIENCE_SECONDS = 120.0
# Without these there is nothing to show. Any other kind may be absent or closed to us.
_REQUIRED_KINDS = frozenset({"Node", "Pod"})
# Told between two pages the kind, and how many of it have been read.
Progress = Callable[[str, int], None]
Read = TypeVar("Read")


class Hidden(ClusterForbidden):
    """Objects of this kind may exist that we cannot see."""


class NotInstalled(NotFound):
    """The cluster does not serve this kind."""


class Resource(NamedTuple):
    group: str
    version: str
    plural: str

    @property
    def root(self) -> str:
        return f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"


RESOURCES = {
    "Node": Resource("", "v1", "nodes"),
    "Pod": Resource("", "v1", "pods"),
    "Namespace": Resource("", "v1", "namespaces"),
    "PersistentVolumeClaim": Resource("", "v1", "persistentvolumeclaims"),
    "PersistentVolume": Resource("", "v1", "persistentvolumes"),
    "Event": Resource("", "v1", "events"),
    "Lease": Resource("coordination.k8s.io", "v1", "leases"),
    "NodePool": Resource("karpenter.sh", "v1", "nodepools"),
    "NodeClaim": Resource("karpenter.sh", "v1", "nodeclaims"),
    "EC2NodeClass": Resource("karpenter.k8s.aws", "v1", "ec2nodeclasses"),
    "NodeClass": Resource("eks.amazonaws.com", "v1", "nodeclasses"),
    "NodeOverlay": Resource("karpenter.sh", "v1alpha1", "nodeoverlays"),
    "CapacityBuffer": Resource("autoscaling.x-k8s.io", "v1beta1", "capacitybuffers"),
    "ConsolidationPolicy": Resource("karpweb.io", "v2", "consolidationpolicies"),
    "PodTemplate": Resource("", "v1", "podtemplates"),
    "CronJob": Resource("batch", "v1", "cronjobs"),
    "PodDisruptionBudget": Resource("policy", "v1", "poddisruptionbudgets"),
    "HorizontalPodAutoscaler": Resource("autoscaling", "v2", "horizontalpodautoscalers"),
    "CSINode": Resource("storage.k8s.io", "v1", "csinodes"),
    "Deployment": Resource("apps", "v1", "deployments"),
    "ReplicaSet": Resource("apps", "v1", "replicasets"),
    "StatefulSet": Resource("apps", "v1", "statefulsets"),
    "DaemonSet": Resource("apps", "v1", "daemonsets"),
    "Rollout": Resource("argoproj.io", "v1alpha1", "rollouts"),
}


def path_of(kind: str, name: str = "", namespace: str | None = None) -> str:
    resource = RESOURCES[kind]
    parts = [*(("namespaces", namespace) if namespace else ()), resource.plural, name]
    return "/".join([resource.root, *(quote(part, safe="") for part in parts if part)])


def decoded(kind: str, raw: bytes) -> ClusterObject:
    try:
        return decode_object(kind, raw)
    except InputError as error:
        raise _undecodable(kind, error) from None


def list_objects(
    client: KubeClient,
    kind: str,
    *,
    namespace: str | None = None,
    query: Query = NO_QUERY,
    progress: Progress | None = None,
    patience_seconds: float = 0,
) -> Page:
    """A throttled page is asked for again as the server says, for up to `patience_seconds`."""
    path, seconds_left, has_restarted = path_of(kind, namespace=namespace), patience_seconds, False
    items: list[ClusterObject] = []
    asked = first = {**query, "limit": PAGE_SIZE}
    while True:
        try:
            reply = client.request("GET", path, query=asked, timeout_seconds=PAGE_SECONDS)
        except Expired:  # the server compacted its history between two pages
            if has_restarted:
                raise
            items, asked, seconds_left, has_restarted = [], first, patience_seconds, True
            continue
        except Throttled as refusal:
            if (seconds_left := seconds_left - refusal.retry_after_seconds) < 0:
                raise
            time.sleep(refusal.retry_after_seconds)
            continue
        try:
            page = decode_page(kind, reply)
        except InputError as error:
            raise _undecodable(kind, error) from None
        if not page.resource_version:
            # Some proxy's own JSON must not pass for a cluster that has none of this kind.
            raise ClusterUnavailable(f"The reply to a list of {kind} is not a list")
        items += page.items
        if not page.continue_token:
            return page._replace(items=items)
        if progress:
            progress(kind, len(items))
        asked = {**first, "continue": page.continue_token}


def _undecodable(kind: str, error: InputError) -> ClusterUnavailable:
    return ClusterUnavailable(f"Cannot understand a {kind} from the API server: {error}")


def is_served(client: KubeClient, kind: str) -> bool:
    resource = RESOURCES[kind]
    try:
        served = client.json("GET", resource.root)
    except NotFound:
        return False
    return any(each["name"] == resource.plural for each in served.get("resources", ()))


def is_granted(
    client: KubeClient,
    verb: str,
    kind: str,
    subresource: str = "",
    name: str = "",
    namespace: str = "",
) -> bool:
    asked = {"group": RESOURCES[kind].group, "resource": RESOURCES[kind].plural, "verb": verb}
    asked |= {"subresource": subresource, "name": name, "namespace": namespace}
    review = client.json("POST", ACCESS_REVIEWS, body={"spec": {"resourceAttributes": asked}})
    return bool(review["status"]["allowed"])


def read_kind(client: KubeClient, kind: str, read: Callable[[], Read]) -> Read:
    """Calls `read`. If an optional kind is refused twice, raises Hidden or NotInstalled."""
    try:
        return read()
    except (ClusterForbidden, NotFound):
        if kind in _REQUIRED_KINDS:
            raise
    # Rights are checked first, so a kind that is not installed is refused like one that is.
    is_installed = is_served(client, kind)
    try:
        # The server answered that, so it has started by now. It may not have when it refused.
        return read()
    except (ClusterForbidden, NotFound) as refusal:
        raise (Hidden if is_installed else NotInstalled)(str(refusal)) from None
