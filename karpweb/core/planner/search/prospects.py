"""A quick test for steps that cannot pay, which most steps in a well-packed cluster cannot."""

import operator
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.outcomes import Cause, Failure
from karpweb.core.planner.stepping import refusal_to_pay, step_cost


def ruled_out(context: PlanningContext, sources: Sequence[Candidate]) -> Failure | None:
    """By sizes alone, and as if the pods could be poured into whatever room suits them."""
    pool = context.pool(sources[0].nodepool)
    cost = step_cost(pool, sources, ())
    if cost is None or not cost.pays:
        return refusal_to_pay(cost)
    context.state.keep_headroom(pool.headroom)
    lacking = _lacking(context, sources)
    if not any(lacking.values()) or any(context.reservation_slots.values()):
        return None
    if pool.offerings is None or not pool.offerings.types.templates:
        return Failure(Cause.NO_ROOM)
    prices = pool.offerings.types.usd_per_hour
    # The overflow takes one node that holds it, or else two nodes at least.
    holding = pool.offerings.holding(lacking)
    one = float(prices[holding.argmax()]) if holding.any() else np.inf
    poured = pool.worth_of(lacking)
    for launches, price in ((1, one), (2, max(poured, 2 * float(prices[0])))):
        if cost._replace(launches=launches, launched_per_hour=price).pays:
            return None
    return Failure(Cause.NOT_CHEAPER)


def _lacking(context: PlanningContext, sources: Sequence[Candidate]) -> dict[str, int]:
    """For every size of pod, those of that size or more need room where such a pod fits."""
    state = context.state
    counts = sources[0].sizes if len(sources) == 1 else sum((it.sizes for it in sources), Counter())
    if not counts:
        return {}
    usable = state.is_open & (state.pods > 0)
    for source in sources:
        usable[state.slots[source.host]] = False
    sizes, cpu, memory = list(counts), state.cpu[usable], state.memory[usable]
    table = np.array(sizes, dtype=float) - 0.01
    fits = (table[:, :1] <= cpu) & (table[:, 1:] <= memory)
    lacking = {}
    for column, (name, room) in enumerate((("cpu", cpu), ("memory", memory))):
        order = (-table[:, column]).argsort()
        within_reach = np.logical_or.accumulate(fits[order], axis=0) @ room
        needed = accumulate(sizes[n][column] * counts[sizes[n]] for n in order.tolist())
        lacking[name] = int(max(0, *map(operator.sub, needed, within_reach.tolist())))
    return lacking
