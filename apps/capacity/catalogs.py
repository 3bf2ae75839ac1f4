"""Builds the catalog that plans use, from sources, discounts, overlays and failed launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from apps.capacity import models
from apps.capacity.models import CatalogState, PriceSource
from apps.clusters.blobs import packed, unpacked
from apps.clusters.models import Cluster
from apps.clusters.services import bounded_transaction, load_catalog, load_snapshot, store_catalog
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Discount, UnavailableOffering, UnavailableReason
from karpweb.core.pricing.discounts import apply_discounts
from karpweb.core.pricing.facts import PriceFacts
from karpweb.core.pricing.merging import list_prices_among, merge
from karpweb.core.pricing.notes import regions_of
from karpweb.core.pricing.plausibility import discount_warnings, source_warnings
from karpweb.core.pricing.reservations import recount, slots_in_use
from karpweb.core.pricing.strategies import UNAVAILABLE_MEMORY_SECONDS
from karpweb.core.scheduling.overlays import apply_overlays


def facts_of(source: PriceSource) -> PriceFacts:
    return unpacked(source.facts, PriceFacts) if source.facts else PriceFacts()


@contextmanager
def changing_prices(cluster: Cluster, snapshot: Snapshot | None = None) -> Iterator[CatalogState]:
    """Makes the changes inside it and the rebuilt catalog one transaction."""
    snapshot = snapshot or load_snapshot(cluster)
    with bounded_transaction():
        state, is_new = CatalogState.objects.select_for_update().get_or_create(cluster=cluster)
        if is_new:
            _adopt_stored_catalog(cluster)
        yield state
        catalog = _build(cluster, state, snapshot)
        state.save()
        if catalog != load_catalog(cluster):
            store_catalog(cluster, catalog)


def rebuild_catalog(cluster: Cluster, snapshot: Snapshot | None = None) -> None:
    with changing_prices(cluster, snapshot):
        pass


def contents_of(facts: PriceFacts) -> dict[str, int]:
    reserved = sum(bool(each.reservation_id) for each in facts.offerings)
    return {
        "prices": len(facts.offerings) - reserved + len(facts.prices),
        "instance_types": len({each.instance_type for each in facts.offerings} | {*facts.shapes}),
        "interruption_bands": sum(map(len, facts.bands.values()))
        + sum(each.interruption_band is not None for each in facts.offerings),
        "reservations": reserved + len(facts.reservations or ()),
    }


def _adopt_stored_catalog(cluster: Cluster) -> None:
    """Keeps a simulated cluster's built-in prices as a source, so that a rebuild has them."""
    if offerings := load_catalog(cluster).offerings:
        facts = PriceFacts(offerings=list(offerings))
        cluster.price_sources.create(
            name="catalog",
            kind=PriceSource.Kind.FILE,
            location="built in",
            facts=packed(facts),
            contents=contents_of(facts),
            refreshed_at=timezone.now(),
        )


def _build(cluster: Cluster, state: CatalogState, snapshot: Snapshot | None) -> Catalog:
    sources = sorted(cluster.price_sources.all(), key=lambda source: source.precedence)
    facts = [replace(facts_of(source), source=source.name) for source in sources]
    region = _region_of(snapshot)
    offerings, state.notes = merge(facts, region)
    if state.selections is not None:
        offerings = tuple(
            replace(each, node_classes=tuple(state.selections.get(each.reservation_id, ())))
            if each.reservation_id
            else each
            for each in offerings
        )
    catalog = Catalog(
        offerings=offerings,
        setbacks=_recently_unavailable(cluster),
        list_prices=list_prices_among(facts),
    )
    if snapshot is not None and catalog.reservations:
        used_then: dict[str, int] = {}
        for source, its_facts in zip(sources, facts, strict=True):
            used_then |= _slots_used_then(source, its_facts, catalog, snapshot)
        catalog = recount(catalog, used_then, snapshot)
    discounts = msgspec.convert(list(cluster.discounts.all()), list[Discount], from_attributes=True)
    state.warnings = [warning for each in facts for warning in source_warnings(each, region)]
    state.warnings += discount_warnings(discounts, offerings)
    catalog = apply_discounts(catalog, discounts, snapshot)
    return apply_overlays(catalog, snapshot) if snapshot else catalog


def _slots_used_then(
    source: PriceSource, facts: PriceFacts, catalog: Catalog, snapshot: Snapshot
) -> dict[str, int]:
    names = {each.reservation_id for each in facts.reservations or ()}
    names |= {each.reservation_id for each in facts.offerings if each.reservation_id}
    if source.slots_used is None:
        source.slots_used = dict(slots_in_use(catalog, snapshot))
        source.save(update_fields=["slots_used"])
    return {name: source.slots_used.get(name, 0) for name in names}


def _recently_unavailable(cluster: Cluster) -> tuple[UnavailableOffering, ...]:
    rows = models.UnavailableOffering.objects.filter(cluster=cluster)
    rows.filter(at__lt=timezone.now() - timedelta(seconds=UNAVAILABLE_MEMORY_SECONDS)).delete()
    return tuple(
        UnavailableOffering(
            kind=UnavailableReason(row.kind),
            at=row.at.timestamp(),
            instance_type=row.instance_type,
            zone=row.zone,
            capacity_type=row.capacity_type,
            nodepool=row.nodepool,
        )
        for row in rows
    )


def _region_of(snapshot: Snapshot | None) -> str:
    regions = regions_of(snapshot) if snapshot else set()
    return regions.pop() if len(regions) == 1 else ""
