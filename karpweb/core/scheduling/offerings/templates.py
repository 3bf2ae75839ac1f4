"""A node that does not exist yet."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import (
    Labels,
    Node,
    NodeTerm,
    Pairs,
    PodSpec,
    Requirement,
    Resources,
)
from karpweb.core.model.selectors import matches, repelling_taint
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings import sizes
from karpweb.core.scheduling.offerings.daemons import Daemon
from karpweb.core.scheduling.offerings.facts import AttachLimits, PoolFacts, TypeFacts
from karpweb.core.scheduling.offerings.labels import (
    ALIASES,
    PROVIDER_PREFIXES,
    TYPE_PREFIXES,
    absent_labels,
    derive_labels,
    is_custom,
)

# A node's name and hostname are unknown before it exists, but they are nobody else's.
UNNAMED = "(new)"


@dataclass(eq=False, slots=True)
class NodeTemplate:
    """The node that one offering in one zone would become."""

    pool: PoolFacts
    # With its zone filled in.
    offering: Offering
    # The labels whose values the NodeClaim chooses.
    chosen_labels: Pairs
    labels: Labels
    seen: TypeFacts | None
    capacity: Resources
    allocatable: Resources
    daemons: tuple[Daemon, ...]
    # What the daemons leave.
    room: Resources

    @property
    def usd_per_hour(self) -> float:
        return self.offering.added_usd_per_hour

    @property
    def attach_limits(self) -> AttachLimits | None:
        return (self.seen and self.seen.attach_limits) or self.pool.attach_limits

    def knows(self, key: str) -> bool:
        """Whether we can tell the value that the node will have for this label, or its lack."""
        if key in self.labels:
            return True
        if self.seen and self.seen.labels and key.startswith(TYPE_PREFIXES):
            return True
        if key.startswith(PROVIDER_PREFIXES):
            return key in absent_labels(self.offering)
        return key not in self.pool.seen_keys and all(
            each.key != key or each.operator == "DoesNotExist" for each in self.pool.requirements
        )

    def meets(self, requirement: Requirement, *, if_unknown: bool) -> bool:
        return matches(requirement, self.labels) if self.knows(requirement.key) else if_unknown

    def meets_a_term(self, terms: tuple[NodeTerm, ...] | None, *, if_unknown: bool) -> bool:
        return terms is None or any(
            bool(term.labels or term.fields)
            and all(self.meets(each, if_unknown=if_unknown) for each in term.labels)
            and all(matches(each, {"metadata.name": UNNAMED}) for each in term.fields)
            for term in terms
        )

    def suits(self, spec: PodSpec, *, if_unknown: bool) -> bool:
        """Whether it meets the pod's tolerations, node selector and required node affinity."""
        return (
            repelling_taint(spec.tolerations, self.pool.taints) is None
            and all(
                self.labels.get(key) == value if self.knows(key) else if_unknown
                for key, value in spec.node_selector
            )
            and self.meets_a_term(spec.node_terms, if_unknown=if_unknown)
        )

    def unmet_requirements(self) -> Iterator[Requirement]:
        """The pool's requirements that it fails. Custom labels are left to the NodeClaim."""
        for each in self.pool.requirements:
            if not self.meets(each, if_unknown=is_custom(each.key)):
                yield each

    def node(self, name: str) -> Node:
        return Node(
            name=name,
            labels=self.labels | {keys.HOSTNAME: name},
            capacity=self.capacity,
            allocatable=self.allocatable,
            taints=self.pool.taints,
            ready=True,
        )

    def host(self, name: str = UNNAMED) -> NodeInfo:
        """The node as the scheduler sees it, without its daemons."""
        limits = self.attach_limits
        return NodeInfo(self.node(name), None if limits is None else dict(limits))


def template_for(
    pool: PoolFacts,
    offering: Offering,
    zone: tuple[str, Pairs],
    chosen_labels: Pairs,
    seen: TypeFacts | None,
) -> NodeTemplate:
    """The template, whether or not the pool allows it."""
    offering = replace(offering, zone=zone[0])
    labels = dict(pool.labels) | derive_labels(offering, pool.provider)
    labels.update((*zone[1], *chosen_labels, *(seen.labels if seen else ())))
    labels |= {keys.HOSTNAME: UNNAMED, keys.REGISTERED: "true", keys.INITIALIZED: "true"}
    labels |= {
        old: labels[new] for old, new in ALIASES.items() if old in pool.seen_keys and new in labels
    }
    allocatable = dict(seen.allocatable) if seen else _estimated_allocatable(pool, offering)
    capacity = allocatable | sizes.nominal_capacity(offering)
    if seen:
        # kwok reports a claim's requests as its node's capacity.
        capacity |= {name: n for name, n in seen.capacity if n >= allocatable.get(name, 0)}
    room = {"cpu": 0, "memory": 0, "pods": 0} | allocatable
    template = NodeTemplate(
        pool, offering, chosen_labels, labels, seen, capacity, allocatable, (), room
    )
    template.daemons = tuple(d for d in pool.daemons if template.suits(d.spec, if_unknown=True))
    for daemon in template.daemons:
        for name, amount in (*daemon.spec.requests, ("pods", 1)):
            room[name] = room.get(name, 0) - amount
    return template


def _estimated_allocatable(pool: PoolFacts, offering: Offering) -> Resources:
    allocatable = sizes.listed_allocatable(offering, pool.provider)
    for name, amount in pool.shortfall:
        allocatable[name] -= amount
    for name, ceiling in pool.ceilings:
        if ceiling:
            allocatable[name] = min(ceiling, allocatable.get(name, ceiling))
    if offering.gpu_count:
        allocatable[sizes.gpu_resource(offering)] = offering.gpu_count
    return allocatable
