"""Findings about Karpenter itself, our rights, and other programs that move pods."""

import re
from collections.abc import Iterator

from karpweb.core.doctor.facts import Ability, Finding, Installation, Severity
from karpweb.core.model.objects import ClusterObject, Workload
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import Mode, Policies, SingleReplica

NEWEST_TESTED = (1, 14)
NAME_LABELS = ("app.kubernetes.io/name", "k8s-app", "app", "name")
# By the name that its chart gives it.
POD_MOVERS = {
    "descheduler": "evicts pods to even out nodes, which can undo a run and restart pods twice",
    "cluster-autoscaler": "removes nodes of its own groups, and ignores karpweb's pauses",
    "vpa-updater": "evicts pods to resize them, and ignores karpweb's pauses",
    "vertical-pod-autoscaler-updater": "evicts pods to resize them, and ignores karpweb's pauses",
    "aws-node-termination-handler": "drains nodes on EC2 notices, and ignores karpweb's pauses",
    "kured": "drains nodes to reboot them, and ignores karpweb's pauses",
    "draino": "drains unhealthy nodes, and ignores karpweb's pauses",
    "castai-evictor": "evicts pods to pack nodes, and so competes with karpweb",
    "ocean-controller": "removes and replaces nodes, and so competes with karpweb",
}
_LOSSES = {
    Ability.READ: "Nodes that depend on what cannot be read are kept",
    Ability.OPTIONAL: "Plans ignore these objects, and know less of new nodes and spare room",
    Ability.HOLD: "Pauses and gate mode cannot hold Karpenter",
    Ability.DRIVE: "Runs cannot change the cluster",
    Ability.SURGE: "singleReplica: surge cannot start a second pod",
    Ability.STEER: "Steering is off, so more pods are evicted",
    Ability.LEASE: "A second installation of karpweb on this cluster may go undetected",
    Ability.STATUS: "ConsolidationPolicy resources take effect, but get no status",
    Ability.TEAM_EVENTS: "No Event tells a team why its pod was moved",
    Ability.EVENTS: "A failed launch is reported without Karpenter's cause",
}


def names_of(item: ClusterObject) -> list[str]:
    return [item.name, *(item.labels[key] for key in NAME_LABELS if key in item.labels)]


def karpenter_controller(snapshot: Snapshot) -> Workload | None:
    deployments = (each for each in snapshot.workloads.values() if each.kind == "Deployment")
    return next((each for each in deployments if "karpenter" in names_of(each)), None)


def check_karpenter(snapshot: Snapshot, installation: Installation) -> Iterator[Finding]:
    served = installation.karpenter_api_versions
    if not served:
        message = "Karpenter is not installed: the cluster has no karpenter.sh kinds."
        yield Finding(Severity.PROBLEM, "karpenter-missing", message)
        return
    if "v1" not in served:
        message = (
            f"The cluster serves karpenter.sh/{served[0]}. karpweb needs Karpenter 1.0 or later."
        )
        yield Finding(Severity.PROBLEM, "karpenter-too-old", message)
        return
    controller = karpenter_controller(snapshot)
    if controller and not controller.ready_replicas:
        message = "Karpenter has no Ready pod, so no node is launched or removed."
        yield Finding(Severity.PROBLEM, "karpenter-down", message, controller.key)
    yield _version_finding(installation)


def _version_finding(installation: Installation) -> Finding:
    version, kubernetes = installation.karpenter_version, installation.kubernetes_version
    numbers = re.match(r"v?(\d{1,4})\.(\d{1,4})", version)
    if not numbers:
        message = (
            f"Kubernetes {kubernetes} serves karpenter.sh/v1. Karpenter's version is unknown: "
            "its controller runs outside the cluster, or names none."
        )
        return Finding(Severity.NOTE, "karpenter-version", message)
    message = f"Karpenter {version} serves karpenter.sh/v1 on Kubernetes {kubernetes}."
    if (int(numbers[1]), int(numbers[2])) == NEWEST_TESTED:
        return Finding(Severity.OK, "karpenter-version", message)
    tested = " karpweb is tested with Karpenter {}.{}.".format(*NEWEST_TESTED)
    return Finding(Severity.NOTE, "karpenter-version", message + tested)


def check_rights(installation: Installation, policies: Policies) -> Iterator[Finding]:
    """Report missing rights. One is a problem only if some policy needs it."""
    driven = [policy for policy in policies.values() if policy.mode == Mode.DRIVE]
    needed = {
        Ability.READ: True,
        Ability.HOLD: any(policy.mode != Mode.OBSERVE for policy in policies.values()),
        Ability.DRIVE: bool(driven),
        Ability.SURGE: any(policy.single_replica == SingleReplica.SURGE for policy in driven),
    }
    wanted = {
        Ability.LEASE: needed[Ability.HOLD],
        Ability.STEER: any(policy.steers for policy in policies.values()),
    }
    for ability in Ability:
        if missing := installation.missing_rights.get(ability):
            severity = Severity.PROBLEM if needed.get(ability) else Severity.NOTE
            if wanted.get(ability):
                severity = Severity.WARNING
            message = f"{_LOSSES[ability]}. karpweb may not {', '.join(missing)}."
            yield Finding(severity, f"rights-{ability}", message)
    if not any(installation.missing_rights.values()):
        yield Finding(Severity.OK, "rights", "karpweb may read, hold and drive.")


def check_neighbours(snapshot: Snapshot) -> Iterator[Finding]:
    """Report other programs that move pods. Those run by a CronJob are found by their pods."""
    running = [w for w in snapshot.workloads.values() if w.replicas and w.kind != "ReplicaSet"]
    from_jobs = [p for p in snapshot.pods.values() if p.owner and p.owner.kind == "Job"]
    named = [(item, " ".join(names_of(item))) for item in (*running, *from_jobs)]
    found = False
    for program, effect in POD_MOVERS.items():
        pattern = re.compile(rf"\b{program}\b")
        if keys := sorted(item.key for item, names in named if pattern.search(names)):
            found = True
            yield Finding(Severity.WARNING, "pod-mover", f"{program} {effect}.", listed(keys, 1))
    if not found:
        yield Finding(Severity.OK, "pod-mover", "No other program known to move pods was found.")
