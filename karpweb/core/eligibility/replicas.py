"""Workloads with one replica, and whether a second pod can safely stand in for it."""

from karpweb.core.model import keys
from karpweb.core.model.objects import DisruptionBudget, Pod
from karpweb.core.model.selectors import selects
from karpweb.core.model.snapshot import WORKLOAD_KINDS, Snapshot
from karpweb.core.policy.budgets import scaled

# Owners whose pods run to completion: an eviction throws the work away. A Spark driver is a Pod.
JOB_KINDS = frozenset({"Job", "Pod", "Workflow", "TaskRun", "SparkApplication", "EphemeralRunner"})
_SHAREABLE_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def is_job(pod: Pod) -> bool:
    """Whether the pod is batch work, by its owner's kind or else by its restartPolicy."""
    if pod.owner is None or pod.owner.kind in WORKLOAD_KINDS:
        return False
    return pod.owner.kind in JOB_KINDS or pod.spec.runs_to_completion


def lone_replica(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether it is its workload's only pod, or the only one that is Ready."""
    if not pod.needs_moving or pod.owner is None or is_job(pod):
        return False
    key = snapshot.workload_key(pod)
    workload = snapshot.workloads.get(key)
    if workload is not None and workload.replicas == 1:
        return True
    return not any(
        other.name != pod.name and other.deleted_at is None and (other.ready or not pod.ready)
        for other in snapshot.pods_of(key)
    )


def surge_refusal(pod: Pod, snapshot: Snapshot) -> str:
    """Why we may not run a second pod beside this one for a while. Empty if we may."""
    workload = snapshot.workload_of(pod)
    if workload is None:
        return "karpweb cannot scale its owner"
    if workload.kind == "StatefulSet":
        return "a StatefulSet's second pod has another identity and would not replace it"
    if workload.kind != "Deployment":
        return f"karpweb scales only Deployments, and this is a {workload.kind}"
    if workload.replicas != 1:
        return "its other replicas are not Ready, so one more is unlikely to be"
    if workload.owner is not None:
        return f"{workload.owner.kind} {workload.owner.name} controls its replicas"
    if workload.recreates:
        return "its Recreate strategy says that two pods must not run at once"
    return (
        _autoscaler_refusal(workload.key, snapshot)
        or _volume_refusal(pod, snapshot)
        or _placement_refusal(pod)
    )


def second_pod_opens(pdb: DisruptionBudget) -> bool:
    """Whether the PDB would allow a disruption with one more Ready pod."""
    expected, healthy = pdb.expected_pods + 1, pdb.current_healthy + 1
    try:
        if pdb.min_available:
            return healthy > scaled(pdb.min_available, expected)
        if pdb.max_unavailable:
            return healthy > expected - scaled(pdb.max_unavailable, expected)
    except ValueError:
        pass
    return False


def _autoscaler_refusal(workload_key: str, snapshot: Snapshot) -> str:
    if "HorizontalPodAutoscaler" in snapshot.unreadable:
        return "karpweb may not read HPAs, and one may control its replicas"
    for autoscaler in snapshot.autoscalers.values():
        if autoscaler.target == workload_key:
            return f"HPA {autoscaler.key} controls its replicas"
    return ""


def _volume_refusal(pod: Pod, snapshot: Snapshot) -> str:
    for name in pod.volume_claims:
        claim = snapshot.volume_claims.get(f"{pod.namespace}/{name}")
        if claim is None:
            return f"its volume claim {name} is unknown"
        is_per_pod = claim.owner is not None and claim.owner.kind == "Pod"
        if not is_per_pod and not _SHAREABLE_MODES.intersection(claim.access_modes):
            return f"its volume {name} attaches to one node at a time"
    return ""


def _placement_refusal(pod: Pod) -> str:
    if pod.spec.host_ports:
        return f"both pods would claim host port {pod.spec.host_ports[0].port}"
    for term in pod.spec.anti_affinity:
        is_wide = not term.weight and term.topology_key != keys.HOSTNAME
        if is_wide and selects(term.selector, pod.labels):
            return f"its anti-affinity would keep the second pod out of its {term.topology_key}"
    return ""
