"""Reads Spot Advisor's interruption bands, as AWS publishes them or from a CSV."""

from collections import defaultdict
from typing import Annotated, Any

import msgspec

from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import WORST_BAND
from karpweb.core.pricing.facts import PriceFacts
from karpweb.files.catalog_csv import band_in, name_in
from karpweb.files.tables import Table


class _Rating(msgspec.Struct):
    band: Annotated[int, msgspec.Meta(ge=0, le=WORST_BAND)] = msgspec.field(name="r")


class _Advice(msgspec.Struct):
    # By region, operating system and instance type.
    spot_advisor: dict[str, dict[str, dict[str, _Rating]]]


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


def is_advice_table(columns: list[str]) -> bool:
    is_rated = "interruption_band" in columns or "interruption_band_index" in columns
    return is_rated and "region" in columns and "usd_per_hour" not in columns


def parse_advice_table(text: str) -> PriceFacts:
    table = Table(text, "instance_type", ())
    indexed = "interruption_band_index" in table.columns
    bands: dict[str, dict[str, int]] = defaultdict(dict)
    for row in table.rows():
        band = band_in(row, "interruption_band_index" if indexed else "interruption_band")
        if band is not None:
            region = name_in(row, "region", required=True)
            bands[region][name_in(row, "instance_type", required=True)] = band
    if not bands:
        raise InputError("has a header but no interruption band")
    return PriceFacts(bands=dict(bands))
