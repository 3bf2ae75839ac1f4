"""A quick test for steps that cannot pay, which most steps in a well-packed cluster cannot."""

from collections.abc import Sequence

import numpy as np

from karpweb.core.planner.outcomes import Cause, Failure
from karpweb.core.planner.sources import Source
from karpweb.core.planner.stepping import deal_of, refusal_to_pay
from karpweb.core.planner.workspace import Workspace


def ruled_out(work: Workspace, sources: Sequence[Source]) -> Failure | None:
    """By sizes alone, and as if the pods could be poured into whatever room suits them."""
    pool = work.pool(sources[0].nodepool)
    deal = deal_of(pool, sources, ())
    if deal is None or not deal.pays:
        return refusal_to_pay(deal)
    work.floor.keep_headroom(pool.headroom)
    lacking = _lacking(work, sources)
    if not any(lacking.values()) or any(work.reservation_slots.values()):
        return None
    if pool.shop is None or not pool.shop.market.blueprints:
        return Failure(Cause.NO_ROOM)
    prices = pool.shop.market.usd_per_hour
    # The overflow takes one node that holds it, or else two nodes at least.
    one = float(np.min(prices, where=pool.shop.holding(lacking), initial=np.inf))
    poured = pool.worth_of(lacking)
    for launches, price in ((1, one), (2, max(poured, 2 * float(prices[0])))):
        if deal._replace(launches=launches, launched_per_hour=price).pays:
            return None
    return Failure(Cause.NOT_CHEAPER)


def _lacking(work: Workspace, sources: Sequence[Source]) -> dict[str, int]:
    """For every size of pod, those of that size or more need room where such a pod fits."""
    floor = work.floor
    sizes = [(it.shape.cpu, it.shape.memory) for source in sources for it in source.movers]
    if not sizes:
        return {}
    usable = floor.is_open & (floor.pods > 0)
    usable[[floor.slots[source.host] for source in sources]] = False
    pods, room = np.array(sizes, dtype=float), (floor.cpu[usable], floor.memory[usable])
    fits = (pods[:, :1] <= room[0] + 0.01) & (pods[:, 1:] <= room[1] + 0.01)
    lacking = {}
    for column, name in enumerate(("cpu", "memory")):
        order = np.argsort(-pods[:, column])
        reach = np.logical_or.accumulate(fits[order], axis=0)
        lacking[name] = int(max((pods[order, column].cumsum() - reach @ room[column]).max(), 0))
    return lacking
