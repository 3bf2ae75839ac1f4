"""A pool's market as it stands for one plan: what may be bought now, and for which pods."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from karpweb.core import keys, strategies
from karpweb.core.catalog import Catalog, Offering
from karpweb.core.objects import NodePool
from karpweb.core.planner.candidates import MovablePod
from karpweb.core.planner.limits import NODES
from karpweb.core.planner.lp import Program, in_units
from karpweb.core.policy import Policy
from karpweb.core.reservations import serves
from karpweb.core.scheduling.cluster_state import host_for
from karpweb.core.scheduling.filters import ports_clash
from karpweb.core.scheduling.model import NodeInfo, NodeRules
from karpweb.core.scheduling.offerings.instance_types import Flags, InstanceTypes, label_values
from karpweb.core.scheduling.offerings.templates import UNNAMED, NodeTemplate

# Stands in for prices where there are none: USD an hour for a core, a GiB and a pod.
_TYPICAL_RATES = {"cpu": 0.035, "memory": 0.003, "pods": 0.0}
# No resource is quite free, or the search would squander it.
_MIN_RATE_SHARE = 0.1
_MIX_STEP = 1.1


class OfferingIndex:
    def __init__(
        self, types: InstanceTypes, pool: NodePool, policy: Policy, catalog: Catalog, now: float
    ) -> None:
        self.types, self.pool, self.policy = types, pool, policy
        self.catalog, self.now = catalog, now
        self.headroom = policy.headroom_percent / 100
        self._eligible: dict[int | None, Flags] = {}
        self._rule_keys: dict[NodeRules, list[str]] = {}
        self._verdicts: dict[Hashable, bool] = {}

    def eligible(self, replacing: Sequence[Offering]) -> Flags:
        spot = (each for each in replacing if each.capacity_type == keys.SPOT)
        band = min((strategies.band_of(it, self.catalog, self.now) for it in spot), default=None)
        if band not in self._eligible:
            self._eligible[band] = np.array(
                [
                    strategies.eligible(
                        each.offering, self.policy, self.catalog, replacing, self.now
                    )
                    and serves(each.offering, self.pool)
                    for each in self.types.templates
                ],
                dtype=bool,
            )
        return self._eligible[band]

    def within(self, capacity_cap: Mapping[str, float]) -> Flags:
        flags = np.ones(len(self.types.templates), dtype=bool)
        for name, cap in capacity_cap.items():
            flags &= (
                cap >= 1 if name == NODES else self.types.column("capacity", name) <= max(cap, 0)
            )
        return flags

    def holding(self, demand: Mapping[str, int]) -> Flags:
        flags = np.ones(len(self.types.templates), dtype=bool)
        for name, amount in demand.items():
            flags &= self.types.room(name, self.headroom) >= amount
        return flags

    def kinds_for(self, movables: Iterable[MovablePod], among: Flags) -> list[NodeTemplate]:
        """The few templates worth considering for these pods, cheapest first."""
        label_keys: set[str] = set()
        extras: set[str] = set()
        for movable in {movable.shape: movable for movable in movables}.values():
            label_keys.update(self.keys_of(movable), movable.wide_keys())
            extras.update(name for name, _ in movable.shape.extras)
        return self.types.front(among, frozenset(label_keys), frozenset(extras), self.headroom)

    def keys_of(self, movable: MovablePod) -> list[str]:
        """The labels that decide whether a node suits the pod."""
        rules = movable.shape.node_rules
        if rules not in self._rule_keys:
            reach = (term for _, terms in rules.volume_terms for term in terms)
            terms = (*(rules.spec.node_terms or ()), *reach)
            named = {each.key for term in terms for each in term.labels}
            self._rule_keys[rules] = sorted(named | {key for key, _ in rules.spec.node_selector})
        preferred = movable.shape.spec.preferred_node_terms
        return self._rule_keys[rules] + [each.key for term in preferred for each in term.labels]

    def suits(self, movable: MovablePod, template: NodeTemplate) -> bool:
        """By all that does not depend on the other pods that it is to hold."""
        shape, rules = movable.shape, movable.shape.node_rules
        key = (rules, label_values(template, self.keys_of(movable)))
        if key not in self._verdicts:
            self._verdicts[key] = template.suits(rules.spec, if_unknown=False) and all(
                template.meets_a_term(terms, if_unknown=False) for _, terms in rules.volume_terms
            )
        if not self._verdicts[key]:
            return False
        if shape.spec.host_ports:
            taken = [port for daemon in template.daemons for port in daemon.spec.host_ports]
            if any(ports_clash(mine, port) for mine in shape.spec.host_ports for port in taken):
                return False
        has_preferences = shape.spec.preferred_node_terms or template.pool.taints
        return not (
            has_preferences
            and movable.preferences
            and movable.preferences.loss_on_node(self.probe(template))
        )

    def room_of(self, template: NodeTemplate, resource: str) -> int:
        """Less the headroom."""
        if resource not in ("cpu", "memory"):
            return template.room.get(resource, 0)
        kept = math.ceil(self.headroom * template.allocatable.get(resource, 0))
        return template.room[resource] - kept

    def probe(self, template: NodeTemplate) -> NodeInfo:
        """An empty host with the template's labels, outside the cluster."""
        return _probe(template)

    @cached_property
    def reservations(self) -> Flags:
        reserved = (it.offering.capacity_type == keys.RESERVED for it in self.types.templates)
        return np.fromiter(reserved, dtype=bool)

    def rates(self, demand: Mapping[str, int]) -> dict[str, float]:
        """What a unit more of each resource adds to the bill when this demand is bought."""
        among = self.eligible(()) & ~self.reservations
        extras = frozenset(demand).difference(_TYPICAL_RATES)
        kinds = self.types.front(among, frozenset(), extras, self.headroom)
        offers = (
            (each.usd_per_hour, *(self.room_of(each, name) for name in demand)) for each in kinds
        )
        return _rates_for(_mix_of(demand), tuple(dict.fromkeys(offers)))


@lru_cache(maxsize=4096)
def _probe(template: NodeTemplate) -> NodeInfo:
    return host_for(template, UNNAMED)


def _mix_of(demand: Mapping[str, int]) -> tuple[tuple[str, float], ...]:
    """Only rough proportions matter, so that one answer serves many plans."""
    pods = demand.get("pods") or 1
    return tuple(
        (name, amount and _MIX_STEP ** round(math.log(amount / pods, _MIX_STEP)))
        for name, amount in demand.items()
    )


@lru_cache(maxsize=2000)
def _rates_for(
    mix: tuple[tuple[str, float], ...], offers: tuple[tuple[float, ...], ...]
) -> dict[str, float]:
    """An offer is a price, and then its room for each resource of the mix."""
    demand = dict(mix)
    rooms = [(price, dict(zip(demand, room, strict=True))) for price, *room in offers]
    sold = [name for name in demand if any(room[name] > 0 for _, room in rooms)]
    program = Program()
    program.limits = {name: -in_units(name, demand[name]) for name in sold}
    for price, room in rooms:
        program.add(price, {name: -in_units(name, room[name]) for name in sold})
    cost = program.solve()
    if not cost:
        return typical_rates()
    typical = sum(rate * in_units(n, demand[n]) for n, rate in _TYPICAL_RATES.items())
    scale = cost / max(typical, cost / 10)
    least = {name: rate * scale * _MIN_RATE_SHARE for name, rate in _TYPICAL_RATES.items()}
    return {n: in_units(n, max(program.price_of(n), least.get(n, 0.0))) for n in sold}


def typical_rates() -> dict[str, float]:
    return {name: in_units(name, rate) for name, rate in _TYPICAL_RATES.items()}
