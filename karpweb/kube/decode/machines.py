"""Nodes, and Karpenter's NodeClaims and NodePools."""

from msgspec import field

from karpweb.core.model import objects
from karpweb.core.policy.durations import parse_go_duration
from karpweb.kube.decode import common
from karpweb.kube.decode.common import Condition, Expression, Manifest, Metadata, Taint, Wire
from karpweb.kube.decode.values import parse_resources, parse_time


class NodeSpec(Wire, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class MachineStatus(Wire, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()
    provider_id: str = field(default="", name="providerID")
    node_name: str = ""


class Node(Manifest, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: MachineStatus = MachineStatus()


class NodeClaimSpec(Wire, frozen=True):
    requirements: tuple[Expression, ...] = ()
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    node_class_ref: objects.NodeClassRef = objects.NodeClassRef()
    expire_after: str = ""
    termination_grace_period: str = ""


class NodeClaim(Manifest, frozen=True):
    spec: NodeClaimSpec = NodeClaimSpec()
    status: MachineStatus = MachineStatus()


class ClaimTemplate(Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeClaimSpec = NodeClaimSpec()


class Disruption(Wire, frozen=True):
    consolidate_after: str = "0s"
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    budgets: tuple[objects.Budget, ...] = (objects.Budget(),)


class PoolSpec(Wire, frozen=True):
    template: ClaimTemplate = ClaimTemplate()
    disruption: Disruption = Disruption()
    limits: dict[str, str] = {}
    weight: int = 0
    replicas: int | None = None


class NodePool(Manifest, frozen=True):
    spec: PoolSpec = PoolSpec()
    status: MachineStatus = MachineStatus()


def node(wire: Node) -> objects.Node:
    status = wire.status
    ready = common.find_condition(status.conditions, "Ready")
    return objects.Node(
        **common.identity(wire.metadata),
        provider_id=wire.spec.provider_id,
        capacity=parse_resources(status.capacity),
        # The API server defaults it so.
        allocatable=parse_resources(status.allocatable or status.capacity),
        taints=common.taints(wire.spec.taints),
        ready=ready is not None and ready.is_true,
        unschedulable=wire.spec.unschedulable,
    )


def node_claim(wire: NodeClaim) -> objects.NodeClaim:
    status = wire.status
    disruption = common.find_condition(status.conditions, "DisruptionReason")
    drift = next((it for it in status.conditions if it.type == "Drifted" and it.is_true), None)
    return objects.NodeClaim(
        **common.identity(wire.metadata),
        provider_id=status.provider_id,
        capacity=parse_resources(status.capacity),
        allocatable=parse_resources(status.allocatable),
        node_name=status.node_name,
        conditions=frozenset(each.type for each in status.conditions if each.is_true),
        disruption_reason=disruption.reason if disruption and disruption.is_true else "",
        launch_error=_launch_error(status.conditions),
        expire_after_seconds=parse_go_duration(wire.spec.expire_after) or None,
        requirements=common.requirements(wire.spec.requirements),
        drift_reason=drift.reason if drift else "",
        drifted_at=parse_time(drift.last_transition_time) if drift else None,
    )


def _launch_error(conditions: tuple[Condition, ...]) -> str:
    for kind in ("Launched", "Registered", "Initialized"):
        if (stage := common.find_condition(conditions, kind)) and not stage.is_true:
            # Every new claim starts with this reason, and a message that reports no failure.
            return "" if stage.reason == "AwaitingReconciliation" else stage.message
    return ""


def _is_pool_ready(conditions: tuple[Condition, ...]) -> bool:
    if (ready := common.find_condition(conditions, "Ready")) is None:
        return True
    if ready.status != "Unknown":
        return ready.is_true
    # After any edit, Ready is Unknown until Karpenter has confirmed both of these again.
    met = {each.type for each in conditions if each.is_true}
    return met >= {"ValidationSucceeded", "NodeClassReady"}


def node_pool(wire: NodePool) -> objects.NodePool:
    template, disruption = wire.spec.template, wire.spec.disruption
    return objects.NodePool(
        **common.identity(wire.metadata),
        requirements=common.requirements(template.spec.requirements),
        template_labels=template.metadata.labels,
        template_annotations=template.metadata.annotations,
        taints=common.taints(template.spec.taints),
        startup_taints=common.taints(template.spec.startup_taints),
        node_class=template.spec.node_class_ref,
        expire_after=template.spec.expire_after,
        termination_grace_period=template.spec.termination_grace_period,
        consolidate_after=disruption.consolidate_after,
        consolidation_policy=disruption.consolidation_policy,
        budgets=disruption.budgets,
        limits=parse_resources(wire.spec.limits),
        weight=wire.spec.weight,
        replicas=wire.spec.replicas,
        ready=_is_pool_ready(wire.status.conditions),
    )
