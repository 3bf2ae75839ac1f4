"""Eligibility rules that look at one node."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.pools import PoolView
from karpweb.core.eligibility.protection import protections
from karpweb.core.eligibility.usage import fullest, requests_of
from karpweb.core.eligibility.waiting import clears_at, wait
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.policy import DAY, HOUR, budgets

# Bounded, since a rotation may be stuck for a cause that only the planner sees.
ROTATION_TARGET_SECONDS = HOUR


class NodeView(NamedTuple):
    node: Node
    pool: PoolView
    # The pods that a drain would evict.
    movable: list[Pod]


def rotation_targets(pool: PoolView) -> Iterator[Blocker]:
    """Keeps the new nodes of a rotation under way, whose pods would otherwise move twice."""
    message = "The node is new, and the pool's rotation is still filling it."
    for node in pool.snapshot.nodes_in(pool.name):
        until = node.created_at + ROTATION_TARGET_SECONDS
        if pool.now < until and node.name not in pool.due and pool.snapshot.movable_on(node.name):
            yield Blocker(codes.ROTATION_TARGET, message, node.name, clears_at(until))


def unmanaged(node: Node) -> Blocker:
    message = f"Karpenter does not manage this node: it has no {keys.NODEPOOL} label."
    return Blocker(codes.UNMANAGED, message, node.name)


def healthy(view: NodeView) -> Iterator[Blocker]:
    node, name, snapshot = view.node, view.node.name, view.pool.snapshot
    if budgets.is_leaving(node, snapshot):
        yield Blocker(codes.LEAVING, "The node is already being removed.", name)
    elif budgets.awaits_drift(node, snapshot, view.pool.now) and name not in view.pool.due:
        yield Blocker(codes.DRIFTED, "The node has drifted, so Karpenter will replace it.", name)
    if not node.is_initialized:
        yield Blocker(codes.UNINITIALIZED, "Karpenter has not yet initialized the node.", name)
    elif not node.ready:
        yield Blocker(
            codes.NOT_READY, "The node is not Ready.", name, remedy="Repair or delete it."
        )
    if node.unschedulable:
        message = "Someone has cordoned the node."
        yield Blocker(codes.CORDONED, message, name, remedy=f"Run `kubectl uncordon {name}`.")


def protected(view: NodeView) -> Iterator[Blocker]:
    return protections(view.node, view.pool.pool)


def nominated(view: NodeView) -> Iterator[Blocker]:
    for pod in view.pool.snapshot.pods_on(""):
        if pod.nominated_node == view.node.name and pod.deleted_at is None:
            yield Blocker(codes.NOMINATED, f"Pod {pod.key} is waiting to run here.", pod.key)


def budget(view: NodeView) -> Iterator[Blocker]:
    by_reason = view.pool.budget_blockers
    blocker = by_reason[budgets.UNDERUTILIZED if view.movable else budgets.EMPTY]
    if blocker and not (by_reason[budgets.UNDERUTILIZED] and by_reason[budgets.EMPTY]):
        yield blocker


def drift_budget(view: NodeView) -> Iterator[Blocker]:
    if blocker := view.pool.budget_blockers[budgets.DRIFTED]:
        yield blocker


def node_age(view: NodeView) -> Iterator[Blocker]:
    node, seconds = view.node, view.pool.policy.min_node_age_seconds
    what = "The node was created at"
    yield from wait(
        codes.MIN_NODE_AGE, what, node.name, "minNodeAge", node.created_at, seconds, view.pool.now
    )


def utilization(view: NodeView) -> Iterator[Blocker]:
    node, threshold = view.node, view.pool.policy.utilization_threshold_percent
    if threshold is None or not view.movable:
        return
    percent, resource = fullest(node, requests_of(view.pool.snapshot.pods_on(node.name)))
    if percent >= threshold:
        message = (
            f"Pods request {percent:.0f}% of the node's {resource}, "
            f"and utilizationThreshold is {threshold:g}%."
        )
        yield Blocker(codes.UTILIZATION, message, node.name, remedy="Raise utilizationThreshold.")


def idle_timer(view: NodeView) -> Iterator[Blocker]:
    activity, policy, now = view.pool.plan_inputs.activity, view.pool.policy, view.pool.now
    if activity is None or not view.pool.plan_inputs.waits:
        return
    name = view.node.name
    if not view.movable:
        since, seconds = activity.empty_since.get(name, now), policy.empty_after_seconds
        what = "The node has been empty since"
        yield from wait(codes.EMPTY_AFTER, what, name, "emptyAfter", since, seconds, now)
    elif name in activity.underutilized_since:
        since, seconds = activity.underutilized_since[name], policy.underutilized_after_seconds
        what, setting = "The node has been removable since", "underutilizedAfter"
        yield from wait(codes.UNDERUTILIZED_AFTER, what, name, setting, since, seconds, now)
    elif policy.underutilized_after_seconds > 0:
        message = "No cheaper place is known for all of its pods, so its timer is not running."
        remedy = "Trigger a run, which searches further and skips the timers."
        yield Blocker(codes.NOT_UNDERUTILIZED, message, name, remedy=remedy)


def daily_limit(view: NodeView) -> Iterator[Blocker]:
    limit = view.pool.policy.max_evictions_per_workload_per_day
    if limit is None or view.pool.plan_inputs.activity is None:
        return
    for key, needed in Counter(map(view.pool.snapshot.workload_key, view.movable)).items():
        past = evictions_today(view.pool.plan_inputs, key)
        excess = len(past) + needed - limit
        if excess > 0:
            message = (
                f"{key} has had {len(past)} evictions in 24 hours, this node would add {needed}, "
                f"and maxEvictionsPerWorkloadPerDay is {limit}."
            )
            until = clears_at(past[excess - 1] + DAY) if excess <= len(past) else None
            remedy = "Raise maxEvictionsPerWorkloadPerDay."
            yield Blocker(codes.DAILY_LIMIT, message, object_name(key), until, remedy)


NODE_RULES: tuple[Callable[[NodeView], Iterator[Blocker]], ...] = (
    healthy,
    protected,
    nominated,
    budget,
    node_age,
    idle_timer,
    utilization,
    daily_limit,
)
# A node that must be replaced need not be idle.
DUE_NODE_RULES = (healthy, protected, nominated, drift_budget, node_age, daily_limit)


def evictions_today(plan_inputs: PlanInputs, workload_key: str) -> list[float]:
    activity = plan_inputs.activity
    times = activity.evictions.get(workload_key, ()) if activity else ()
    return sorted(moment for moment in times if moment > plan_inputs.now - DAY)


def object_name(workload_key: str) -> str:
    namespace, _, name = workload_key.split("/", 2)
    return f"{namespace}/{name}"
