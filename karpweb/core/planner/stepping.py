"""Takes a step, if it passes the scheduler's filters, the pool's allowances and its economics."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from karpweb.core.model import keys
from karpweb.core.planner.candidates import Candidate, MovablePod, largest_first, shared_payback
from karpweb.core.planner.context import PlanningContext, Pool
from karpweb.core.planner.domains import allowed_domains
from karpweb.core.planner.drafting import draft_step, place
from karpweb.core.planner.economics import TINY, StepCost, has_stated_cost
from karpweb.core.planner.limits import counted
from karpweb.core.planner.options import (
    LaunchRequest,
    Shortage,
    is_narrow,
    options_for,
    price_of_breadth,
)
from karpweb.core.planner.outcomes import (
    BlockerCode,
    Failure,
    NewNode,
    ProposedLaunch,
    ProposedStep,
    ValidatedStep,
)
from karpweb.core.planner.scheduler_check import SchedulerCheck
from karpweb.core.pricing.strategies import FEWEST_TYPES
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings.templates import NodeTemplate


def attempt(
    context: PlanningContext,
    sources: Sequence[Candidate],
    check: SchedulerCheck | None,
    *,
    quick: bool,
) -> Failure | None:
    """Find a way to remove the nodes in one step, and take it."""
    pool = context.pool(sources[0].nodepool)
    if failure := pool.remaining.refusal_to_drain(sources):
        return failure
    cost = step_cost(pool, sources, ()) if quick and not context.reservation_slots else None
    limit = cost._replace(launches=1).launch_limit_per_hour if cost else math.inf
    # What a pool of higher weight refuses, the nodes' own pool may still do.
    for own_pool_only in (False, True):
        drafted = draft_step(context, sources, limit_per_hour=limit, own_pool_only=own_pool_only)
        if isinstance(drafted, Failure):
            return drafted
        draft, unplaced = drafted
        failure = take(context, draft, check)
        if not failure:
            return None
        if all(each.template.pool.name == pool.name for each in proposals_in(context, draft)):
            break
    return failure and replace(failure, unplaced=failure.unplaced or unplaced)


def attempt_roomier(
    context: PlanningContext,
    sources: Sequence[Candidate],
    check: SchedulerCheck | None,
    shares: Sequence[float],
) -> bool:
    """Launch room for more and more of the largest pods, until the scheduler finds places too."""
    movables = largest_first(sources)
    for count in sorted({math.ceil(len(movables) * share) for share in shares}):
        drafted = draft_step(context, sources, launch_for=movables[:count])
        failure = drafted if isinstance(drafted, Failure) else take(context, drafted[0], check)
        if failure is None or failure.cause != BlockerCode.SCHEDULER:
            return failure is None
    return False


def take_all(
    context: PlanningContext, drafts: Sequence[ProposedStep], check: SchedulerCheck | None = None
) -> list[ProposedStep]:
    """Takes the drafts that hold, in order, and returns those that the scheduler would not follow.

    No pod goes to a node that a later draft removes.
    """
    state = context.state
    removing = [
        it for draft in drafts for it in draft.sources if state.is_open[state.slots[it.host]]
    ]
    for source in removing:
        state.close(source.host)
    failures = [(draft, take(context, draft, check)) for draft in drafts]
    for source in removing:
        if source.host not in context.removed:
            state.reopen(source.host)
            if check:
                check.reopen(source)
    return [draft for draft, it in failures if it and it.cause == BlockerCode.SCHEDULER]


def take(
    context: PlanningContext, draft: ProposedStep, check: SchedulerCheck | None = None
) -> Failure | None:
    """Add the step to the plan, or say why not and change nothing."""
    fork = context.state.fork()
    step = _carry_out(context, draft)
    if isinstance(step, ValidatedStep) and check and (stuck := check.stuck_in(step)):
        step = Failure(BlockerCode.SCHEDULER, detail=stuck)
    if isinstance(step, Failure):
        context.state.revert(fork)
        return step
    context.steps.append(step)
    context.undo_log.on_undo(context.steps.pop)
    return None


def step_cost(
    pool: Pool, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]
) -> StepCost | None:
    prices = [source.usd_per_hour for source in sources if source.usd_per_hour is not None]
    if len(prices) < len(sources):
        return None
    drain_usd = sum(source.drain_usd for source in sources)
    launched = sum(each.usd_per_hour for each in launches)
    cost = StepCost(pool.policy, shared_payback(sources), sum(prices), drain_usd, len(launches))
    return cost._replace(launched_per_hour=launched, is_rotation=all(it.due_for for it in sources))


def proposals_in(context: PlanningContext, draft: ProposedStep) -> list[ProposedLaunch]:
    """The launches that this step makes: not made already, allowed to it, and with a price."""
    if any(source.usd_per_hour is None for source in draft.sources):
        return []
    return [
        each
        for each in dict.fromkeys(draft.targets.values())
        if isinstance(each, ProposedLaunch)
        and each not in context.new_nodes
        and each.template.pool.name in context.pool(draft.sources[0].nodepool).launchable
    ]


def _carry_out(context: PlanningContext, draft: ProposedStep) -> ValidatedStep | Failure:
    sources, undo_log = draft.sources, context.undo_log
    pool = context.pool(sources[0].nodepool)
    if not all(context.is_free(source) for source in sources):
        return Failure(BlockerCode.RECEIVES_PODS)
    proposals = proposals_in(context, draft)
    requests = pool.remaining.refusal_to_drain(sources) or _launch_requests(
        context, pool, sources, proposals
    )
    if isinstance(requests, Failure):
        return requests
    context.state.keep_headroom(pool.headroom)
    launches = [_launch(context, *pair) for pair in zip(proposals, requests, strict=True)]
    for source in sources:
        context.state.mark_for_removal(source.host)
    moves = _move_all(context, draft)
    if isinstance(moves, Failure):
        return moves
    if not all(each.arrivals for each in launches):
        return Failure(BlockerCode.NO_ROOM)
    allowed = allowed_domains(movable for movable, _ in moves)
    for source in sources:
        context.state.remove_node(source.host)
        undo_log.put(context.removed, source.host, source)
    templates = [request.model for request in requests]
    for each, removed, added in _swaps(context, sources, templates):
        undo_log.assign(each, "remaining", each.remaining.after(removed, added))
    return ValidatedStep(sources, moves, launches, step_cost(pool, sources, templates), allowed)


def _launch_requests(
    context: PlanningContext,
    pool: Pool,
    sources: Sequence[Candidate],
    proposals: Sequence[ProposedLaunch],
) -> list[LaunchRequest] | Failure:
    """Each launch at its likeliest offering, with its share of what the step may spend."""
    models = [each.template for each in proposals]
    cost = step_cost(pool, sources, models)
    if cost is None and _must_repay_stated_cost(pool, sources):
        return Failure(BlockerCode.UNKNOWN_PRICE)
    if failure := refusal_to_pay(cost) or _refusal_to_swap(context, sources, models):
        return failure
    if not proposals:
        return []
    reserved = Counter(each.offering.reservation_id for each in models)
    if any(name and count > context.reservation_slots[name] for name, count in reserved.items()):
        return Failure(BlockerCode.NO_ROOM)
    assert cost is not None
    requests = [pool.request_for(each, sources) for each in proposals]
    # The margin first buys each spot launch its breadth. The rest is shared by price.
    needs_extra = len(requests) > 1 or cost.is_rotation
    extras = [price_of_breadth(each) if needs_extra else 0.0 for each in requests]
    if sum(extras) > cost.margin_per_hour + TINY and not cost.is_rotation:
        extras = [0.0] * len(requests)
    margin = max(cost.margin_per_hour - sum(extras), 0)
    for index, (model, extra) in enumerate(zip(models, extras, strict=True)):
        share = model.usd_per_hour / (cost.launched_per_hour or 1)
        same_pool = [each for each in models if each.pool.name == model.pool.name]
        capacity_cap = {
            name: counted(model.capacity, name)
            + (left - sum(counted(each.capacity, name) for each in same_pool)) / len(same_pool)
            for name, left in context.pool(model.pool.name).remaining.below_limits.items()
        }
        price_cap = model.usd_per_hour + extra + share * margin
        if cost.is_rotation and requests[index].offerings.min_values:
            price_cap = math.inf
        request = requests[index]._replace(price_cap=price_cap, capacity_cap=capacity_cap)
        if request.offerings.min_values or model.offering.capacity_type == keys.SPOT:
            options = options_for(request)
            if isinstance(options, Shortage):
                detail = f"{options.requirement.key} {options.found}"
                return Failure(BlockerCode.MIN_VALUES, detail=detail, cost=cost)
            if is_narrow(request, options):
                return Failure(BlockerCode.SPOT_BREADTH, cost=cost)
            by_type = {each.offering.instance_type: each for each in options}
            alternatives = list(by_type.values())[1:FEWEST_TYPES]
            request = request._replace(model=options[0], alternatives=alternatives)
        requests[index] = request
    return _refusal_to_swap(context, sources, [request.model for request in requests]) or requests


def _swaps(
    context: PlanningContext, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]
) -> Iterator[tuple[Pool, Sequence[Candidate], list[NodeTemplate]]]:
    """Each pool that a step changes, with the nodes that it loses and gains."""
    home = sources[0].nodepool
    for name in dict.fromkeys((home, *(each.pool.name for each in launches))):
        added = [each for each in launches if each.pool.name == name]
        yield context.pool(name), sources if name == home else (), added


def _refusal_to_swap(
    context: PlanningContext, sources: Sequence[Candidate], launches: Sequence[NodeTemplate]
) -> Failure | None:
    swaps = _swaps(context, sources, launches)
    refusals = (pool.remaining.refusal_to_swap(removed, added) for pool, removed, added in swaps)
    return next(filter(None, refusals), None)


def _must_repay_stated_cost(pool: Pool, sources: Sequence[Candidate]) -> bool:
    return pool.policy.payback_time_seconds is not None and any(
        has_stated_cost(source.host.node, (movable.pod for movable in source.movables), pool.policy)
        for source in sources
    )


def refusal_to_pay(cost: StepCost | None) -> Failure | None:
    if cost is None or cost.pays:
        return None
    if cost.savings_per_hour <= 1000 * TINY:
        return Failure(BlockerCode.NOT_CHEAPER, cost=cost)
    is_slight = (
        cost.savings_per_hour < cost.removed_per_hour * cost.policy.min_savings_percent / 100
    )
    return Failure(BlockerCode.MIN_SAVINGS if is_slight else BlockerCode.PAYBACK, cost=cost)


def _launch(context: PlanningContext, proposal: ProposedLaunch, request: LaunchRequest) -> NewNode:
    node = NewNode(request, context.state.launch(request.model))
    context.undo_log.put(context.new_nodes, proposal, node)
    context.undo_log.put(context.new_nodes, node.host, node)
    if reservation := request.model.offering.reservation_id:
        slots = context.reservation_slots
        context.undo_log.put(slots, reservation, slots[reservation] - 1)
    return node


def _move_all(
    context: PlanningContext, draft: ProposedStep
) -> list[tuple[MovablePod, NodeInfo]] | Failure:
    """Moves the pods, largest first. One that its target refuses waits, then goes where it can."""
    moves: list[tuple[MovablePod, NodeInfo]] = []
    queue, may_stray = largest_first(draft.sources), False
    # Its packing is tight, so a pod that strayed early would take the place of the next.
    is_rotation = draft.sources[0].due_for
    while queue:
        waiting = []
        for movable in queue:
            target = draft.targets.get(movable)
            if isinstance(target, ProposedLaunch):
                target = context.new_nodes[target].host if target in context.new_nodes else None
            host = target and place(context, movable, target)
            may_wait = movable.depends_on_order or (is_rotation and target)
            if host is None and (may_stray or not may_wait):
                host = place(context, movable)
            if host is None:
                waiting.append(movable)
            else:
                moves.append((movable, host))
                _receive(context, movable, host)
        is_stuck = len(waiting) == len(queue)
        if is_stuck and may_stray:
            return Failure(BlockerCode.NO_ROOM, tuple(waiting))
        queue, may_stray = waiting, may_stray or is_stuck
    return moves


def _receive(context: PlanningContext, movable: MovablePod, host: NodeInfo) -> None:
    if node := context.new_nodes.get(host):
        context.undo_log.assign(node, "arrivals", (*node.arrivals, movable))
    elif host not in context.receivers:
        context.undo_log.put(context.receivers, host, movable)
