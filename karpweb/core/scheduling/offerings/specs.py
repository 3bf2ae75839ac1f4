"""What the price sources and the table of EC2 types say of an instance type, put together."""

import re
from functools import cache, lru_cache
from operator import attrgetter

from msgspec.structs import replace

from karpweb.core.model.objects import Pairs, Value
from karpweb.core.pricing.catalog import Offering
from karpweb.core.pricing.ec2_types import GPU_RESOURCES, LABEL, POD_ENI, Hardware, ec2_types

_EC2_NAME = re.compile(r"(([a-z]+)(?:-[0-9]+tb)?([0-9]+)[a-z0-9-]*)\.([a-z0-9-]+)")
_GPUS = tuple(GPU_RESOURCES.values())
ACCELERATORS = (*_GPUS, "aws.amazon.com/neuron", "aws.amazon.com/neuroncore")
# A type whose description does not name one of these has none.
EC2_DEVICES = (*ACCELERATORS, "vpc.amazonaws.com/efa")


class TypeSpec(Value, frozen=True, cache_hash=True):
    """An offering without its place and its price."""

    instance_type: str
    vcpu: float
    memory_mib: int
    arch: str
    os: str
    gpu_count: int
    max_pods: int | None
    alloc_cpu_milli: int | None
    alloc_memory_mib: int | None
    labels: Pairs
    # None for a type that neither the table nor AWS describes.
    hardware: Hardware | None

    @property
    def family(self) -> str:
        return self.instance_type.partition(".")[0]

    @property
    def size(self) -> str:
        return self.instance_type.partition(".")[2]

    @property
    def devices(self) -> dict[str, int]:
        devices = dict(self.hardware.devices) if self.hardware else {}
        if self.gpu_count:
            devices[next((it for it in _GPUS if it in devices), _GPUS[0])] = self.gpu_count
        return devices


_stated = attrgetter(*TypeSpec.__struct_fields__)


def spec_of(offering: Offering) -> TypeSpec:
    return _completed(TypeSpec(*_stated(offering)))


@lru_cache(maxsize=8192)
def _completed(spec: TypeSpec) -> TypeSpec:
    """Adds what the table and the name say. What a source states overrules them."""
    labels, hardware = {}, spec.hardware
    if name := _EC2_NAME.fullmatch(spec.instance_type):
        derived = {
            "family": name[1],
            "category": name[2],
            "generation": name[3],
            "size": name[4],
            "capability-flex": str("-flex" in name[1]).lower(),
            "cpu": f"{spec.vcpu:g}",
            "memory": str(spec.memory_mib),
        } | ({"gpu-count": str(spec.gpu_count)} if spec.gpu_count else {})
        labels = {LABEL + key: value for key, value in derived.items()}
    if listed := ec2_types().get(spec.instance_type):
        labels = dict(listed.labels) | labels
        hardware = _overruled(listed.hardware, hardware) if hardware else listed.hardware
    return replace(spec, labels=tuple((labels | dict(spec.labels)).items()), hardware=hardware)


def _overruled(listed: Hardware, stated: Hardware) -> Hardware:
    """AWS's replies never have the branch ENIs, and older ones lack the volumes."""
    branch_enis = [pair for pair in listed.devices if pair[0] == POD_ENI]
    volumes = stated.ebs_volumes or listed.ebs_volumes
    return replace(stated, ebs_volumes=volumes, devices=(*stated.devices, *branch_enis))


def hardware_range(spec: TypeSpec) -> tuple[Hardware, Hardware] | None:
    """The network interfaces that allow the fewest pods that it may have, and the most."""
    if spec.hardware:
        return spec.hardware, spec.hardware
    name = _EC2_NAME.fullmatch(spec.instance_type)
    return _range_among_peers(name[2], spec.vcpu) if name else None


@cache
def _range_among_peers(category: str, vcpu: float) -> tuple[Hardware, Hardware]:
    """The fewest of its category at its size or below, and the most of any at its size."""
    types, in_category = ec2_types(), re.compile(rf"{category}[0-9]").match
    smaller = {name: each for name, each in types.items() if each.vcpu <= max(vcpu, 1)}
    kin = [each for name, each in smaller.items() if in_category(name)] or [*smaller.values()]
    fewest = min(kin, key=lambda each: (-each.vcpu, each.hardware.pods())).hardware
    most = max((each.hardware for each in smaller.values()), key=Hardware.pods)
    # Generation 9 doubled the addresses of each ENI, and gave even its smallest types 20.
    return fewest, replace(most, ipv4_per_eni=max(2 * most.ipv4_per_eni, 20))
