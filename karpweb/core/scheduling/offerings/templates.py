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
from karpweb.core.pricing.ec2_types import POD_ENI, ec2_types
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings import sizes
from karpweb.core.scheduling.offerings.daemons import Daemon
from karpweb.core.scheduling.offerings.facts import EBS_DRIVERS, AttachLimits, PoolFacts, TypeFacts
from karpweb.core.scheduling.offerings.labels import (
    ALIASES,
    AWS,
    EC2_PROVIDERS,
    ZONE_ID,
    derive_labels,
    is_custom,
    lacks_label,
    type_prefixes,
)
from karpweb.core.scheduling.offerings.specs import EC2_DEVICES, TypeSpec, spec_of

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
    def spec(self) -> TypeSpec:
        return spec_of(self.offering)

    @property
    def attach_limits(self) -> AttachLimits | None:
        limits = self.pool.attach_limits
        if self.seen and self.seen.attach_limits:
            return self.seen.attach_limits
        hardware = limits and self.pool.provider in EC2_PROVIDERS and self.spec.hardware
        if not (limits and hardware and hardware.ebs_volumes):
            return limits
        most = max(hardware.ebs_volumes - self.pool.reserved_volumes, 1)
        return tuple((it, min(n, most) if n and it in EBS_DRIVERS else n) for it, n in limits)

    def knows(self, key: str) -> bool:
        """Whether we can tell the value that the node will have for this label, or its lack."""
        provider = self.pool.provider
        if key in self.labels:
            return True
        if key.startswith(type_prefixes(provider)):
            return bool(self.seen and self.seen.labels) or lacks_label(self.spec, key, provider)
        if key.startswith(f"{AWS}/capacity-reservation-"):
            return self.offering.capacity_type != keys.RESERVED
        if key in (ZONE_ID, keys.REGION):
            return False
        return key not in self.pool.seen_keys and all(
            each.key != key or each.operator == "DoesNotExist" for each in self.pool.requirements
        )

    def knows_amount(self, resource: str) -> bool:
        """Whether we can tell how much of the resource the node will have, if any."""
        if resource in self.allocatable or self.seen:
            return True
        is_described = self.pool.provider in EC2_PROVIDERS and self.spec.hardware is not None
        is_listed = resource == POD_ENI and self.offering.instance_type in ec2_types()
        return is_described and (resource in EC2_DEVICES or is_listed)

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
            if not self.meets(each, if_unknown=is_custom(each.key, self.pool.provider)):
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
    labels.update((*zone[1], *(seen.labels if seen else ()), *chosen_labels))
    labels |= {keys.HOSTNAME: UNNAMED, keys.REGISTERED: "true", keys.INITIALIZED: "true"}
    labels |= {
        old: labels[new] for old, new in ALIASES.items() if old in pool.seen_keys and new in labels
    }
    allocatable = _allocatable(pool, offering, seen)
    capacity = allocatable | sizes.nominal_capacity(offering)
    if seen:
        # kwok reports a claim's requests as its node's capacity.
        capacity |= {name: n for name, n in seen.size.capacity if n >= allocatable.get(name, 0)}
    room = {"cpu": 0, "memory": 0, "pods": 0} | allocatable
    template = NodeTemplate(
        pool, offering, chosen_labels, labels, seen, capacity, allocatable, (), room
    )
    template.daemons = tuple(d for d in pool.daemons if template.suits(d.spec, if_unknown=True))
    for daemon in template.daemons:
        for name, amount in (*daemon.spec.requests, ("pods", 1)):
            room[name] = room.get(name, 0) - amount
    return template


def _allocatable(pool: PoolFacts, offering: Offering, seen: TypeFacts | None) -> Resources:
    if seen and not seen.is_outdated:
        return dict(seen.size.allocatable)
    estimate = sizes.estimate(spec_of(offering), pool.sizing)
    if seen is None:
        added = dict(offering.added_capacity)
        huge_pages = sum(n for name, n in added.items() if name.startswith("hugepages-"))
        return {**estimate, **added, "memory": max(0, estimate["memory"] - huge_pages)}
    return {name: min(n, estimate.get(name, n)) for name, n in seen.size.allocatable}
