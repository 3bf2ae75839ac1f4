"""Reads the instance types of Karpenter's kwok provider."""

from collections.abc import Iterator
from typing import Any

import msgspec

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import Offering
from karpweb.core.pricing.facts import LABEL_VALUE, MAX_USD_PER_HOUR, PriceFacts
from karpweb.core.scheduling.offerings.labels import kwok_type_labels
from karpweb.files.reading import MIB
from karpweb.kube.decode.values import parse_resources

DEFAULT_PODS = 110
RESERVED_MILLI, RESERVED_MIB = 100, 10


class _Requirement(msgspec.Struct):
    key: str
    values: list[str] = []


class _Offering(msgspec.Struct):
    price: float
    requirements: list[_Requirement] = []
    # The provider's own example still has this earlier form.
    capacitytype: str = ""
    zone: str = ""

    def values_of(self, key: str, otherwise: str) -> list[str]:
        return next((each.values for each in self.requirements if each.key == key), [otherwise])


class _Type(msgspec.Struct):
    name: str
    offerings: list[_Offering]
    resources: dict[str, str | int | float]
    architecture: str = "amd64"
    operatingsystems: list[str] = []


def is_kwok_list(document: list[Any]) -> bool:
    return any(isinstance(each, dict) and "offerings" in each for each in document)


def read_kwok_list(document: list[Any]) -> PriceFacts:
    offerings: list[Offering] = []
    for index, item in enumerate(document):
        try:
            offerings += _offerings(msgspec.convert(_lowered(item), _Type, strict=False))
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(str(error), field=f"instance type {index + 1}") from None
    return PriceFacts(offerings=offerings)


def _lowered(value: Any) -> Any:
    """Puts keys in lower case, since Go matches field names in any case."""
    if isinstance(value, dict):
        return {key.lower(): _lowered(each) for key, each in value.items()}
    return [_lowered(each) for each in value] if isinstance(value, list) else value


def _offerings(kind: _Type) -> Iterator[Offering]:
    if not LABEL_VALUE.fullmatch(kind.name):
        raise InputError(f"{kind.name[:40]!r} is not a valid Kubernetes label value")
    written = {name: str(quantity) for name, quantity in kind.resources.items()}
    resources = parse_resources(written)
    if not resources.get("cpu") or resources.get("memory", 0) < MIB:
        raise InputError("resources must give cpu and memory")
    labels = kwok_type_labels(kind.name, written["cpu"], written["memory"])
    systems = kind.operatingsystems or ["linux"]
    for offered in kind.offerings:
        if not 0 < offered.price <= MAX_USD_PER_HOUR:
            raise InputError(f"{offered.price} is not an hourly price")
        for capacity_type in offered.values_of(keys.CAPACITY_TYPE, offered.capacitytype):
            if capacity_type == keys.RESERVED:
                continue
            for zone in offered.values_of(keys.ZONE, offered.zone):
                yield Offering(
                    instance_type=kind.name,
                    vcpu=resources["cpu"] / 1000,
                    memory_mib=resources["memory"] // MIB,
                    usd_per_hour=offered.price,
                    arch=kind.architecture,
                    os="linux" if "linux" in systems else systems[0],
                    gpu_count=resources.get("nvidia.com/gpu", 0),
                    max_pods=resources.get("pods", DEFAULT_PODS),
                    alloc_cpu_milli=max(0, resources["cpu"] - RESERVED_MILLI),
                    alloc_memory_mib=max(0, resources["memory"] // MIB - RESERVED_MIB),
                    zone=zone,
                    capacity_type=capacity_type or keys.ON_DEMAND,
                    labels=tuple(labels.items()),
                )
