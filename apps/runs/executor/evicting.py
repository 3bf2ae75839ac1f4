"""Evicting one pod, and following its workload until that is whole again."""

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apps.runs.executor.turn import Turn
from apps.runs.models import Eviction
from karpweb.core.drain.recovery import Departure, Recovery, Stage, departure_of, recovery_from
from karpweb.core.errors import ClusterForbidden, ClusterRejected
from karpweb.core.gateway import EvictionResult
from karpweb.core.objects import Node, Pod
from karpweb.core.snapshot import WORKLOAD_KINDS, Snapshot

# An eviction call that timed out may still take effect for about this long.
IN_DOUBT_SECONDS = 10.0


def open_evictions(turn: Turn) -> QuerySet[Eviction]:
    return turn.run.evictions.exclude(state=Eviction.State.SETTLED)


def busy_workloads(turn: Turn) -> set[str]:
    """Those that a run of any pool has taken a pod from, and that are not whole yet."""
    rows = Eviction.objects.filter(run__cluster=turn.cluster, run__holds_pool=True)
    return set(rows.exclude(state=Eviction.State.SETTLED).values_list("workload", flat=True))


def evict(turn: Turn, pod: Pod, view: Snapshot) -> bool:
    """`view` must hold the pod's workload afresh. False if the pod has to wait."""
    workload = view.workload_key(pod)
    with turn.last_check():
        if workload in busy_workloads(turn):
            return False
        row = Eviction.objects.create(
            run=turn.run,
            step=turn.step,
            pod=pod.key,
            pod_uid=pod.uid,
            workload=workload,
            node=pod.node_name,
            policy_revision=turn.policy_revision,
            departure=msgspec.to_builtins(departure_of(pod, view.pods_of(workload))),
        )
    was_sent = False
    try:
        # A second transaction, so that the intent outlives a crash during the call.
        with turn.last_check():
            was_sent = True
            result = turn.gateway.evict(pod)
    except BaseException as error:
        if not was_sent or isinstance(error, ClusterRejected | ClusterForbidden):
            row.delete()
        raise
    if result != EvictionResult.EVICTED:
        row.delete()
        return False
    _confirm(turn, row)
    return True


def is_unchanged(turn: Turn, pod: Pod, view: Snapshot) -> bool:
    """Whether the pod's node and its pods are still as they were when the gates passed them."""
    name = pod.node_name
    node, pods = turn.gateway.get_node(name), turn.gateway.list_pods(node_name=name)
    if node is None or _marks(node) != _marks(view.nodes[name]):
        return False
    checked = {each.uid: each for each in view.pods_on(name)}
    live = [each for each in pods if each.deleted_at is None and not each.is_finished]
    return any(each.uid == pod.uid for each in live) and all(
        each.uid in checked and _traits(each) == _traits(checked[each.uid]) for each in live
    )


def follow(turn: Turn, row: Eviction, view: Snapshot) -> Recovery:
    """Record how far the workload has come. `view` must hold it afresh."""
    pods = view.pods_of(row.workload)
    if row.state == Eviction.State.INTENDED:
        if not any(pod.uid == row.pod_uid and pod.deleted_at is None for pod in pods):
            _confirm(turn, row)
        else:
            if turn.seconds_since(row.at) > IN_DOUBT_SECONDS:
                turn.save()
                row.delete()
            return Recovery(Stage.UNPLACED)
    departure = msgspec.convert(row.departure, Departure)
    recovery = recovery_from(departure, pods, _replicas_wanted(view, row.workload))
    new = recovery.replacement
    placed = new is not None and new.node_name not in ("", row.landed_on)
    if placed or recovery.stage == Stage.WHOLE:
        # A replacement that dies and starts again elsewhere must not put off the timeout.
        is_progress = recovery.stage == Stage.WHOLE or not row.landed_on
        if new is not None:
            row.replacement, row.landed_on = new.key, new.node_name
        with turn.recording(is_progress=is_progress):
            if recovery.stage == Stage.WHOLE:
                row.state, row.settled_at = Eviction.State.SETTLED, timezone.now()
                row.departure = None
                outcome = f"{row.replacement} on {row.landed_on} replaces" if new else "Done with"
                turn.log("replaced", f"{outcome} {row.pod}.", row.pod)
            row.save()
    return recovery


def _confirm(turn: Turn, row: Eviction) -> None:
    with turn.recording():
        row.state = Eviction.State.EVICTED
        row.save()
        turn.log("evicted", f"Evicted {row.pod} from {row.node}.", row.pod)
        turn.audit("pod.evict", row.pod, node=row.node, workload=row.workload)


def _replicas_wanted(view: Snapshot, key: str) -> int | None:
    kind = key.split("/")[1]
    if key in view.workloads:
        return view.workloads[key].replicas
    was_deleted = kind in WORKLOAD_KINDS and kind not in view.unreadable
    return 0 if was_deleted else None


def _marks(node: Node) -> object:
    return node.uid, node.labels, node.annotations, node.taints, node.deleted_at, node.unschedulable


def _traits(pod: Pod) -> object:
    return pod.labels, pod.annotations, pod.owner, pod.ready
