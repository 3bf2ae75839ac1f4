"""Evicting pods, one of a workload at a time, and following each workload until it recovers."""

from collections import defaultdict

from karpweb.core import eligibility
from karpweb.core.disruption import surge
from karpweb.core.disruption.actions import WITHOUT_EFFECT, Actions, Evict, RecordEvent
from karpweb.core.disruption.drain import Drain, Waiting
from karpweb.core.disruption.methods.base import Method, unrecovered_workloads
from karpweb.core.disruption.recovery import Recovery, Stage, recovery_from, state_before
from karpweb.core.disruption.state import EvictionRecord, EvictionState, RunState
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility.pods import PodContext, blockers_in
from karpweb.core.model.gateway import IN_DOUBT_SECONDS, EvictionResult
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.plan import Reason
from karpweb.core.model.snapshot import WORKLOAD_KINDS, Snapshot
from karpweb.core.policy import SingleReplica

MAX_BATCH = 10
# For the Event that the pod's team sees.
_WHY = defaultdict(
    lambda: "to give back the underutilized node {node}",
    {
        Reason.DRIFTED: "because its node {node} has drifted from its NodePool or image",
        Reason.EXPIRING: "because its node {node} will soon expire",
        Reason.SPOT_SHARE: "to bring its workload back to its spot share",
    },
)


def evict_some(drain: Drain, method: Method, pods: list[Pod]) -> Actions[None]:
    """Evicts those of `pods` that may go now. A surge under way is finished first."""
    run, snapshot = drain.run, drain.snapshot
    for pod in pods if run.surged else ():
        if (key := snapshot.workload_key(pod)) in run.surged:
            if not surge.has_second_pod(run, snapshot, key):
                raise Waiting(f"Waiting for the second pod of {key} to be Ready.")
            yield from _evict_if_unchanged(drain, pod)
            return
    busy = {each.workload for each in run.open_evictions} | drain.view.busy_workloads()
    if not (free := [pod for pod in pods if snapshot.workload_key(pod) not in busy]):
        return
    # Half a drain helps nobody, so a pod that is blocked for no act of ours blocks them all.
    context = drain.pod_context(snapshot)
    for pod in free:
        _wait_if_blocked(context, pod)
    batch = method.next_batch(drain, pods, free)[:MAX_BATCH]
    yield from method.prepare_for_batch(drain)
    for pod in batch:
        if not (yield from _evict_if_unchanged(drain, pod)):
            return


def follow(
    run: RunState, view: ClusterView, eviction: EvictionRecord, snapshot: Snapshot
) -> Recovery:
    """Records how far the workload has recovered. `snapshot` must hold it afresh."""
    pods = snapshot.pods_of(eviction.workload)
    if eviction.state == EvictionState.INTENDED:
        if any(pod.uid == eviction.pod_uid and pod.deleted_at is None for pod in pods):
            if view.now - eviction.at > IN_DOUBT_SECONDS:
                run.evictions.remove(eviction)
            return Recovery(Stage.UNPLACED)
        _confirm(run, view, eviction)
    assert eviction.before is not None
    recovery = recovery_from(eviction.before, pods, _replicas_wanted(snapshot, eviction.workload))
    if (new := recovery.replacement) is not None and new.node_name:
        # A replacement that dies and starts again elsewhere must not put off the timeout.
        if not eviction.landed_on:
            run.progressed_at = view.now
        eviction.replacement, eviction.landed_on = new.key, new.node_name
    if recovery.stage == Stage.RECOVERED:
        eviction.state, eviction.before = EvictionState.SETTLED, None
        eviction.settled_at = run.progressed_at = view.now
        outcome = f"{new.key} on {new.node_name} replaces" if new else "Done with"
        run.log("replaced", f"{outcome} {eviction.pod}.", eviction.pod)
    return recovery


def _evict_if_unchanged(drain: Drain, pod: Pod) -> Actions[bool]:
    """Reads the pod's node, workload and Namespace again, and evicts it. False if it must wait."""
    run, view, key = drain.run, drain.view, drain.snapshot.workload_key(pod)
    fresh = view.refreshed(drain.snapshot, nodes=[pod.node_name], workloads=[key])
    fresh = view.with_namespace(fresh, pod.namespace)
    _wait_if_blocked(drain.pod_context(fresh), pod)
    if blocker := unrecovered_workloads(run, view, fresh, only=key).get(key):
        raise Waiting(f"Waiting to evict {pod.key}: {blocker.message}", blocker.code)
    if view.policy.single_replica == SingleReplica.SURGE and eligibility.lone_replica(pod, fresh):
        yield from surge.start(run, view, key)
        return False
    if not _is_unchanged(pod, drain.snapshot, fresh) or not (yield from _evict(drain, pod, fresh)):
        return False
    if key in run.surged:
        yield from surge.undo(run, view, key)
    return True


def _evict(drain: Drain, pod: Pod, snapshot: Snapshot) -> Actions[bool]:
    run, view, workload = drain.run, drain.view, snapshot.workload_key(pod)
    eviction = EvictionRecord(
        step_number=drain.step.number,
        pod=pod.key,
        pod_uid=pod.uid,
        workload=workload,
        node=pod.node_name,
        policy_revision=view.policy_revision,
        at=view.now,
        was_ready=pod.ready,
        before=state_before(pod, snapshot.pods_of(workload)),
    )
    # After any other error it stays on record, since the pod may have been evicted.
    run.evictions.append(eviction)
    try:
        result = yield Evict(pod, workload)
    except WITHOUT_EFFECT:
        run.evictions.pop()
        raise
    if result != EvictionResult.EVICTED:
        run.evictions.pop()
        return False
    _confirm(run, view, eviction)
    why = _WHY[Reason(drain.step.planned.reason)].format(node=pod.node_name)
    yield RecordEvent(pod, "Evicted", f"karpweb run {run.id} evicted this pod, {why}.")
    return True


def _confirm(run: RunState, view: ClusterView, eviction: EvictionRecord) -> None:
    eviction.state, run.progressed_at = EvictionState.EVICTED, view.now
    run.log("evicted", f"Evicted {eviction.pod} from {eviction.node}.", eviction.pod)
    run.audit("pod.evict", eviction.pod, node=eviction.node, workload=eviction.workload)


def _wait_if_blocked(context: PodContext, pod: Pod) -> None:
    if blockers := blockers_in(context, pod):
        raise Waiting(f"Waiting to evict {pod.key}: {blockers[0].message}", blockers[0].code)


def _is_unchanged(pod: Pod, checked: Snapshot, fresh: Snapshot) -> bool:
    """Whether the pod's node and its pods are still as they were when the rules passed them."""
    name = pod.node_name
    if name not in fresh.nodes or _marks(fresh.nodes[name]) != _marks(checked.nodes[name]):
        return False
    before = {each.uid: each for each in checked.pods_on(name)}
    live = [each for each in fresh.pods_on(name) if each.deleted_at is None]
    return any(each.uid == pod.uid for each in live) and all(
        each.uid in before and _traits(each) == _traits(before[each.uid]) for each in live
    )


def _replicas_wanted(snapshot: Snapshot, key: str) -> int | None:
    if key in snapshot.workloads:
        return snapshot.workloads[key].replicas
    kind = key.split("/")[1]
    was_deleted = kind in WORKLOAD_KINDS and kind not in snapshot.unreadable
    return 0 if was_deleted else None


def _marks(node: Node) -> object:
    return node.uid, node.labels, node.annotations, node.taints, node.deleted_at, node.unschedulable


def _traits(pod: Pod) -> object:
    return pod.labels, pod.annotations, pod.owner, pod.ready
