"""Reads and writes the catalog CSV, which has one offering in each row."""

import csv
import difflib
import io
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import CAPACITY_TYPES, WORST_BAND, Offering
from karpweb.core.pricing.facts import EC2_TYPE, LABEL_VALUE, MAX_USD_PER_HOUR, PriceFacts, arch_of
from karpweb.files.tables import Row, Table

REQUIRED = ("instance_type", "vcpu", "memory_mib", "usd_per_hour")
COLUMNS = (
    "instance_type", "arch", "vcpu", "memory_mib", "gpu_count", "max_pods", "alloc_cpu_milli",
    "alloc_memory_mib", "zone", "capacity_type", "usd_per_hour", "interruption_band", "os",
    "reservation_id", "available", "total", "ends_at", "reservation_type", "includes_overlays",
)  # fmt: skip
RESERVATION_TYPES = ("open", "targeted", "capacity-block")
ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
# Spot Advisor's own words for its bands.
BANDS = {"<5%": 0, "5-10%": 1, "10-15%": 2, "15-20%": 3, ">20%": 4}
MAX_COUNT = 10**9

_EC2_NAME = re.compile(EC2_TYPE.pattern + r"|[a-z]{2}(-[a-z]+)+-\d[a-z]?")


def parse_catalog_csv(text: str) -> PriceFacts:
    table = Table(text, "instance_type", COLUMNS[2:8] + COLUMNS[10:11])
    _check_columns(table.columns)
    found: dict[tuple[str, ...], tuple[int, Offering]] = {}
    notes = []
    for row in table.rows():
        if row.text("instance_type").lower() in ("total", "grand total", "sum"):
            continue
        if not row.text("usd_per_hour") and "usd_per_hour" in row.cells and row.text("vcpu"):
            notes.append(f"Line {row.line} has no price, so that offering is unknown.")
            continue
        offering = _offering(row)
        place = offering.instance_type, offering.capacity_type, offering.zone
        key = (offering.reservation_id,) if offering.reservation_id else (*place, offering.os)
        line, first = found.setdefault(key, (row.line, offering))
        if first != offering:
            cause = f"{' '.join(key[:3]).strip()} is also on line {line}, with other values"
            raise InputError(cause, field=f"line {row.line}")
    if not found:
        raise InputError("has a header but no priced offering")
    return PriceFacts(offerings=[offering for _, offering in found.values()], notes=notes[:10])


def write_catalog_csv(offerings: Iterable[Offering]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for offering in offerings:
        row = {name: getattr(offering, name, None) for name in COLUMNS}
        row["vcpu"] = f"{offering.vcpu:g}"
        row["includes_overlays"] = "true" if offering.includes_overlays else None
        if offering.ends_at is not None:
            row["ends_at"] = datetime.fromtimestamp(offering.ends_at, UTC).isoformat()
        writer.writerow(row)
    return out.getvalue()


def _check_columns(columns: list[str]) -> None:
    """Refuses missing and misspelt columns: a misspelt `zone` would misprice every row."""
    absent = [name for name in COLUMNS if name not in columns]
    for column in columns:
        if column not in COLUMNS and (meant := difflib.get_close_matches(column, absent, 1, 0.85)):
            raise InputError(
                f"is not a column that we know; did you mean {meant[0]}?", field=column
            )
    if missing := [name for name in REQUIRED if name in absent]:
        raise InputError("this column is required", field=", ".join(missing))


def _offering(row: Row) -> Offering:
    name = name_in(row, "instance_type", required=True)
    arch = row.text("arch").lower()
    capacity_type = _capacity_type(row)
    vcpu = _amount(row, "vcpu", maximum=100_000)
    memory_mib = _count(row, "memory_mib", minimum=1, required=True) or 0
    is_reserved = capacity_type == keys.RESERVED
    kind = _choice(row, "reservation_type", RESERVATION_TYPES) if is_reserved else ""
    if not is_reserved and row.text("reservation_id"):
        raise row.error("reservation_id", "belongs on a row whose capacity_type is reserved")
    return Offering(
        instance_type=name,
        vcpu=vcpu,
        memory_mib=memory_mib,
        usd_per_hour=_amount(
            row, "usd_per_hour", maximum=MAX_USD_PER_HOUR, may_be_zero=is_reserved
        ),
        arch=ARCHITECTURES.get(arch) or name_in(row, "arch").lower() or arch_of(name),
        os=_choice(row, "os", ("linux", "windows")),
        gpu_count=_count(row, "gpu_count") or 0,
        max_pods=_count(row, "max_pods"),
        alloc_cpu_milli=_count(row, "alloc_cpu_milli", maximum=round(vcpu * 1000)),
        alloc_memory_mib=_count(row, "alloc_memory_mib", maximum=memory_mib),
        zone=name_in(row, "zone", required=is_reserved),
        capacity_type=capacity_type,
        interruption_band=band_in(row, "interruption_band"),
        reservation_id=name_in(row, "reservation_id", required=is_reserved),
        available=_count(row, "available", required=True) if is_reserved else None,
        total=_count(row, "total") if is_reserved else None,
        ends_at=row.time("ends_at") if is_reserved else None,
        capacity_block=kind == "capacity-block",
        targeted=kind in ("targeted", "capacity-block"),
        includes_overlays=_choice(row, "includes_overlays", ("false", "true")) == "true",
    )


def band_in(row: Row, column: str) -> int | None:
    band = BANDS.get(row.text(column).replace(" ", ""))
    return _count(row, column, maximum=WORST_BAND) if band is None else band


def _capacity_type(row: Row) -> str:
    if re.sub(r"[\s_-]", "", row.text("capacity_type").lower()) == "ondemand":
        return keys.ON_DEMAND
    return _choice(row, "capacity_type", CAPACITY_TYPES)


def _choice(row: Row, column: str, choices: tuple[str, ...]) -> str:
    """Reads one of `choices`; an empty cell means the first."""
    value = row.text(column).lower() or choices[0]
    if value not in choices:
        raise row.error(column, f"is not one of {', '.join(choices)}")
    return value


def name_in(row: Row, column: str, *, required: bool = False) -> str:
    """Reads a cell that will be the value of a label."""
    value = row.text(column)
    if required and not value:
        raise row.error(column, "is required")
    if value and not LABEL_VALUE.fullmatch(value):
        raise row.error(column, "is not a valid Kubernetes label value")
    # Spreadsheets capitalise words, but EC2's types and zones exist only in lower case.
    return value.lower() if _EC2_NAME.fullmatch(value.lower()) else value


def _amount(row: Row, column: str, *, maximum: float, may_be_zero: bool = False) -> float:
    number = row.number(column)
    if number is None:
        raise row.error(column, "is required")
    if not 0 <= number <= maximum or not (number or may_be_zero):
        raise row.error(column, f"must be above 0 and at most {maximum:g}")
    return number


def _count(
    row: Row, column: str, *, minimum: int = 0, maximum: int = MAX_COUNT, required: bool = False
) -> int | None:
    number = row.whole_number(column)
    if number is None and required:
        raise row.error(column, "is required")
    if number is not None and not minimum <= number <= maximum:
        raise row.error(column, f"must be from {minimum} to {maximum}")
    return number
