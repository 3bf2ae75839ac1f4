"""What a run or the mark controller asks to have done. Only `apply` touches the cluster."""

from collections.abc import Generator
from typing import Any, TypeVar

from msgspec import Struct

from karpweb.core import keys
from karpweb.core.disruption import taints
from karpweb.core.disruption.state import End
from karpweb.core.errors import ClusterForbidden, ClusterRejected, ClusterUnavailable
from karpweb.core.gates.marks import is_protected
from karpweb.core.gateway import AnnotationPatch, ClaimRequest, ClusterGateway, EvictionResult
from karpweb.core.objects import Node, NodeClaim, Pod, Taint, Workload
from karpweb.core.plan import Step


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

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.annotate_claim(self.claim, self.annotations)


class CreateClaim(Struct, frozen=True):
    request: ClaimRequest

    def apply(self, gateway: ClusterGateway) -> None:
        gateway.create_claim(self.request)


class DeleteClaim(Struct, frozen=True):
    """Deletes a NodeClaim that carries the run's mark, if its node is tainted and unused.

    The deletion names the claim's version. Whoever gives the node back removes the mark first,
    so a deletion that was held up fails instead of taking a node that has pods again.
    """

    claim_name: str
    # For a Node that has appeared, but that the claim does not name yet.
    node_name: str
    run_id: str

    def apply(self, gateway: ClusterGateway) -> bool:
        """Returns False if the node must stay."""
        claim = gateway.get_claim(self.claim_name)
        if claim is None or claim.deleted_at is not None:
            return True
        if self.run_id not in map(claim.annotations.get, keys.RUN_ANNOTATIONS):
            return False
        if (node := gateway.get_node(claim.node_name or self.node_name)) is not None:
            pods = gateway.list_pods(node_name=node.name)
            if is_in_use(node, pods) or not taints.is_closed_by(node, self.run_id):
                return False
        gateway.delete_claim(claim, if_unchanged=True)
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
    """A Kubernetes Event on a node."""

    node: Node
    reason: str
    message: str


class CheckPermission(Struct, frozen=True):
    """Ends the run if it may not go on. Each write before the clean-up implies this check."""


class TakeNodePool(Struct, frozen=True):
    """Asks to be the pool's one active run. The answer is False while another comes first."""


class ReserveSlots(Struct, frozen=True):
    """Saves a new step, unless other runs have taken the reserved slots that it needs."""

    step: Step


Write = UpdateNode | AnnotateClaim | CreateClaim | DeleteClaim | Evict | Scale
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
