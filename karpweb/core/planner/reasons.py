"""Puts into words why a candidate stays."""

from collections import Counter
from itertools import islice

from karpweb.core import keys
from karpweb.core.durations import format_duration
from karpweb.core.fit.filters import refusal
from karpweb.core.objects import Pod, Requirement
from karpweb.core.plan import Blocker
from karpweb.core.planner.economics import Deal
from karpweb.core.planner.floor import ignores_fence
from karpweb.core.planner.outcomes import Cause, Failure
from karpweb.core.planner.sources import Mover, Source, demand_of
from karpweb.core.planner.workspace import Workspace
from karpweb.core.policy import HOUR
from karpweb.core.snapshot import WORKLOAD_KINDS

# How many nodes a summary of refusals looks at.
_MOST_SURVEYED = 200
_FIXED = {
    Cause.EVICTION_LIMIT: (
        "Its pods are more than is left of this run's evictions.",
        "Raise maxEvictionsPerRun, or wait for the next run.",
    ),
    Cause.NODE_LIMIT: (
        "The pool may lose no more nodes in this window.",
        "Raise maxNodesPerWindow, or wait for the next window.",
    ),
    Cause.NOT_EVALUATED: (
        "The search used up its effort before it reached this node.",
        "A later run reaches it, once the better candidates are gone.",
    ),
    Cause.NOT_CHEAPER: (
        "Its pods do not fit on the other nodes, and no replacement would save enough.",
        "",
    ),
    Cause.UNKNOWN_PRICE: (
        f"It or one of its pods has a {keys.EVICTION_COST}, and without this node's price nothing "
        "shows that removing it would repay that.",
        "Load prices that include this node's type.",
    ),
    Cause.NO_ROOM: ("Its pods have no place on another node, running or new.", ""),
}


def held_back(work: Workspace, source: Source) -> Blocker | None:
    """Why the plan relies on the node, if it does."""
    if mover := work.receivers.get(source.host):
        message = f"It takes in pods from nodes that the plan removes, such as {mover.home.name}."
        return Blocker(Cause.RECEIVES_PODS.value, message, mover.home.name)
    if pod := work.awaited.get(source.host):
        state = f"is on {pod.node_name}, which is leaving" if pod.node_name else "is pending"
        if pod.node_name == source.name:
            state = "is being replaced by its StatefulSet"
        message = f"Pod {pod.key} {state}, and needs room here."
        return Blocker(Cause.ROOM_NEEDED.value, message, pod.key)
    return None


def blocker_for(work: Workspace, source: Source, failure: Failure, *, in_full: bool) -> Blocker:
    """`in_full` adds what takes a search to find: the refusals, and what to widen."""
    cause, detail, pool = failure.cause, failure.detail, source.nodepool
    subject, remedy = pool, ""
    match cause:
        case Cause.NO_ROOM | Cause.NOT_CHEAPER | Cause.UNKNOWN_PRICE if failure.stranded:
            subject = failure.stranded[0].key
            message = _no_place(work, source, failure, in_full=in_full)
            if cause == Cause.UNKNOWN_PRICE:
                remedy = "Load prices that include this node's type."
            elif _is_pinned_by_operator(failure.stranded[0].pod):
                remedy = f'If it is a per-node daemon, give it {keys.DAEMONSET_POD}: "true".'
            elif in_full:
                remedy = _widening(work, source, failure.stranded)
        case Cause.MIN_SAVINGS | Cause.PAYBACK if failure.deal:
            message, remedy = _too_little(cause, failure.deal)
        case Cause.MIN_VALUES:
            key, found = detail.split()
            message = (
                f"A replacement must leave a choice of {_min_values(work, pool, key)} values of "
                f"{key} (minValues), and the offerings that fit and pay have {found}."
            )
            wider = _widening(work, source, failure.stranded) if in_full else ""
            remedy = f"Lower minValues on {key}. {wider}".strip()
        case Cause.POOL_LIMIT:
            message = f"A replacement would take NodePool {pool} past its limit on {detail}."
            remedy = "Raise the limit: the old node still counts while the new one starts."
        case Cause.SPARE_CAPACITY:
            message = f"The pool keeps this {detail} for a peak in demand that it had recently."
            remedy = "Wait for the peak to fade, or shorten spareCapacityHalfLife."
        case Cause.WORKLOAD_LIMIT:
            subject = detail
            message = f"It has more pods of {detail} than may still be evicted today."
            remedy = "Raise maxEvictionsPerWorkloadPerDay, or wait."
        case Cause.SCHEDULER if any(
            m.key == detail and ignores_fence(m.shape) for m in source.movers
        ):
            subject = detail
            message = f"Pod {detail} tolerates every taint, so it would be scheduled back here."
            remedy = "Replace its toleration of all taints by the ones that it needs."
        case Cause.SCHEDULER:
            subject = detail
            message = (
                "Its pods fit elsewhere only if they are packed exactly. The scheduler spreads "
                f"pods out, and would probably leave no room for {detail}."
            )
        case _:
            message, remedy = _FIXED.get(cause, _FIXED[Cause.NO_ROOM])
    return Blocker(cause.value, message, subject, remedy=remedy)


def soft_blocker(mover: Mover, preference: str) -> Blocker:
    message = f"Moving pod {mover.key} would go against {preference}."
    remedy = "Set softRules: ignore to trade such preferences for savings."
    return Blocker(Cause.SOFT_RULE.value, message, mover.key, remedy=remedy)


def _is_pinned_by_operator(pod: Pod) -> bool:
    is_pinned = any(term.fields for term in pod.spec.node_terms or ())
    return is_pinned and pod.owner is not None and pod.owner.kind not in (*WORKLOAD_KINDS, "Job")


def _no_place(work: Workspace, source: Source, failure: Failure, *, in_full: bool) -> str:
    mover, others = failure.stranded[0], len(failure.stranded) - 1
    pods = f"Pod {mover.key} and {others} more have" if others else f"Pod {mover.key} has"
    why = f" ({_refusals(work, mover)})" if in_full else ""
    if failure.cause == Cause.UNKNOWN_PRICE:
        ending = "without this node's price no replacement can be weighed"
    elif failure.deal:
        new, old = failure.deal.launched_per_hour, failure.deal.removed_per_hour
        ending = f"the cheapest replacement costs ${new:.4f} an hour against its ${old:.4f}"
    elif work.pool(source.nodepool).shop is None:
        ending = f"NodePool {source.nodepool} has no priced offering that it can launch"
    elif failure.cause == Cause.NOT_CHEAPER:
        ending = "no replacement would save enough"
    else:
        ending = f"NodePool {source.nodepool} can launch no node that would hold it"
    return f"{pods} no place on the other nodes{why}, and {ending}."


def _refusals(work: Workspace, mover: Mover) -> str:
    floor = work.floor
    floor.keep_headroom(work.pool(mover.home.node.nodepool).headroom)
    others = (it for it, n in floor.slots.items() if floor.is_open[n] and it is not mover.home)
    causes: Counter[str] = Counter()
    with work.journal.trial():
        floor.lift(mover.key)
        for host in islice(others, _MOST_SURVEYED):
            cause = refusal(mover.shape, host)
            if cause is None and not floor.admits(mover.shape, host):
                cause = "would lose its headroom"
            elif cause is None:
                cause = "breaks a soft rule" if mover.minds(host) else "is filled by the other pods"
            causes[cause] += 1
    if not causes:
        return "no other node takes pods"
    if len(causes) == 1:
        return f"each {next(iter(causes))}"
    return "; ".join(f"{count} x {cause}" for cause, count in causes.most_common(3))


def _too_little(cause: Cause, deal: Deal) -> tuple[str, str]:
    saving = f"It would save ${deal.savings_per_hour:.4f} an hour"
    if cause == Cause.MIN_SAVINGS:
        percent = 100 * deal.savings_per_hour / deal.removed_per_hour
        asked = f"minSavingsPercent asks for {deal.policy.min_savings_percent:g}%"
        return f"{saving}, {percent:.1f}% of its cost, and {asked}.", "Lower minSavingsPercent."
    needed = format_duration(round(deal.churn_usd / deal.savings_per_hour * HOUR / 60) * 60)
    allowed = format_duration(deal.policy.payback_time_seconds or 0)
    return (
        f"{saving}, which takes {needed} to repay ${deal.churn_usd:.4f} of churn, and "
        f"paybackTime is {allowed}.",
        "Raise paybackTime, or lower evictionCost or launchCost.",
    )


def _min_values(work: Workspace, pool: str, key: str) -> int:
    shop = work.pool(pool).shop
    rules = shop.market.min_values if shop else ()
    return max(each.min_values or 0 for each in rules if each.key == key)


def _widening(work: Workspace, source: Source, movers: tuple[Mover, ...]) -> str:
    """The requirement that alone rules out the most cheaper types which would hold the pods."""
    shop = work.pool(source.nodepool).shop
    if shop is None or not source.usd_per_hour or not movers:
        return ""
    demand = demand_of(movers).items()
    choosy = {mover.shape.node_rules: mover for mover in movers}.values()
    types: dict[Requirement, dict[str, float]] = {}
    for each, requirement in shop.market.stock.near_misses:
        if each.usd_per_hour >= source.usd_per_hour:
            break
        if (
            # Another architecture or capacity type is a decision about the workloads.
            requirement.key not in (keys.ARCH, keys.OS, keys.CAPACITY_TYPE)
            and all(each.room.get(name, 0) >= amount for name, amount in demand)
            and all(shop.suits(mover, each) for mover in choosy)
        ):
            found = types.setdefault(requirement, {})
            found.setdefault(each.offering.instance_type, each.usd_per_hour)
    if not types:
        return ""
    requirement, found = max(types.items(), key=lambda pair: len(pair[1]))
    name, price = next(iter(found.items()))
    return (
        f"Widen the NodePool's requirement on {requirement.key}: it rules out {len(found)} cheaper "
        f"{'type' if len(found) == 1 else 'types'} that would fit, from {name} at ${price:.4f}."
    )
