"""Moving a single replica without an outage: a second pod is Ready before the first goes."""

from karpweb.core.disruption.actions import WITHOUT_EFFECT, Actions, Scale
from karpweb.core.disruption.marks import surging_run, undo_surge
from karpweb.core.disruption.recovery import live_pods, ready_count
from karpweb.core.disruption.state import RunState, cancellation, failure
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model.snapshot import Snapshot


def start(run: RunState, view: ClusterView, key: str) -> Actions[None]:
    workload = view.reader.get_workload(key)
    if workload is None or workload.replicas != 1:
        return
    run.surged = sorted({*run.surged, key})
    try:
        yield Scale(workload, 2, run.id)
    except WITHOUT_EFFECT:
        run.surged.remove(key)
        raise
    run.confirmed_surges.add(key)
    run.progressed_at = view.now
    run.log("surged", f"Scaled {key} to two replicas for the move.", key)
    run.audit("workload.surge", key)


def has_second_pod(run: RunState, snapshot: Snapshot, key: str) -> bool:
    """Whether the second pod is Ready. `snapshot` must hold the workload afresh."""
    workload = snapshot.workloads.get(key)
    if workload is None or surging_run(workload) != run.id:
        if key in run.confirmed_surges:
            raise cancellation("surge-undone", f"Something else wrote over the surge of {key}.")
        # The scaling has not happened, so the next reconcile decides anew.
        run.surged.remove(key)
        return False
    if workload.replicas != 2:
        raise cancellation("surge-undone", f"Something else changed the replicas of {key}.")
    for pod in live_pods(snapshot.pods_of(key)):
        if pod.unschedulable_since is not None:
            raise failure("unschedulable", f"The scheduler found no room for {pod.key}.")
    return ready_count(snapshot.pods_of(key)) >= 2


def undo(run: RunState, view: ClusterView, key: str) -> Actions[None]:
    workload = view.reader.get_workload(key)
    if workload is not None and surging_run(workload) == run.id:
        yield (scale := undo_surge(workload))
        note_undone(run, scale, view.now)
    run.surged.remove(key)


def note_undone(run: RunState, scale: Scale, now: float) -> None:
    key, run.progressed_at = scale.workload.key, now
    run.log("unsurged", f"Scaled {key} back to {scale.replicas}.", key)
