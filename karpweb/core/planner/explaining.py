"""For each node that stays: why, and what its removal would save."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from karpweb.core.fit.model import Host
from karpweb.core.plan import Blocker, KeptNode, Move
from karpweb.core.planner.drafting import draft_step
from karpweb.core.planner.effort import Budget
from karpweb.core.planner.outcomes import Cause, Draft, Failure, Purchase
from karpweb.core.planner.reasons import blocker_for, held_back, soft_blocker
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.stepping import deal_of, purchases_in
from karpweb.core.planner.workspace import Workspace

_PLACEMENT = (Cause.NO_ROOM, Cause.NOT_CHEAPER, Cause.UNKNOWN_PRICE)
# The work of a full reason, counted in placements.
_FULL_REASON = 40


class Explainer:
    """Works on the cluster as the plan leaves it, until its budget runs out."""

    def __init__(self, work: Workspace, names: Mapping[Host, str], budget: Budget) -> None:
        self._work, self._names, self._budget = work, names, budget

    def candidate(self, source: Source, failure: Failure | None) -> KeptNode:
        if blocker := held_back(self._work, source):
            return KeptNode(name=source.name, blockers=(blocker,))
        failure = failure or Failure(Cause.NOT_EVALUATED)
        in_full = self._budget.spend(_FULL_REASON)
        blocker = blocker_for(self._work, source, failure, in_full=in_full)
        if failure.cause not in _PLACEMENT:
            return self.blocked(source, (blocker,))
        kept = KeptNode(name=source.name, blockers=(blocker,))
        return (in_full and self._without_soft_rules(source, failure)) or kept

    def blocked(self, source: Source, blockers: Sequence[Blocker]) -> KeptNode:
        """The figures are for the node's own pods, whatever else the plan sends there."""
        if not self._budget.spend(len(source.movers) + 1):
            return KeptNode(name=source.name, blockers=tuple(blockers))
        return self._appraised(source, self._draft(source), blockers)

    def _draft(self, source: Source) -> Draft | None:
        drafted = draft_step(self._work, (source,))
        return None if isinstance(drafted, Failure) else drafted[0]

    def _appraised(
        self, source: Source, draft: Draft | None, blockers: Sequence[Blocker]
    ) -> KeptNode:
        savings = None if source.usd_per_hour is None else 0.0
        moves: tuple[Move, ...] = ()
        if draft is not None:
            launches = [each.blueprint for each in purchases_in(self._work, draft)]
            deal = deal_of(self._work.pool(source.nodepool), (source,), launches)
            savings = deal and max(round(deal.savings_per_hour, 9), 0.0)
            if savings or not launches:
                targets = draft.targets.items()
                moves = tuple(Move(it.key, self._name(to), source.name) for it, to in targets)
        return KeptNode(
            name=source.name, blockers=tuple(blockers), savings_per_hour=savings, moves=moves
        )

    def _without_soft_rules(self, source: Source, failure: Failure) -> KeptNode | None:
        """If only preferences keep the node, which one, and at what price."""
        if not any(_has_preferences(self._work, mover) for mover in failure.stranded):
            return None
        carefree = {replace(mover, comfort=None): mover for mover in source.movers}
        draft = self._draft(replace(source, movers=list(carefree)))
        kept = self._appraised(source, draft, ())
        if draft is None or not kept.moves:
            return None
        mover = failure.stranded[0]
        preference = self._lost_preference(source, draft, carefree) or (mover, "its preferences")
        return self._appraised(source, draft, (soft_blocker(*preference),))

    def _lost_preference(
        self, source: Source, draft: Draft, originals: Mapping[Mover, Mover]
    ) -> tuple[Mover, str] | None:
        floor, shop = self._work.floor, self._work.pool(source.nodepool).shop
        for carefree, target in draft.targets.items():
            mover = originals[carefree]
            if isinstance(target, Purchase):
                assert shop is not None
                target = shop.probe(target.blueprint)
            with floor.journal.trial():
                floor.lift(mover.key)
                loss = mover.comfort and mover.comfort.loss_on(target)
            if loss:
                return mover, loss
        return None

    def _name(self, target: Host | Purchase) -> str:
        if isinstance(target, Purchase):
            return f"a new {target.blueprint.offering.instance_type}"
        return self._names.get(target, target.name)


def _has_preferences(work: Workspace, mover: Mover) -> bool:
    comfort = mover.comfort
    return comfort is not None and bool(
        comfort.company or mover.shape.spec.preferred_node_terms or work.has_soft_taints
    )
