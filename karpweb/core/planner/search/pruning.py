"""A quick test for steps that cannot pay, which most steps in a well-packed cluster cannot."""

from collections import Counter
from collections.abc import Sequence

from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.outcomes import BlockerCode, Failure
from karpweb.core.planner.stepping import refusal_to_pay, step_cost


def ruled_out(context: PlanningContext, sources: Sequence[Candidate]) -> Failure | None:
    """Why removing these nodes cannot pay, if the sizes of their pods are enough to show it."""
    pool = context.pool(sources[0].nodepool)
    cost = step_cost(pool, sources, ())
    if cost is None or not cost.pays:
        return refusal_to_pay(cost)
    context.state.keep_headroom(pool.headroom)
    sizes = sources[0].sizes if len(sources) == 1 else sum((it.sizes for it in sources), Counter())
    lacking = context.state.overflow(sizes, [source.host for source in sources])
    if not lacking.any() or any(context.reservation_slots.values()):
        return None
    if pool.offerings is None or not pool.offerings.templates:
        return Failure(BlockerCode.NO_ROOM)
    bound = pool.offerings.types.price_bound(pool.headroom)
    for launches, price_of in ((1, bound.on_one_node), (2, bound.on_several_nodes)):
        if cost._replace(launches=launches, launched_per_hour=price_of(lacking).item()).pays:
            return None
    return Failure(BlockerCode.NOT_CHEAPER)
