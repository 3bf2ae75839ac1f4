"""The offerings that a launch's NodeClaim may allow."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from karpweb.core import keys, strategies
from karpweb.core.catalog import Offering
from karpweb.core.objects import Requirement
from karpweb.core.planner.domains import Leeway, may_stand_in
from karpweb.core.planner.economics import TINY
from karpweb.core.planner.outcomes import NewNode
from karpweb.core.planner.shop import Shop
from karpweb.core.planner.sources import Mover, demand_of
from karpweb.core.planner.supply.blueprints import Blueprint
from karpweb.core.planner.supply.labels import is_custom, is_exotic
from karpweb.core.planner.supply.market import look_of


class Order(NamedTuple):
    """What a launch must do, and one blueprint that does it."""

    model: Blueprint
    movers: Sequence[Mover]
    replacing: Sequence[Offering]
    price_cap: float
    capacity_cap: Mapping[str, float]
    leeway: Leeway | None = None


class Shortage(NamedTuple):
    requirement: Requirement
    found: int


def order_of(node: NewNode, movers: Sequence[Mover]) -> Order:
    return Order(node.blueprint, movers, node.replacing, node.price_cap, node.capacity_cap)


def options_for(order: Order, shop: Shop) -> list[Blueprint] | Shortage:
    """Likeliest first. Every pairing of their types and zones that exists is among them."""
    is_reserved = order.model.offering.capacity_type == keys.RESERVED
    candidates = [order.model] if is_reserved else _candidates(order, shop)
    plain = [each for each in candidates if not is_exotic(each.offering)]
    if not is_exotic(order.model.offering):
        candidates = plain
    elif plain:
        candidates = [each for each in candidates if is_exotic(each.offering)]
    by_offering = {each.offering: each for each in candidates}
    listed = strategies.shape_options(by_offering, shop.policy, shop.catalog, shop.now)
    shaped = [by_offering[offering] for offering in listed]
    options = _grid(shaped, shop)
    if _shortage(options, shop):
        # The pool's demand for variety outranks the strategy's taste.
        kind = shaped[0].offering.capacity_type
        others = (each for each in candidates if each.offering.capacity_type == kind)
        options = _grid(list(dict.fromkeys((*shaped, *others))), shop)
    return _shortage(options, shop) or options


def _candidates(order: Order, shop: Shop) -> list[Blueprint]:
    market, model = shop.market, order.model
    flags = shop.eligible(order.replacing) & ~shop.reservations & shop.within(order.capacity_cap)
    flags &= market.usd_per_hour <= order.price_cap + TINY
    flags &= shop.holding(demand_of(order.movers))
    distinct = {(mover.shape, mover.home): mover for mover in order.movers}.values()
    choosy = {
        (mover.shape.node_rules, mover.shape.spec.host_ports, _preference(mover)): mover
        for mover in distinct
    }.values()
    # Pods were counted in the model's domains, so an option must be in the same ones.
    counted = {tally.topology_key for mover in distinct for tally in mover.shape.counted_in}
    fixed = sorted(counted.union(*(mover.wide_keys() for mover in distinct)) - {keys.HOSTNAME})
    look = look_of(model, fixed)
    volumes = Counter(driver for driver, _ in {a for it in distinct for a in it.shape.attachments})
    found = [
        each
        for each in map(market.blueprints.__getitem__, np.flatnonzero(flags).tolist())
        if each.chosen_labels == model.chosen_labels
        and look_of(each, fixed) == look
        and all(shop.suits(mover, each) for mover in choosy)
        and _attaches(each, volumes)
    ]
    if leeway := order.leeway:
        found = [it for it in found if may_stand_in(shop.probe(it), shop.probe(model), leeway)]
    return list(dict.fromkeys((model, *found)))


def _preference(mover: Mover) -> object:
    terms = mover.shape.spec.preferred_node_terms
    return (terms, mover.home) if terms or mover.home.taints else None


def _attaches(blueprint: Blueprint, volumes: Counter[str]) -> bool:
    if not volumes or blueprint.attach_limits is None:
        return True
    limits = dict(blueprint.attach_limits)
    return all(
        driver in limits and ((limit := limits[driver]) is None or count <= limit)
        for driver, count in volumes.items()
    )


def _grid(ranked: Sequence[Blueprint], shop: Shop) -> list[Blueprint]:
    """A claim lists types and zones apart, so a type must do in every zone that sells it."""
    first = ranked[0].offering
    zones_of: dict[str, set[str]] = defaultdict(set)
    for each in ranked:
        zones_of[each.offering.instance_type].add(each.offering.zone)
    zones = zones_of[first.instance_type]
    types = [
        name
        for name, good in zones_of.items()
        if good & zones
        and not any(shop.catalog.find(name, first.capacity_type, zone) for zone in zones - good)
    ]
    kept = set(types[: max(strategies.MOST_TYPES, _most_needed(shop))])
    return [it for it in ranked if it.offering.instance_type in kept and it.offering.zone in zones]


def _most_needed(shop: Shop) -> int:
    return max((each.min_values or 0 for each in shop.market.min_values), default=0)


def _shortage(options: Sequence[Blueprint], shop: Shop) -> Shortage | None:
    for requirement in shop.market.min_values:
        if not is_custom(requirement.key):
            found = len({each.labels.get(requirement.key) for each in options} - {None})
            if found < (requirement.min_values or 0):
                return Shortage(requirement, found)
    return None
