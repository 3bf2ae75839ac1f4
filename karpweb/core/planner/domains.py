"""Keeps a launch's options from changing the domains that the plan's spread rules counted.

A node in a new zone is an empty domain, which closes every other zone to the pods that spread
over zones, whether or not any of them was meant for that node.
"""

from collections.abc import Iterable

from karpweb.core import keys
from karpweb.core.fit.model import Host, Scope
from karpweb.core.planner.sources import Mover

# For each scope, where else a new node may turn up without harm. None stands for outside it.
Leeway = dict[Scope, frozenset[str | None]]


def leeway_of(movers: Iterable[Mover]) -> Leeway:
    """By the hard spreads of pods that have just been placed."""
    leeway: Leeway = {}
    for shape in dict.fromkeys(mover.shape for mover in movers if mover.shape.spreads):
        for constraint, tally, _ in shape.spreads:
            assert tally.scope is not None
            if (constraint.min_domains or 1) > 1:
                # Here a domain too few does harm as well.
                leeway[tally.scope] = frozenset()
            elif tally.scope not in leeway:
                domains = () if tally.topology_key == keys.HOSTNAME else tally.scope.domains
                leeway[tally.scope] = frozenset({None, *domains})
    return leeway


def narrowed(one: Leeway, other: Leeway) -> Leeway:
    return one | {scope: one.get(scope, domains) & domains for scope, domains in other.items()}


def holding(leeway: Leeway, arrivals: Iterable[Mover]) -> Leeway:
    """A node whose pods were counted in a domain must be in that one."""
    counted = {tally.scope for mover in arrivals for tally in mover.shape.counted_in}
    return {scope: frozenset() if scope in counted else it for scope, it in leeway.items()}


def may_stand_in(option: Host, model: Host, leeway: Leeway) -> bool:
    return all(
        (domain := scope.domain_of(option)) in domains or domain == scope.domain_of(model)
        for scope, domains in leeway.items()
    )
