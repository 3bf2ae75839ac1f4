"""Reads replies of the EC2 and Pricing APIs, whether boto3 fetched them or a tool saved them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing import ec2_types
from karpweb.core.pricing.ec2_types import GPU_RESOURCES, LABEL, Hardware
from karpweb.core.pricing.facts import (
    LABEL_VALUE,
    MAX_USD_PER_HOUR,
    InstanceSize,
    Price,
    PriceFacts,
    Reservation,
    joined,
)

Json = Mapping[str, Any]
Name = Annotated[str, msgspec.Meta(pattern=f"^{LABEL_VALUE.pattern}$")]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**40)]
Usd = Annotated[float, msgspec.Meta(ge=0, le=MAX_USD_PER_HOUR)]

LINUX = ("Linux/UNIX", "Linux/UNIX (Amazon VPC)")
# What a product must be, beyond its tenancy, to be a plain Linux on-demand price.
PRODUCT_FILTERS = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
TENANCY_OF_FAMILY = {"Compute Instance": "Shared", "Compute Instance (bare metal)": "Dedicated"}
_EFA_COUNT = "NetworkInfo.EfaInfo.MaximumEfaInterfaces"


def is_reply(document: Json) -> bool:
    return any(key in document for key in _READERS) or {"product", "terms"} <= document.keys()


def read_reply(reply: Json) -> PriceFacts:
    if "product" in reply:
        reply = {"PriceList": [reply]}
    parts = [PriceFacts(reservations=[] if "CapacityReservations" in reply else None)]
    for key, read in _READERS.items():
        for index, item in enumerate(_field(reply, key, list, [])):
            try:
                parts.append(read(item))
            except InputError as error:
                raise InputError(str(error), field=f"{key}[{index}]") from None
            except (ValueError, OverflowError, RecursionError) as error:
                cause = f"is not as AWS writes it ({error})"
                raise InputError(cause, field=f"{key}[{index}]") from None
    return joined(parts)


def _field(item: Any, path: str, type_: Any = str, default: Any = ...) -> Any:
    """Reads the value at a dotted path. Null and "" are absent, as Go's SDKs write them."""
    for key in path.split("."):
        if not isinstance(item, Mapping):
            raise InputError(f"{item!r:.40} is not an object", field=path)
        item = item.get(key)
        if item in (None, ""):
            if default is ...:
                raise InputError(f"lacks {path}")
            return default
    try:
        return msgspec.convert(item.strip() if isinstance(item, str) else item, type_, strict=False)
    except msgspec.ValidationError as error:
        cause = "is not a name" if type_ is Name else f"is not as AWS writes it ({error})"
        raise InputError(f"{item!r:.40} {cause}", field=path) from None


def _instance_type(item: Json) -> PriceFacts:
    architectures = _field(item, "ProcessorInfo.SupportedArchitectures", set[str])
    if not {"arm64", "x86_64"} & architectures:
        return PriceFacts()
    arch = "arm64" if "arm64" in architectures else "amd64"
    gpus = _field(item, "GpuInfo.Gpus", list[Json], [])
    hardware = _hardware(item, gpus) if item.get("NetworkInfo") else None
    vcpu = _field(item, "VCpuInfo.DefaultVCpus", Positive)
    memory_mib = _field(item, "MemoryInfo.SizeInMiB", Positive)
    pods = hardware.pods() if hardware else None
    room_mib = ec2_types.usable_mib(memory_mib, arch) - ec2_types.EVICTION_MIB
    shape = InstanceSize(
        vcpu=vcpu,
        memory_mib=memory_mib,
        arch=arch,
        gpu_count=sum(_field(gpu, "Count", Count, 0) for gpu in gpus),
        max_pods=pods,
        alloc_cpu_milli=vcpu * 1000 - ec2_types.kube_reserved_milli(vcpu),
        alloc_memory_mib=max(0, room_mib - ec2_types.kube_reserved_mib(pods)) if pods else None,
        labels=_labels(item, gpus[0] if len(gpus) == 1 else {}),
        hardware=hardware,
    )
    return PriceFacts(shapes={_field(item, "InstanceType", Name): shape})


def _hardware(item: Json, gpus: list[Json]) -> Hardware:
    enis: int = _field(item, "NetworkInfo.MaximumNetworkInterfaces", Count)
    default_card = _field(item, "NetworkInfo.DefaultNetworkCardIndex", Count, 0)
    for card in _field(item, "NetworkInfo.NetworkCards", list[Json], []):
        if _field(card, "NetworkCardIndex", Count, None) == default_card:
            enis = _field(card, "MaximumNetworkInterfaces", Count)
    neuron = _first(item, "NeuronInfo.NeuronDevices")
    chips = _field(neuron, "Count", Count, 0)
    devices: Counter[str] = Counter()
    devices["vpc.amazonaws.com/efa"] = _field(item, _EFA_COUNT, Count, 0)
    devices["aws.amazon.com/neuron"] = chips
    devices["aws.amazon.com/neuroncore"] = chips * _field(neuron, "CoreInfo.Count", Count, 0)
    for gpu in gpus:
        if resource := GPU_RESOURCES.get(_field(gpu, "Manufacturer", str, "").lower()):
            devices[resource] += _field(gpu, "Count", Count, 0)
    # The root volume takes one attachment. Where they are shared, so does a second ENI.
    taken = 1 + (_field(item, "EbsInfo.AttachmentLimitType", str, "") != "dedicated")
    attachments = _field(item, "EbsInfo.MaximumEbsAttachments", Count, 0)
    return Hardware(
        enis=enis,
        ipv4_per_eni=_field(item, "NetworkInfo.Ipv4AddressesPerInterface", Positive),
        ebs_volumes=max(attachments - taken, 1) if attachments else None,
        local_disk_gb=_field(item, "InstanceStorageInfo.TotalSizeInGB", Count, 0),
        devices=tuple(sorted((+devices).items())),
    )


def _first(item: Json, path: str) -> Json:
    entries: list[Json] = _field(item, path, list[Json], [])
    return entries[0] if entries else {}


def _labels(item: Json, gpu: Json) -> tuple[tuple[str, str], ...]:
    """Those that the AWS provider takes from this reply."""
    nvme = _field(item, "InstanceStorageInfo.NvmeSupport", str, "unsupported")
    disk_gb = _field(item, "InstanceStorageInfo.TotalSizeInGB", Count, None)
    encrypts = _field(item, "NetworkInfo.EncryptionInTransitSupported", bool, None)
    ghz = _field(item, "ProcessorInfo.SustainedClockSpeedInGhz", float, None)
    is_ebs_optimized = _field(item, "EbsInfo.EbsOptimizedSupport", str, "") == "default"
    ebs_mbps = _field(item, "EbsInfo.EbsOptimizedInfo.MaximumBandwidthInMbps", Count, None)
    neuron = _first(item, "NeuronInfo.NeuronDevices")
    chip = neuron or _first(item, "InferenceAcceleratorInfo.Accelerators")
    is_metal = _field(item, "BareMetal", bool, False)
    values = {
        "hypervisor": _field(item, "Hypervisor", str, "" if is_metal else None),
        "cpu-manufacturer": _field(item, "ProcessorInfo.Manufacturer", str, None),
        "cpu-sustained-clock-speed-mhz": ghz and round(ghz * 1000),
        "ebs-bandwidth": ebs_mbps if is_ebs_optimized else None,
        "encryption-in-transit-supported": encrypts,
        "local-nvme": None if nvme == "unsupported" else disk_gb,
        "gpu-count": _field(gpu, "Count", Count, None),
        "gpu-name": _field(gpu, "Name", str, None),
        "gpu-manufacturer": _field(gpu, "Manufacturer", str, None),
        "gpu-memory": _field(gpu, "MemoryInfo.SizeInMiB", Count, None),
        "accelerator-count": _field(chip, "Count", Count, None),
        "accelerator-name": _field(chip, "Name", str, None),
        "accelerator-manufacturer": "aws" if neuron else _field(chip, "Manufacturer", str, None),
    }
    return tuple(
        (LABEL + name, str(value).lower().replace(" ", "-"))
        for name, value in values.items()
        if value is not None
    )


def _type_offering(item: Json) -> PriceFacts:
    if _field(item, "LocationType", str, "") != "availability-zone":
        raise InputError("is not for a zone; ask with --location-type availability-zone")
    return PriceFacts(zones={_field(item, "InstanceType", Name): [_field(item, "Location", Name)]})


def _spot_price(item: Json) -> PriceFacts:
    if _field(item, "ProductDescription") not in LINUX:
        return PriceFacts()
    price = Price(
        instance_type=_field(item, "InstanceType", Name),
        capacity_type=keys.SPOT,
        zone=_field(item, "AvailabilityZone", Name),
        usd_per_hour=_field(item, "SpotPrice", Usd),
        at=_time(item, "Timestamp"),
    )
    return PriceFacts(prices=[price] if price.usd_per_hour else [])


def _product(item: Json | str) -> PriceFacts:
    entry = msgspec.json.decode(item) if isinstance(item, str) else item
    attributes = _field(entry, "product.attributes", Json)
    tenancy = TENANCY_OF_FAMILY.get(_field(entry, "product.productFamily", str, ""))
    wanted = PRODUCT_FILTERS | {"locationType": "AWS Region"}
    is_plain = all(_field(attributes, name, str, want) == want for name, want in wanted.items())
    if not is_plain or tenancy is None or _field(attributes, "tenancy") not in (tenancy, "Shared"):
        return PriceFacts()
    rates = [
        _field(dimension, "pricePerUnit.USD", Usd, 0)
        for term in filter(None, _field(entry, "terms.OnDemand", Json, {}).values())
        for dimension in filter(None, _field(term, "priceDimensions", Json, {}).values())
    ]
    # AWS lists some types at zero before it sells them.
    if not any(rates):
        return PriceFacts()
    name = _field(attributes, "instanceType", Name)
    region = _field(attributes, "regionCode", Name, "")
    price = Price(instance_type=name, usd_per_hour=max(rates), region=region)
    memory = re.fullmatch(r"([\d,.]+) GiB", _field(attributes, "memory", str, ""))
    if memory is None:
        return PriceFacts(prices=[price])
    memory_mib = int(float(memory[1].replace(",", "")) * 1024)
    shape = InstanceSize(vcpu=_field(attributes, "vcpu", Positive), memory_mib=memory_mib)
    return PriceFacts(prices=[price], shapes={name: shape})


def _reservation(item: Json) -> PriceFacts:
    name, state = _field(item, "CapacityReservationId", Name), _field(item, "State").lower()
    # A cancelled one is still listed, and may still show free instances.
    if state in ("cancelled", "expired", "failed"):
        return PriceFacts()
    if cause := _why_unusable(item, state):
        return PriceFacts(notes=[f"Reservation {name} was left out, because {cause}."])
    reservation = Reservation(
        reservation_id=name,
        instance_type=_field(item, "InstanceType", Name),
        zone=_field(item, "AvailabilityZone", Name),
        available=_field(item, "AvailableInstanceCount", Count),
        total=_field(item, "TotalInstanceCount", Count),
        ends_at=_time(item, "EndDate") if item.get("EndDate") else None,
        capacity_block=item.get("ReservationType") == "capacity-block",
        targeted=item.get("InstanceMatchCriteria") == "targeted",
    )
    return PriceFacts(reservations=[reservation])


def _why_unusable(item: Json, state: str) -> str:
    if state != "active":
        return f"its state is {state!r:.40}"
    if (platform := _field(item, "InstancePlatform", str, LINUX[0])) not in LINUX:
        return f"it is for {platform!r:.40}"
    if _field(item, "Tenancy", str, "default") != "default":
        return "its tenancy is dedicated"
    is_interruptible = _field(item, "Interruptible", bool, False)
    return "its owner may take it back at any time" if is_interruptible else ""


def _time(item: Json, path: str) -> float:
    value = _field(item, path, Any)
    moment = (
        datetime.fromisoformat(value) if isinstance(value, str) else _field(item, path, datetime)
    )
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


_READERS: dict[str, Callable[[Any], PriceFacts]] = {
    "InstanceTypes": _instance_type,
    "InstanceTypeOfferings": _type_offering,
    "SpotPriceHistory": _spot_price,
    "PriceList": _product,
    "CapacityReservations": _reservation,
}
