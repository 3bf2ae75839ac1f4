"""EC2 types: the table that ships with karpweb, and what Karpenter leaves to pods by default.

The table's first line names its sources.
"""

import csv
import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from karpweb.core.model.node_class import Amounts
from karpweb.core.model.objects import Pairs, Value

LABEL = "karpenter.k8s.aws/instance-"
POD_ENI = "vpc.amazonaws.com/pod-eni"
GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}
_SIZES = ("vcpu", "memory_mib", "enis", "ipv4_per_eni", "ebs_volumes")
VM_OVERHEAD = 0.075
EVICTION_MIB = 100
_GRAVITON_RESERVED_MIB = 64
# Cores, and the share of each that the kubelet keeps.
_RESERVED_CPU = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))


class Hardware(Value, frozen=True, kw_only=True, cache_hash=True):
    """What an EC2 type has beside its CPUs and memory. Stored with these field names."""

    # Those of the default network card.
    enis: int
    ipv4_per_eni: int
    # How many volumes pods can attach. None, here and below, where the source does not say.
    ebs_volumes: int | None = None
    local_disk_gb: int | None = None
    # Extended resources, such as GPUs and branch ENIs.
    devices: Amounts = ()

    def pods(self, reserved_enis: int = 0) -> int:
        """One for each secondary address, and two that use the node's own."""
        usable = self.enis - reserved_enis
        return usable * (self.ipv4_per_eni - 1) + 2 if usable > 0 else 0


class Ec2Type(NamedTuple):
    arch: str
    vcpu: int
    memory_mib: int
    hardware: Hardware
    # All that its nodes have, but for those that follow from its name and size.
    labels: Pairs


def usable_mib(memory_mib: int, arch: str, vm_overhead: float = VM_OVERHEAD) -> int:
    """A node's capacity: the type's memory less the hypervisor's and the kernel's."""
    mib = memory_mib - _GRAVITON_RESERVED_MIB * (arch == "arm64")
    return mib - math.ceil(mib * vm_overhead)


def kube_reserved_mib(pods: int) -> int:
    return 255 + 11 * pods


def kube_reserved_milli(vcpu: float) -> int:
    reserved = 0
    for cores, share in _RESERVED_CPU:
        reserved += int(min(vcpu, cores) * 1000 * share)
        vcpu = max(vcpu - cores, 0)
    return reserved


@cache
def ec2_types() -> dict[str, Ec2Type]:
    lines = files(__package__).joinpath("ec2_types.csv").read_text().splitlines()
    return dict(map(_entry, csv.DictReader(lines[1:])))


def _entry(row: dict[str, str]) -> tuple[str, Ec2Type]:
    name, arch = row.pop("instance_type"), row.pop("arch")
    vcpu, memory_mib, enis, ipv4_per_eni, ebs_volumes = (int(row.pop(key)) for key in _SIZES)
    # The reference gives only NVMe disks, and some Xen types have another kind.
    disk_gb = None if row["hypervisor"] == "xen" else 0
    hardware = Hardware(
        enis=enis,
        ipv4_per_eni=ipv4_per_eni,
        ebs_volumes=ebs_volumes,
        local_disk_gb=int(row["local-nvme"]) if row["local-nvme"] else disk_gb,
        devices=tuple((key, int(count)) for key, count in row.items() if count and "/" in key),
    )
    # Bare metal has this label too, with no value.
    stated = (pair for pair in row.items() if pair[1] or pair[0] == "hypervisor")
    labels = tuple((LABEL + key, value) for key, value in stated if "/" not in key)
    return name, Ec2Type(arch, vcpu, memory_mib, hardware, labels)
