"""Workloads and the state of their rollouts, disruption budgets and autoscalers."""

from msgspec import field

from karpweb.core.model import objects
from karpweb.kube.decode import common
from karpweb.kube.decode.common import Condition, Manifest, Metadata, Selector, Wire
from karpweb.kube.decode.pod_specs import PodSpec, pod_spec
from karpweb.kube.decode.values import parse_time

# Scaling a finished Deployment leaves its reason at NewReplicaSetAvailable.
_UNDER_WAY = frozenset({"NewReplicaSetCreated", "FoundNewReplicaSet", "ReplicaSetUpdated"})


class Template(Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec | None = None


class Strategy(Wire, frozen=True):
    type: str = ""


class Ordinals(Wire, frozen=True):
    start: int = 0


class WorkloadSpec(Wire, frozen=True):
    replicas: int = 1
    strategy: Strategy = Strategy()
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str = ""
    selector: Selector | None = None
    template: Template = Template()


class WorkloadStatus(Wire, frozen=True):
    # An Argo Rollout writes it as a string.
    observed_generation: int | str | None = None
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    # StatefulSet
    current_revision: str = ""
    update_revision: str = ""
    # DaemonSet
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0
    # Argo Rollout
    current_pod_hash: str = ""
    stable_hash: str = field(default="", name="stableRS")
    abort: bool = False


class Workload(Manifest, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


class BudgetSpec(Wire, frozen=True):
    selector: Selector | None = None
    min_available: int | str = ""
    max_unavailable: int | str = ""
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Wire, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class DisruptionBudget(Manifest, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ScaleTarget(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class AutoscalerSpec(Wire, frozen=True):
    scale_target_ref: ScaleTarget = ScaleTarget()


class Autoscaler(Manifest, frozen=True):
    spec: AutoscalerSpec = AutoscalerSpec()


def workload(kind: str, wire: Workload) -> objects.Workload:
    spec, status, template = wire.spec, wire.status, wire.spec.template
    wanted, current, ready, updated = _counts(kind, wire)
    # Each past revision leaves an empty ReplicaSet, so these outnumber all other workloads.
    shape = None if kind == "ReplicaSet" and wanted == 0 else template.spec
    progress = common.find_condition(status.conditions, "Progressing") or Condition()
    failure = common.find_condition(status.conditions, "ReplicaFailure")
    is_unseen = kind != "ReplicaSet" and _has_unseen_edit(wire)
    return objects.Workload(
        **common.identity(wire.metadata, namespaced=True),
        kind=kind,
        replicas=wanted,
        current_replicas=current,
        ready_replicas=ready,
        updated_replicas=updated,
        selector=common.label_selector(spec.selector),
        template=pod_spec(shape, is_template=True) if shape else None,
        template_labels=common.shared_labels(template.metadata.labels),
        template_annotations=common.kept_annotations(template.metadata.annotations),
        rolling_out=is_unseen or _is_rolling_out(kind, wire, progress),
        progressed_at=None if is_unseen else parse_time(progress.last_update_time),
        recreates=spec.strategy.type == "Recreate",
        creation_failing=failure is not None and failure.is_true,
        first_ordinal=spec.ordinals.start,
        starts_in_order=kind == "StatefulSet" and spec.pod_management_policy != "Parallel",
    )


def _counts(kind: str, wire: Workload) -> tuple[int, int, int, int]:
    status = wire.status
    if kind == "DaemonSet":
        return (
            status.desired_number_scheduled,
            status.current_number_scheduled,
            status.number_ready,
            status.updated_number_scheduled,
        )
    updated = status.replicas if kind == "ReplicaSet" else status.updated_replicas
    return wire.spec.replicas, status.replicas, status.ready_replicas, updated


def _has_unseen_edit(wire: Workload) -> bool:
    """Whether the controller has yet to see an edit, which may have changed the template."""
    observed = str(wire.status.observed_generation)
    is_number = observed.isascii() and observed.isdigit() and len(observed) < 20
    return is_number and 0 < int(observed) < wire.metadata.generation


def _is_rolling_out(kind: str, wire: Workload, progress: Condition) -> bool:
    status = wire.status
    _, current, ready, updated = _counts(kind, wire)
    has_old_pods = updated < current
    if kind == "Deployment":
        is_first_revision = wire.metadata.annotations.get(common.REVISION) == "1"
        return has_old_pods or (progress.reason in _UNDER_WAY and not is_first_revision)
    if kind == "StatefulSet":
        if not status.update_revision:
            return 0 < updated < current
        # With the OnDelete strategy the two revisions may differ for good.
        is_unfinished = has_old_pods or ready < wire.spec.replicas
        return status.current_revision != status.update_revision and is_unfinished
    if kind == "Rollout":
        if status.abort and updated == 0:
            return False
        return has_old_pods or status.stable_hash not in ("", status.current_pod_hash)
    return has_old_pods


def disruption_budget(wire: DisruptionBudget) -> objects.DisruptionBudget:
    status = wire.status
    return objects.DisruptionBudget(
        **common.identity(wire.metadata, namespaced=True),
        selector=common.label_selector(wire.spec.selector),
        min_available=str(wire.spec.min_available),
        max_unavailable=str(wire.spec.max_unavailable),
        disruptions_allowed=status.disruptions_allowed,
        current_healthy=status.current_healthy,
        desired_healthy=status.desired_healthy,
        expected_pods=status.expected_pods,
        always_allow_unhealthy=wire.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        is_current=status.observed_generation >= wire.metadata.generation,
    )


def autoscaler(wire: Autoscaler) -> objects.Autoscaler:
    fields = common.identity(wire.metadata, namespaced=True)
    target = wire.spec.scale_target_ref
    return objects.Autoscaler(**fields, target=f"{fields['namespace']}/{target.kind}/{target.name}")
