"""Works out a step for some nodes: their pods fill the free room, and the rest get new nodes."""

import math
from collections.abc import Collection, Sequence

from karpweb.core.planner.candidates import Candidate, MovablePod, demand_of, largest_first
from karpweb.core.planner.context import PlanningContext, Pool
from karpweb.core.planner.launch_choice import LaunchChooser
from karpweb.core.planner.options import Shortage, options_for
from karpweb.core.planner.outcomes import (
    BlockerCode,
    Failure,
    ProposedLaunch,
    ProposedStep,
    Targets,
)
from karpweb.core.planner.packing import PackedBin
from karpweb.core.scheduling.model import NodeInfo


def draft_step(
    context: PlanningContext,
    sources: Sequence[Candidate],
    launch_for: Collection[MovablePod] = (),
    limit_per_hour: float = math.inf,
    *,
    own_pool_only: bool = False,
) -> tuple[ProposedStep, tuple[MovablePod, ...]] | Failure:
    """Proposes a step, and returns the pods that need new nodes. It changes nothing."""
    pool = context.pool(sources[0].nodepool)
    context.state.keep_headroom(pool.headroom)
    with context.state.forked():
        for source in sources:
            context.state.mark_for_removal(source.host)
        movables = [movable for movable in largest_first(sources) if movable not in launch_for]
        targets = _place_all(context, movables)
        unplaced = (*launch_for, *(movable for movable in movables if movable not in targets))
        if not unplaced:
            return ProposedStep(tuple(sources), targets), ()
        if any(source.usd_per_hour is None for source in sources):
            return Failure(BlockerCode.UNKNOWN_PRICE, unplaced)
        if limit_per_hour < math.inf and pool.worth_of(demand_of(unplaced)) > limit_per_hour:
            return Failure(BlockerCode.NOT_CHEAPER, unplaced)
        problem = context.problem(pool, sources, unplaced, (), own_pool_only=own_pool_only)
        chooser = LaunchChooser(problem.kinds, pool.rates, context.reservation_slots)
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


def _place_all(context: PlanningContext, queue: Sequence[MovablePod]) -> Targets:
    """Places the pods that it can. Those that another's move may help are tried again."""
    targets: Targets = {}
    while placed := {movable: host for movable in queue if (host := place(context, movable))}:
        targets |= placed
        queue = [it for it in queue if it not in placed and it.depends_on_order]
    return targets


def _suits_new_node(context: PlanningContext, movable: MovablePod, host: NodeInfo) -> bool:
    """False if the host is a launch that may not suit the pod, or would lose its breadth."""
    if (node := context.new_nodes.get(host)) is None:
        return True
    request, offerings = node.request, node.request.offerings
    if not all(movable.accepts(offerings, it) for it in (request.model, *request.alternatives)):
        return False
    if not (offerings.min_values or request.alternatives) or movable in request.movables:
        return True
    request = node.request_for_all(movable)
    if offerings.min_values:
        return not isinstance(options_for(request), Shortage)
    demand = demand_of(request.movables).items()
    return all(offerings.room_of(it, key) >= n for it in request.alternatives for key, n in demand)
