"""The offerings that a launch's NodeClaim may allow."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement
from karpweb.core.planner.candidates import MovablePod, demand_of
from karpweb.core.planner.domains import AllowedDomains, may_stand_in
from karpweb.core.planner.economics import TINY
from karpweb.core.pricing import strategies
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling import OfferingIndex
from karpweb.core.scheduling.offerings.index import sample_host
from karpweb.core.scheduling.offerings.instance_types import label_values
from karpweb.core.scheduling.offerings.labels import is_exotic
from karpweb.core.scheduling.offerings.templates import NodeTemplate


class LaunchRequest(NamedTuple):
    """What a launch must do, and one template that does it."""

    offerings: OfferingIndex
    model: NodeTemplate
    movables: Sequence[MovablePod]
    replacing: Sequence[Offering]
    # The most that any of its options may cost, and may count against the pool's limits.
    price_cap: float = math.inf
    capacity_cap: Mapping[str, float] = {}
    allowed: AllowedDomains | None = None
    # In place of the requests of `movables`, while those are not yet chosen.
    demand: Mapping[str, int] | None = None
    # The other options that give a spot launch its breadth. Further pods must suit them too.
    alternatives: Sequence[NodeTemplate] = ()


class Shortage(NamedTuple):
    """A minValues requirement that the options do not meet."""

    requirement: Requirement
    found: int


def options_for(request: LaunchRequest) -> list[NodeTemplate] | Shortage:
    """A launch's options, likeliest first. They include every pairing of a type and a zone."""
    options = _listed(request)
    if _is_short(options):
        # One steady type that pays can push all the cheaper ones off the list.
        peers = _peers(request)
        paying = {name for name, usd in _prices(peers).items() if usd <= request.price_cap + TINY}
        wider = [each for each in peers if each.offering.instance_type in paying]
        if len(paying) > len(_prices(options)) and not _shortage(wider, request.offerings):
            options = wider
    return _shortage(options, request.offerings) or options


def is_narrow(request: LaunchRequest, options: Sequence[NodeTemplate]) -> bool:
    """Whether the price cap leaves a spot launch fewer types than its strategy promises."""
    return _is_short(options) and len(_prices(options)) < len(_prices(_peers(request)))


def price_of_breadth(request: LaunchRequest) -> float:
    """What the price cap should allow above the model's price, for the launch not to be narrow."""
    if request.model.offering.capacity_type != keys.SPOT:
        return 0.0
    prices = sorted(_prices(_peers(request)).values())[: strategies.FEWEST_TYPES]
    return max(prices[-1] - request.model.usd_per_hour, 0.0)


def _is_short(options: Sequence[NodeTemplate]) -> bool:
    is_spot = options[0].offering.capacity_type == keys.SPOT
    return is_spot and len(_prices(options)) < strategies.FEWEST_TYPES


def _peers(request: LaunchRequest) -> list[NodeTemplate]:
    """What the strategy would list at any price, of the types with no more CPUs than the model."""
    size = {"cpu": min(request.model.capacity["cpu"], request.capacity_cap.get("cpu", math.inf))}
    return _listed(
        request._replace(price_cap=math.inf, capacity_cap={**request.capacity_cap, **size})
    )


def _prices(options: Sequence[NodeTemplate]) -> dict[str, float]:
    """Each type's price in its most expensive zone."""
    ordered = sorted(options, key=lambda each: each.usd_per_hour)
    return {each.offering.instance_type: each.usd_per_hour for each in ordered}


def _listed(request: LaunchRequest) -> list[NodeTemplate]:
    offerings, candidates = request.offerings, _candidates(request)
    plain = [each for each in candidates if not is_exotic(each.offering)]
    if not is_exotic(request.model.offering):
        candidates = plain
    elif plain:
        candidates = [each for each in candidates if is_exotic(each.offering)]
    by_offering = {each.offering: each for each in candidates}
    listed = strategies.shape_options(
        by_offering, offerings.policy, offerings.catalog, offerings.now
    )
    shaped = [by_offering[offering] for offering in listed]
    options = _grid(shaped, offerings)
    if _shortage(options, offerings):
        # The pool's minValues outrank the spot strategy.
        kind = shaped[0].offering.capacity_type
        others = (each for each in candidates if each.offering.capacity_type == kind)
        options = _grid(list(dict.fromkeys((*shaped, *others))), offerings)
    return options


def _candidates(request: LaunchRequest) -> list[NodeTemplate]:
    offerings, model = request.offerings, request.model
    if model.offering.capacity_type == keys.RESERVED:
        return [model]
    flags = offerings.eligible(request.replacing) & ~offerings.reservations
    flags &= offerings.within(request.capacity_cap)
    flags &= offerings.types.usd_per_hour <= request.price_cap + TINY
    flags &= offerings.holding(request.demand or demand_of(request.movables))
    distinct = {(movable.shape, movable.home): movable for movable in request.movables}.values()
    constrained = {movable.node_wishes: movable for movable in distinct}.values()
    # Pods were counted in the model's domains, so an option must be in the same ones.
    counted = {counter.topology_key for movable in distinct for counter in movable.shape.counted_in}
    fixed = sorted(counted.union(*(movable.wide_keys() for movable in distinct)) - {keys.HOSTNAME})
    look = label_values(model, fixed)
    volumes = Counter(driver for driver, _ in {a for it in distinct for a in it.shape.attachments})
    found = [
        each
        for each in compress(offerings.templates, flags.tolist())
        if each.chosen_labels == model.chosen_labels
        and label_values(each, fixed) == look
        and all(movable.accepts(offerings, each) for movable in constrained)
        and _attaches(each, volumes)
    ]
    if allowed := request.allowed:
        found = [it for it in found if may_stand_in(sample_host(it), sample_host(model), allowed)]
    return list(dict.fromkeys((model, *found)))


def _attaches(template: NodeTemplate, volumes: Counter[str]) -> bool:
    if not volumes or template.attach_limits is None:
        return True
    limits = dict(template.attach_limits)
    return all(
        driver in limits and ((limit := limits[driver]) is None or count <= limit)
        for driver, count in volumes.items()
    )


def _grid(ranked: Sequence[NodeTemplate], offerings: OfferingIndex) -> list[NodeTemplate]:
    """Keeps the types that do in every listed zone that sells them: a claim lists the two apart."""
    first = ranked[0].offering
    zones_of: dict[str, set[str]] = defaultdict(set)
    for each in ranked:
        zones_of[each.offering.instance_type].add(each.offering.zone)
    zones = zones_of[first.instance_type]
    types = [
        name
        for name, good in zones_of.items()
        if good & zones
        and not any(
            offerings.catalog.find(name, first.capacity_type, zone, first.os)
            for zone in zones - good
        )
    ]
    most = max([strategies.MAX_TYPES, *(it.min_values or 0 for it in offerings.min_values)])
    kept = set(types[:most])
    return [it for it in ranked if it.offering.instance_type in kept and it.offering.zone in zones]


def _shortage(options: Sequence[NodeTemplate], offerings: OfferingIndex) -> Shortage | None:
    for requirement in offerings.min_values:
        found = len({each.labels.get(requirement.key) for each in options} - {None})
        if found < (requirement.min_values or 0):
            return Shortage(requirement, found)
    return None
