"""Takes a step, if it passes the scheduler's filters, the pool's allowances and its economics."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from karpweb.core import keys
from karpweb.core.fit.model import Host
from karpweb.core.planner.domains import leeway_of
from karpweb.core.planner.drafting import draft_step, place
from karpweb.core.planner.economics import TINY, Deal, has_stated_cost
from karpweb.core.planner.ledger import counted
from karpweb.core.planner.options import Order, Shortage, options_for
from karpweb.core.planner.outcomes import Cause, Draft, Failure, NewNode, Purchase, Taken
from karpweb.core.planner.rehearsal import Rehearsal
from karpweb.core.planner.sources import Mover, Source, largest_first
from karpweb.core.planner.supply.blueprints import Blueprint
from karpweb.core.planner.workspace import Pool, Workspace


def attempt(
    work: Workspace, sources: Sequence[Source], rehearsal: Rehearsal | None, *, hasty: bool
) -> Failure | None:
    """Find a way to remove the nodes in one step, and take it."""
    pool = work.pool(sources[0].nodepool)
    if failure := pool.ledger.refusal_to_drain(sources):
        return failure
    deal = deal_of(pool, sources, ()) if hasty and not work.reservation_slots else None
    limit = deal._replace(launches=1).launch_limit_per_hour if deal else math.inf
    drafted = draft_step(work, sources, limit_per_hour=limit)
    if isinstance(drafted, Failure):
        return drafted
    draft, stranded = drafted
    failure = take(work, draft, rehearsal)
    return failure and replace(failure, stranded=failure.stranded or stranded)


def attempt_roomier(
    work: Workspace, sources: Sequence[Source], rehearsal: Rehearsal | None, shares: Sequence[float]
) -> bool:
    """Launch room for more and more of the largest pods, until the scheduler finds places too."""
    movers = largest_first(sources)
    for count in sorted({math.ceil(len(movers) * share) for share in shares}):
        drafted = draft_step(work, sources, launch_for=movers[:count])
        failure = drafted if isinstance(drafted, Failure) else take(work, drafted[0], rehearsal)
        if failure is None or failure.cause != Cause.SCHEDULER:
            return failure is None
    return False


def take_all(work: Workspace, drafts: Sequence[Draft], rehearsal: Rehearsal | None = None) -> None:
    """Those that hold, in order. No pod strays onto a node that a later one removes."""
    floor = work.floor
    doomed = [it for draft in drafts for it in draft.sources if floor.is_open[floor.slots[it.host]]]
    for source in doomed:
        floor.close(source.host)
    for draft in drafts:
        take(work, draft, rehearsal)
    for source in doomed:
        if source.host not in work.removed:
            floor.reopen(source.host)
            if rehearsal:
                rehearsal.reopen(source)


def take(work: Workspace, draft: Draft, rehearsal: Rehearsal | None = None) -> Failure | None:
    """Add the step to the plan, or say why not and change nothing."""
    mark = work.journal.mark()
    step = _carry_out(work, draft)
    if isinstance(step, Taken) and rehearsal and (stuck := rehearsal.stuck_in(step)):
        step = Failure(Cause.SCHEDULER, detail=stuck)
    if isinstance(step, Failure):
        work.journal.rewind(mark)
        return step
    work.steps.append(step)
    work.journal.on_undo(work.steps.pop)
    return None


def deal_of(pool: Pool, sources: Sequence[Source], launches: Sequence[Blueprint]) -> Deal | None:
    prices = [source.usd_per_hour for source in sources if source.usd_per_hour is not None]
    if len(prices) < len(sources):
        return None
    drain_usd = sum(source.drain_usd for source in sources)
    launched = sum(each.usd_per_hour for each in launches)
    return Deal(pool.policy, sum(prices), drain_usd, len(launches), launched)


def purchases_in(work: Workspace, draft: Draft) -> list[Purchase]:
    """Those that no earlier step has launched, and that this one may: of its pool, for a price."""
    if any(source.usd_per_hour is None for source in draft.sources):
        return []
    return [
        each
        for each in dict.fromkeys(draft.targets.values())
        if isinstance(each, Purchase)
        and each not in work.new_nodes
        and each.blueprint.pool.name == draft.sources[0].nodepool
    ]


def _carry_out(work: Workspace, draft: Draft) -> Taken | Failure:
    sources, journal = draft.sources, work.journal
    pool = work.pool(sources[0].nodepool)
    if not all(work.is_free(source) for source in sources):
        return Failure(Cause.RECEIVES_PODS)
    purchases = purchases_in(work, draft)
    orders = pool.ledger.refusal_to_drain(sources) or _orders(work, pool, sources, purchases)
    if isinstance(orders, Failure):
        return orders
    work.floor.keep_headroom(pool.headroom)
    launches = [_launch(work, pool, *pair) for pair in zip(purchases, orders, strict=True)]
    for source in sources:
        work.floor.fence(source.host)
    moves = _move_all(work, draft)
    if isinstance(moves, Failure):
        return moves
    if not all(each.arrivals for each in launches):
        return Failure(Cause.NO_ROOM)
    leeway = leeway_of(mover for mover, _ in moves)
    for source in sources:
        work.floor.retire(source.host)
        journal.put(work.removed, source.host, source)
    blueprints = [each.blueprint for each in launches]
    journal.assign(pool, "ledger", pool.ledger.after(sources, blueprints))
    return Taken(sources, moves, launches, deal_of(pool, sources, blueprints), leeway)


def _orders(
    work: Workspace, pool: Pool, sources: Sequence[Source], purchases: Sequence[Purchase]
) -> list[Order] | Failure:
    """Each launch at its likeliest offering, with its share of what the step may spend."""
    models = [each.blueprint for each in purchases]
    deal = deal_of(pool, sources, models)
    if deal is None and _must_repay_stated_cost(pool, sources):
        return Failure(Cause.UNKNOWN_PRICE)
    if failure := refusal_to_pay(deal) or pool.ledger.refusal_to_swap(sources, models):
        return failure
    if not purchases:
        return []
    reserved = Counter(each.offering.reservation_id for each in models)
    if any(name and count > work.reservation_slots[name] for name, count in reserved.items()):
        return Failure(Cause.NO_ROOM)
    assert deal is not None and pool.shop is not None
    replacing = tuple(source.offering for source in sources if source.offering)
    orders = []
    for purchase, model in zip(purchases, models, strict=True):
        share = model.usd_per_hour / (deal.launched_per_hour or 1)
        capacity_cap = {
            name: counted(model.capacity, name)
            + (left - sum(counted(each.capacity, name) for each in models)) / len(models)
            for name, left in pool.ledger.below_limits.items()
        }
        price_cap = model.usd_per_hour + share * max(deal.margin_per_hour, 0)
        order = Order(model, purchase.movers, replacing, price_cap, capacity_cap)
        if pool.shop.market.min_values or model.offering.capacity_type == keys.SPOT:
            options = options_for(order, pool.shop)
            if isinstance(options, Shortage):
                detail = f"{options.requirement.key} {options.found}"
                return Failure(Cause.MIN_VALUES, detail=detail, deal=deal)
            order = order._replace(model=options[0])
        orders.append(order)
    return pool.ledger.refusal_to_swap(sources, [order.model for order in orders]) or orders


def _must_repay_stated_cost(pool: Pool, sources: Sequence[Source]) -> bool:
    return pool.policy.payback_time_seconds is not None and any(
        has_stated_cost(source.host.node, (mover.pod for mover in source.movers), pool.policy)
        for source in sources
    )


def refusal_to_pay(deal: Deal | None) -> Failure | None:
    if deal is None or deal.pays:
        return None
    if deal.savings_per_hour <= 1000 * TINY:
        return Failure(Cause.NOT_CHEAPER, deal=deal)
    is_slight = (
        deal.savings_per_hour < deal.removed_per_hour * deal.policy.min_savings_percent / 100
    )
    return Failure(Cause.MIN_SAVINGS if is_slight else Cause.PAYBACK, deal=deal)


def _launch(work: Workspace, pool: Pool, purchase: Purchase, order: Order) -> NewNode:
    host = work.floor.launch(order.model)
    node = NewNode(
        purchase, pool.name, order.model, host, tuple(order.replacing), order.price_cap,
        dict(order.capacity_cap),
    )  # fmt: skip
    work.journal.put(work.new_nodes, purchase, node)
    work.journal.put(work.new_nodes, host, node)
    if reservation := order.model.offering.reservation_id:
        slots = work.reservation_slots
        work.journal.put(slots, reservation, slots[reservation] - 1)
    return node


def _move_all(work: Workspace, draft: Draft) -> list[tuple[Mover, Host]] | Failure:
    """Largest first. A pod that its target refuses waits for the others, then goes where it can."""
    moves: list[tuple[Mover, Host]] = []
    queue, may_stray = largest_first(draft.sources), False
    while queue:
        waiting = []
        for mover in queue:
            target = draft.targets.get(mover)
            if isinstance(target, Purchase):
                target = work.new_nodes[target].host if target in work.new_nodes else None
            host = target and place(work, mover, target)
            if host is None and (may_stray or not mover.depends_on_order):
                host = place(work, mover)
            if host is None:
                waiting.append(mover)
            else:
                moves.append((mover, host))
                _receive(work, mover, host)
        is_stuck = len(waiting) == len(queue)
        if is_stuck and may_stray:
            return Failure(Cause.NO_ROOM, tuple(waiting))
        queue, may_stray = waiting, may_stray or is_stuck
    return moves


def _receive(work: Workspace, mover: Mover, host: Host) -> None:
    if node := work.new_nodes.get(host):
        work.journal.assign(node, "arrivals", (*node.arrivals, mover))
    elif host not in work.receivers:
        work.journal.put(work.receivers, host, mover)
