"""The AWS provider's EC2NodeClass, and the NodeClass of EKS Auto Mode."""

import re
from typing import Any

from msgspec import field
from msgspec.structs import replace

from karpweb.core.model import objects
from karpweb.core.model.errors import InputError
from karpweb.core.model.node_class import Amounts, NodeSettings
from karpweb.core.model.node_class import NodeClass as Decoded
from karpweb.kube.decode import common
from karpweb.kube.decode.common import Condition, Expression, Manifest, Wire
from karpweb.kube.decode.values import parse_resources

_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,9})?)%")
_SIGNALS = {"memory.available": "memory", "nodefs.available": "ephemeral-storage"}
# Where each family keeps ephemeral storage, if not on /dev/xvda.
_DEVICES = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}


class Kubelet(Wire, frozen=True):
    max_pods: int | str | None = None
    pods_per_core: int | None = None
    kube_reserved: dict[str, str] = {}
    system_reserved: dict[str, str] = {}
    eviction_hard: dict[str, str] = {}


class Ebs(Wire, frozen=True):
    volume_size: str = ""


class BlockDevice(Wire, frozen=True):
    device_name: str = ""
    root_volume: bool = False
    ebs: Ebs = Ebs()


class EphemeralStorage(Wire, frozen=True):
    size: str = ""


class AmiSelector(Wire, frozen=True):
    alias: str = ""


class Spec(Wire, frozen=True):
    ami_family: str = ""
    ami_selector_terms: tuple[AmiSelector, ...] = ()
    kubelet: Kubelet = Kubelet()
    block_device_mappings: tuple[BlockDevice, ...] = ()
    instance_store_policy: str = ""
    ephemeral_storage: EphemeralStorage = EphemeralStorage()
    connection_tracking: dict[str, Any] | None = None
    network_interfaces: tuple[Any, ...] = ()
    placement_group_selector: dict[str, Any] = {}
    cpu_options: dict[str, Any] = {}


class Subnet(Wire, frozen=True):
    zone: str = ""
    zone_id: str = field(default="", name="zoneID")


class Reservation(Wire, frozen=True):
    id: str = ""
    state: str = "active"


class Ami(Wire, frozen=True):
    requirements: tuple[Expression, ...] = ()


class Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    subnets: tuple[Subnet, ...] = ()
    capacity_reservations: tuple[Reservation, ...] = ()
    amis: tuple[Ami, ...] = ()


class NodeClass(Manifest, frozen=True):
    spec: Spec = Spec()
    status: Status = Status()


def node_class(kind: str, wire: NodeClass) -> Decoded:
    status = wire.status
    zones = {subnet.zone: subnet.zone_id for subnet in status.subnets if subnet.zone}
    active = (each.id for each in status.capacity_reservations if each.state == "active")
    return Decoded(
        **common.identity(wire.metadata),
        kind=kind,
        settings=_settings(wire.spec, status.amis),
        zones=tuple(sorted(zones.items())) or None,
        reservations=tuple(active) if status.conditions else None,
    )


def _settings(spec: Spec, amis: tuple[Ami, ...]) -> NodeSettings:
    aliases = [term.alias.partition("@")[0] for term in spec.ami_selector_terms if term.alias]
    family = (spec.ami_family or next(iter(aliases), "")).lower()
    unmodelled = {
        "networkInterfaces": bool(spec.network_interfaces),
        "placementGroupSelector": bool(spec.placement_group_selector),
        "cpuOptions": spec.cpu_options.get("nestedVirtualization") == "enabled",
    }
    try:
        kubelet = _kubelet(spec.kubelet)
    except (InputError, ValueError):
        # A later Karpenter may take expressions here, which must not make the cluster unreadable.
        kubelet, unmodelled["kubelet"] = NodeSettings(), True
    terms = [objects.NodeTerm(common.requirements(ami.requirements)) for ami in amis]
    volume = spec.ephemeral_storage.size or _volume_size(spec.block_device_mappings, family)
    return replace(
        kubelet,
        ami_family=family,
        ami_terms=tuple(dict.fromkeys(terms)) if terms and all(t.labels for t in terms) else None,
        needs_nitro=spec.connection_tracking is not None,
        volume_bytes=parse_resources({"size": volume})["size"] if volume else None,
        uses_instance_store=spec.instance_store_policy == "RAID0",
        unmodelled=tuple(name for name, is_set in unmodelled.items() if is_set),
    )


def _kubelet(kubelet: Kubelet) -> NodeSettings:
    hard = {_SIGNALS[key]: text for key, text in kubelet.eviction_hard.items() if key in _SIGNALS}
    percents = {name: float(it[1]) for name, text in hard.items() if (it := _PERCENT.match(text))}
    return NodeSettings(
        max_pods=None if kubelet.max_pods is None else int(kubelet.max_pods),
        pods_per_core=kubelet.pods_per_core or None,
        kube_reserved=_amounts(kubelet.kube_reserved),
        system_reserved=_amounts(kubelet.system_reserved),
        eviction_amounts=_amounts({name: hard[name] for name in hard.keys() - percents}),
        # 100% turns a threshold off.
        eviction_percents=tuple((name, percents[name] % 100) for name in sorted(percents)),
    )


def _amounts(quantities: dict[str, str]) -> Amounts:
    return tuple(sorted(parse_resources(quantities).items()))


def _volume_size(devices: tuple[BlockDevice, ...], family: str) -> str:
    """The size of the volume that Karpenter counts as ephemeral storage. Empty if none is given."""
    name = _DEVICES.get(family.rstrip("0123456789"), "/dev/xvda")
    named = devices[-1:] if family == "custom" else [it for it in devices if it.device_name == name]
    ranked = (*(each for each in devices if each.root_volume), *named)
    return next((each.ebs.volume_size for each in ranked if each.ebs.volume_size), "")
