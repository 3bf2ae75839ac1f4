"""Applies every eligibility rule, for runs, dry runs, holds, `karpweb plan` and replay alike."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from karpweb.core.eligibility import codes, spare
from karpweb.core.eligibility.expected import most_cpu_for_rise, needed_soon, place_expected
from karpweb.core.eligibility.inputs import Activity, NodeEligibility, PlanInputs, PoolAllowance
from karpweb.core.eligibility.nodes import (
    DUE_NODE_RULES,
    NODE_RULES,
    NodeView,
    evictions_today,
    rotation_targets,
    unmanaged,
)
from karpweb.core.eligibility.pods import PodContext, blockers_in
from karpweb.core.eligibility.pools import POOL_RULES, PoolView, higher_pools
from karpweb.core.eligibility.timetable import nodes_at_once
from karpweb.core.model.objects import Node, Resources
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policies, Policy, budgets
from karpweb.core.scheduling import shares


def find_candidates(
    snapshot: Snapshot,
    policies: Policies,
    plan_inputs: PlanInputs,
    *,
    nodepools: Collection[str] | None = None,
    explain: bool = True,
    passing_over: Collection[str] = (),
) -> NodeEligibility:
    """Finds each node's blockers. Skips nodes outside `nodepools` or in `passing_over`.

    Without `explain`, a node's first blocker is enough, which is several times as fast.
    """
    activity = plan_inputs.activity or Activity()
    node_eligibility = NodeEligibility(
        now=plan_inputs.now,
        underutilized_since=activity.underutilized_since | activity.empty_since,
        forecast=plan_inputs.forecast,
    )
    if nodepools is None:
        nodepools = {*snapshot.nodepools, *(node.nodepool for node in snapshot.nodes.values())}
    for name in sorted(nodepools):
        if name:
            policy = policies.get(name, DEFAULT_POLICY)
            view = PoolView(name, snapshot, policy, plan_inputs)
            _clear_pool(view, policies, node_eligibility, explain, passing_over)
        else:
            for node in snapshot.nodes_in(""):
                node_eligibility.blockers[node.name] = [unmanaged(node)]
    for key, blocker in shares.drift_blockers(snapshot).items():
        home = snapshot.nodes.get(snapshot.pods[key].node_name)
        if home is not None and home.nodepool in nodepools:
            node_eligibility.blockers.setdefault(home.name, []).append(blocker)
    return node_eligibility


def pool_blockers(
    nodepool: str, snapshot: Snapshot, policies: Policies, plan_inputs: PlanInputs
) -> list[Blocker]:
    """The blockers of the whole pool. It looks at no pod, so it is cheap."""
    policy = policies.get(nodepool, DEFAULT_POLICY)
    return _closing(PoolView(nodepool, snapshot, policy, plan_inputs))


def refusal_to_return(
    source: Policy, target: str, snapshot: Snapshot, policies: Policies, plan_inputs: PlanInputs
) -> str:
    """Why a pool with that policy may not launch in a pool of higher weight, or "" if it may."""
    policy = policies.get(target, DEFAULT_POLICY)
    if not source.return_to_higher_weight:
        return "Set returnToHigherWeight: true to use it."
    # The plan of a pool that is not driven is only an estimate.
    if source.mode == Mode.DRIVE and policy.mode != Mode.DRIVE:
        return f"It is in {policy.mode} mode."
    if policy.approval and not source.approval:
        return "It asks for approval, and this pool does not."
    # Its delays wait for a calm in which to remove nodes. A trigger overrides only its own windows.
    plan_inputs = replace(plan_inputs, triggered=True, ignore_windows=False)
    return next((it.message for it in pool_blockers(target, snapshot, policies, plan_inputs)), "")


def staying_nodes(nodepool: str, snapshot: Snapshot) -> list[Node]:
    return [node for node in snapshot.nodes_in(nodepool) if not budgets.is_leaving(node, snapshot)]


def _clear_pool(
    view: PoolView,
    policies: Policies,
    node_eligibility: NodeEligibility,
    explain: bool,
    passing_over: Collection[str],
) -> None:
    snapshot, policy = view.snapshot, view.policy
    closing = _closing(view)
    keep: Resources = {}
    surplus: Resources = {}
    if view.plan_inputs.waits and policy.spare_capacity_half_life_seconds > 0:
        staying = staying_nodes(view.name, snapshot)
        keep = spare.allocatable_to_keep(staying, snapshot, view.activity.peak_demand)
        surplus = spare.surplus_of(staying, keep)
    activity = view.plan_inputs.activity or Activity()
    context = PodContext(snapshot, policy, view.now, activity.rollout_progressed_at)
    expected = view.plan_inputs.forecast.expected.get(view.name, ()) if policy.forecast else ()
    node_eligibility.expected.update(placed := place_expected(view.name, snapshot, expected))
    most_cpu = most_cpu_for_rise(view.name, snapshot, policy) if placed else 0.0
    for node in snapshot.nodes_in(view.name):
        if node.name in passing_over:
            continue
        own = _standing(_node_blockers(node, view, context, surplus), view)
        if node.name in view.due:
            found = chain((it for it in closing if it.code not in codes.SKIPPED_BY_ROTATION), own)
        else:
            found = chain(closing, own, needed_soon(node, placed.get(node.name, ()), most_cpu))
        if blockers := _tidied(found) if explain else list(islice(found, 1)):
            node_eligibility.blockers[node.name] = blockers
    if any(name not in node_eligibility.blockers and name not in passing_over for name in view.due):
        for blocker in _standing(rotation_targets(view), view):
            if blocker.object not in passing_over:
                node_eligibility.blockers.setdefault(blocker.object, [blocker])
    node_eligibility.outgoing.update(node.name for node in view.outgoing)
    node_eligibility.due.update(view.due)
    node_eligibility.allowances[view.name] = PoolAllowance(
        nodes_at_once=nodes_at_once(view.name, snapshot, policy) if view.due else 1,
        max_evictions=None if view.plan_inputs.hypothetical else policy.max_evictions_per_run,
        max_nodes=view.nodes_left_in_window,
        keep_allocatable=keep,
        higher_pools={
            name: refusal_to_return(policy, name, snapshot, policies, view.plan_inputs)
            for name in higher_pools(view.name, snapshot)
        },
    )
    if left := _evictions_left(view):
        node_eligibility.evictions_left[view.name] = left


def _closing(view: PoolView) -> list[Blocker]:
    return list(_standing((blocker for rule in POOL_RULES for blocker in rule(view)), view))


def _node_blockers(
    node: Node, view: PoolView, context: PodContext, surplus: Resources
) -> Iterator[Blocker]:
    node_view = NodeView(node, view, view.snapshot.movable_on(node.name))
    is_due = node.name in view.due
    for rule in DUE_NODE_RULES if is_due else NODE_RULES:
        yield from rule(node_view)
    # A node with pods may still give way to a smaller one, so the planner judges those.
    if not (is_due or node_view.movable or spare.is_within(node, surplus)):
        message = "The node is kept as spare capacity after a recent peak in demand."
        remedy = "Wait, or lower spareCapacityHalfLife."
        yield Blocker(codes.SPARE_CAPACITY, message, view.name, remedy=remedy)
    for pod in view.snapshot.pods_on(node.name):
        yield from blockers_in(context, pod)


def _standing(blockers: Iterator[Blocker], view: PoolView) -> Iterator[Blocker]:
    if not view.plan_inputs.hypothetical:
        return blockers
    # A team's pause or window is not ours to lift, and the platform team should see its cost.
    return (
        each
        for each in blockers
        if each.code in codes.TEAM_RULES or not (each.clears_at or each.code in codes.TEMPORARY)
    )


def _tidied(blockers: Iterable[Blocker]) -> list[Blocker]:
    """Drops repeated blockers and sorts the timers last, as they matter only on their own."""
    found = list(dict.fromkeys(blockers))
    if any(blocker.code in codes.STOPS_TIMERS for blocker in found):
        found = [blocker for blocker in found if blocker.code != codes.NOT_UNDERUTILIZED]
    return sorted(found, key=lambda blocker: blocker.code in codes.TIMERS)


def _evictions_left(view: PoolView) -> dict[str, int]:
    limit, snapshot = view.policy.max_evictions_per_workload_per_day, view.snapshot
    if limit is None or view.plan_inputs.activity is None or view.plan_inputs.hypothetical:
        return {}
    pods = (pod for node in snapshot.nodes_in(view.name) for pod in snapshot.movable_on(node.name))
    workloads = set(map(snapshot.workload_key, pods))
    return {key: max(0, limit - len(evictions_today(view.plan_inputs, key))) for key in workloads}
