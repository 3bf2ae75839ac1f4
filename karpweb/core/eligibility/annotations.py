"""Finds annotations of ours that are misspelt, unreadable or where they do nothing."""

from collections.abc import Iterator
from difflib import get_close_matches

from karpweb.core.eligibility.team_rules import described, read_rule
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import ClusterObject, Namespace, Node, NodeClaim, Pod, Workload
from karpweb.core.model.provisioning import CronJob
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed

MAX_WARNINGS = 20

_POD, _WORKLOAD, _NAMESPACE, _NODE = "a pod or pod template", "a workload", "a Namespace", "a Node"
_KUBE_SYSTEM = "the Namespace kube-system"
# Where each key that people write takes effect.
_PLACES = {
    keys.KEEP: (_NAMESPACE, _WORKLOAD, _POD, _NODE),
    keys.PAUSED_UNTIL: (_NAMESPACE, _WORKLOAD, _POD),
    keys.WINDOWS: (_NAMESPACE, _WORKLOAD, _POD),
    keys.PAUSED: (_KUBE_SYSTEM,),
    keys.SCHEDULERS: (_KUBE_SYSTEM,),
    keys.EVICTION_COST: (_POD, _NODE),
    keys.MIN_POD_AGE: (_POD,),
    keys.SPOT_PERCENTAGE: (_POD,),
    keys.ON_DEMAND_BASE: (_POD,),
    keys.SPOT_FALLBACK_AFTER: (_POD,),
}
_NAMES = {key.removeprefix(keys.PREFIX): key for key in _PLACES}


def annotation_warnings(snapshot: Snapshot) -> list[str]:
    """One sentence for each, up to MAX_WARNINGS. A workload's pods count as one."""
    found: dict[str, None] = {}
    for subject in snapshot.objects():
        # Kubernetes copies a Deployment's annotations to its ReplicaSets, and leaves them.
        is_copy = isinstance(subject, Workload) and subject.kind == "ReplicaSet" and subject.owner
        is_pod = isinstance(subject, Pod)
        if is_copy or (is_pod and not subject.annotations and keys.KEEP not in subject.labels):
            continue
        for fault in _faults(subject):
            owner = snapshot.workload_of(subject) if isinstance(subject, Pod) else None
            who = f"The pods of {described(owner)}" if owner else described(subject)
            found[f"{who}: {fault}"] = None
    more = len(found) - MAX_WARNINGS
    return [*sorted(found)[:MAX_WARNINGS], *[f"{more} more annotations are wrong."] * (more > 0)]


def _faults(subject: ClusterObject) -> Iterator[str]:
    for key, text in subject.annotations.items():
        if not key.startswith("karpweb") or key in keys.WRITTEN_BY_US:
            continue
        if key not in _PLACES:
            close = get_close_matches(key.rpartition("/")[2].lower(), _NAMES, n=1)
            yield f"{key} is unknown and does nothing" + (
                f"; did you mean {_NAMES[close[0]]}?" if close else "."
            )
        elif key in keys.TEAM_RULES and _is_daemon(subject):
            yield f"{key} does nothing here, since it does not reach a DaemonSet's pods."
        elif not set(_PLACES[key]).intersection(_places_of(subject)):
            yield f"{key} does nothing here. It belongs on {' or '.join(_PLACES[key])}."
        elif key in keys.TEAM_RULES and not isinstance(subject, Node | NodeClaim):
            try:
                read_rule(key, text)
            except InputError as error:
                yield f"{error}. Its pods are kept until that is corrected."
    labels = [key for key in keys.TEAM_RULES if key in subject.labels]
    if labels and not isinstance(subject, Node | NodeClaim):
        yield f"{listed(labels)} does nothing as a label. Write it as an annotation."


def _places_of(subject: ClusterObject) -> tuple[str, ...]:
    match subject:
        case Pod():
            return (_POD,)
        case Workload() | CronJob():
            return (_WORKLOAD,)
        case Namespace():
            return (_NAMESPACE, _KUBE_SYSTEM) if subject.name == "kube-system" else (_NAMESPACE,)
    # A NodeClaim has its Node's annotations first.
    return (_NODE,) if isinstance(subject, Node | NodeClaim) else ()


def _is_daemon(subject: ClusterObject) -> bool:
    if isinstance(subject, Pod):
        return subject.is_node_bound
    return isinstance(subject, Workload) and subject.kind == "DaemonSet"
