"""Spot Advisor's interruption bands, as AWS publishes them or as a table."""

from collections import defaultdict
from typing import Annotated, Any

import msgspec

from karpweb.core.catalog import WORST_BAND
from karpweb.core.errors import InputError
from karpweb.core.pricing.facts import PriceFacts
from karpweb.files.catalog_csv import band_in
from karpweb.files.tables import Table, has_column


class _Rating(msgspec.Struct):
    band: Annotated[int, msgspec.Meta(ge=0, le=WORST_BAND)] = msgspec.field(name="r")


class _Advice(msgspec.Struct):
    # By region, operating system and instance type.
    spot_advisor: dict[str, dict[str, dict[str, _Rating]]]


def is_advice(document: object) -> bool:
    return isinstance(document, dict) and "spot_advisor" in document


def read_advice(document: dict[str, Any]) -> PriceFacts:
    try:
        regions = msgspec.convert(document, _Advice, strict=False).spot_advisor
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
    return PriceFacts(
        bands={
            region: {name: rating.band for name, rating in systems.get("Linux", {}).items()}
            for region, systems in regions.items()
        }
    )


def is_advice_table(text: str) -> bool:
    is_rated = has_column(text, "interruption_band") or has_column(text, "interruption_band_index")
    return is_rated and has_column(text, "region") and not has_column(text, "usd_per_hour")


def parse_advice_table(text: str) -> PriceFacts:
    table = Table(text, "instance_type", ())
    indexed = "interruption_band_index" in table.columns
    bands: dict[str, dict[str, int]] = defaultdict(dict)
    for row in table.rows:
        band = band_in(row, "interruption_band_index" if indexed else "interruption_band")
        if band is not None:
            bands[row.text("region")][row.text("instance_type")] = band
    return PriceFacts(bands=dict(bands))
