"""Builds a plan's inputs from what the observer saw and what our runs did."""

from collections import defaultdict
from datetime import UTC, datetime

from django.db.models import Count, QuerySet
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.policies.services import plan_inputs_of
from apps.runs.models import Eviction, PoolState, StepNode
from karpweb.core.disruption.state import REMOVED_STATES
from karpweb.core.eligibility.inputs import Activity, PlanInputs, PoolActivity
from karpweb.core.model.plan import Reason
from karpweb.core.policy import DAY, Policies, Policy
from karpweb.core.policy.windows import counting_since


def current_plan_inputs(cluster: Cluster, policies: Policies, now: float) -> PlanInputs:
    """The observer lags and can miss events, so our own records set a floor under its counts."""
    known = pool_plan_inputs(cluster, policies, now)
    activity = known.activity or Activity()
    evictions = dict(activity.evictions)
    if any(each.max_evictions_per_workload_per_day is not None for each in policies.values()):
        for workload, times in _evictions_since(cluster, now - DAY).items():
            seen = [time for time in evictions.get(workload, ()) if time > now - DAY]
            evictions[workload] = max(seen, times, key=len)
    return replace(known, activity=replace(activity, evictions=evictions))


def pool_plan_inputs(cluster: Cluster, policies: Policies, now: float) -> PlanInputs:
    """Inputs for the rules of whole pools. They lack our own evictions, so cannot be planned on."""
    cluster.refresh_from_db(fields=["observed_at", "error"])
    observed = plan_inputs_of(cluster, now)
    activity = observed.activity or Activity()
    pools = {name: replace(pool) for name, pool in activity.pools.items()}
    for state in PoolState.objects.filter(cluster=cluster):
        pool = pools.setdefault(state.nodepool, PoolActivity())
        pool.run_failed_at, pool.breaker_until = state.breaker.failed_at, state.breaker.open_until
    for name, policy in policies.items():
        if policy.max_nodes_per_window is not None:
            pool = pools.setdefault(name, PoolActivity())
            ours = _nodes_removed(cluster, name, counting_since(policy.windows, now))
            pool.nodes_removed_in_window = max(pool.nodes_removed_in_window, ours.count())
        if policy.rotate_before_seconds:
            pools.setdefault(name, PoolActivity()).rotated_at = rotated_at(
                cluster, name, policy, now
            )
    return replace(observed, activity=replace(activity, pools=pools))


def rotated_at(cluster: Cluster, nodepool: str, policy: Policy, now: float) -> tuple[float, ...]:
    """When our runs removed the pool's expiring nodes, as far back as `rotateBefore`."""
    ours = _nodes_removed(cluster, nodepool, max(now - (policy.rotate_before_seconds or 0), 0))
    times = ours.filter(step__spec__reason=Reason.EXPIRING).values_list("changed_at", flat=True)
    return tuple(moment.timestamp() for moment in times)


def _nodes_removed(cluster: Cluster, nodepool: str, since: float) -> QuerySet[StepNode]:
    return StepNode.objects.filter(
        step__run__cluster=cluster,
        step__run__nodepool=nodepool,
        action=StepNode.Action.REMOVE,
        state__in=REMOVED_STATES,
        changed_at__gte=datetime.fromtimestamp(since, UTC),
    )


def _evictions_since(cluster: Cluster, since: float) -> dict[str, list[float]]:
    rows = Eviction.objects.filter(run__cluster=cluster, at__gt=datetime.fromtimestamp(since, UTC))
    times = defaultdict(list)
    for workload, at in rows.values_list("workload", "at"):
        times[workload].append(at.timestamp())
    return times


def slots_being_taken(cluster: Cluster) -> dict[str, int]:
    """By reservation id: our launches that the catalog's count of free slots may not show yet."""
    launches = StepNode.objects.filter(
        step__run__cluster=cluster,
        step__run__holds_pool=True,
        action=StepNode.Action.LAUNCH,
        state__in=(StepNode.State.PLANNED, StepNode.State.CREATED),
    ).exclude(reservation_id="")
    return dict(launches.order_by().values_list("reservation_id").annotate(Count("id")))
