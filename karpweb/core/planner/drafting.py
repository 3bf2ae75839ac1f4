"""Works out a step for some nodes: their pods fill the free room, and the rest get new nodes."""

import math
from collections.abc import Collection, Sequence

from karpweb.core.planner.candidates import Candidate, MovablePod, demand_of, largest_first
from karpweb.core.planner.context import PlanningContext, Pool
from karpweb.core.planner.options import Shortage, options_for, request_for
from karpweb.core.planner.outcomes import BlockerCode, Failure, ProposedLaunch, ProposedStep
from karpweb.core.planner.packing import PackedBin
from karpweb.core.scheduling.model import NodeInfo


def draft_step(
    context: PlanningContext,
    sources: Sequence[Candidate],
    launch_for: Collection[MovablePod] = (),
    limit_per_hour: float = math.inf,
) -> tuple[ProposedStep, tuple[MovablePod, ...]] | Failure:
    """Proposes a step, and returns the pods that need new nodes. It changes nothing."""
    pool = context.pool(sources[0].nodepool)
    context.state.keep_headroom(pool.headroom)
    targets: dict[MovablePod, NodeInfo | ProposedLaunch] = {}
    with context.state.forked():
        for source in sources:
            context.state.mark_for_removal(source.host)
        movables = [movable for movable in largest_first(sources) if movable not in launch_for]
        unplaced = (*launch_for, *_place_all(context, movables, targets))
        if not unplaced:
            return ProposedStep(tuple(sources), targets), ()
        if any(source.usd_per_hour is None for source in sources):
            return Failure(BlockerCode.UNKNOWN_PRICE, unplaced)
        if limit_per_hour < math.inf and pool.worth_of(demand_of(unplaced)) > limit_per_hour:
            return Failure(BlockerCode.NOT_CHEAPER, unplaced)
        problem, chooser = context.problem(pool, sources, unplaced, ())
        items = [problem.item(movable, pool.rates) for movable in unplaced]
        loads = chooser.choose(items)
        if loads is None:
            hardest = tuple(item.movable for item in sorted(items, key=chooser.can_hold))
            limit = _limit_in_the_way(pool, hardest[0])
            return Failure(BlockerCode.POOL_LIMIT if limit else BlockerCode.NO_ROOM, hardest, limit)
    for load in loads:
        targets |= proposal_of(load)
    return ProposedStep(tuple(sources), targets), unplaced


def _limit_in_the_way(pool: Pool, movable: MovablePod) -> str:
    """A limit of the NodePool that rules out every node which would hold the pod."""
    offerings = pool.offerings
    if offerings is None or not pool.remaining.below_limits:
        return ""
    fits = offerings.eligible(()) & offerings.holding(demand_of((movable,)))
    suitable = [n for n in fits.nonzero()[0] if movable.accepts(offerings, offerings.templates[n])]
    for name, left in pool.remaining.below_limits.items():
        if suitable and not offerings.within({name: left})[suitable].any():
            return name
    return ""


def proposal_of(load: PackedBin) -> dict[MovablePod, ProposedLaunch]:
    assert load.space.template is not None
    proposal = ProposedLaunch(load.space.template, [item.movable for item in load.items])
    return dict.fromkeys(proposal.movables, proposal)


def place(
    context: PlanningContext, movable: MovablePod, host: NodeInfo | None = None
) -> NodeInfo | None:
    """Move the pod to the host, or without one to the best there is. None if it has to stay."""
    state, shape, fork = context.state, movable.shape, context.state.fork()
    state.unbind(movable.key)
    for each in state.tightest(shape) if host is None else [host] * state.admits(shape, host):
        if not movable.loses_preference_on(each) and _suits_new_node(context, movable, each):
            state.bind(movable.key, shape, each)
            state.clear_penalty(each)
            return each
    context.state.revert(fork)
    return None


def _place_all(
    context: PlanningContext,
    movables: Sequence[MovablePod],
    targets: dict[MovablePod, NodeInfo | ProposedLaunch],
) -> tuple[MovablePod, ...]:
    unplaced = list(movables)
    queue = unplaced
    while queue:
        for movable in queue:
            if host := place(context, movable):
                targets[movable] = host
        before, unplaced = (
            len(unplaced),
            [movable for movable in unplaced if movable not in targets],
        )
        queue = [
            movable for movable in unplaced if movable.depends_on_order and len(unplaced) < before
        ]
    return tuple(unplaced)


def _suits_new_node(context: PlanningContext, movable: MovablePod, host: NodeInfo) -> bool:
    """False if the host is a launch that may not suit the pod, or would fail minValues."""
    new_node = context.new_nodes.get(host)
    offerings = context.pool(new_node.nodepool).offerings if new_node else None
    if new_node is None or offerings is None:
        return True
    if not movable.accepts(offerings, new_node.template):
        return False
    if offerings.min_values and movable not in new_node.proposal.movables:
        movables = [*dict.fromkeys((*new_node.proposal.movables, *new_node.arrivals, movable))]
        return not isinstance(options_for(request_for(new_node, movables), offerings), Shortage)
    return True
