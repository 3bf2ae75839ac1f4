"""Whether a dump lacks pods. A node whose pods were left out would look free to remove."""

from dataclasses import dataclass, field

from karpweb.core.model.objects import Workload
from karpweb.core.model.snapshot import WORKLOAD_KINDS, Snapshot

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
    return "", notes + _notes_on_missing_owners(snapshot)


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
    namespaces = {pod.namespace for pod in snapshot.pods.values()}
    if "PodList" in evidence.cut_lists:
        return "its list of pods stops at a page break"
    if not namespaces and (absent or evidence.nodes_have_run_pods):
        return "it holds none at all"
    if evidence.nodes_have_run_pods and "kube-system" not in namespaces:
        return "it holds none from kube-system, so it was probably taken without -A"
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
