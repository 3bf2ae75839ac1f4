"""The pods about which the model cannot answer."""

from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.schedulers import DEFAULT_SCHEDULER, scoring_of
from karpweb.core.scheduling.shapes import needs_namespace_labels
from karpweb.core.scheduling.volumes import claims_of

_SHAREABLE = {"ReadWriteMany", "ReadOnlyMany"}


def unmodelled(pod: Pod, snapshot: Snapshot) -> Blocker | None:
    """Why we cannot tell where the pod's replacement could run, if we cannot."""
    spec = pod.spec
    if spec.scheduler_name != DEFAULT_SCHEDULER and not scoring_of(spec.scheduler_name, snapshot):
        message = f"Pod {pod.key} is placed by {spec.scheduler_name}, whose rules are unknown."
        remedy = f"If it is kube-scheduler, declare it in {keys.SCHEDULERS} on kube-system."
        return Blocker("other-scheduler", message, pod.key, remedy=remedy)
    if spec.unmodelled:
        features = ", ".join(spec.unmodelled)
        message = f"Pod {pod.key} uses {features}, which the planner does not model."
        return Blocker("unmodelled", message, pod.key)
    if (spec.affinity or spec.anti_affinity) and not snapshot.namespaces:
        terms = (*spec.affinity, *spec.anti_affinity)
        if any(needs_namespace_labels(term.namespace_selector) for term in terms):
            message = f"Pod {pod.key} selects namespaces by label, and no Namespace is known."
            return Blocker("unmodelled", message, pod.key, remedy=_include("Namespaces"))
    return _unknown_volume(pod, snapshot) if pod.volume_claims else None


def _unknown_volume(pod: Pod, snapshot: Snapshot) -> Blocker | None:
    for key, claim, volume in claims_of(pod, snapshot):
        if claim is None or (claim.volume_name and volume is None):
            message = f"Pod {pod.key} uses the claim {key}, whose volume is unknown."
            remedy = _include("PersistentVolumeClaims and PersistentVolumes")
            return Blocker("unknown-volume", message, pod.key, remedy=remedy)
        if volume is None or claim.deleted_at is not None:
            state = "not bound" if volume is None else "being deleted"
            message = f"Pod {pod.key} uses the claim {key}, which is {state}."
            return Blocker("unknown-volume", message, pod.key)
        if volume.is_local and volume.node_terms is None:
            message = f"Pod {pod.key} keeps data on its node, in the volume {volume.name}."
            return Blocker("local-volume", message, pod.key)
        if volume.driver and "CSINode" in snapshot.unreadable:
            message = f"Pod {pod.key} attaches a volume, and the nodes' attach limits are unknown."
            return Blocker("unknown-volume", message, pod.key, remedy=_include("CSINodes"))
        if _SHAREABLE.isdisjoint(claim.access_modes) and _is_shared(pod, claim.name, snapshot):
            message = (
                f"Pod {pod.key} shares the single-node claim {key} with another pod, and the "
                "scheduler would not keep them together."
            )
            return Blocker("shared-volume", message, pod.key)
    return None


def _is_shared(pod: Pod, claim_name: str, snapshot: Snapshot) -> bool:
    return bool(pod.node_name) and any(
        claim_name in other.volume_claims
        and other.namespace == pod.namespace
        and other.name != pod.name
        and other.deleted_at is None
        for other in snapshot.pods_on(pod.node_name)
    )


def _include(kinds: str) -> str:
    return f"Let karpweb read {kinds}, or include them in the dump."
