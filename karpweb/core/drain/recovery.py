"""Whether a workload has recovered from an eviction."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from karpweb.core.objects import Pod


class Departure(Struct, frozen=True, kw_only=True):
    """A workload just before one of its pods was evicted."""

    pod_uid: str
    was_ready: bool
    # Nothing brings a bare pod back, and a Job may or may not start another.
    expects_replacement: bool
    known_uids: frozenset[str]
    live: int
    ready: int


class Stage(Enum):
    # The replacement does not exist yet, or has no node yet.
    UNPLACED = auto()
    UNSCHEDULABLE = auto()
    STARTING = auto()
    WHOLE = auto()


class Recovery(NamedTuple):
    stage: Stage
    replacement: Pod | None = None


def live_pods(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.deleted_at is None and not pod.is_finished]


def ready_count(pods: Sequence[Pod]) -> int:
    return sum(pod.ready for pod in live_pods(pods))


def departure_of(pod: Pod, workload_pods: Sequence[Pod]) -> Departure:
    return Departure(
        pod_uid=pod.uid,
        was_ready=pod.ready,
        expects_replacement=pod.owner is not None and pod.owner.kind != "Job",
        known_uids=frozenset(each.uid for each in workload_pods) | {pod.uid},
        live=len(live_pods(workload_pods)),
        ready=ready_count(workload_pods),
    )


def recovery_from(departure: Departure, pods: Sequence[Pod], replicas: int | None) -> Recovery:
    """`pods` are the workload's, and `replicas` how many it wants now, if it says."""
    old = next((pod for pod in pods if pod.uid == departure.pod_uid), None)
    live = [pod for pod in live_pods(pods) if pod is not old]
    newcomers = [pod for pod in live if pod.uid not in departure.known_uids]
    if unbound := [pod for pod in newcomers if not pod.node_name]:
        refused = [pod for pod in unbound if pod.unschedulable_since is not None]
        if refused and not (old and _may_be_in_the_way(old)):
            return Recovery(Stage.UNSCHEDULABLE, refused[0])
        return Recovery(Stage.UNPLACED, unbound[0])
    replacement = min(newcomers, key=lambda pod: (not pod.ready, pod.created_at), default=None)
    if not departure.expects_replacement:
        return Recovery(Stage.STARTING if old else Stage.WHOLE, replacement)
    wanted = departure.live if replicas is None else min(departure.live, replicas)
    if len(live) < wanted:
        return Recovery(Stage.UNPLACED, replacement)
    # A sibling that happens to turn Ready does not stand in for the replacement.
    starting = departure.was_ready and replacement is not None and not replacement.ready
    if starting or ready_count(live) < min(departure.ready, wanted):
        return Recovery(Stage.STARTING, replacement)
    return Recovery(Stage.WHOLE, replacement)


def is_still_short(departure: Departure, pods: Sequence[Pod], replicas: int | None) -> bool:
    """Long after an eviction: whether fewer pods are Ready than before it, and than are wanted."""
    wanted = len(live_pods(pods)) if replicas is None else replicas
    return departure.expects_replacement and ready_count(pods) < min(departure.ready, wanted)


def _may_be_in_the_way(terminating: Pod) -> bool:
    """A terminating pod still holds its volumes and repels others from its zone."""
    repels = any(not term.weight for term in terminating.spec.anti_affinity)
    return repels or bool(terminating.volume_claims)
