"""For each node that stays: why, and what its removal would save."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

from msgspec import structs

from karpweb.core.model.plan import Blocker, KeptNode, Move
from karpweb.core.planner.candidates import Candidate, MovablePod
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.drafting import draft_step
from karpweb.core.planner.effort import EffortBudget
from karpweb.core.planner.outcomes import BlockerCode, Failure, ProposedLaunch, ProposedStep
from karpweb.core.planner.reasons import blocker_for, held_back, soft_blocker
from karpweb.core.planner.stepping import proposals_in, step_cost
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings.index import sample_host

_PLACEMENT = (BlockerCode.NO_ROOM, BlockerCode.NOT_CHEAPER, BlockerCode.UNKNOWN_PRICE)
# The work of a full reason, counted in placements.
_FULL_REASON = 40


class Explainer:
    """Explains kept nodes, in the cluster as the plan leaves it, until its budget runs out."""

    def __init__(
        self, context: PlanningContext, names: Mapping[NodeInfo, str], budget: EffortBudget
    ) -> None:
        self._context, self._names, self._budget = context, names, budget
        taints = (taint for host in context.state.hosts for taint in host.taints)
        self._has_soft_taints = any(taint.effect == "PreferNoSchedule" for taint in taints)

    def candidate(self, source: Candidate, failure: Failure | None) -> KeptNode:
        if blocker := held_back(self._context, source):
            return KeptNode(name=source.name, blockers=(blocker,))
        failure = failure or Failure(BlockerCode.NOT_EVALUATED)
        in_full = self._budget.spend(_FULL_REASON)
        blocker = blocker_for(self._context, source, failure, in_full=in_full)
        if in_full and (hint := _higher_pool_hint(self._context, source)):
            blocker = structs.replace(blocker, remedy=f"{hint} {blocker.remedy}".strip())
        if failure.cause not in _PLACEMENT:
            return self.blocked(source, (blocker,))
        kept = KeptNode(name=source.name, blockers=(blocker,))
        return (in_full and self._without_soft_rules(source, failure)) or kept

    def blocked(self, source: Candidate, blockers: Sequence[Blocker]) -> KeptNode:
        """Adds what removing a blocked node would save, counting only its own pods."""
        if not self._budget.spend(len(source.movables) + 1):
            return KeptNode(name=source.name, blockers=tuple(blockers))
        return self._with_savings(source, _draft(self._context, source), blockers)

    def _with_savings(
        self, source: Candidate, draft: ProposedStep | None, blockers: Sequence[Blocker]
    ) -> KeptNode:
        savings: float | None = 0.0
        moves: tuple[Move, ...] = ()
        if draft is not None:
            launches = [each.template for each in proposals_in(self._context, draft)]
            cost = step_cost(self._context.pool(source.nodepool), (source,), launches)
            savings = cost and max(round(cost.savings_per_hour, 9), 0.0)
            if savings or not launches:
                targets = draft.targets.items()
                moves = tuple(Move(it.key, self._name(to), source.name) for it, to in targets)
        if self._context.catalog.saving_of(source.host.node) is None:
            savings = None
        return KeptNode(
            name=source.name, blockers=tuple(blockers), savings_per_hour=savings, moves=moves
        )

    def _without_soft_rules(self, source: Candidate, failure: Failure) -> KeptNode | None:
        """If only preferences keep the node, which one, and at what price."""
        if not any(map(self._has_preferences, failure.unplaced)):
            return None
        relaxed = {replace(movable, preferences=None): movable for movable in source.movables}
        draft = _draft(self._context, replace(source, movables=list(relaxed)))
        kept = self._with_savings(source, draft, ())
        if draft is None or not kept.moves:
            return None
        movable = failure.unplaced[0]
        preference = self._lost_preference(draft, relaxed) or (movable, "its preferences")
        return self._with_savings(source, draft, (soft_blocker(*preference),))

    def _lost_preference(
        self, draft: ProposedStep, originals: Mapping[MovablePod, MovablePod]
    ) -> tuple[MovablePod, str] | None:
        state = self._context.state
        for relaxed, target in draft.targets.items():
            movable = originals[relaxed]
            if isinstance(target, ProposedLaunch):
                target = sample_host(target.template)
            with state.forked():
                state.unbind(movable.key)
                loss = movable.preferences and movable.preferences.loss_on(target)
            if loss:
                return movable, loss
        return None

    def _has_preferences(self, movable: MovablePod) -> bool:
        return movable.has_soft_rules or bool(movable.preferences and self._has_soft_taints)

    def _name(self, target: NodeInfo | ProposedLaunch) -> str:
        if isinstance(target, ProposedLaunch):
            return f"a new {target.template.offering.instance_type}"
        return self._names.get(target, target.name)


def _higher_pool_hint(context: PlanningContext, source: Candidate) -> str:
    """Names a NodePool of higher weight that has a cheaper node for the pods, but takes none."""
    for name, refusal in context.pool(source.nodepool).remaining.higher_pools.items():
        target = context.pool(name)
        if not (source.usd_per_hour and (offerings := target.offerings)):
            continue
        flags = offerings.eligible(()) & offerings.holding(source.demand)
        flags &= offerings.types.usd_per_hour < source.usd_per_hour
        cheaper = compress(offerings.templates, flags.tolist())
        if not refusal and not (flags & offerings.within(target.remaining.below_limits)).any():
            refusal = "It is at its limits."
        if refusal and any(
            all(m.accepts(offerings, it) for m in source.movables) for it in cheaper
        ):
            return f"NodePool {name}, of higher weight, has a cheaper node for its pods. {refusal}"
    return ""


def _draft(context: PlanningContext, source: Candidate) -> ProposedStep | None:
    drafted = draft_step(context, (source,))
    return None if isinstance(drafted, Failure) else drafted[0]
