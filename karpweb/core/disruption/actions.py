"""What a run or the mark controller asks to have done. Only `apply` touches the cluster."""

from collections.abc import Generator
from typing import Any, TypeVar

from msgspec import Struct

from karpweb.core.disruption import taints
from karpweb.core.disruption.state import End
from karpweb.core.eligibility.protection import is_protected
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden, ClusterRejected, ClusterUnavailable
from karpweb.core.model.gateway import (
    AnnotationPatch,
    ClaimRequest,
    ClusterGateway,
    ClusterReader,
    EvictionResult,
)
from karpweb.core.model.objects import Node, NodeClaim, Pod, Taint, Workload
from karpweb.core.model.plan import Step


class UpdateNode(Struct, frozen=True):
    node: Node
    annotations: AnnotationPatch = {}
    # All of its taints. None leaves them as they are.
    taints: tuple[Taint, ...] | None = None

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.update_node(self.node, annotations=self.annotations, taints=self.taints)


class AnnotateClaim(Struct, frozen=True):
    claim: NodeClaim
    annotations: AnnotationPatch

    def apply(self, gateway: ClusterGateway) -> NodeClaim:
        return gateway.annotate_claim(self.claim, self.annotations)


class AnnotatePod(Struct, frozen=True):
    pod: Pod
    annotations: AnnotationPatch

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.annotate_pod(self.pod, self.annotations)


class CreateClaim(Struct, frozen=True):
    request: ClaimRequest

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.create_claim(self.request)


class DeleteClaim(Struct, frozen=True):
    """Deletes the version of a NodeClaim that passed `is_deletable`.

    Whoever gives the node back first removes the run's mark from the claim, which makes a new
    version. So a deletion that was held up fails, instead of taking a node that has pods again.
    """

    claim: NodeClaim

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.delete_claim(self.claim, if_unchanged=True)


class DeleteUnusedClaim(Struct, frozen=True):
    """Checks and deletes a launch that a snapshot, which may lag, showed as unused."""

    claim: NodeClaim
    node_name: str

    def apply(self, gateway: ClusterGateway) -> bool:
        """Returns False if the node must stay."""
        if not is_deletable(gateway, self.claim, self.node_name, self.claim.annotations[keys.RUN]):
            return False
        DeleteClaim(self.claim).apply(gateway)
        return True


class Evict(Struct, frozen=True):
    pod: Pod
    workload: str

    def apply(self, gateway: ClusterGateway) -> EvictionResult:
        return gateway.evict(self.pod)


class Scale(Struct, frozen=True):
    """Sets a workload's replicas, and sets or removes the mark of a surge in the same write."""

    workload: Workload
    replicas: int
    # None removes the mark.
    run_id: str | None

    def apply(self, gateway: ClusterGateway) -> None:
        label, annotation = {keys.SURGED: self.run_id}, {keys.SURGED: None}
        gateway.scale(self.workload, self.replicas, annotation, labels=label)


class RecordEvent(Struct, frozen=True):
    """A Kubernetes Event."""

    subject: Node | Pod
    reason: str
    message: str


class CheckPermission(Struct, frozen=True):
    """Ends the run if it may not go on. Each write before the clean-up implies this check."""


class TakeNodePool(Struct, frozen=True):
    """Asks to be the pool's one active run. The answer is False while another comes first."""


class ReserveSlots(Struct, frozen=True):
    """Saves a new step, unless other runs have taken the reserved slots that it needs."""

    step: Step


Write = (
    UpdateNode
    | AnnotateClaim
    | AnnotatePod
    | CreateClaim
    | DeleteClaim
    | DeleteUnusedClaim
    | Evict
    | Scale
)
Action = Write | RecordEvent | CheckPermission | TakeNodePool | ReserveSlots

Result = TypeVar("Result")
# A part of the state machine. It yields actions, and is sent each one's answer or thrown its error.
Actions = Generator[Action, Any, Result]


class NotSent(ClusterUnavailable):
    """A write failed in its last checks, so it certainly had no effect."""


# After any other error the write may have landed, or may still.
WITHOUT_EFFECT = (End, NotSent, ClusterRejected, ClusterForbidden)


def occupants(pods: list[Pod]) -> list[Pod]:
    """The pods that keep a node from being deleted, terminating ones included."""
    return [pod for pod in pods if not pod.is_node_bound and not pod.is_finished]


def is_in_use(node: Node, pods: list[Pod]) -> bool:
    return is_protected(node) or bool(occupants(pods))


def is_deletable(reader: ClusterReader, claim: NodeClaim, node_name: str, run_id: str) -> bool:
    """Whether the claim has no Node, or one that is unused and has the run's NoSchedule taint.

    `node_name` is for a Node that has appeared, but that the claim does not name yet.
    """
    if (node := reader.get_node(claim.node_name or node_name)) is None:
        return True
    is_closed = taints.is_closed_by(node, run_id)
    return is_closed and not is_in_use(node, reader.list_pods(node_name=node.name))
