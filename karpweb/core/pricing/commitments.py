"""Ends a plan where its launches would spend a commitment that other steps have used up."""

from msgspec.structs import replace

from karpweb.core.model.plan import Blocker, KeptNode, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Discount, Offering
from karpweb.core.pricing.discounts import commitment_uses, covering, discounted_price


def within_commitments(plan: Plan, snapshot: Snapshot, catalog: Catalog) -> Plan:
    if not any(each.commitment_usd_per_hour for each in catalog.discounts):
        return plan
    left = {
        line.discount: line.left_usd_per_hour
        for line in commitment_uses(catalog, snapshot)
        # Prices under an overdrawn commitment are list prices already.
        if line.left_usd_per_hour is not None and not line.is_overdrawn
    }
    for index, step in enumerate(plan.steps):
        for discount in left:
            left[discount] -= _draw_of(step, discount, snapshot, catalog)
            if left[discount] < -1e-9:
                return _ended_at(plan, index, discount)
    return plan


def _draw_of(step: Step, discount: Discount, snapshot: Snapshot, catalog: Catalog) -> float:
    """What the step adds to the commitment's use, with each launch's most expensive option."""

    def draw(offering: Offering | None) -> float:
        # A reserved slot draws the same whether or not a node fills it.
        if offering is None or offering.reservation_id:
            return 0.0
        is_covered = covering(catalog.discounts, offering) == discount
        return discounted_price(offering, discount) if is_covered else 0.0

    launched = sum(
        max(
            draw(catalog.find(o.instance_type, o.capacity_type, o.zone))
            for o in each.options or [each]
        )
        for each in step.launch
    )
    return launched - sum(draw(catalog.offering_of(snapshot.nodes[name])) for name in step.remove)


def _ended_at(plan: Plan, index: int, discount: Discount) -> Plan:
    dropped = Plan(steps=plan.steps[index:])
    blocker = Blocker(
        "commitment",
        f"The plan ends where it would pass the {discount.commitment_usd_per_hour:g} USD an hour "
        f"committed for {discount.family or 'the account'}; beyond that, list prices apply.",
        remedy="Raise the commitment, or correct it on the Prices page.",
    )
    kept = (KeptNode(name=name, blockers=(blocker,)) for name in dropped.removed_nodes)
    after, forgone = plan.cost_per_hour.after, dropped.savings_per_hour
    after = None if after is None or forgone is None else after + forgone
    return replace(
        plan,
        steps=plan.steps[:index],
        nodes=(*plan.nodes, *kept),
        cost_per_hour=replace(plan.cost_per_hour, after=after),
    )
