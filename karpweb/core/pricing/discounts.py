"""Savings Plans and negotiated rates. All pools draw on the same commitments.

A commitment that running nodes have used up discounts nothing more: one more node then costs the
list price, and one fewer saves it. Prices here are those marginal ones, since they decide plans.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.plan import Blocker, KeptNode, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Discount, Offering
from karpweb.core.pricing.facts import family_of


class CommitmentUse(Struct, frozen=True, kw_only=True):
    """How much of a discount's commitment the cluster uses."""

    discount: Discount
    # What the covered nodes of all pools cost, at the plan's rates.
    used_usd_per_hour: float

    @property
    def left_usd_per_hour(self) -> float | None:
        commitment = self.discount.commitment_usd_per_hour
        return None if commitment is None else max(0.0, commitment - self.used_usd_per_hour)

    @property
    def is_overdrawn(self) -> bool:
        commitment = self.discount.commitment_usd_per_hour
        return commitment is not None and self.used_usd_per_hour > commitment + 1e-9


def covering(discounts: Sequence[Discount], offering: Offering) -> Discount | None:
    """The discount that applies: the family's, or else the account's. Spot gets none."""
    if offering.capacity_type == keys.SPOT:
        return None
    family = family_of(offering.instance_type)
    fitting = [each for each in discounts if each.family in (family, "")]
    return max(fitting, key=lambda each: each.family, default=None)


def list_price(offering: Offering) -> float:
    return offering.list_usd_per_hour or offering.usd_per_hour


def discounted_price(offering: Offering, discount: Discount) -> float:
    return list_price(offering) * (1 - discount.percent / 100)


def commitment_uses(catalog: Catalog, snapshot: Snapshot | None) -> list[CommitmentUse]:
    used = dict.fromkeys(catalog.discounts, 0.0)
    running = [catalog.offering_of(node) for node in snapshot.nodes.values()] if snapshot else []
    # An idle reserved slot is billed, and so draws on a commitment, like a running node.
    billed = [(each, 1) for each in running if each]
    now = snapshot.taken_at if snapshot else 0.0
    reservations = (each for each in catalog.reservations.values() if not each.has_ended(now))
    billed += ((each, each.available or 0) for each in reservations)
    for offering, count in billed:
        if discount := covering(catalog.discounts, offering):
            used[discount] += count * discounted_price(offering, discount)
    return [CommitmentUse(discount=each, used_usd_per_hour=amount) for each, amount in used.items()]


def apply_discounts(
    catalog: Catalog, discounts: Sequence[Discount], snapshot: Snapshot | None
) -> Catalog:
    """Turns a catalog of list prices into one of discounted prices."""
    if not discounts:
        return catalog
    catalog = replace(catalog, discounts=tuple(discounts))
    overdrawn = {line.discount for line in commitment_uses(catalog, snapshot) if line.is_overdrawn}

    def priced(offering: Offering) -> Offering:
        discount = covering(discounts, offering)
        if discount is None or discount in overdrawn:
            return offering
        price = round(discounted_price(offering, discount), 8)
        return replace(offering, usd_per_hour=price, list_usd_per_hour=list_price(offering))

    return replace(catalog, offerings=tuple(map(priced, catalog.offerings)))


def within_commitments(plan: Plan, snapshot: Snapshot, catalog: Catalog) -> Plan:
    """Ends a plan where its launches would spend a commitment that other steps have used up."""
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
            if left[discount] < -1e-9 and not step.is_rotation:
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

    launched = sum(max(map(draw, catalog.offerings_of(each))) for each in step.launch)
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
