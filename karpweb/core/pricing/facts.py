"""What one source knows. Few know everything: AWS gives sizes, prices and reservations apart."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import asdict, replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Pairs, Value
from karpweb.core.pricing.catalog import ListPrices, Offering
from karpweb.core.pricing.ec2_types import Hardware, ec2_types

# Far above any real price, and low enough to catch a monthly figure or a lost decimal mark.
MAX_USD_PER_HOUR = 10_000.0

# Types, zones and reservation ids all end up in a NodeClaim.
LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
EC2_TYPE = re.compile(r"[a-z0-9-]+\.(nano|micro|small|medium|\d*x?large|metal.*)")

# A `g` after EC2's generation, Apple's chips, and a `p` after the size in Azure.
_ARM_NAME = re.compile(r"[a-z]+\d+g[a-z0-9-]*\.|mac2|Standard_[A-Z]+\d+p")
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")


class InstanceSize(Value, frozen=True, kw_only=True):
    """An instance type's size. These fields are also an Offering's."""

    vcpu: float
    memory_mib: int
    # None, here and below, where the source does not say.
    arch: str | None = None
    os: str | None = None
    gpu_count: int | None = None
    max_pods: int | None = None
    alloc_cpu_milli: int | None = None
    alloc_memory_mib: int | None = None
    labels: Pairs | None = None
    hardware: Hardware | None = None


class Price(Value, frozen=True, kw_only=True):
    instance_type: str
    usd_per_hour: float
    capacity_type: str = keys.ON_DEMAND
    zone: str = ""
    launchable: bool = True
    # Set where a source may hold several regions or several moments.
    region: str = ""
    at: float = 0.0


class Reservation(Value, frozen=True, kw_only=True):
    reservation_id: str
    instance_type: str
    zone: str
    available: int
    total: int
    ends_at: float | None = None
    capacity_block: bool = False
    targeted: bool = False


class PriceFacts(Struct, kw_only=True, omit_defaults=True):
    """The sizes, prices and reservations that one source gave.

    Stored with these field names: add fields with defaults and rename none.
    """

    # From sources that give whole rows.
    offerings: list[Offering] = []
    shapes: dict[str, InstanceSize] = {}
    prices: list[Price] = []
    # By instance type, the zones that sell it.
    zones: dict[str, list[str]] = {}
    # By region, then instance type.
    bands: dict[str, dict[str, int]] = {}
    # None from a source that does not list reservations; empty when it lists none.
    reservations: list[Reservation] | None = None
    # What was left out, and why.
    notes: list[str] = []
    list_prices: ListPrices | None = None
    # The source's name. Set for joining and for warnings, and not stored.
    source: str = ""


def joined(parts: Iterable[PriceFacts]) -> PriceFacts:
    """Combines the pages or files of one source."""
    whole = PriceFacts()
    for part in parts:
        whole.offerings += part.offerings
        whole.prices += part.prices
        whole.notes += part.notes
        for name, shape in part.shapes.items():
            whole.shapes[name] = filled(shape, whole.shapes.get(name))
        for name, zones in part.zones.items():
            whole.zones[name] = sorted({*whole.zones.get(name, ()), *zones})
        for region, bands in part.bands.items():
            whole.bands[region] = whole.bands.get(region, {}) | bands
        if part.reservations is not None:
            whole.reservations = [*(whole.reservations or ()), *part.reservations]
    return whole


def filled(shape: InstanceSize, earlier: InstanceSize | None) -> InstanceSize:
    """Returns `shape` with its missing fields taken from `earlier`."""
    return shape if earlier is None else replace(earlier, **known(shape))


def known(shape: InstanceSize) -> dict[str, object]:
    return {name: value for name, value in asdict(shape).items() if value is not None}


def arch_of(instance_type: str) -> str:
    """The architecture by the table of EC2 types, or else by the name."""
    if listed := ec2_types().get(instance_type):
        return listed.arch
    return "arm64" if _ARM_NAME.match(instance_type) else "amd64"


def family_of(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def region_of(zone: str) -> str:
    """The zone's region. Empty for a zone that is not named as AWS names them."""
    region = _REGION.match(zone)
    return region.group() if region else ""
