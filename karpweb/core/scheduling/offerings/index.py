"""What a NodePool may launch at this moment, and for which pods."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Policy
from karpweb.core.pricing import strategies
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.pricing.reservations import serves
from karpweb.core.scheduling.bounds import Flags
from karpweb.core.scheduling.filters import ports_clash
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.offerings.instance_types import instance_types_of, label_values
from karpweb.core.scheduling.offerings.templates import NodeTemplate

# The one limit of a NodePool that is not a resource.
NODES = "nodes"


class OfferingIndex:
    """Filters a pool's node templates. A filter gives one flag for each of `templates`."""

    def __init__(
        self, pool: NodePool, snapshot: Snapshot, catalog: Catalog, policy: Policy, now: float
    ) -> None:
        self.types = instance_types_of(pool, snapshot, catalog)
        self.templates, self.min_values = self.types.templates, self.types.min_values
        self.pool, self.policy, self.catalog, self.now = pool, policy, catalog, now
        self.headroom = policy.headroom_percent / 100
        self._eligible: dict[int | None, Flags] = {}
        self._verdicts: dict[Hashable, bool] = {}

    @classmethod
    def of(
        cls, nodepool: str, snapshot: Snapshot, catalog: Catalog, policy: Policy, now: float
    ) -> Self | None:
        """The pool's index, or None if the pool can launch nothing."""
        pool = snapshot.nodepools.get(nodepool)
        if pool is None or not pool.ready or pool.deleted_at or pool.replicas is not None:
            return None
        return cls(pool, snapshot, catalog, policy, now) if catalog.offerings else None

    def eligible(self, replacing: Sequence[Offering]) -> Flags:
        """Flags those that are available, and steady enough to replace these offerings."""
        spot = (each for each in replacing if each.capacity_type == keys.SPOT)
        band = min((strategies.band_of(it, self.catalog, self.now) for it in spot), default=None)
        if band not in self._eligible:
            self._eligible[band] = np.array(
                [
                    strategies.eligible(
                        each.offering, self.policy, self.catalog, replacing, self.now
                    )
                    and serves(each.offering, self.pool)
                    and not self.backed_off_until(each)
                    for each in self.templates
                ],
                dtype=bool,
            )
        return self._eligible[band]

    def backed_off_until(self, template: NodeTemplate) -> float | None:
        if not self.catalog.setbacks:
            return None
        offering = template.offering
        return strategies.backed_off_until(offering, self.catalog, self.now, self.pool.name)

    def within(self, capacity_cap: Mapping[str, float]) -> Flags:
        flags = np.ones(len(self.templates), dtype=bool)
        for name, cap in capacity_cap.items():
            flags &= (
                cap >= 1 if name == NODES else self.types.column("capacity", name) <= max(cap, 0)
            )
        return flags

    def holding(self, demand: Mapping[str, int]) -> Flags:
        flags = np.ones(len(self.templates), dtype=bool)
        for name, amount in demand.items():
            flags &= self.types.room(name, self.headroom) >= amount
        return flags

    def front_for(
        self, shapes: Iterable[PodShape], among: Flags, label_keys: Iterable[str] = ()
    ) -> list[NodeTemplate]:
        """The few templates worth considering for these pods, cheapest first."""
        telling, extras = set(label_keys), set[str]()
        for shape in shapes:
            telling.update(shape.node_rules.label_keys)
            telling.update(it.key for term in shape.spec.preferred_node_terms for it in term.labels)
            extras.update(name for name, _ in shape.extras)
        return self.types.front(among, frozenset(telling), frozenset(extras), self.headroom)

    def suits(self, shape: PodShape, template: NodeTemplate) -> bool:
        """Whether the pod accepts the node's labels, taints and daemons' ports."""
        rules = shape.node_rules
        key = (rules, label_values(template, rules.label_keys))
        if key not in self._verdicts:
            self._verdicts[key] = template.suits(rules.spec, if_unknown=False) and all(
                template.meets_a_term(terms, if_unknown=False) for terms in rules.volume_terms
            )
        if self._verdicts[key] and shape.spec.host_ports:
            taken = [port for daemon in template.daemons for port in daemon.spec.host_ports]
            return not any(ports_clash(mine, it) for mine in shape.spec.host_ports for it in taken)
        return self._verdicts[key]

    def room_of(self, template: NodeTemplate, resource: str) -> int:
        """What the daemons and the headroom leave of a resource."""
        if resource not in ("cpu", "memory"):
            return template.room.get(resource, 0)
        kept = math.ceil(self.headroom * template.allocatable.get(resource, 0))
        return template.room[resource] - kept

    @cached_property
    def reservations(self) -> Flags:
        reserved = (it.offering.capacity_type == keys.RESERVED for it in self.templates)
        return np.fromiter(reserved, dtype=bool)


@lru_cache(maxsize=4096)
def sample_host(template: NodeTemplate) -> NodeInfo:
    """An empty host outside the cluster, to ask the scheduler's filters about. Do not change it."""
    return template.host()
