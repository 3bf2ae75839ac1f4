"""Warnings about prices and discounts that are valid, but probably not what was meant."""

import re
from collections.abc import Iterable, Iterator, Sequence

from karpweb.core.model.wording import listed
from karpweb.core.pricing.catalog import Discount, Offering
from karpweb.core.pricing.ec2_types import ec2_types
from karpweb.core.pricing.facts import (
    EC2_TYPE,
    Price,
    PriceFacts,
    Reservation,
    family_of,
    region_of,
)

_ZONE_ID = re.compile(r"[a-z]{3,5}\d-az\d+")
# The smallest EC2 type has 512.
_LEAST_MEMORY_MIB = 400


def source_warnings(facts: PriceFacts, region: str) -> Iterator[str]:
    """`region` is the cluster's, or empty if that is unknown."""
    rows, prices = facts.offerings, facts.prices
    slots: list[Offering | Reservation] = [*rows, *(facts.reservations or ())]
    placed: list[Offering | Reservation | Price] = [*slots, *prices]
    zones = {each.zone for each in placed} - {""}
    regions = {*map(region_of, zones), *(each.region for each in prices)} - {""}
    suspects = {
        "A region is given as a zone, so no node matches it": {
            zone for zone in zones if zone == region_of(zone)
        },
        "A zone's id is given for its name, so no node matches it": {
            zone for zone in zones if _ZONE_ID.fullmatch(zone)
        },
        f"This cluster is in {region}, but these prices are for another region": (
            regions if region and region not in regions else set()
        ),
        "A reservation has more free slots than slots": {
            f"{each.reservation_id} ({each.available} of {each.total})"
            for each in slots
            if each.total is not None and (each.available or 0) > each.total
        },
        "A type is not among the EC2 types that karpweb knows": {
            name
            for name in {each.instance_type for each in rows}
            if EC2_TYPE.fullmatch(name) and name not in ec2_types()
        },
        "A type's memory_mib looks like GiB": {
            each.instance_type for each in rows if each.memory_mib < _LEAST_MEMORY_MIB
        },
    }
    return (f"{facts.source}: {why}: {listed(sorted(it))}." for why, it in suspects.items() if it)


def discount_warnings(
    discounts: Iterable[Discount], offerings: Sequence[Offering]
) -> Iterator[str]:
    for each in discounts:
        subject = f"The discount on {each.family or 'the account'}"
        if each.family and all(family_of(it.instance_type) != each.family for it in offerings):
            yield f"{subject} covers nothing, because no price is for that family."
        if each.percent < 1:
            meant = f"{each.percent * 100:g}"
            yield f"{subject} is only {each.percent:g}%. For {meant}%, give {meant}."
