"""The capacity and allocatable of a type that we have not seen, estimated from below."""

import math

from karpweb.core.model.objects import Resources
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling.offerings.labels import KWOK, Ec2Name, parse_ec2_name

MIB = 2**20
KUBELET_MAX_PODS = 110
# Karpenter's defaults for AWS.
_HYPERVISOR_MEMORY_SHARE = 0.075
_GRAVITON_RESERVED_MIB = 64
_EVICTION_THRESHOLD_MIB = 100
# Cores, and the share of each that the kubelet keeps.
_RESERVED_CPU = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))


def nominal_capacity(offering: Offering) -> Resources:
    return {"cpu": round(offering.vcpu * 1000), "memory": offering.memory_mib * MIB}


def listed_allocatable(offering: Offering, provider: str) -> Resources:
    """What the catalog says, and the provider's defaults for what it does not."""
    cpu = round(offering.vcpu * 1000)
    if provider == KWOK:
        cpu, memory_mib, pods = cpu - 100, offering.memory_mib - 10, KUBELET_MAX_PODS
    else:
        pods, max_pods = _pod_limits(offering, parse_ec2_name(offering.instance_type))
        cpu -= _reserved_cpu_milli(offering.vcpu)
        memory_mib = _allocatable_memory_mib(offering, offering.max_pods or max_pods)
    return {
        "cpu": offering.alloc_cpu_milli or cpu,
        "memory": (offering.alloc_memory_mib or memory_mib) * MIB,
        "pods": offering.max_pods or pods,
    }


def gpu_resource(offering: Offering) -> str:
    family = offering.instance_type.partition(".")[0]
    return {"g4ad": "amd.com/gpu", "dl1": "habana.ai/gaudi"}.get(family, "nvidia.com/gpu")


def _reserved_cpu_milli(vcpu: float) -> int:
    reserved = 0.0
    for cores, share in _RESERVED_CPU:
        reserved += min(vcpu, cores) * share * 1000
        vcpu = max(vcpu - cores, 0)
    return math.ceil(round(reserved, 6))


def _allocatable_memory_mib(offering: Offering, pods: int) -> int:
    nominal = offering.memory_mib - _GRAVITON_RESERVED_MIB * (offering.arch == "arm64")
    capacity = nominal - math.ceil(nominal * _HYPERVISOR_MEMORY_SHARE)
    return capacity - (255 + 11 * pods) - _EVICTION_THRESHOLD_MIB


def _pod_limits(offering: Offering, name: Ec2Name | None) -> tuple[int, int]:
    """The least and the most that its network interfaces may allow. Each pod reserves memory."""
    if name is None:
        return KUBELET_MAX_PODS, KUBELET_MAX_PODS
    tier = sum(offering.vcpu >= cores for cores in (2, 4, 12, 48))
    if name.category in ("c", "m", "r") and 5 <= name.generation <= 7:
        return (8, 29, 58, 234, 234)[tier], (8, 29, 58, 234, 898)[tier]
    if name.category == "t" and offering.memory_mib <= 4096:
        return (17 if offering.memory_mib == 4096 else 4), 17
    fewest = (
        (4, 17, 44, 44, 44) if name.is_mainstream and name.generation > 1 else (4, 8, 8, 29, 29)
    )
    return fewest[tier], (40, 78, 254, 762, 2562)[tier]
