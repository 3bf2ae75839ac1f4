"""Whether a workload has recovered from an eviction."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from karpweb.core.model.objects import Pod


class PreEvictionState(Struct, frozen=True, kw_only=True):
    """A workload just before one of its pods was evicted. It is stored by these field names."""

    pod_uid: str
    was_ready: bool
    # Nothing brings a bare pod back, and a Job may or may not start another.
    expects_replacement: bool
    known_uids: frozenset[str]
    live: int
    ready: int
    # The name that the replacement will have, as in a StatefulSet. Otherwise empty.
    replacement_name: str = ""


class Stage(Enum):
    # The replacement does not exist yet, or has no node yet.
    UNPLACED = auto()
    UNSCHEDULABLE = auto()
    STARTING = auto()
    RECOVERED = auto()


class Recovery(NamedTuple):
    stage: Stage
    replacement: Pod | None = None


def live_pods(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.deleted_at is None and not pod.is_finished]


def ready_count(pods: Sequence[Pod]) -> int:
    return sum(pod.ready for pod in live_pods(pods))


def state_before(pod: Pod, workload_pods: Sequence[Pod]) -> PreEvictionState:
    return PreEvictionState(
        pod_uid=pod.uid,
        was_ready=pod.ready,
        expects_replacement=pod.owner is not None and pod.owner.kind != "Job",
        known_uids=frozenset(each.uid for each in workload_pods) | {pod.uid},
        live=len(live_pods(workload_pods)),
        ready=ready_count(workload_pods),
        replacement_name=pod.name if pod.in_stateful_set else "",
    )


def recovery_from(before: PreEvictionState, pods: Sequence[Pod], replicas: int | None) -> Recovery:
    """`pods` are the workload's, and `replicas` how many it wants now, if it says.

    One pod was evicted, so only the new pod that has come furthest counts as its replacement.
    Any others are from a scale-up, and may wait for Karpenter as usual.
    """
    old = next((pod for pod in pods if pod.uid == before.pod_uid), None)
    live = [pod for pod in live_pods(pods) if pod is not old]
    new = [pod for pod in live if pod.uid not in before.known_uids]
    new = [pod for pod in new if before.replacement_name in ("", pod.name)]
    replacement = min(new, key=_furthest_first, default=None)
    if replacement is not None and not replacement.node_name:
        is_refused = replacement.unschedulable_since is not None
        is_final = is_refused and not (old and _may_be_in_the_way(old))
        return Recovery(Stage.UNSCHEDULABLE if is_final else Stage.UNPLACED, replacement)
    if not before.expects_replacement:
        return Recovery(Stage.STARTING if old else Stage.RECOVERED, replacement)
    wanted = before.live if replicas is None else min(before.live, replicas)
    is_awaited = before.replacement_name and replacement is None and wanted == before.live
    if len(live) < wanted or is_awaited:
        return Recovery(Stage.UNPLACED, replacement)
    # A sibling that happens to turn Ready does not stand in for the replacement.
    starting = before.was_ready and replacement is not None and not replacement.ready
    if starting or ready_count(live) < min(before.ready, wanted):
        return Recovery(Stage.STARTING, replacement)
    return Recovery(Stage.RECOVERED, replacement)


def is_still_short(before: PreEvictionState, pods: Sequence[Pod], replicas: int | None) -> bool:
    """Long after an eviction: whether fewer pods are Ready than before it, and than are wanted."""
    wanted = len(live_pods(pods)) if replicas is None else replicas
    return before.expects_replacement and ready_count(pods) < min(before.ready, wanted)


def _furthest_first(pod: Pod) -> tuple[bool, bool, bool, float]:
    return not pod.ready, not pod.node_name, pod.unschedulable_since is not None, pod.created_at


def _may_be_in_the_way(terminating: Pod) -> bool:
    """A terminating pod still holds its volumes and repels others from its zone."""
    repels = any(not term.weight for term in terminating.spec.anti_affinity)
    return repels or bool(terminating.volume_claims)
