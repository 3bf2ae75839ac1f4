"""Puts into words why a candidate stays."""

from collections import Counter
from itertools import islice

from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import WORKLOAD_KINDS
from karpweb.core.planner.candidates import Candidate, MovablePod
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.economics import StepCost
from karpweb.core.planner.outcomes import BlockerCode, Failure
from karpweb.core.planner.remedies import Obstacles
from karpweb.core.policy import AUTO, HOUR
from karpweb.core.policy.durations import format_duration
from karpweb.core.pricing.notes import ADD_OS_PRICES, missing_os_price
from karpweb.core.scheduling import buffers
from karpweb.core.scheduling.cluster_state import tolerates_removal_taint
from karpweb.core.scheduling.filters import refusal

# How many nodes a summary of refusals looks at.
_MAX_SURVEYED = 200
_FIXED = {
    BlockerCode.EVICTION_LIMIT: (
        "Its pods are more than is left of this run's evictions.",
        "Raise maxEvictionsPerRun, or wait for the next run.",
    ),
    BlockerCode.NODE_LIMIT: (
        "The pool may lose no more nodes in this window.",
        "Raise maxNodesPerWindow, or wait for the next window.",
    ),
    BlockerCode.SPOT_BREADTH: (
        "Too few spot types would hold its pods and still pay for a launch to have a fair choice.",
        "Allow more instance types in the NodePool, or choose another spotStrategy.",
    ),
    BlockerCode.NOT_EVALUATED: (
        "The search used up its effort before it reached this node.",
        "A later run reaches it, once the better candidates are gone.",
    ),
    BlockerCode.NOT_CHEAPER: (
        "Its pods do not fit on the other nodes, and no replacement would save enough.",
        "",
    ),
    BlockerCode.UNKNOWN_PRICE: (
        f"It or one of its pods has a {keys.EVICTION_COST}, and without this node's price nothing "
        "shows that removing it would repay that.",
        "Load prices that include this node's type.",
    ),
    BlockerCode.NO_ROOM: ("Its pods have no place on another node, running or new.", ""),
}


def held_back(context: PlanningContext, source: Candidate) -> Blocker | None:
    """Why the plan relies on the node, if it does."""
    if movable := context.receivers.get(source.host):
        message = f"It takes in pods from nodes that the plan removes, such as {movable.home.name}."
        return Blocker(BlockerCode.RECEIVES_PODS.value, message, movable.home.name)
    if pod := context.awaited.get(source.host):
        if pod.owner and pod.owner.kind == buffers.KIND:
            buffer = f"{pod.namespace}/{pod.owner.name}"
            message = f"CapacityBuffer {buffer} needs room here."
            return Blocker(BlockerCode.ROOM_NEEDED.value, message, buffer, remedy="Lower its size.")
        state = f"is on {pod.node_name}, which is leaving" if pod.node_name else "is pending"
        if pod.node_name == source.name:
            state = "is being replaced by its StatefulSet"
        message = f"Pod {pod.key} {state}, and needs room here."
        return Blocker(BlockerCode.ROOM_NEEDED.value, message, pod.key)
    return None


def blocker_for(
    context: PlanningContext, source: Candidate, failure: Failure, *, in_full: bool
) -> Blocker:
    """Words a failure. `in_full` adds what takes a search: the refusals, and what to widen."""
    cause, detail, pool = failure.cause, failure.detail, source.nodepool
    subject, remedy = pool, ""
    obstacles = _obstacles(context, source, failure) if in_full else None
    match cause:
        case BlockerCode.NO_ROOM | BlockerCode.NOT_CHEAPER | BlockerCode.UNKNOWN_PRICE if (
            failure.unplaced
        ):
            subject = failure.unplaced[0].key
            unknown, remedy = obstacles.unknown() if obstacles else ("", "")
            message = _no_place(context, source, failure, in_full=in_full, unknown=unknown)
            if cause == BlockerCode.UNKNOWN_PRICE:
                remedy = "Load prices that include this node's type."
            elif _is_pinned_by_operator(failure.unplaced[0].pod):
                remedy = f'If it is a per-node daemon, give it {keys.DAEMONSET_POD}: "true".'
            elif obstacles:
                remedy = f"{obstacles.widening()} {remedy}".strip()
        case BlockerCode.MIN_SAVINGS | BlockerCode.PAYBACK if failure.cost:
            message, remedy = _too_little(cause, failure.cost)
        case BlockerCode.MIN_VALUES:
            key, found = detail.split()
            message = (
                f"A replacement must leave a choice of {_min_values(context, pool, key)} values of "
                f"{key} (minValues), and the offerings that fit and pay have {found}."
            )
            wider = obstacles.widening() if obstacles else ""
            remedy = f"Lower minValues on {key}. {wider}".strip()
        case BlockerCode.POOL_LIMIT:
            message = f"A replacement would take NodePool {pool} past its limit on {detail}."
            remedy = "Raise the limit: the old node still counts while the new one starts."
        case BlockerCode.SPARE_CAPACITY:
            message = f"The pool keeps this {detail} for a peak in demand that it had recently."
            remedy = "Wait for the peak to fade, or shorten spareCapacityHalfLife."
        case BlockerCode.WORKLOAD_LIMIT:
            subject = detail
            message = f"It has more pods of {detail} than may still be evicted today."
            remedy = "Raise maxEvictionsPerWorkloadPerDay, or wait."
        case BlockerCode.SCHEDULER if any(
            m.key == detail and tolerates_removal_taint(m.shape) for m in source.movables
        ):
            subject = detail
            message = f"Pod {detail} tolerates every taint, so it would be scheduled back here."
            remedy = "Replace its toleration of all taints by the ones that it needs."
        case BlockerCode.SCHEDULER:
            subject = detail
            message = (
                "Its pods fit elsewhere only if they are packed exactly. The scheduler spreads "
                f"pods out, and would probably leave no room that suits {detail}."
            )
        case _:
            message, remedy = _FIXED.get(cause, _FIXED[BlockerCode.NO_ROOM])
    if backed_off := obstacles and context.catalog.setbacks and obstacles.backed_off():
        message = f"{message} {backed_off}"
    is_about_price = cause in (BlockerCode.NO_ROOM, BlockerCode.UNKNOWN_PRICE)
    if is_about_price and (missing := missing_os_price(context.catalog, source.host.node)):
        message, remedy = f"{message} {missing}", ADD_OS_PRICES
    return Blocker(cause.value, message, subject, remedy=remedy)


def soft_blocker(movable: MovablePod, preference: str) -> Blocker:
    message = f"Moving pod {movable.key} would go against {preference}."
    remedy = "Set softRules: ignore to trade such preferences for savings."
    return Blocker(BlockerCode.SOFT_RULE.value, message, movable.key, remedy=remedy)


def _is_pinned_by_operator(pod: Pod) -> bool:
    is_pinned = any(term.fields for term in pod.spec.node_terms or ())
    return is_pinned and pod.owner is not None and pod.owner.kind not in (*WORKLOAD_KINDS, "Job")


def _no_place(
    context: PlanningContext, source: Candidate, failure: Failure, *, in_full: bool, unknown: str
) -> str:
    movable, others = failure.unplaced[0], len(failure.unplaced) - 1
    pods = f"Pod {movable.key} and {others} more have" if others else f"Pod {movable.key} has"
    why = f" ({_refusals(context, movable)})" if in_full else ""
    offerings = context.pool(source.nodepool).offerings
    # Only a full reason has looked for types that we know too little of.
    known = "known " if unknown or not in_full else ""
    if failure.cause == BlockerCode.UNKNOWN_PRICE:
        ending = "without this node's price no replacement can be weighed"
    elif failure.cost:
        new, old = failure.cost.launched_per_hour, failure.cost.removed_per_hour
        ending = f"the cheapest {known}replacement costs ${new:.4f} an hour against its ${old:.4f}"
    elif offerings is None:
        ending = f"NodePool {source.nodepool} has no priced offering that it can launch"
    elif not offerings.types.pool.zones:
        ending = f"NodePool {source.nodepool} allows no zone that is known to have a subnet"
    elif failure.cause == BlockerCode.NOT_CHEAPER:
        ending = f"no {known}replacement would save enough"
    else:
        holds = "is known to hold" if known else "would hold"
        ending = f"NodePool {source.nodepool} can launch no node that {holds} it"
    return f"{pods} no place on the other nodes{why}, and {ending}. {unknown}".strip()


def _refusals(context: PlanningContext, movable: MovablePod) -> str:
    state = context.state
    state.keep_headroom(context.pool(movable.home.node.nodepool).headroom)
    others = (it for it, n in state.slots.items() if state.is_open[n] and it is not movable.home)
    causes: Counter[str] = Counter()
    with context.state.forked():
        state.unbind(movable.key)
        for host in islice(others, _MAX_SURVEYED):
            cause = refusal(movable.shape, host)
            if cause is None and not state.admits(movable.shape, host):
                cause = "would lose its headroom"
            elif cause is None and movable.loses_preference_on(host):
                cause = "breaks a soft rule"
            causes[cause or "is filled by the other pods"] += 1
    if not causes:
        return "no other node takes pods"
    if len(causes) == 1:
        return f"each {next(iter(causes))}"
    return "; ".join(f"{count} x {cause}" for cause, count in causes.most_common(3))


def _too_little(cause: BlockerCode, cost: StepCost) -> tuple[str, str]:
    saving = f"It would save ${cost.savings_per_hour:.4f} an hour"
    if cause == BlockerCode.MIN_SAVINGS:
        percent = 100 * cost.savings_per_hour / cost.removed_per_hour
        asked = f"minSavingsPercent asks for {cost.policy.min_savings_percent:g}%"
        return f"{saving}, {percent:.1f}% of its cost, and {asked}.", "Lower minSavingsPercent."
    needed = format_duration(round(cost.churn_usd / cost.savings_per_hour * HOUR / 60) * 60)
    repaid = f"{saving}, which takes {needed} to repay ${cost.churn_usd:.4f} of churn, and"
    if cost.policy.payback_time_seconds == AUTO:
        allowed = format_duration(round(cost.payback_seconds / 60) * 60)
        remedy = "That time grows while the waste lasts. Or set paybackTime, or lower evictionCost."
        return f"{repaid} paybackTime: auto allows {allowed} for now.", remedy
    remedy = "Raise paybackTime, or lower evictionCost or launchCost."
    return f"{repaid} paybackTime is {format_duration(cost.payback_seconds)}.", remedy


def _min_values(context: PlanningContext, pool: str, key: str) -> int:
    offerings = context.pool(pool).offerings
    rules = offerings.min_values if offerings else ()
    return max(each.min_values or 0 for each in rules if each.key == key)


def _obstacles(context: PlanningContext, source: Candidate, failure: Failure) -> Obstacles | None:
    can_replace = context.pool(source.nodepool).offerings and source.usd_per_hour
    return (
        Obstacles(context, source, failure.unplaced) if can_replace and failure.unplaced else None
    )
