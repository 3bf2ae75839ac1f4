"""The one interface to a cluster, real or simulated. Every method may raise a ClusterError."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from karpweb.core.model.objects import (
    Labels,
    LabelSelector,
    Namespace,
    Node,
    NodeClaim,
    NodePool,
    Pod,
    Requirement,
    Resources,
    Taint,
    Value,
    Workload,
)
from karpweb.core.model.policy_resource import PolicyResource, PolicyStatus
from karpweb.core.model.snapshot import Change, Snapshot

# A value of None removes the annotation.
AnnotationPatch = Mapping[str, str | None]
# The server gives up on a write when we do, but one that it had begun may land this much later.
IN_DOUBT_SECONDS = 10.0


class Observation(NamedTuple):
    """A snapshot and the changes that led to it. `taken_at` is when it was last known current."""

    snapshot: Snapshot
    # Every change since the previous observation, in order. Empty on the first.
    changes: Sequence[Change]
    # Changes may have been missed: this is the first observation, or we had to list again.
    gap: bool


class ClusterWatch(Protocol):
    def poll(self, wait_seconds: float) -> Observation:
        """Gather changes for `wait_seconds`. The first call returns once everything is listed.

        Raises ClusterError while any kind is not being followed; call again, as it recovers.
        """

    def close(self) -> None: ...


class ClaimRequest(Value, frozen=True, kw_only=True):
    """A NodeClaim to create. Its NodePool owns it, and gives it its class, taints and lifetime."""

    name: str
    pool: NodePool
    labels: Labels
    annotations: Labels
    requirements: tuple[Requirement, ...]
    requests: Resources


class EvictionResult(StrEnum):
    EVICTED = "evicted"
    # No such pod, or another pod now has its name.
    GONE = "gone"
    # A PDB allows no disruption just now.
    BLOCKED = "blocked"


class ClusterReader(Protocol):
    """Reads objects from the API server, never from a cache."""

    def snapshot(self) -> Snapshot: ...

    def is_stopped(self) -> bool:
        """Whether kube-system carries the emergency stop; see `snapshot.carries_stop`."""

    def get_namespace(self, name: str) -> Namespace | None: ...

    def list_policy_resources(self) -> list[PolicyResource] | None:
        """None if the cluster does not know the kind."""

    def get_nodepool(self, name: str) -> NodePool | None: ...

    def get_node(self, name: str) -> Node | None: ...

    def list_nodes(self, nodepool: str | None = None) -> list[Node]: ...

    def get_claim(self, name: str) -> NodeClaim | None: ...

    def list_claims(self, nodepool: str | None = None) -> list[NodeClaim]: ...

    def claim_warnings(self, name: str) -> list[str]:
        """What the Warning Events about a NodeClaim say, oldest first. They outlive the claim."""

    def list_pods(
        self,
        *,
        node_name: str | None = None,
        namespace: str | None = None,
        selector: LabelSelector | None = None,
    ) -> list[Pod]: ...

    def get_workload(self, key: str) -> Workload | None:
        """`key` is `namespace/Kind/name`. None also for a kind that we do not read."""


class ClusterGateway(ClusterReader, Protocol):
    def watch(self) -> ClusterWatch: ...

    def clock_ahead_seconds(self) -> float:
        """How far our clock is ahead of the API server's, by earlier replies. It makes no call."""

    def update_node(
        self,
        node: Node,
        *,
        annotations: AnnotationPatch | None = None,
        taints: Sequence[Taint] | None = None,
    ) -> Node:
        """Patches the node, replacing all taints if given. ClusterConflict if `node` is stale."""

    def annotate_claim(self, claim: NodeClaim, annotations: AnnotationPatch) -> NodeClaim:
        """Patches the NodeClaim's annotations. ClusterConflict if `claim` is stale."""

    def annotate_pod(self, pod: Pod, annotations: AnnotationPatch) -> Pod:
        """Patches the pod's annotations. ClusterConflict if `pod` is stale."""

    def may_annotate_pods(self) -> bool:
        """Whether we have the right that steering needs."""

    def create_claim(self, request: ClaimRequest) -> None:
        """Creates the NodeClaim, unless one of that name exists."""

    def delete_claim(self, claim: NodeClaim, *, if_unchanged: bool = False) -> None:
        """Deletes by uid, and does nothing if that claim is gone.

        With `if_unchanged`, ClusterConflict if `claim` is not its latest version.
        """

    def evict(self, pod: Pod) -> EvictionResult:
        """One call to the Eviction API, by uid, never retried, with a timeout of 5 seconds.

        ClusterRejected when it can never pass, as with two PDBs.
        """

    def scale(
        self,
        workload: Workload,
        replicas: int,
        annotations: AnnotationPatch,
        *,
        labels: AnnotationPatch | None = None,
    ) -> None:
        """Sets replicas and annotations in one write. ClusterConflict if `workload` is stale."""

    def set_policy_status(self, name: str, status: PolicyStatus) -> None:
        """Does nothing if the resource is gone."""

    def record_event(self, subject: Node | Pod, reason: str, message: str) -> None:
        """A Kubernetes Event on it. Best effort: never raises."""
