"""Fetches from the sources that are due. A failure keeps the last good prices and says why."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import replace

from apps.capacity.catalogs import changing_prices, facts_of
from apps.capacity.discovery import discover_prices, no_prices_found
from apps.capacity.models import AUTO, CatalogState, PriceSource
from apps.capacity.prices import add_remote_source, keep_facts
from apps.clusters.models import Cluster
from apps.clusters.services import gateway_for, kube_gateway_for, load_catalog, load_snapshot
from karpweb.aws import SourceError, karpenter_metrics
from karpweb.aws.apis import AwsPrices
from karpweb.core.model.errors import ClusterError, Refused
from karpweb.core.pricing.facts import PriceFacts
from karpweb.core.pricing.reservations import slots_in_use
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.node_classes import read_selections
from karpweb.waits import is_waiting

logger = logging.getLogger(__name__)

# Others in the account can take a reservation's slots at any time.
REFRESH_EVERY = {"karpenter": timedelta(minutes=5), "aws": timedelta(minutes=2)}
AWS_PRICES_EVERY = timedelta(hours=1)
# A refresh whose worker has died is made again after this long.
REFRESH_LEASE = timedelta(minutes=15)


def due_sources() -> QuerySet[PriceSource]:
    remote = PriceSource.objects.exclude(due_at=None)
    return remote.exclude(is_waiting("due_at", timezone.now(), REFRESH_LEASE))


def refresh_if_due(source_id: int) -> None:
    is_ours = due_sources().filter(pk=source_id).update(due_at=timezone.now() + REFRESH_LEASE)
    if is_ours and (source := PriceSource.objects.filter(pk=source_id).first()):
        refresh(source)


def ask_for_refresh(source: PriceSource) -> None:
    if source.kind == PriceSource.Kind.FILE:
        raise Refused("file-source", "A file is read once. Add it again to change its prices.")
    PriceSource.objects.filter(pk=source.pk).update(due_at=timezone.now(), prices_due_at=None)


def refresh(source: PriceSource) -> PriceSource:
    cluster, now = source.cluster, timezone.now()
    # Counted before we ask, so that a node launched meanwhile errs toward fewer free slots.
    snapshot = load_snapshot(cluster)
    slots_used = dict(slots_in_use(load_catalog(cluster), snapshot)) if snapshot else None
    errors: list[str] = []
    prices, reservations = _fetch(source, now, errors)
    with changing_prices(cluster):
        unchanged = PriceSource.objects.filter(kind=source.kind, location=source.location)
        if (current := unchanged.filter(pk=source.pk).first()) is None:
            return source
        facts = facts_of(current)
        if prices is not None:
            facts = replace(
                prices, reservations=facts.reservations, notes=prices.notes or facts.notes
            )
            current.refreshed_at, current.prices_due_at = now, now + AWS_PRICES_EVERY
        if reservations is not None:
            facts = replace(facts, reservations=reservations.reservations, notes=reservations.notes)
            current.reservations_refreshed_at, current.slots_used = now, slots_used
        keep_facts(current, facts)
        current.error = " ".join(dict.fromkeys(errors))
        current.due_at = timezone.now() + REFRESH_EVERY[source.kind]
        current.save()
    if current.error and current.error != source.error:
        fields = {"cluster": cluster.name, "source": source.name}
        logger.warning("Keeping the last good prices: %s", current.error, extra=fields)
    return current


def unpriced_clusters() -> QuerySet[Cluster]:
    """The real clusters that have no price source, and may be given one."""
    declined = CatalogState.objects.filter(discovers_prices=False).values("cluster")
    real = Cluster.objects.exclude(connection=Cluster.Connection.SIMULATED)
    return real.filter(price_sources=None).exclude(pk__in=declined)


def discover_source(cluster: Cluster) -> str:
    """Adds Karpenter as a source if its Service has prices. Returns what it found, or why not."""
    try:
        facts = _discovered(cluster)
    except SourceError as error:
        cause = no_prices_found(error)
        CatalogState.objects.update_or_create(cluster=cluster, defaults={"notes": [cause]})
        return cause
    if unpriced_clusters().filter(pk=cluster.pk).exists():
        refresh(add_remote_source(cluster, PriceSource.Kind.KARPENTER, AUTO, actor="karpweb"))
    return " ".join(facts.notes)


def _discovered(cluster: Cluster) -> PriceFacts:
    if cluster.is_simulated:
        raise SourceError("A simulated cluster has no Service to ask.")
    return discover_prices(kube_gateway_for(cluster).client)


def refresh_selections(cluster: Cluster) -> None:
    """Learn which NodeClasses select the catalog's reservations."""
    if cluster.is_simulated or not load_catalog(cluster).reservations:
        return
    try:
        gateway = gateway_for(cluster)
        selections = read_selections(gateway.client) if isinstance(gateway, KubeGateway) else None
    except ClusterError:
        # The observer reports a cluster that cannot be read, and what we knew still stands.
        return
    known = CatalogState.objects.filter(cluster=cluster).values_list("selections", flat=True)
    if selections != known.first():
        with changing_prices(cluster) as state:
            state.selections = selections


def _fetch(
    source: PriceSource, now: datetime, errors: list[str]
) -> tuple[PriceFacts | None, PriceFacts | None]:
    """Prices and reservations, each None if it failed or was not asked for."""

    def attempt(fetch: Callable[[], PriceFacts]) -> PriceFacts | None:
        try:
            return fetch()
        except SourceError as error:
            errors.append(str(error))
            return None

    if source.is_discovered:
        return attempt(lambda: _discovered(source.cluster)), None
    if source.kind == PriceSource.Kind.KARPENTER:
        return attempt(lambda: karpenter_metrics.fetch_prices(source.location)), None
    prices = None
    are_fresh = is_waiting("prices_due_at", now, AWS_PRICES_EVERY)
    if not PriceSource.objects.filter(are_fresh, pk=source.pk).exists():
        prices = attempt(lambda: AwsPrices.connect(source.location).prices(now))
    return prices, attempt(lambda: AwsPrices.connect(source.location).reservations())
