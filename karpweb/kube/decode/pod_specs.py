"""The part of a pod or a pod template that decides where it can run."""

from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec import field
from msgspec.structs import replace

from karpweb.core.model import objects
from karpweb.kube.decode import common
from karpweb.kube.decode.common import NodeSelector, NodeSelectorTerm, Selector, Wire
from karpweb.kube.decode.requests import PodResources, Resize, effective_requests

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_KNOWN_OPERATORS = frozenset({"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"})


class Present(Wire, frozen=True):
    """An object of which we only need to know that it is there."""


class EmptyDir(Wire, frozen=True):
    medium: str = ""


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class InlineDisks(Wire, frozen=True):
    """Disks without a PersistentVolume to tell us their zone and limits."""

    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    iscsi: Present | None = None
    portworx_volume: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None


class Volume(InlineDisks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class PreferredNodeTerm(Wire, frozen=True):
    weight: int = 1
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Wire, frozen=True):
    weight: int = 1
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire, frozen=True):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: Selector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class PodSpec(PodResources, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[Spread, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    priority: int = 0
    priority_class_name: str = ""
    scheduler_name: str = ""
    restart_policy: str = ""
    termination_grace_period_seconds: int = 30
    resource_claims: tuple[Present, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    scheduling_group: Present | None = None
    workload_ref: Present | None = None


_NO_RESIZE = Resize()
_inline_disks = attrgetter(*InlineDisks.__struct_fields__)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[PodSpec, Resize, tuple[str, ...], tuple[str, ...]]).decode


def pod_spec(
    spec: PodSpec, resize: Resize = _NO_RESIZE, *, is_template: bool = False
) -> objects.PodSpec:
    """Converts a pod spec. Specs that differ only in node and volume names share one result."""
    storage, unmodelled = _volume_traits(spec.volumes) if spec.volumes else ((), ())
    if is_template and spec.node_name:
        unmodelled += ("nodeName",)
    return _convert(_encode((replace(spec, node_name="", volumes=()), resize, storage, unmodelled)))


def claim_names(spec: PodSpec, pod_name: str) -> tuple[str, ...]:
    names = (
        claim.claim_name
        if (claim := volume.persistent_volume_claim)
        else f"{pod_name}-{volume.name}"
        for volume in spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral
    )
    return tuple(dict.fromkeys(names))


def _volume_traits(volumes: tuple[Volume, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    storage: set[str] = set()
    unmodelled: tuple[str, ...] = ()
    for volume in volumes:
        if volume.empty_dir and not volume.empty_dir.medium:
            storage.add("emptyDir")
        elif volume.host_path:
            storage.add("hostPath")
        elif any(_inline_disks(volume)):
            unmodelled = ("inline disk volumes",)
    return tuple(sorted(storage)), unmodelled


@lru_cache(common.MAX_SHARED)
def _convert(encoded: bytes) -> objects.PodSpec:
    """Takes its arguments as JSON, since a wire struct with a dict cannot key a cache."""
    spec, resize, storage, unmodelled = _decode(encoded)
    node_affinity = spec.affinity.node_affinity
    built = objects.PodSpec(
        requests=tuple(sorted(effective_requests(spec, resize).items())),
        node_selector=tuple(sorted(spec.node_selector.items())),
        node_terms=common.node_terms(node_affinity.required),
        preferred_node_terms=tuple(
            common.node_term(each.preference, each.weight) for each in node_affinity.preferred
        ),
        affinity=_pod_terms(spec.affinity.pod_affinity),
        anti_affinity=_pod_terms(spec.affinity.pod_anti_affinity),
        spreads=tuple(map(_spread, spec.topology_spread_constraints)),
        tolerations=tuple(
            objects.Toleration(
                t.key, t.operator or "Equal", t.value, t.effect, t.toleration_seconds
            )
            for t in spec.tolerations
        ),
        host_ports=tuple(_host_ports(spec)),
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        scheduler_name=spec.scheduler_name or "default-scheduler",
        grace_seconds=spec.termination_grace_period_seconds,
        local_storage=storage,
        runs_to_completion=spec.restart_policy in ("Never", "OnFailure"),
    )
    features = {*unmodelled, *_unmodelled_fields(spec), *_unknown_operators(built)}
    return _shared(replace(built, unmodelled=tuple(sorted(features))))


@lru_cache(common.MAX_SHARED)
def _shared(spec: objects.PodSpec) -> objects.PodSpec:
    return spec


def _pod_terms(affinity: PodAffinity) -> tuple[objects.PodTerm, ...]:
    weighted = [(term, 0) for term in affinity.required]
    weighted += [(each.pod_affinity_term, max(each.weight, 1)) for each in affinity.preferred]
    return tuple(
        objects.PodTerm(
            topology_key=term.topology_key,
            selector=common.label_selector(term.label_selector),
            namespaces=term.namespaces,
            namespace_selector=common.label_selector(term.namespace_selector),
            match_label_keys=term.match_label_keys,
            mismatch_label_keys=term.mismatch_label_keys,
            weight=weight,
        )
        for term, weight in weighted
    )


def _spread(spread: Spread) -> objects.Spread:
    return objects.Spread(
        topology_key=spread.topology_key,
        max_skew=spread.max_skew,
        required=spread.when_unsatisfiable != "ScheduleAnyway",
        selector=common.label_selector(spread.label_selector),
        min_domains=spread.min_domains,
        honor_node_affinity=spread.node_affinity_policy != "Ignore",
        honor_node_taints=spread.node_taints_policy == "Honor",
        match_label_keys=spread.match_label_keys,
    )


def _host_ports(spec: PodSpec) -> Iterator[objects.HostPort]:
    sidecars = (container for container in spec.init_containers if container.is_sidecar)
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                yield objects.HostPort(number, port.protocol or "TCP", address)


def _unmodelled_fields(spec: PodSpec) -> list[str]:
    fields = {
        "resourceClaims": spec.resource_claims,
        "schedulingGates": spec.scheduling_gates,
        "schedulingGroup": spec.scheduling_group,
        "workloadRef": spec.workload_ref,
    }
    return [name for name, value in fields.items() if value]


def _unknown_operators(spec: objects.PodSpec) -> list[str]:
    """The operators that we do not know. Guessing their meaning could break a rule."""
    terms = (*spec.affinity, *spec.anti_affinity)
    selectors = [each.selector for each in terms] + [each.namespace_selector for each in terms]
    selectors += [each.selector for each in spec.spreads]
    groups = [selector.requirements for selector in selectors if selector]
    groups += [(*term.labels, *term.fields) for term in spec.node_terms or ()]
    used = {requirement.operator for group in groups for requirement in group}
    return [f"operator {name}" for name in used - _KNOWN_OPERATORS]
