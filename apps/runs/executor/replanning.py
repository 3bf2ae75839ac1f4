"""Planning the rest of a run, among the nodes of its first plan."""

import msgspec
from msgspec.structs import replace

from apps.runs.executor import aftermath
from apps.runs.executor.situation import Situation, received_pods
from apps.runs.executor.turn import Turn
from apps.runs.models import Run, StepNode
from karpweb.core import plan as plans
from karpweb.core.clearance import Circumstances
from karpweb.core.decide import decide
from karpweb.core.gates.usage import requests_of
from karpweb.core.policy import Policy


def plan_again(turn: Turn, situation: Situation, extra_headroom: float) -> plans.Plan:
    run, snapshot = turn.run, situation.snapshot
    unplanned = plans.Blocker("not-in-run", "It is not part of this run.")
    remaining = remaining_nodes(turn)
    keep = dict.fromkeys(snapshot.nodes.keys() - remaining, unplanned)
    keep |= aftermath.hosts_of_short_workloads(turn, snapshot)
    for name in remaining:
        if arrivals := received_pods(run, snapshot, name):
            message = f"It received {arrivals[0].key} after the plan was made."
            keep[name] = plans.Blocker("received-pod", message, arrivals[0].key)
    most = turn.policy.max_evictions_per_run
    policy = replace(
        _without_timers(turn.policy) if run.steps.exists() else turn.policy,
        headroom_percent=min(turn.policy.headroom_percent + extra_headroom, 100),
        max_evictions_per_run=None if most is None else max(0, most - run.evictions.count()),
    )
    steps_left = msgspec.convert(run.upcoming_steps, list[plans.Step])
    return decide(
        snapshot,
        situation.catalog,
        {**situation.policies, run.nodepool: policy},
        replace(_less_moved_out(run, situation), triggered=run.cause == Run.Cause.TRIGGER),
        keep=keep,
        explain=False,
        following=() if extra_headroom else steps_left,
    )


def remaining_nodes(turn: Turn) -> set[str]:
    removed = {row.node for row in turn.nodes(StepNode.Action.REMOVE)}
    return set(turn.run.planned_nodes) - removed


def _without_timers(policy: Policy) -> Policy:
    """They were met when the run began, and its own launches and evictions restart them."""
    return replace(
        policy,
        empty_after_seconds=0,
        underutilized_after_seconds=0,
        delay_after_add_seconds=0,
        delay_after_pod_change_seconds=0,
        delay_after_delete_seconds=0,
    )


def _less_moved_out(run: Run, situation: Situation) -> Circumstances:
    """Pods that this run sent to other pools would pass for a peak that calls for spare room."""
    snapshot, given = situation.snapshot, situation.circumstances
    if given.activity is None or run.nodepool not in given.activity.pools:
        return given
    in_pool = {node.name for node in snapshot.nodes_in(run.nodepool)}
    names = run.evictions.values_list("replacement", flat=True)
    replacements = (snapshot.pods[name] for name in names if name in snapshot.pods)
    gone = requests_of(pod for pod in replacements if pod.node_name not in in_pool)
    pool = given.activity.pools[run.nodepool]
    peak = {name: amount - gone.get(name, 0) for name, amount in pool.peak_demand.items()}
    pools = {**given.activity.pools, run.nodepool: replace(pool, peak_demand=peak)}
    return replace(given, activity=replace(given.activity, pools=pools))
