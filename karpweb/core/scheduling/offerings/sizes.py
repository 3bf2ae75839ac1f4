"""The capacity and allocatable of a type that we have not seen, as Karpenter works them out."""

import math
from functools import lru_cache

from karpweb.core.model.node_class import Amounts, NodeSettings
from karpweb.core.model.objects import Resources, Value
from karpweb.core.pricing import ec2_types
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling.offerings.labels import AUTO_MODE, AWS, KWOK
from karpweb.core.scheduling.offerings.specs import TypeSpec, hardware_range

MIB, GIB = 2**20, 2**30
DISK = "ephemeral-storage"
KUBELET_MAX_PODS = 110


class Sizing(Value, frozen=True, kw_only=True, cache_hash=True):
    """What decides the size of a pool's new nodes: its NodeClass, and what its nodes show.

    The defaults are Karpenter's.
    """

    provider: str = AWS
    settings: NodeSettings = NodeSettings()
    # The share of memory that the hypervisor and the kernel take.
    vm_overhead: float = ec2_types.VM_OVERHEAD
    reserved_enis: int = 0
    most_pods: int | None = None
    # What nodes keep from pods beyond what the settings say, and the least that they keep.
    extra_reserved: Amounts = ()
    least_reserved: Amounts = ()
    # The most by which its nodes fall short of all of the above.
    shortfall: Amounts = ()
    # The allocatable storage of a node that keeps it on EBS. 0 when unknown.
    volume_room: int = 0
    # Whether a type with local disks keeps it on those. None when nothing tells.
    uses_instance_store: bool | None = None
    # What the file system leaves of Karpenter's figure for those disks.
    instance_store_share: float = 1.0


_USUAL = Sizing()


def nominal_capacity(offering: Offering | TypeSpec) -> Resources:
    return {"cpu": round(offering.vcpu * 1000), "memory": offering.memory_mib * MIB}


@lru_cache(maxsize=16384)
def estimate(spec: TypeSpec, sizing: Sizing) -> Resources:
    """The allocatable of a new node. The result is shared: do not change it."""
    room = listed(spec, sizing)
    extra, least = dict(sizing.extra_reserved), dict(sizing.least_reserved)
    for name, amount in capacity(spec, sizing).items():
        room[name] -= extra.get(name, 0)
        room[name] = min(room[name], amount - least[name]) if name in least else room[name]
    for name, amount in sizing.shortfall:
        room[name] -= amount
    room["pods"] = min(room["pods"], sizing.most_pods or room["pods"])
    if disk := _disk_room(spec, sizing):
        room[DISK] = disk
    return {name: max(amount, 0) for name, amount in room.items()} | _devices(spec, sizing)


def listed(spec: TypeSpec, sizing: Sizing) -> Resources:
    """CPU, memory and pods by the catalog's figures, which the settings overrule."""
    stated = {
        "cpu": spec.alloc_cpu_milli,
        "memory": spec.alloc_memory_mib and spec.alloc_memory_mib * MIB,
        "pods": spec.max_pods,
    }
    if sizing.provider == KWOK:
        whole = nominal_capacity(spec)
        room = {"cpu": whole["cpu"] - 100, "memory": whole["memory"] - 10 * MIB}
        room["pods"] = KUBELET_MAX_PODS
        return {name: stated[name] or amount for name, amount in room.items()}
    room, usual = _computed(spec, sizing, _family(spec, sizing)), _computed(spec, _USUAL, "")
    for name, given in stated.items():
        # A figure that is not the usual one is the user's own.
        if given and given != usual[name]:
            room[name] = given if room[name] == usual[name] else min(given, room[name])
    return room


def capacity(spec: TypeSpec, sizing: Sizing) -> Resources:
    mib = ec2_types.usable_mib(spec.memory_mib, spec.arch, sizing.vm_overhead)
    return nominal_capacity(spec) | {"memory": mib * MIB}


def storage_room(size: int, settings: NodeSettings) -> int:
    """What the kubelet leaves to pods of a disk."""
    return max(size - _reserved(DISK, size, GIB, math.ceil(size / 10), settings), 0)


def default_volume_bytes(provider: str, settings: NodeSettings) -> int:
    is_windows = settings.ami_family.startswith("windows")
    return (80 if provider == AUTO_MODE else 50 if is_windows else 20) * GIB


def instance_store_bytes(spec: TypeSpec) -> int | None:
    """The size of its local disks together. None when unknown."""
    size = spec.hardware.local_disk_gb if spec.hardware else None
    return None if size is None else size * 10**9


def _family(spec: TypeSpec, sizing: Sizing) -> str:
    if sizing.provider == AUTO_MODE:
        return "bottlerocket"
    return "windows" if spec.os == "windows" else sizing.settings.ami_family


def _computed(spec: TypeSpec, sizing: Sizing, family: str) -> Resources:
    settings, whole = sizing.settings, capacity(spec, sizing)
    fewest, most = _pods_by_eni(spec, sizing)
    pods = KUBELET_MAX_PODS if family == "windows" else fewest
    if sizing.provider == AUTO_MODE:
        # The two that need no address are the CNI and kube-proxy, which are not pods there.
        pods = min(pods - 2, KUBELET_MAX_PODS)
    pods = pods if settings.max_pods is None else settings.max_pods
    if settings.pods_per_core and family != "bottlerocket":
        pods = min(pods, int(settings.pods_per_core * spec.vcpu))
    # Amazon Linux reserves memory for all the pods that its ENIs allow, whatever maxPods is.
    is_exact = spec.hardware or settings.max_pods or family == "windows"
    counted = pods if is_exact and family in ("bottlerocket", "windows") else most
    kept, eviction = ec2_types.kube_reserved_mib(counted) * MIB, ec2_types.EVICTION_MIB * MIB
    cpu, memory = whole["cpu"], whole["memory"]
    return {
        "cpu": cpu - _reserved("cpu", cpu, ec2_types.kube_reserved_milli(spec.vcpu), 0, settings),
        "memory": memory - _reserved("memory", memory, kept, eviction, settings),
        "pods": pods,
    }


def _pods_by_eni(spec: TypeSpec, sizing: Sizing) -> tuple[int, int]:
    """The fewest pods that it may get addresses for, and the most that it may reserve for."""
    limits, stated = hardware_range(spec), spec.max_pods
    if limits is None or (stated and not spec.hardware and not sizing.reserved_enis):
        return (stated or KUBELET_MAX_PODS,) * 2
    return limits[0].pods(sizing.reserved_enis), max(limits[1].pods(), stated or 0)


def _reserved(name: str, whole: int, kube: int, eviction: int, settings: NodeSettings) -> int:
    """What pods cannot have of a resource. `kube` and `eviction` are the kubelet's defaults."""
    if (percent := dict(settings.eviction_percents).get(name)) is not None:
        eviction = math.ceil(whole * percent / 100)
    return (
        dict(settings.kube_reserved).get(name, kube)
        + dict(settings.system_reserved).get(name, 0)
        + dict(settings.eviction_amounts).get(name, eviction)
    )


def _disk_room(spec: TypeSpec, sizing: Sizing) -> int:
    """0 when unknown."""
    store, volume = instance_store_bytes(spec), sizing.volume_room
    if store == 0 or sizing.uses_instance_store is False:
        return volume
    if store is None:
        return 0 if sizing.uses_instance_store else volume
    room = int(storage_room(store, sizing.settings) * sizing.instance_store_share)
    if sizing.uses_instance_store is None:
        return min(room, volume)
    # EKS Auto Mode uses the local disks only where they are the larger.
    return max(room, volume) if sizing.provider == AUTO_MODE else room


def _devices(spec: TypeSpec, sizing: Sizing) -> Resources:
    devices = spec.devices
    if sizing.provider != AWS:
        devices.pop(ec2_types.POD_ENI, None)
    elif spec.os == "windows" and spec.hardware:
        devices["vpc.amazonaws.com/PrivateIPv4Address"] = spec.hardware.ipv4_per_eni - 1
    return devices
