"""Joins what the sources know into offerings. A later source overrules an earlier one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from karpweb.core.model import keys
from karpweb.core.pricing import karpenter
from karpweb.core.pricing.catalog import LINUX, ListPrices, Offering
from karpweb.core.pricing.facts import (
    InstanceSize,
    Price,
    PriceFacts,
    Reservation,
    arch_of,
    filled,
    known,
    region_of,
)

# Instance type, capacity type and operating system.
Kind = tuple[str, str, str]


def merge(
    sources: Sequence[PriceFacts], region: str = ""
) -> tuple[tuple[Offering, ...], list[str]]:
    """The offerings in `region`, or in the only one named, and notes on what was left out."""
    regions = {region} if region else _regions_named(sources)
    merger = _Merger(next(iter(regions)) if len(regions) == 1 else "")
    if len(regions) > 1:
        merger.notes.append(
            f"The sources cover several regions ({', '.join(sorted(regions))}), so prices that "
            "name no zone but a region were left out."
        )
    for facts in sources:
        merger.learn_types(facts)
    for facts in sources:
        merger.learn_prices(facts)
    for facts in sources:
        merger.learn_reservations(facts)
    return merger.result()


def list_prices_among(sources: Sequence[PriceFacts]) -> ListPrices | None:
    return next((each.list_prices for each in reversed(sources) if each.list_prices), None)


class _Merger:
    def __init__(self, region: str) -> None:
        self.region = region
        self.shapes: dict[str, InstanceSize] = {}
        self.zones: dict[str, list[str]] = {}
        self.bands: dict[str, int] = {}
        self.sold: dict[Kind, dict[str, Offering]] = {}
        self.reserved: dict[str, Offering] = {}
        self.unsized: set[str] = set()
        self.notes: list[str] = []

    def learn_types(self, facts: PriceFacts) -> None:
        # These sizes are for prices that come without one, which are all for Linux.
        rows = (each for each in facts.offerings if each.os == LINUX)
        shapes = {each.instance_type: _shape_of(each) for each in rows} | facts.shapes
        for name, shape in shapes.items():
            self.shapes[name] = filled(shape, self.shapes.get(name))
        self.zones |= facts.zones
        for each in facts.offerings:
            if each.interruption_band is not None and each.capacity_type == keys.SPOT:
                self.bands[each.instance_type] = each.interruption_band
        if facts.bands and self.region not in facts.bands:
            cause = f"has nothing for {self.region}" if self.region else "needs a known region"
            self.notes.append(f"The Spot Advisor data {cause}, and was left out.")
        self.bands |= facts.bands.get(self.region, {})

    def learn_prices(self, facts: PriceFacts) -> None:
        # A price for one zone leaves the other zones as they were, unless its source lists
        # every zone that sells the type, as Karpenter and AWS do.
        everywhere = {
            (each.instance_type, each.capacity_type, LINUX)
            for each in facts.prices
            if not each.zone or facts.zones or karpenter.is_from_metrics(each)
        }
        sold: dict[Kind, dict[str, Offering]] = defaultdict(dict)
        for offering in (*map(self._described, facts.offerings), *self._priced(facts.prices)):
            if offering.capacity_type != keys.RESERVED:
                kind = offering.instance_type, offering.capacity_type, offering.os
                sold[kind][offering.zone] = replace(offering, source=facts.source)
        for kind, by_zone in sold.items():
            is_whole = "" in by_zone or kind in everywhere
            self.sold[kind] = by_zone if is_whole else self.sold.get(kind, {}) | by_zone

    def learn_reservations(self, facts: PriceFacts) -> None:
        if facts.reservations is not None:
            # A full list also tells us which of those known before are cancelled.
            self.reserved = {}
        listed = map(self._reserved, facts.reservations or ())
        for offering in (*listed, *facts.offerings):
            if offering and offering.reservation_id:
                self.reserved[offering.reservation_id] = replace(offering, source=facts.source)

    def result(self) -> tuple[tuple[Offering, ...], list[str]]:
        if self.unsized:
            some = ", ".join(sorted(self.unsized)[:3])
            self.notes.append(
                f"{len(self.unsized)} priced instance types ({some}) were left out, because no "
                "source gives their size; add the reply of describe-instance-types."
            )
        sold = (self._rated(each) for by_zone in self.sold.values() for each in by_zone.values())
        return (*sold, *self.reserved.values()), self.notes

    def _priced(self, prices: Sequence[Price]) -> Iterator[Offering]:
        latest = {
            (price.instance_type, price.capacity_type, price.zone): price
            for price in sorted(prices, key=lambda price: price.at)
            if price.region in ("", self.region)
        }
        for price in latest.values():
            if price.instance_type not in self.shapes:
                self.unsized.add(price.instance_type)
                continue
            offering = self._sized(
                price.instance_type,
                usd_per_hour=price.usd_per_hour,
                capacity_type=price.capacity_type,
                zone=price.zone,
                launchable=price.launchable,
                includes_overlays=karpenter.is_from_metrics(price),
            )
            if price.zone or not self.zones:
                yield offering
            else:
                zones = self.zones.get(price.instance_type)
                yield from (replace(offering, zone=zone) for zone in zones or ())
                if not zones:
                    yield replace(offering, launchable=False)

    def _reserved(self, reservation: Reservation) -> Offering | None:
        if self.region and region_of(reservation.zone) not in ("", self.region):
            self.notes.append(f"Reservation {reservation.reservation_id} is in another region.")
            return None
        on_demand = self.sold.get((reservation.instance_type, keys.ON_DEMAND, LINUX))
        if not on_demand:
            self.notes.append(
                f"Reservation {reservation.reservation_id} was left out, because no source gives "
                f"the on-demand price of {reservation.instance_type}."
            )
            return None
        nearest = on_demand.get(reservation.zone) or on_demand.get("") or on_demand[min(on_demand)]
        return replace(nearest, capacity_type=keys.RESERVED, launchable=True, **asdict(reservation))

    def _sized(self, instance_type: str, **fields: Any) -> Offering:
        size: dict[str, Any] = {"arch": arch_of(instance_type)} | known(self.shapes[instance_type])
        return Offering(instance_type=instance_type, **size, **fields)

    def _described(self, row: Offering) -> Offering:
        """Adds to a catalog's row what only AWS's description of its type says."""
        shape = self.shapes.get(row.instance_type)
        if shape is None or shape.hardware is None:
            return row
        labels = dict(shape.labels or ()) | dict(row.labels)
        return replace(row, hardware=shape.hardware, labels=tuple(labels.items()))

    def _rated(self, offering: Offering) -> Offering:
        if offering.capacity_type != keys.SPOT or offering.interruption_band is not None:
            return offering
        return replace(offering, interruption_band=self.bands.get(offering.instance_type))


def _shape_of(offering: Offering) -> InstanceSize:
    fields = {name: getattr(offering, name) for name in InstanceSize.__struct_fields__}
    fields["labels"] = offering.labels or None
    return InstanceSize(**fields)


def _regions_named(sources: Sequence[PriceFacts]) -> set[str]:
    places: set[str] = set()
    for facts in sources:
        places.update(each.zone for each in facts.offerings)
        places.update(each.region or each.zone for each in facts.prices)
    return {region_of(place) for place in places} - {""}
