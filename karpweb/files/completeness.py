"""Whether a dump lacks pods. A node whose pods were left out would look free to remove."""

from dataclasses import dataclass, field

from karpweb.core.model.objects import Workload
from karpweb.core.model.snapshot import NODE_CLASS_KINDS, WORKLOAD_KINDS, Snapshot
from karpweb.core.scheduling.offerings.labels import AUTO_MODE, provider_of
from karpweb.core.scheduling.offerings.support import without_node_class
from karpweb.kube.resources import RESOURCES

# kubectl lists one kind after another, so a few workloads may come or go in between.
_TOLERATED_SHARE = 0.1


@dataclass
class Evidence:
    """What the files showed beyond the objects that we keep."""

    # A PodList was given, if an empty one.
    lists_pods: bool = False
    # A kubelet reports images, which it only pulls for pods.
    nodes_have_run_pods: bool = False
    # Kinds of list with a page that has a `continue` token, and with one that has none.
    unfinished_lists: set[str] = field(default_factory=set)
    finished_lists: set[str] = field(default_factory=set)

    @property
    def cut_lists(self) -> list[str]:
        return sorted(self.unfinished_lists - self.finished_lists)


def missing_pods(snapshot: Snapshot, evidence: Evidence) -> tuple[str, list[str]]:
    """Why no node can be judged, or "", and notes on smaller signs that something is missing."""
    absent = _workloads_without_pods(snapshot)
    notes = [f"The dump holds only the first pages of a {kind}." for kind in evidence.cut_lists]
    if cause := _cause(snapshot, evidence, absent):
        return cause, notes
    if not snapshot.pods and not evidence.lists_pods:
        notes.append("The dump holds no pods at all. If you left them out, this plan is wrong.")
    if absent:
        notes.append(
            f"{len(absent):,} workload(s), such as {absent[0].key}, report ready pods that are "
            "not in the dump. Their nodes look emptier than they are."
        )
    if evidence.nodes_have_run_pods and len(_namespaces(snapshot)) == 1 and _is_auto_mode(snapshot):
        notes.append("All its pods are in one namespace. If the dump lacks -A, this plan is wrong.")
    return "", notes + _notes_on_missing_owners(snapshot) + _notes_on_node_classes(snapshot)


def _notes_on_node_classes(snapshot: Snapshot) -> list[str]:
    notes = []
    for kind in NODE_CLASS_KINDS:
        pools = (pool for pool in snapshot.nodepools.values() if pool.node_class.kind == kind)
        if lacking := [pool for pool in pools if not snapshot.node_class_of(pool)]:
            resource = f"{RESOURCES[kind].plural}.{RESOURCES[kind].group}"
            advice = f"Add {resource} to the dump."
            notes.append(f"The dump lacks a NodeClass. {without_node_class(lacking)} {advice}")
    return notes


def _namespaces(snapshot: Snapshot) -> set[str]:
    return {pod.namespace for pod in snapshot.pods.values()}


def _is_auto_mode(snapshot: Snapshot) -> bool:
    """Whether EKS Auto Mode runs every node. It needs no pod in kube-system."""
    pools = [name for name, pool in snapshot.nodepools.items() if provider_of(pool) == AUTO_MODE]
    return all(
        node.nodepool in pools or node.labels.get(f"{AUTO_MODE}/compute-type") == "auto"
        for node in snapshot.nodes.values()
    )


def _notes_on_missing_owners(snapshot: Snapshot) -> list[str]:
    """One note for each kind of workload that pods or their ReplicaSets name but the dump lacks."""
    named = set()
    for pod in snapshot.pods.values():
        if pod.owner and pod.needs_moving:
            named.add(f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}")
            named.add(snapshot.workload_key(pod))
    missing = sorted(named - snapshot.workloads.keys())
    notes = []
    for kind in WORKLOAD_KINDS:
        if absent := [key for key in missing if key.split("/")[1] == kind]:
            resource = "rollouts.argoproj.io" if kind == "Rollout" else f"{kind.lower()}s"
            notes.append(
                f"{len(absent):,} {kind}(s), such as {absent[0]}, own pods but are not in the "
                "dump, so the plan may miss that they are rolling out or cannot recreate a pod. "
                f"Add {resource} to the dump."
            )
    return notes


def _cause(snapshot: Snapshot, evidence: Evidence, absent: list[Workload]) -> str:
    namespaces = _namespaces(snapshot)
    if "PodList" in evidence.cut_lists:
        return "its list of pods stops at a page break"
    if not namespaces and (absent or evidence.nodes_have_run_pods):
        return "it holds none at all"
    if evidence.nodes_have_run_pods and "kube-system" not in namespaces:
        if not _is_auto_mode(snapshot):
            return "it holds none from kube-system, so it was probably taken without -A"
        if len(namespaces) == 1 and not all(map(snapshot.pods_on, snapshot.nodes)):
            return "it holds one namespace's and none on some node, so it probably lacks -A"
    movable = [workload for workload in absent if workload.kind != "DaemonSet"]
    is_many = sum(each.ready_replicas for each in movable) > _TOLERATED_SHARE * len(snapshot.pods)
    for workload in movable:
        if is_many or workload.namespace not in namespaces:
            return f"{workload.key} reports {workload.ready_replicas} ready, and none is in it"
    return ""


def _workloads_without_pods(snapshot: Snapshot) -> list[Workload]:
    # A pod is tied to its Deployment by its ReplicaSet, which the dump may lack as well.
    orphans = {
        (pod.namespace, pod.owner.name.rpartition("-")[0])
        for pod in snapshot.pods.values()
        if pod.owner and pod.owner.kind == "ReplicaSet"
    }
    return [
        workload
        for key, workload in snapshot.workloads.items()
        if workload.ready_replicas
        and not (workload.kind == "ReplicaSet" and workload.owner)
        and not snapshot.pods_of(key)
        and (workload.namespace, workload.name) not in orphans
    ]
