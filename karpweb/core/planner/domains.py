"""Keeps a launch's options from changing the domains that the plan's spread rules counted.

A node in a new zone is an empty domain, which closes every other zone to the pods that spread
over zones, whether or not any of them was meant for that node.
"""

from collections.abc import Iterable

from karpweb.core.model import keys
from karpweb.core.planner.candidates import MovablePod
from karpweb.core.scheduling.model import NodeInfo, Scope

# For each scope, where else a new node may turn up without harm. None stands for outside it.
AllowedDomains = dict[Scope, frozenset[str | None]]


def allowed_domains(movables: Iterable[MovablePod]) -> AllowedDomains:
    """Where new nodes may be, by the hard spreads of pods that have just been placed."""
    allowed: AllowedDomains = {}
    for shape in dict.fromkeys(movable.shape for movable in movables if movable.shape.spreads):
        for constraint, counter, _ in shape.spreads:
            assert counter.scope is not None
            if (constraint.min_domains or 1) > 1:
                # Here a domain too few does harm as well.
                allowed[counter.scope] = frozenset()
            elif counter.scope not in allowed:
                domains = () if counter.topology_key == keys.HOSTNAME else counter.scope.domains
                allowed[counter.scope] = frozenset({None, *domains})
    return allowed


def narrowed(one: AllowedDomains, other: AllowedDomains) -> AllowedDomains:
    return one | {scope: one.get(scope, domains) & domains for scope, domains in other.items()}


def holding(allowed: AllowedDomains, arrivals: Iterable[MovablePod]) -> AllowedDomains:
    """Narrows them for a node whose own pods were counted in a domain, and must stay in it."""
    counted = {counter.scope for movable in arrivals for counter in movable.shape.counted_in}
    return {scope: frozenset() if scope in counted else it for scope, it in allowed.items()}


def may_stand_in(option: NodeInfo, model: NodeInfo, allowed: AllowedDomains) -> bool:
    return all(
        (domain := scope.domain_of(option)) in domains or domain == scope.domain_of(model)
        for scope, domains in allowed.items()
    )
