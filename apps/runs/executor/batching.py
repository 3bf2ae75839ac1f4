"""Which pods a turn evicts: largest first, one a workload, and only while all will find room."""

from apps.runs.executor import aftermath, evicting, surge
from apps.runs.executor.drain_state import NO_ROOM, Drain, Waiting
from apps.runs.executor.situation import with_fresh_workloads
from apps.runs.executor.turn import cancellation
from apps.runs.models import StepNode
from karpweb.core import gates, share_repair
from karpweb.core.drain.rehearsal import Rehearsal
from karpweb.core.gates.pods import PodContext, blockers_in
from karpweb.core.objects import Pod
from karpweb.core.policy import SingleReplica

MAX_BATCH = 10


def evict_some(drain: Drain) -> None:
    turn, view = drain.turn, drain.view
    for pod in drain.pods:
        if (key := view.workload_key(pod)) in drain.run.surged:
            if not surge.has_second_pod(turn, view, key):
                raise Waiting(f"Waiting for the second pod of {key} to be Ready.")
            _evict(drain, pod)
            return
    busy, context = evicting.busy_workloads(turn), drain.pod_context(view)
    free = [pod for pod in drain.pods if view.workload_key(pod) not in busy]
    # Half a drain helps nobody, so a pod that is held for no act of ours holds them all.
    for pod in free:
        _wait_if_blocked(context, pod)
    for pod in _next_batch(drain, free)[:MAX_BATCH] if free else ():
        if not _evict(drain, pod):
            return


def _next_batch(drain: Drain, free: list[Pod]) -> list[Pod]:
    if drain.is_share_repair:
        return [_checked_for_repair(drain, free[0])]
    draining = {row.node for row in drain.rows_in(StepNode.State.DRAINING)}
    rehearsal = Rehearsal(drain.view, drain.run.upcoming_nodes)
    order, stranded = rehearsal.find_order(drain.pods, draining)
    if stranded:
        raise Waiting(f"The scheduler would probably find no room for {stranded.key}.", NO_ROOM)
    allowed = {pod.key for pod in free if pod.node_name in draining}
    firsts = {drain.view.workload_key(pod): pod.key for pod in order[::-1] if pod.key in allowed}
    return rehearsal.next_batch(order, set(firsts.values()))


def _checked_for_repair(drain: Drain, pod: Pod) -> Pod:
    side = share_repair.side_wanted(pod, drain.view)
    if side is None:
        raise cancellation("share-met", f"{pod.key} no longer needs to move for its spot share.")
    if not share_repair.has_room(pod, side, drain.view):
        raise Waiting(f"The scheduler would probably find no room for {pod.key}.", NO_ROOM)
    return pod


def _evict(drain: Drain, pod: Pod) -> bool:
    turn, key = drain.turn, drain.view.workload_key(pod)
    view = with_fresh_workloads(turn, drain.view, [key])
    _wait_if_blocked(drain.pod_context(view), pod)
    if blocker := aftermath.short_workloads(turn, view, only=key).get(key):
        raise Waiting(f"Waiting to evict {pod.key}: {blocker.message}", blocker.code)
    if turn.policy.single_replica == SingleReplica.SURGE and gates.lone_replica(pod, view):
        surge.start(turn, key)
        return False
    if not evicting.is_unchanged(turn, pod, drain.view) or not evicting.evict(turn, pod, view):
        return False
    if key in drain.run.surged:
        surge.undo(turn, key)
    return True


def _wait_if_blocked(context: PodContext, pod: Pod) -> None:
    if blockers := blockers_in(context, pod):
        raise Waiting(f"Waiting to evict {pod.key}: {blockers[0].message}", blockers[0].code)
