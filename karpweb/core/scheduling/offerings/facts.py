"""What a cluster's running nodes tell about the nodes that a pool would launch.

The facts are hashable, and change seldom, so that what follows from them can be cached.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodePool, Pairs, Requirement, Resources, Taint, Value
from karpweb.core.model.selectors import matches_all
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.scheduling.offerings.daemons import Daemon, daemons_of
from karpweb.core.scheduling.offerings.labels import ALIASES, TYPE_PREFIXES, is_custom
from karpweb.core.scheduling.offerings.sizes import listed_allocatable

Amounts = tuple[tuple[str, int], ...]
AttachLimits = tuple[tuple[str, int | None], ...]
MAX_LABEL_VARIANTS = 12
_ZONAL_LABELS = (keys.REGION, "topology.k8s.aws/zone-id")
# One node's value of these says nothing of another's.
_PER_NODE_LABELS = frozenset({keys.HOSTNAME, keys.ZONE, keys.INSTANCE_TYPE, keys.CAPACITY_TYPE})


class TypeFacts(Value, frozen=True, cache_hash=True):
    """Seen on running nodes of one instance type."""

    capacity: Amounts
    allocatable: Amounts
    labels: Pairs
    attach_limits: AttachLimits | None


class PoolFacts(Value, frozen=True, kw_only=True, cache_hash=True):
    name: str
    provider: str
    requirements: tuple[Requirement, ...]
    labels: Pairs
    taints: tuple[Taint, ...]
    daemons: tuple[Daemon, ...]
    # Each zone that it may use, with the labels that follow from the zone.
    zones: tuple[tuple[str, Pairs], ...]
    # The ways to fill in the labels whose values the NodeClaim chooses.
    variants: tuple[Pairs, ...]
    # The labels of its running nodes. One that we cannot derive is unknown on a new node.
    seen_keys: frozenset[str]
    # The most by which its nodes fall short of the catalog, as when the kubelet reserves more.
    shortfall: Amounts
    # Limits that hold for all of its types: a lowered pod count, and the disk.
    ceilings: Amounts
    attach_limits: AttachLimits | None


def pool_facts(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> PoolFacts:
    nodes = snapshot.nodes_in(pool.name)
    labels = pool.template_labels | {keys.NODEPOOL: pool.name}
    if pool.node_class.group:
        labels[f"{pool.node_class.group}/{pool.node_class.kind.lower()}"] = pool.node_class.name
    requirements = _requirements(pool, nodes)
    shortfall, ceilings = _calibration(pool, [node for node in nodes if node.ready], catalog)
    return PoolFacts(
        name=pool.name,
        provider=pool.node_class.group,
        requirements=requirements,
        labels=tuple(sorted(labels.items())),
        taints=pool.taints,
        daemons=daemons_of(snapshot, pool.name),
        zones=_zones(requirements, snapshot, catalog),
        variants=_variants(requirements, labels, nodes),
        seen_keys=frozenset().union(*(node.labels for node in nodes)) - _PER_NODE_LABELS,
        shortfall=shortfall,
        ceilings=ceilings,
        attach_limits=_attach_limits(nodes or list(snapshot.nodes.values()), snapshot),
    )


def type_facts(pool: NodePool, snapshot: Snapshot) -> dict[str, TypeFacts]:
    """What nodes of each type look like, in pools with the same NodeClass and so reserves."""
    by_type = defaultdict(list)
    for other in {**snapshot.nodepools, pool.name: pool}.values():
        if other.node_class == pool.node_class:
            for node in snapshot.nodes_in(other.name):
                if node.ready and node.is_initialized and node.allocatable:
                    by_type[node.instance_type].append(node)
    return {
        instance_type: TypeFacts(
            _least(node.capacity for node in nodes),
            _least(node.allocatable for node in nodes),
            _type_labels(min(nodes, key=lambda node: node.name)),
            _attach_limits(nodes, snapshot),
        )
        for instance_type, nodes in by_type.items()
    }


def _type_labels(node: Node) -> Pairs:
    return tuple(sorted(pair for pair in node.labels.items() if pair[0].startswith(TYPE_PREFIXES)))


def _least(amounts: Iterable[Mapping[str, int]]) -> Amounts:
    least, *others = amounts
    for other in others:
        if other != least:
            least = {name: min(amount, other.get(name, 0)) for name, amount in least.items()}
    return tuple(sorted(least.items()))


def _requirements(pool: NodePool, nodes: Sequence[Node]) -> tuple[Requirement, ...]:
    """The pool's requirements. Where it leaves a risky choice open, what it runs already."""
    stated = [replace(each, key=ALIASES.get(each.key, each.key)) for each in pool.requirements]
    stated += (
        Requirement(ALIASES.get(key, key), "In", (value,))
        for key, value in sorted(pool.template_labels.items())
        if not is_custom(ALIASES.get(key, key))
    )
    always = {keys.CAPACITY_TYPE: {keys.ON_DEMAND, keys.RESERVED}}
    for key, default in ((keys.CAPACITY_TYPE, ""), (keys.ARCH, "amd64"), (keys.OS, "linux")):
        if all(each.key != key for each in stated):
            running = {node.labels[key] for node in nodes if key in node.labels}
            values = (running | always.get(key, set())) or {default}
            stated.append(Requirement(key, "In", tuple(sorted(values))))
    return tuple(stated)


def _zones(
    requirements: Sequence[Requirement], snapshot: Snapshot, catalog: Catalog
) -> tuple[tuple[str, Pairs], ...]:
    rules = [each for each in requirements if each.key == keys.ZONE]
    by_zone: dict[str, Node] = {}
    for node in sorted(snapshot.nodes.values(), key=lambda node: (not node.nodepool, node.name)):
        by_zone.setdefault(node.zone, node)
    names = {zone for each in rules if each.operator == "In" for zone in each.values}
    names = names or {*by_zone, *(offering.zone for offering in catalog.offerings)}
    # Such as topology.ebs.csi.aws.com/zone, which volumes select.
    synonyms = {
        key
        for zone, node in by_zone.items()
        for key, value in node.labels.items()
        if value == zone and key.endswith("/zone") and key != keys.ZONE
    }

    def labels_in(zone: str) -> Pairs:
        seen = by_zone[zone].labels if zone in by_zone else {}
        labels = {key: seen[key] for key in _ZONAL_LABELS if key in seen}
        return tuple(sorted((labels | dict.fromkeys(synonyms, zone)).items()))

    allowed = (zone for zone in sorted(names) if zone and matches_all(rules, {keys.ZONE: zone}))
    return tuple((zone, labels_in(zone)) for zone in allowed)


def _variants(
    requirements: Sequence[Requirement], labels: Mapping[str, str], nodes: Sequence[Node]
) -> tuple[Pairs, ...]:
    choices = []
    for key in sorted({each.key for each in requirements if is_custom(each.key)} - labels.keys()):
        rules = [each for each in requirements if each.key == key]
        values = {value for each in rules if each.operator == "In" for value in each.values}
        values = values or {node.labels[key] for node in nodes if key in node.labels}
        if allowed := [value for value in sorted(values) if matches_all(rules, {key: value})]:
            choices.append([(key, value) for value in allowed])
    return tuple(islice(product(*choices), MAX_LABEL_VARIANTS))


def _calibration(
    pool: NodePool, nodes: Sequence[Node], catalog: Catalog
) -> tuple[Amounts, Amounts]:
    shortfall = {"cpu": 0, "memory": 0}
    ceilings: dict[str, int] = {}
    last_sizes: dict[Offering, Resources] = {}
    for node in nodes:
        offering = catalog.offering_of(node)
        if offering is None or node.allocatable in ({}, last_sizes.get(offering)):
            continue
        last_sizes[offering] = node.allocatable
        listed = listed_allocatable(offering, pool.node_class.group)
        for name, most in shortfall.items():
            shortfall[name] = max(most, listed[name] - node.allocatable.get(name, 0))
        if (pods := node.allocatable.get("pods", 0)) < listed["pods"]:
            ceilings["pods"] = min(pods, ceilings.get("pods", pods))
    if disks := [node.allocatable.get("ephemeral-storage", 0) for node in nodes]:
        ceilings["ephemeral-storage"] = min(disks)
    return tuple(shortfall.items()), tuple(ceilings.items())


def _attach_limits(nodes: Sequence[Node], snapshot: Snapshot) -> AttachLimits | None:
    """The lowest limit of each driver. None when no node's limits are known."""
    known = [snapshot.csi_nodes[node.name] for node in nodes if node.name in snapshot.csi_nodes]
    limits: dict[str, int | None] = {}
    for csi_node in known:
        for driver, limit in csi_node.attach_limits.items():
            stated = [each for each in (limit, limits.get(driver)) if each is not None]
            limits[driver] = min(stated, default=None)
    return tuple(sorted(limits.items())) if known else None
