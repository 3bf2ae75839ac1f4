"""Replies of the EC2 and Pricing APIs, whether boto3 fetched them or the AWS CLI saved them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from karpweb.core import keys
from karpweb.core.errors import InputError
from karpweb.core.pricing.facts import (
    LABEL_VALUE,
    MOST_USD_PER_HOUR,
    Price,
    PriceFacts,
    Reservation,
    Shape,
    joined,
)

Json = Mapping[str, Any]

LINUX = ("Linux/UNIX", "Linux/UNIX (Amazon VPC)")
# What a product must be, beyond its tenancy, to be a plain Linux on-demand price.
PRODUCT_FILTERS = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
TENANCY_OF_FAMILY = {"Compute Instance": "Shared", "Compute Instance (bare metal)": "Dedicated"}

_LABEL = "karpenter.k8s.aws/instance-"
# The part of each core that the kubelet reserves on Karpenter's nodes, in millicores.
_RESERVED_MILLI = (60, 10, 5, 5)
_RESERVED_MILLI_AFTER = 2.5
_VM_OVERHEAD = 0.075


def is_reply(document: object) -> bool:
    return isinstance(document, Mapping) and (
        any(key in document for key in _READERS) or {"product", "terms"} <= document.keys()
    )


def read_reply(reply: Json) -> PriceFacts:
    if "product" in reply:
        reply = {"PriceList": [reply]}
    parts = []
    for key, read in _READERS.items():
        if key not in reply:
            continue
        if not isinstance(reply[key], list):
            raise InputError("must be a list", field=key)
        parts.append(PriceFacts(reservations=[] if key == "CapacityReservations" else None))
        parts += _read_each(key, reply[key], read)
    return joined(parts)


def _read_each(
    key: str, items: list[Any], read: Callable[[Any], PriceFacts]
) -> Iterator[PriceFacts]:
    for index, item in enumerate(items):
        try:
            yield read(item)
        except KeyError as error:
            raise InputError(f"lacks {error}", field=f"{key}[{index}]") from None
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            cause = f"is not as AWS writes it ({error})"
            raise InputError(cause, field=f"{key}[{index}]") from None


def _instance_type(item: Json) -> PriceFacts:
    architectures = item["ProcessorInfo"]["SupportedArchitectures"]
    if not {"arm64", "x86_64"} & {*architectures}:
        return PriceFacts()
    arch = "arm64" if "arm64" in architectures else "amd64"
    vcpu = _count(item["VCpuInfo"]["DefaultVCpus"], least=1)
    memory_mib = _count(item["MemoryInfo"]["SizeInMiB"], least=1)
    gpus = item.get("GpuInfo", {}).get("Gpus", ())
    max_pods = _max_pods(item["NetworkInfo"])
    shape = Shape(
        vcpu=vcpu,
        memory_mib=memory_mib,
        arch=arch,
        gpu_count=sum(_count(gpu.get("Count", 0)) for gpu in gpus),
        max_pods=max_pods,
        alloc_cpu_milli=_allocatable_milli(vcpu),
        alloc_memory_mib=_allocatable_mib(memory_mib, arch, max_pods),
        labels=_labels(item),
    )
    return PriceFacts(shapes={_text(item["InstanceType"]): shape})


def _max_pods(network: Json) -> int:
    interfaces = network["MaximumNetworkInterfaces"]
    for card in network.get("NetworkCards", ()):
        if card.get("NetworkCardIndex") == network.get("DefaultNetworkCardIndex", 0):
            interfaces = card["MaximumNetworkInterfaces"]
    return _count(interfaces) * (_count(network["Ipv4AddressesPerInterface"], least=1) - 1) + 2


def _allocatable_milli(vcpu: int) -> int:
    later_cores = max(0, vcpu - len(_RESERVED_MILLI))
    return vcpu * 1000 - sum(_RESERVED_MILLI[:vcpu]) - int(later_cores * _RESERVED_MILLI_AFTER)


def _allocatable_mib(memory_mib: int, arch: str, max_pods: int) -> int:
    """As Karpenter estimates it: less the hypervisor's, the kubelet's and the eviction margin."""
    usable = memory_mib - (64 if arch == "arm64" else 0)
    return max(0, usable - math.ceil(usable * _VM_OVERHEAD) - (255 + 11 * max_pods) - 100)


def _labels(item: Json) -> tuple[tuple[str, str], ...]:
    gpu: Json = next(iter(item.get("GpuInfo", {}).get("Gpus", ())), {})
    storage = item.get("InstanceStorageInfo", {})
    has_nvme = storage.get("NvmeSupport", "unsupported") != "unsupported"
    values = {
        "hypervisor": item.get("Hypervisor"),
        "cpu-manufacturer": item["ProcessorInfo"].get("Manufacturer"),
        "encryption-in-transit-supported": item["NetworkInfo"].get("EncryptionInTransitSupported"),
        "local-nvme": storage.get("TotalSizeInGB") if has_nvme else None,
        "gpu-name": gpu.get("Name"),
        "gpu-manufacturer": gpu.get("Manufacturer"),
        "gpu-memory": gpu.get("MemoryInfo", {}).get("SizeInMiB"),
    }
    return tuple(
        (_LABEL + name, str(value).lower().replace(" ", "-"))
        for name, value in values.items()
        if value is not None
    )


def _type_offering(item: Json) -> PriceFacts:
    if item.get("LocationType") != "availability-zone":
        raise ValueError("ask with --location-type availability-zone")
    return PriceFacts(zones={_text(item["InstanceType"]): [_text(item["Location"])]})


def _spot_price(item: Json) -> PriceFacts:
    if item["ProductDescription"] not in LINUX:
        return PriceFacts()
    price = Price(
        instance_type=_text(item["InstanceType"]),
        capacity_type=keys.SPOT,
        zone=_text(item["AvailabilityZone"]),
        usd_per_hour=_usd(item["SpotPrice"]),
        at=_moment(item["Timestamp"]),
    )
    return PriceFacts(prices=[price] if price.usd_per_hour else [])


def _product(item: Json | str) -> PriceFacts:
    entry = msgspec.json.decode(item) if isinstance(item, str) else item
    attributes = entry["product"]["attributes"]
    tenancy = TENANCY_OF_FAMILY.get(entry["product"].get("productFamily"))
    is_plain = all(attributes.get(name, want) == want for name, want in PRODUCT_FILTERS.items())
    if not is_plain or tenancy is None or attributes["tenancy"] not in (tenancy, "Shared"):
        return PriceFacts()
    if attributes.get("locationType", "AWS Region") != "AWS Region":
        return PriceFacts()
    rates = [
        _usd(dimension["pricePerUnit"].get("USD", 0))
        for term in entry["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    ]
    # AWS lists some types at zero before it sells them.
    if not any(rates):
        return PriceFacts()
    name = _text(attributes["instanceType"])
    region = _text(attributes["regionCode"]) if "regionCode" in attributes else ""
    price = Price(instance_type=name, usd_per_hour=max(rates), region=region)
    memory = re.fullmatch(r"([\d,.]+) GiB", attributes.get("memory", ""))
    if memory is None:
        return PriceFacts(prices=[price])
    memory_mib = int(float(memory[1].replace(",", "")) * 1024)
    shape = Shape(vcpu=_count(int(attributes["vcpu"]), least=1), memory_mib=memory_mib)
    return PriceFacts(prices=[price], shapes={name: shape})


def _reservation(item: Json) -> PriceFacts:
    name = _text(item["CapacityReservationId"])
    # A cancelled one is still listed, and may still show free instances.
    if item["State"] in ("cancelled", "expired", "failed"):
        return PriceFacts()
    if cause := _unusable(item):
        return PriceFacts(notes=[f"Reservation {name} was left out, because {cause}."])
    reservation = Reservation(
        reservation_id=name,
        instance_type=_text(item["InstanceType"]),
        zone=_text(item["AvailabilityZone"]),
        available=_count(item["AvailableInstanceCount"]),
        total=_count(item["TotalInstanceCount"]),
        ends_at=_moment(item["EndDate"]) if item.get("EndDate") else None,
        capacity_block=item.get("ReservationType") == "capacity-block",
        targeted=item.get("InstanceMatchCriteria") == "targeted",
    )
    return PriceFacts(reservations=[reservation])


def _unusable(item: Json) -> str:
    if item["State"] != "active":
        return f"its state is {item['State']!r:.40}"
    if item.get("InstancePlatform", LINUX[0]) not in LINUX:
        return f"it is for {item['InstancePlatform']!r:.40}"
    if item.get("Tenancy", "default") != "default":
        return "its tenancy is dedicated"
    return "its owner may take it back at any time" if item.get("Interruptible") else ""


def _text(value: object) -> str:
    if not isinstance(value, str) or not LABEL_VALUE.fullmatch(value.strip()):
        raise ValueError(f"{value!r:.40} is not a name")
    return value.strip()


def _count(value: object, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**40:
        raise ValueError(f"{value!r:.40} is not a count")
    return value


def _usd(value: Any) -> float:
    price = float(value)
    if not 0 <= price <= MOST_USD_PER_HOUR:
        raise ValueError(f"{value!r:.40} is not an hourly price")
    return price


def _moment(value: datetime | str | float) -> float:
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC).timestamp()
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


_READERS: dict[str, Callable[[Any], PriceFacts]] = {
    "InstanceTypes": _instance_type,
    "InstanceTypeOfferings": _type_offering,
    "SpotPriceHistory": _spot_price,
    "PriceList": _product,
    "CapacityReservations": _reservation,
}
