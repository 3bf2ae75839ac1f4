"""Works out a step for some nodes: their pods fill the free room, and the rest get new nodes."""

import math
from collections.abc import Collection, Sequence

from karpweb.core.fit.model import Host
from karpweb.core.planner.options import Shortage, options_for, order_of
from karpweb.core.planner.outcomes import Cause, Draft, Failure, Purchase
from karpweb.core.planner.packing import Load
from karpweb.core.planner.sources import Mover, Source, demand_of, largest_first
from karpweb.core.planner.workspace import Pool, Workspace


def draft_step(
    work: Workspace,
    sources: Sequence[Source],
    launch_for: Collection[Mover] = (),
    limit_per_hour: float = math.inf,
) -> tuple[Draft, tuple[Mover, ...]] | Failure:
    """The draft, and the pods for which it launches nodes. The workspace is left as it was."""
    pool = work.pool(sources[0].nodepool)
    work.floor.keep_headroom(pool.headroom)
    targets: dict[Mover, Host | Purchase] = {}
    with work.journal.trial():
        for source in sources:
            work.floor.fence(source.host)
        movers = [mover for mover in largest_first(sources) if mover not in launch_for]
        stranded = (*launch_for, *_place_all(work, movers, targets))
        if not stranded:
            return Draft(tuple(sources), targets), ()
        if any(source.usd_per_hour is None for source in sources):
            return Failure(Cause.UNKNOWN_PRICE, stranded)
        if limit_per_hour < math.inf and pool.worth_of(demand_of(stranded)) > limit_per_hour:
            return Failure(Cause.NOT_CHEAPER, stranded)
        yard, buyer = work.yard(pool, sources, stranded, ())
        parcels = [yard.parcel(mover, pool.rates) for mover in stranded]
        loads = buyer.buy(parcels)
        if loads is None:
            hardest = tuple(parcel.mover for parcel in sorted(parcels, key=buyer.can_hold))
            limit = _limit_in_the_way(pool, hardest[0])
            return Failure(Cause.POOL_LIMIT if limit else Cause.NO_ROOM, hardest, limit)
    for load in loads:
        targets |= purchase_of(load)
    return Draft(tuple(sources), targets), stranded


def _limit_in_the_way(pool: Pool, mover: Mover) -> str:
    """A limit of the NodePool that rules out every node which would hold the pod."""
    shop = pool.shop
    if shop is None or not pool.ledger.below_limits:
        return ""
    fits = shop.eligible(()) & shop.holding(demand_of((mover,)))
    suitable = [n for n in fits.nonzero()[0] if shop.suits(mover, shop.market.blueprints[n])]
    for name, left in pool.ledger.below_limits.items():
        if suitable and not shop.within({name: left})[suitable].any():
            return name
    return ""


def purchase_of(load: Load) -> dict[Mover, Purchase]:
    assert load.space.blueprint is not None
    purchase = Purchase(load.space.blueprint, [parcel.mover for parcel in load.parcels])
    return dict.fromkeys(purchase.movers, purchase)


def place(work: Workspace, mover: Mover, host: Host | None = None) -> Host | None:
    """Move the pod to the host, or without one to the best there is. None if it has to stay."""
    floor, shape, mark = work.floor, mover.shape, work.journal.mark()
    floor.lift(mover.key)
    for each in floor.tightest(shape) if host is None else [host] * floor.admits(shape, host):
        if not mover.minds(each) and _keeps_promise(work, mover, each):
            floor.seat(mover.key, shape, each)
            floor.settle(each)
            return each
    work.journal.rewind(mark)
    return None


def _place_all(
    work: Workspace, movers: Sequence[Mover], targets: dict[Mover, Host | Purchase]
) -> tuple[Mover, ...]:
    stranded = list(movers)
    queue = stranded
    while queue:
        for mover in queue:
            if host := place(work, mover):
                targets[mover] = host
        before, stranded = len(stranded), [mover for mover in stranded if mover not in targets]
        queue = [mover for mover in stranded if mover.depends_on_order and len(stranded) < before]
    return tuple(stranded)


def _keeps_promise(work: Workspace, mover: Mover, host: Host) -> bool:
    """A new node's labels are partly unknown, and its options must keep their variety."""
    new_node = work.new_nodes.get(host)
    shop = work.pool(new_node.nodepool).shop if new_node else None
    if new_node is None or shop is None:
        return True
    if not shop.suits(mover, new_node.blueprint):
        return False
    if shop.market.min_values and mover not in new_node.purchase.movers:
        movers = [*dict.fromkeys((*new_node.purchase.movers, *new_node.arrivals, mover))]
        return not isinstance(options_for(order_of(new_node, movers), shop), Shortage)
    return True
