"""The labels that Karpenter's providers give a node of some type."""

import re
from functools import cache, lru_cache

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, NodePool
from karpweb.core.model.selectors import matches_all
from karpweb.core.pricing.catalog import Offering
from karpweb.core.pricing.ec2_types import LABEL, ec2_types
from karpweb.core.scheduling.offerings.specs import ACCELERATORS, TypeSpec, spec_of

# A provider is named by the API group of its NodeClass, which is also its labels' domain.
AWS, AUTO_MODE, KWOK = "karpenter.k8s.aws", "eks.amazonaws.com", "karpenter.kwok.sh"
EC2_PROVIDERS = (AWS, AUTO_MODE)
KNOWN_PROVIDERS = (*EC2_PROVIDERS, KWOK)
ZONE_ID = "topology.k8s.aws/zone-id"
WINDOWS_BUILD = "node.kubernetes.io/windows-build"
# Kubernetes still sets these, and Karpenter reads them as their successors.
ALIASES = {
    "beta.kubernetes.io/arch": keys.ARCH,
    "beta.kubernetes.io/os": keys.OS,
    "beta.kubernetes.io/instance-type": keys.INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}
_WELL_KNOWN = frozenset(
    {keys.NODEPOOL, keys.CAPACITY_TYPE, keys.HOSTNAME, WINDOWS_BUILD, *ALIASES.values()}
)
_PROVIDER_PREFIXES = (f"{AWS}/", f"{KWOK}/", "topology.k8s.aws/", "kubernetes.azure.com/")
_WINDOWS_BUILDS = {"windows2019": "17763", "windows2022": "20348", "windows2025": "26100"}
_KWOK_SIZE = re.compile(r"\w+\.(nano|micro|small|medium|large|\d*xlarge|metal)")


def provider_of(pool: NodePool) -> str:
    # One of the AWS provider's own examples writes a version after the group.
    return pool.node_class.group.partition("/")[0] or AWS


def node_class_label(pool: NodePool) -> Labels:
    ref = pool.node_class
    return {f"{provider_of(pool)}/{ref.kind.lower()}": ref.name} if ref.group else {}


def launch_labels(pool: NodePool, ami_family: str) -> Labels:
    """The labels that the provider gives all of a pool's nodes."""
    if (provider := provider_of(pool)) != AWS:
        return {f"{AUTO_MODE}/compute-type": "auto"} if provider == AUTO_MODE else {}
    key, build = f"{LABEL}tenancy", _WINDOWS_BUILDS.get(ami_family)
    rules = [each for each in pool.requirements if each.key == key]
    labels = {key: "default" if matches_all(rules, {key: "default"}) else "dedicated"}
    return labels | ({WINDOWS_BUILD: f"10.0.{build}"} if build else {})


@cache
def type_prefixes(provider: str) -> tuple[str, str]:
    """How the keys start of the labels that follow from a node's type."""
    return f"{provider}/instance-", f"{provider}/sku-"


def is_custom(key: str, provider: str) -> bool:
    """Whether the label's value is the NodeClaim's to choose, and not the provider's."""
    return key not in _WELL_KNOWN and not key.startswith((*_PROVIDER_PREFIXES, f"{provider}/"))


def is_exotic(offering: Offering) -> bool:
    """Whether it has accelerators or is metal, which Karpenter launches only as a last resort."""
    return _is_exotic(spec_of(offering))


@lru_cache(maxsize=8192)
def _is_exotic(spec: TypeSpec) -> bool:
    has_accelerator = any(name in ACCELERATORS for name in spec.devices)
    return bool(spec.size) and (has_accelerator or "metal" in spec.size)


def derive_labels(offering: Offering, provider: str) -> Labels:
    labels = {
        keys.INSTANCE_TYPE: offering.instance_type,
        keys.ARCH: offering.arch,
        keys.OS: offering.os,
        keys.CAPACITY_TYPE: offering.capacity_type,
        keys.ZONE: offering.zone,
    }
    if provider not in EC2_PROVIDERS:
        return labels | (_kwok_labels(offering) if provider == KWOK else {}) | dict(offering.labels)
    if offering.reservation_id:
        labels[keys.RESERVATION_ID] = offering.reservation_id
        kind = "capacity-block" if offering.capacity_block else "default"
        labels[f"{AWS}/capacity-reservation-type"] = kind
        labels[f"{AWS}/capacity-reservation-interruptible"] = "false"
    return labels | _ec2_labels(spec_of(offering), provider)


@lru_cache(maxsize=8192)
def _ec2_labels(spec: TypeSpec, provider: str) -> Labels:
    return {key.replace(LABEL, f"{provider}/instance-"): value for key, value in spec.labels}


def lacks_label(spec: TypeSpec, key: str, provider: str) -> bool:
    """Whether a type's label that `derive_labels` does not give is sure to be absent."""
    if provider not in EC2_PROVIDERS:
        return False
    is_described = spec.hardware is not None and key.partition("/instance-")[2].startswith(
        ("gpu-", "accelerator-", "local-nvme", "ebs-bandwidth")
    )
    # The provider takes this one from a table of its own, and not from AWS's replies.
    return is_described or (key.endswith("-bandwidth") and spec.instance_type in ec2_types())


def kwok_type_labels(instance_type: str, cpu: str, memory: str) -> Labels:
    """The labels that kwok's provider derives from a type's name and its quantities."""
    size = _KWOK_SIZE.fullmatch(instance_type)
    family, *rest = re.split(r"[.-]", instance_type, maxsplit=1)
    return {
        f"{KWOK}/instance-size": size[1] if size else cpu,
        f"{KWOK}/instance-family": family if rest else family[:1],
        f"{KWOK}/instance-cpu": cpu,
        f"{KWOK}/instance-memory": memory,
    }


def _kwok_labels(offering: Offering) -> Labels:
    cpu, mib = f"{offering.vcpu:g}", offering.memory_mib
    memory = next(
        f"{mib // unit}{suffix}"
        for unit, suffix in ((2**20, "Ti"), (2**10, "Gi"), (1, "Mi"))
        if mib % unit == 0
    )
    return kwok_type_labels(offering.instance_type, cpu, memory) | {"kwok.x-k8s.io/node": "fake"}
