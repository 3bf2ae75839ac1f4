"""The rows of a catalog that the generated NodePool allows."""

import csv
import re
from pathlib import Path

Offer = dict[str, str]
VCPUS = ["2", "4", "8", "16", "32"]
# GiB and USD an hour for each vCPU.
_FAMILIES = {"c5": (2, 0.0425), "m5": (4, 0.048), "r5": (8, 0.063)}
_SIZES = {"large": 29, "xlarge": 58, "2xlarge": 58, "4xlarge": 234, "8xlarge": 234}


def read_offers(catalog: Path) -> list[Offer]:
    """Cheapest first."""
    with catalog.open() as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (match := re.match(r"[cmr](\d+)", row["instance_type"]))
            and int(match[1]) > 4
            and (row["arch"], row["capacity_type"]) == ("amd64", "on-demand")
            and row["vcpu"] in VCPUS
        ]
    return sorted(rows, key=price_of)


def price_of(offer: Offer) -> float:
    return float(offer["usd_per_hour"])


def general_purpose(offers: list[Offer]) -> Offer:
    return next(offer for offer in offers if offer["instance_type"] == "m5.8xlarge")


def write_small_catalog(path: Path) -> Path:
    """Fifteen types, for when no real price list is at hand."""
    rows = [
        {
            "instance_type": f"{family}.{size}",
            "arch": "amd64",
            "capacity_type": "on-demand",
            "vcpu": vcpu,
            "memory_mib": vcpu * gib * 1024,
            "max_pods": pods,
            "alloc_cpu_milli": vcpu * 1000 - 70 - 2 * vcpu,
            "alloc_memory_mib": int(vcpu * gib * 1024 * 0.925) - 355 - 11 * pods,
            "usd_per_hour": round(vcpu * usd, 4),
        }
        for family, (gib, usd) in _FAMILIES.items()
        for vcpu, (size, pods) in zip(map(int, VCPUS), _SIZES.items(), strict=True)
    ]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
