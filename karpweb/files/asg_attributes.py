"""Converts an Auto Scaling group's InstanceRequirements into a NodePool's requirements."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from karpweb.core.model import keys
from karpweb.core.pricing.ec2_types import LABEL

Json = dict[str, Any]
Bound = Annotated[int, msgspec.Meta(ge=0)]

_RANGES = {"VCpuCount": "cpu", "MemoryMiB": "memory"}
_MANUFACTURERS = {"amazon-web-services": "aws"}
# For each form of a pattern, the label that it names.
_PATTERNS = (
    (re.compile(r"([a-z0-9-]+\.[a-z0-9-]+)"), keys.INSTANCE_TYPE),
    (re.compile(r"([a-z0-9-]+)\.\*"), LABEL + "family"),
    (re.compile(r"\*\.([a-z0-9-]+)"), LABEL + "size"),
)


class _Range(msgspec.Struct, rename="pascal"):
    min: Bound = 0
    max: Bound | None = None


def one_of(key: str, values: list[str], operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": values}


def requirements_for(attributes: Json) -> tuple[list[Json], list[tuple[str, str]]]:
    """Returns the requirements, and each attribute that they leave out with advice on it."""
    requirements: list[Json] = []
    left = []
    # Auto Scaling leaves these two kinds out unless it is told otherwise.
    defaults = {"BurstablePerformance": "excluded", "BareMetal": "excluded"}
    for name, value in (defaults | attributes).items():
        converted = _convert(name, value) if value != [] else []
        if converted is None:
            left.append((name, "no NodePool requirement says this; narrow the types yourself"))
        requirements += converted or ()
    return requirements, left


def _convert(name: str, value: Any) -> list[Json] | None:
    match name:
        case "VCpuCount" | "MemoryMiB":
            return list(
                _bounds(LABEL + _RANGES[name], msgspec.convert(value, _Range, strict=False))
            )
        case "CpuManufacturers":
            makers = [_MANUFACTURERS.get(each, each) for each in msgspec.convert(value, list[str])]
            return [one_of(LABEL + "cpu-manufacturer", makers)]
        case "AllowedInstanceTypes":
            by_label = _by_label(msgspec.convert(value, list[str]))
            # Requirements must all hold, so they cannot say "this family or that size".
            is_simple = by_label is not None and len(by_label) == 1
            return [one_of(*each) for each in (by_label or {}).items()] if is_simple else None
        case "ExcludedInstanceTypes":
            by_label = _by_label(msgspec.convert(value, list[str]))
            return [one_of(*each, "NotIn") for each in by_label.items()] if by_label else None
        case "BurstablePerformance" | "BareMetal" if value == "included":
            return []
        case "BurstablePerformance":
            return [one_of(LABEL + "category", ["t"], "In" if value == "required" else "NotIn")]
        case "BareMetal" if value == "excluded":
            # Metal has no hypervisor.
            return [one_of(LABEL + "hypervisor", ["nitro", "xen"])]
    return None


def _bounds(key: str, bounds: _Range) -> Iterator[Json]:
    if bounds.min:
        yield one_of(key, [str(bounds.min - 1)], "Gt")
    if bounds.max is not None:
        yield one_of(key, [str(bounds.max + 1)], "Lt")


def _by_label(patterns: list[str]) -> dict[str, list[str]] | None:
    by_label: dict[str, list[str]] = {}
    for pattern in patterns:
        for form, label in _PATTERNS:
            if match := form.fullmatch(pattern):
                by_label.setdefault(label, []).append(match[1])
                break
        else:
            return None
    return by_label
