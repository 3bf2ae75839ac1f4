"""What a cluster's running nodes tell about the nodes that a pool would launch.

The facts are hashable, and change seldom, so that what follows from them can be cached.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.node_class import Amounts, NodeClass, NodeSettings
from karpweb.core.model.objects import Machine, Node, NodePool, Pairs, Requirement, Taint, Value
from karpweb.core.model.selectors import matches, matches_all
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import LINUX, Catalog
from karpweb.core.pricing.facts import region_of
from karpweb.core.scheduling.offerings import labels as label_rules
from karpweb.core.scheduling.offerings.calibration import SeenSize, calibrated
from karpweb.core.scheduling.offerings.daemons import Daemon, daemons_of
from karpweb.core.scheduling.offerings.labels import ALIASES, ZONE_ID, is_custom
from karpweb.core.scheduling.offerings.sizes import Sizing
from karpweb.core.scheduling.offerings.specs import TypeSpec, spec_of

AttachLimits = tuple[tuple[str, int | None], ...]
MAX_LABEL_VARIANTS = 12
EBS_DRIVERS = ("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com")
# A limit that is further below its type's than this was set by hand, for all types alike.
_MAX_RESERVED_VOLUMES = 6
# One node's value of these says nothing of another's.
_PER_NODE_LABELS = frozenset({keys.HOSTNAME, keys.ZONE, keys.INSTANCE_TYPE, keys.CAPACITY_TYPE})


class TypeFacts(Value, frozen=True, cache_hash=True):
    """Seen on running nodes of one instance type."""

    size: SeenSize
    labels: Pairs
    attach_limits: AttachLimits | None
    # All have drifted, so their NodeClass may now give a smaller node.
    is_outdated: bool


class PoolFacts(Value, frozen=True, kw_only=True, cache_hash=True):
    name: str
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
    sizing: Sizing
    # The reservations that its NodeClass selects. None when we cannot tell.
    reservations: tuple[str, ...] | None
    attach_limits: AttachLimits | None
    # The EBS attachments that its nodes use up, beyond those that every node does.
    reserved_volumes: int

    @property
    def provider(self) -> str:
        return self.sizing.provider


def facts_of(
    pool: NodePool, snapshot: Snapshot, catalog: Catalog
) -> tuple[PoolFacts, dict[str, TypeFacts]]:
    """The facts of the pool, and of each type that runs with its NodeClass."""
    nodes, node_class = snapshot.nodes_in(pool.name), snapshot.node_class_of(pool)
    provider, settings = label_rules.provider_of(pool), node_class and node_class.settings
    family = (settings or NodeSettings()).ami_family
    labels = label_rules.launch_labels(pool, family) | pool.template_labels
    labels |= {keys.NODEPOOL: pool.name} | label_rules.node_class_label(pool)
    requirements = _requirements(pool, nodes, "windows" if "windows" in family else LINUX)
    types, samples, reserved_volumes = {}, [], 0
    for name, alike in sorted(_nodes_by_type(pool, snapshot).items()):
        types[name], claimed = _type_facts(pool, alike, snapshot)
        if offering := next(filter(None, map(catalog.offering_of, alike)), None):
            samples.append((spec_of(offering), types[name].size, claimed))
            reserved_volumes = max(reserved_volumes, _reserved_volumes(samples[-1][0], types[name]))
    facts = PoolFacts(
        name=pool.name,
        requirements=requirements,
        labels=tuple(sorted(labels.items())),
        taints=pool.taints,
        daemons=daemons_of(snapshot, pool.name),
        zones=_zones(provider, requirements, node_class, snapshot, catalog),
        variants=_variants(provider, requirements, labels, nodes),
        seen_keys=frozenset().union(*(node.labels for node in nodes)) - _PER_NODE_LABELS,
        sizing=calibrated(provider, settings, tuple(samples)),
        reservations=node_class.reservations if node_class else None,
        attach_limits=_attach_limits(nodes or list(snapshot.nodes.values()), snapshot),
        reserved_volumes=reserved_volumes,
    )
    return facts, types


def _nodes_by_type(pool: NodePool, snapshot: Snapshot) -> dict[str, list[Node]]:
    """From all pools with the same NodeClass, and so the same reserves."""
    by_type = defaultdict(list)
    for other in {**snapshot.nodepools, pool.name: pool}.values():
        if other.node_class == pool.node_class:
            for node in snapshot.nodes_in(other.name):
                if node.ready and node.is_initialized and node.allocatable:
                    by_type[node.instance_type].append(node)
    return by_type


def _type_facts(
    pool: NodePool, nodes: list[Node], snapshot: Snapshot
) -> tuple[TypeFacts, SeenSize]:
    """What nodes of one type look like, and their size by their NodeClaims."""
    provider, size = label_rules.provider_of(pool), _size(nodes)
    claims = [claim for claim in map(snapshot.claim_of, nodes) if claim and claim.allocatable]
    claimed = _size(claims) if claims and provider in label_rules.EC2_PROVIDERS else size
    if pods := dict(claimed.allocatable).get("pods"):
        # Karpenter launches only what fits by its own figure, even where user data allows more.
        room = ((name, min(n, pods) if name == "pods" else n) for name, n in size.allocatable)
        size = size._replace(allocatable=tuple(room))
    first, prefixes = min(nodes, key=lambda node: node.name), label_rules.type_prefixes(provider)
    # With an unknown provider, any label that the pool requires may follow from the type.
    required = () if provider in label_rules.KNOWN_PROVIDERS else pool.requirements
    doubtful = {each.key for each in required} - _PER_NODE_LABELS - pool.template_labels.keys()
    labels = (
        pair for pair in first.labels.items() if pair[0].startswith(prefixes) or pair[0] in doubtful
    )
    is_outdated = bool(claims) and all(claim.is_drifted for claim in claims)
    # A claim chooses its tenancy, whatever the type.
    pairs = tuple(sorted(pair for pair in labels if not pair[0].endswith("/instance-tenancy")))
    return TypeFacts(size, pairs, _attach_limits(nodes, snapshot), is_outdated), claimed


def _size(machines: Sequence[Machine]) -> SeenSize:
    return SeenSize(
        _least(it.capacity for it in machines), _least(it.allocatable for it in machines)
    )


def _least(amounts: Iterable[Mapping[str, int]]) -> Amounts:
    least, *others = amounts
    for other in others:
        if other != least:
            least = {name: min(amount, other.get(name, 0)) for name, amount in least.items()}
    return tuple(sorted(least.items()))


def _requirements(pool: NodePool, nodes: Sequence[Node], os: str) -> tuple[Requirement, ...]:
    """The pool's requirements. Where it leaves a risky choice open, what it runs already."""
    stated = [replace(each, key=ALIASES.get(each.key, each.key)) for each in pool.requirements]
    stated += (
        Requirement(ALIASES.get(key, key), "In", (value,))
        for key, value in sorted(pool.template_labels.items())
        if not is_custom(ALIASES.get(key, key), label_rules.provider_of(pool))
    )
    always = {keys.CAPACITY_TYPE: {keys.ON_DEMAND, keys.RESERVED}}
    for key, default in ((keys.CAPACITY_TYPE, ""), (keys.ARCH, "amd64"), (keys.OS, os)):
        if all(each.key != key for each in stated):
            running = {node.labels[key] for node in nodes if key in node.labels}
            values = (running | always.get(key, set())) or {default}
            stated.append(Requirement(key, "In", tuple(sorted(values))))
    return tuple(stated)


def _zones(
    provider: str,
    requirements: Sequence[Requirement],
    node_class: NodeClass | None,
    snapshot: Snapshot,
    catalog: Catalog,
) -> tuple[tuple[str, Pairs], ...]:
    """Those with a subnet. Where no NodeClass lists them, a running node is the only proof."""
    by_zone: dict[str, Node] = {}
    for node in sorted(snapshot.nodes.values(), key=lambda node: (not node.nodepool, node.name)):
        by_zone.setdefault(node.zone, node)
    zone_ids = dict(node_class.zones or ()) if node_class else {}
    names = set(zone_ids or by_zone) - {""}
    # kwok has no subnets.
    if not names or provider == label_rules.KWOK:
        rules = (each for each in requirements if (each.key, each.operator) == (keys.ZONE, "In"))
        named = {zone for each in rules for zone in each.values}
        names = named or {*by_zone, *(offering.zone for offering in catalog.offerings)}
    # Such as topology.ebs.csi.aws.com/zone, which volumes select.
    synonyms = {
        key
        for zone, node in by_zone.items()
        for key, value in node.labels.items()
        if value == zone and key.endswith("/zone") and key != keys.ZONE
    }

    zones = []
    for zone in sorted(names - {""}):
        seen = by_zone[zone].labels if zone in by_zone else {}
        region = region_of(zone) if provider in label_rules.EC2_PROVIDERS else ""
        labels = {keys.REGION: region, ZONE_ID: zone_ids.get(zone, "")}
        labels = {key: value for key, given in labels.items() if (value := seen.get(key, given))}
        labels |= dict.fromkeys((keys.ZONE, *synonyms), zone)
        if all(matches(each, labels) for each in requirements if each.key in labels):
            zones.append((zone, tuple(sorted(labels.items()))))
    return tuple(zones)


def _variants(
    provider: str,
    requirements: Sequence[Requirement],
    labels: Mapping[str, str],
    nodes: Sequence[Node],
) -> tuple[Pairs, ...]:
    choices = []
    custom = {each.key for each in requirements if is_custom(each.key, provider)}
    for key in sorted(custom - labels.keys()):
        rules = [each for each in requirements if each.key == key]
        values = {value for each in rules if each.operator == "In" for value in each.values}
        values = values or {node.labels[key] for node in nodes if key in node.labels}
        if allowed := [value for value in sorted(values) if matches_all(rules, {key: value})]:
            choices.append([(key, value) for value in allowed])
    return tuple(islice(product(*choices), MAX_LABEL_VARIANTS))


def _reserved_volumes(spec: TypeSpec, seen: TypeFacts) -> int:
    usual = (spec.hardware and spec.hardware.ebs_volumes) or 0
    limits = (limit for driver, limit in seen.attach_limits or () if driver in EBS_DRIVERS)
    gap = usual - min(filter(None, limits), default=usual)
    return gap if gap <= _MAX_RESERVED_VOLUMES else 0


def _attach_limits(nodes: Sequence[Node], snapshot: Snapshot) -> AttachLimits | None:
    """The lowest limit of each driver. None when no node's limits are known."""
    known = [snapshot.csi_nodes[node.name] for node in nodes if node.name in snapshot.csi_nodes]
    limits: dict[str, int | None] = {}
    for csi_node in known:
        for driver, limit in csi_node.attach_limits.items():
            stated = [each for each in (limit, limits.get(driver)) if each is not None]
            limits[driver] = min(stated, default=None)
    return tuple(sorted(limits.items())) if known else None
