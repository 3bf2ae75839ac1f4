"""Moving a lone replica without an outage: a second pod is Ready before the first goes."""

from apps.runs.executor.turn import Turn, cancellation, failure
from karpweb.core import keys
from karpweb.core.drain.recovery import live_pods, ready_count
from karpweb.core.objects import Workload
from karpweb.core.snapshot import Snapshot


def start(turn: Turn, key: str) -> None:
    workload = turn.gateway.get_workload(key)
    if workload is None or workload.replicas != 1:
        return
    turn.check_stop()
    turn.save(surged=sorted({*turn.run.surged, key}))
    turn.gateway.scale(workload, 2, {keys.SURGED: turn.run_id})
    with turn.recording():
        turn.log("surged", f"Scaled {key} to two replicas for the move.", key)
        turn.audit("workload.surge", key)


def has_second_pod(turn: Turn, view: Snapshot, key: str) -> bool:
    """Whether the second pod is Ready. `view` must hold the workload afresh."""
    workload = view.workloads.get(key)
    if workload is None or not _is_ours(turn, workload):
        if turn.run.events.filter(kind="surged", object=key).exists():
            raise cancellation("surge-undone", f"Something else wrote over the surge of {key}.")
        # The scaling never happened, so the next turn decides anew.
        _forget(turn, key)
        return False
    if workload.replicas != 2:
        raise cancellation("surge-undone", f"Something else changed the replicas of {key}.")
    for pod in live_pods(view.pods_of(key)):
        if pod.unschedulable_since is not None:
            raise failure("unschedulable", f"The scheduler found no room for {pod.key}.")
    return ready_count(view.pods_of(key)) >= 2


def undo(turn: Turn, key: str) -> None:
    workload = turn.gateway.get_workload(key)
    if workload is not None and _is_ours(turn, workload):
        turn.save()
        # Any other number is somebody's decision, made since.
        replicas = 1 if workload.replicas == 2 else workload.replicas
        turn.gateway.scale(workload, replicas, {keys.SURGED: None})
        with turn.recording():
            turn.log("unsurged", f"Scaled {key} back to {replicas}.", key)
    _forget(turn, key)


def _is_ours(turn: Turn, workload: Workload) -> bool:
    return workload.annotations.get(keys.SURGED) == turn.run_id


def _forget(turn: Turn, key: str) -> None:
    turn.save(surged=[each for each in turn.run.surged if each != key])
