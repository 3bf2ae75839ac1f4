"""Pods."""

import sys

from karpweb.core.model import objects
from karpweb.kube.decode.common import Condition, Manifest, Wire, identity
from karpweb.kube.decode.pod_specs import PodSpec, claim_names, pod_spec
from karpweb.kube.decode.requests import Granted, Resize, ResourceRequirements
from karpweb.kube.decode.values import parse_time

_MIRROR = "kubernetes.io/config.mirror"
_ABSENT = Condition()


class PodStatus(Wire, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: str | None = None
    nominated_node_name: str = ""
    container_statuses: tuple[Granted, ...] = ()
    init_container_statuses: tuple[Granted, ...] = ()
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, str] = {}
    # Before Kubernetes 1.33, which replaced it with the PodResizePending condition.
    resize: str = ""


class Pod(Manifest, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def pod(wire: Pod) -> objects.Pod:
    spec, status = wire.spec, wire.status
    fields = identity(wire.metadata, namespaced=True)
    conditions = {condition.type: condition for condition in status.conditions}
    disruption = conditions.get("DisruptionTarget", _ABSENT)
    owner = fields["owner"]
    # Other projects have a kind named Node too, so the name must be that of the pod's own node.
    is_owned_by_node = bool(owner and owner.kind == "Node" and owner.name == spec.node_name)
    return objects.Pod(
        **fields,
        spec=pod_spec(spec, _resize(status, conditions.get("PodResizePending", _ABSENT))),
        node_name=sys.intern(spec.node_name),
        volume_claims=claim_names(spec, wire.metadata.name) if spec.volumes else (),
        phase=sys.intern(status.phase or ("Running" if spec.node_name else "Pending")),
        ready=conditions.get("Ready", _ABSENT).is_true,
        started_at=parse_time(status.start_time),
        unschedulable_since=_unschedulable_since(wire, conditions.get("PodScheduled", _ABSENT)),
        nominated_node=status.nominated_node_name,
        disruption_reason=disruption.reason if disruption.is_true else "",
        is_mirror=_MIRROR in wire.metadata.annotations or is_owned_by_node,
        was_edited=wire.metadata.generation > 1 and not wire.metadata.deletion_timestamp,
    )


def _resize(status: PodStatus, pending: Condition) -> Resize:
    return Resize(
        containers=status.container_statuses + status.init_container_statuses,
        pod=Granted("", status.resources, status.allocated_resources) if status.resources else None,
        is_infeasible="Infeasible" in (pending.reason, status.resize),
    )


def _unschedulable_since(wire: Pod, scheduled: Condition) -> float | None:
    if scheduled.reason != "Unschedulable" or scheduled.is_true or wire.spec.node_name:
        return None
    return parse_time(scheduled.last_transition_time or wire.metadata.creation_timestamp) or 0.0
