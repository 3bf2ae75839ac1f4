"""The labels that Karpenter's AWS and kwok providers give a node of some type."""

import re
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels
from karpweb.core.pricing.catalog import Offering

AWS, KWOK = "karpenter.k8s.aws", "karpenter.kwok.sh"
TYPE_PREFIXES = (f"{AWS}/instance-", f"{KWOK}/instance-")
PROVIDER_PREFIXES = (f"{AWS}/", f"{KWOK}/", "topology.k8s.aws/", keys.REGION)
# Kubernetes still sets these, and Karpenter reads them as their successors.
ALIASES = {
    "beta.kubernetes.io/arch": keys.ARCH,
    "beta.kubernetes.io/os": keys.OS,
    "beta.kubernetes.io/instance-type": keys.INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}
_WELL_KNOWN = frozenset(
    {keys.NODEPOOL, keys.CAPACITY_TYPE, keys.HOSTNAME, "node.kubernetes.io/windows-build"}
    | set(ALIASES.values())
)
_EC2_NAME = re.compile(r"(([a-z]+)(?:-[0-9]+tb)?([0-9]+)([a-z0-9-]*))\.([a-z0-9-]+)")
_AWS_REGION = re.compile(r"[a-z]{2}(?:-[a-z]+)+-[0-9]+")
_KWOK_SIZE = re.compile(r"\w+\.(nano|micro|small|medium|large|\d*xlarge|metal)")
_GPU_KEYS = tuple(f"{AWS}/instance-gpu-{it}" for it in ("count", "name", "manufacturer", "memory"))
_ACCELERATOR_KEYS = tuple(
    f"{AWS}/instance-accelerator-{it}" for it in ("count", "name", "manufacturer")
)
_RESERVATION_KEYS = tuple(
    f"{AWS}/capacity-reservation-{it}" for it in ("id", "type", "interruptible")
)


class Ec2Name(NamedTuple):
    """`m6id.large` is family m6id, category m, generation 6, traits `id` and size large."""

    family: str
    category: str
    generation: int
    traits: str
    size: str

    @property
    def is_mainstream(self) -> bool:
        """Whether it is of a category in which the letters of a name tell all."""
        return self.category in ("c", "m", "r", "t")


def parse_ec2_name(instance_type: str) -> Ec2Name | None:
    match = _EC2_NAME.fullmatch(instance_type)
    return Ec2Name(match[1], match[2], int(match[3]), match[4], match[5]) if match else None


def is_custom(key: str) -> bool:
    """Whether the label's value is the NodeClaim's to choose, and not the provider's."""
    return key not in _WELL_KNOWN and not key.startswith(PROVIDER_PREFIXES)


def is_exotic(offering: Offering) -> bool:
    """Whether it has accelerators or is metal, which Karpenter launches only as a last resort."""
    name = parse_ec2_name(offering.instance_type)
    return name is not None and (
        offering.gpu_count > 0 or "metal" in name.size or name.category in ("inf", "trn", "dl")
    )


def derive_labels(offering: Offering, provider: str) -> Labels:
    labels = {
        keys.INSTANCE_TYPE: offering.instance_type,
        keys.ARCH: offering.arch,
        keys.OS: offering.os,
        keys.CAPACITY_TYPE: offering.capacity_type,
        keys.ZONE: offering.zone,
    }
    if provider == KWOK:
        labels |= _kwok_labels(offering)
    elif name := parse_ec2_name(offering.instance_type):
        labels |= _aws_labels(offering, name)
    return labels | dict(offering.labels)


def absent_labels(offering: Offering) -> frozenset[str]:
    """The provider's labels that such a node is known to lack."""
    absent: list[str] = []
    if offering.capacity_type != keys.RESERVED:
        absent += _RESERVATION_KEYS
    if (name := parse_ec2_name(offering.instance_type)) and name.is_mainstream:
        absent += _GPU_KEYS + _ACCELERATOR_KEYS
        if "d" not in name.traits:
            absent.append(f"{AWS}/instance-local-nvme")
    return frozenset(absent)


def _aws_labels(offering: Offering, name: Ec2Name) -> Labels:
    facts = {
        "category": name.category,
        "generation": str(name.generation),
        "family": name.family,
        "size": name.size,
        "cpu": f"{offering.vcpu:g}",
        "memory": str(offering.memory_mib),
    }
    if offering.gpu_count:
        facts["gpu-count"] = str(offering.gpu_count)
        if name.category in ("g", "gr", "p"):
            facts["gpu-manufacturer"] = "amd" if name.family == "g4ad" else "nvidia"
    if name.is_mainstream:
        x86_maker = "amd" if name.traits.startswith("a") else "intel"
        facts["cpu-manufacturer"] = "aws" if offering.arch == "arm64" else x86_maker
        is_nitro = name.generation >= (3 if name.category == "t" else 5)
        facts["hypervisor"] = "" if "metal" in name.size else "nitro" if is_nitro else "xen"
    labels = {f"{AWS}/instance-{key}": value for key, value in facts.items()}
    if region := _AWS_REGION.match(offering.zone):
        labels[keys.REGION] = region[0]
    if offering.reservation_id:
        labels[keys.RESERVATION_ID] = offering.reservation_id
        kind = "capacity-block" if offering.capacity_block else "default"
        labels[f"{AWS}/capacity-reservation-type"] = kind
    return labels


def _kwok_labels(offering: Offering) -> Labels:
    cpu, mib = f"{offering.vcpu:g}", offering.memory_mib
    size = _KWOK_SIZE.fullmatch(offering.instance_type)
    family, *rest = re.split(r"[.-]", offering.instance_type, maxsplit=1)
    memory = next(
        f"{mib // unit}{suffix}"
        for unit, suffix in ((2**20, "Ti"), (2**10, "Gi"), (1, "Mi"))
        if mib % unit == 0
    )
    return {
        f"{KWOK}/instance-size": size[1] if size else cpu,
        f"{KWOK}/instance-family": family if rest else family[:1],
        f"{KWOK}/instance-cpu": cpu,
        f"{KWOK}/instance-memory": memory,
        "kwok.x-k8s.io/node": "fake",
    }
