"""The runs of the demo's past week, as the executor would have recorded them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.runs.executor.steps import counted
from apps.runs.models import Eviction, Run, Step, StepNode
from apps.runs.services import SCHEDULER
from karpweb.simulation import runs as simulated
from karpweb.simulation.world import Host

_ENDINGS = {
    simulated.Outcome.SUCCEEDED: (Run.Status.SUCCEEDED, "done", ""),
    simulated.Outcome.CANCELLED: (Run.Status.CANCELLED, "no-room", " The rest no longer fitted."),
    simulated.Outcome.FAILED: (Run.Status.FAILED, "unschedulable", " A pod found no room."),
}


def save_runs(cluster: Cluster, past: Iterable[simulated.Run]) -> None:
    runs, steps, nodes, evictions = list[Run](), list[Step](), list[StepNode](), list[Eviction]()
    for each in past:
        if each.steps_done:
            runs.append(_run(cluster, each))
        for number, done in enumerate(each.steps_done, 1):
            steps.append(_step(runs[-1], number, done))
            nodes += _nodes(steps[-1], each, done)
            evictions += _evictions(steps[-1], each, done)
    Run.objects.bulk_create(runs)
    Step.objects.bulk_create(steps)
    StepNode.objects.bulk_create(nodes)
    Eviction.objects.bulk_create(evictions)


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _run(cluster: Cluster, run: simulated.Run) -> Run:
    removed = [host for step in run.steps_done for host in step.removed]
    launched = [host for host in run.launched if host not in run.abandoned]
    status, code, why = _ENDINGS[run.outcome]
    return Run(
        id=run.id,
        cluster=cluster,
        nodepool=run.nodepool,
        cause=Run.Cause.SCHEDULE,
        requested_by=SCHEDULER,
        policy_revision=1,
        status=status,
        phase=Run.Phase.ENDED,
        code=code,
        message=f"Removed {counted(len(removed), 'node')} and evicted "
        f"{counted(len(run.evictions), 'pod')}.{why}",
        plan=msgspec.to_builtins(replace(run.plan, nodes=())),
        planned_nodes={host.name: _described(host) for host in run.planned_hosts},
        planned_savings_per_hour=run.plan.savings_per_hour,
        realised_savings_per_hour=simulated.price_of(removed) - simulated.price_of(launched),
        created_at=_moment(run.started_at),
        started_at=_moment(run.started_at),
        finished_at=_moment(run.ended_at),
    )


def _described(host: Host) -> dict[str, object]:
    node = host.node
    place = {"instance_type": node.instance_type, "capacity_type": node.capacity_type}
    return {**place, "zone": node.zone, "usd_per_hour": host.price, "pod_uids": []}


def _step(run: Run, number: int, done: simulated.StepDone) -> Step:
    return Step(
        run=run,
        number=number,
        status=Step.Status.DONE if done.is_whole else Step.Status.STOPPED,
        spec=msgspec.to_builtins(done.planned),
        started_at=_moment(done.started_at),
        finished_at=_moment(done.ended_at),
    )


def _nodes(step: Step, run: simulated.Run, done: simulated.StepDone) -> Iterator[StepNode]:
    for host in (*done.launched, *done.removed):
        is_new = host in done.launched
        stays = is_new and host not in run.abandoned
        yield StepNode(
            step=step,
            action=StepNode.Action.LAUNCH if is_new else StepNode.Action.REMOVE,
            state=StepNode.State.READY if stays else StepNode.State.DELETED,
            planned_name=done.launched.get(host, host.name),
            node=host.name,
            claim=host.claim.name if host.claim else "",
            instance_type=host.node.instance_type,
            capacity_type=host.node.capacity_type,
            zone=host.node.zone,
            usd_per_hour=host.price,
            changed_at=_moment(done.ended_at),
        )


def _evictions(step: Step, run: simulated.Run, done: simulated.StepDone) -> Iterator[Eviction]:
    for at, member in run.evictions:
        if member.pod.node_name in done.planned.remove and member.group and member.successor:
            yield Eviction(
                run=step.run,
                step=step,
                state=Eviction.State.SETTLED,
                pod=member.pod.key,
                pod_uid=member.pod.uid,
                workload=member.group.workload_key,
                node=member.pod.node_name,
                policy_revision=1,
                at=_moment(at),
                replacement=member.successor.pod.key,
                landed_on=member.successor.pod.node_name,
                settled_at=_moment(done.ended_at),
            )
