"""Adding and removing a cluster's price sources and discounts."""

import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from django.core.files.uploadedfile import UploadedFile
from django.db.models import Max
from django.utils import timezone

from apps.accounts import audit
from apps.accounts.arguments import command_line_actor
from apps.capacity.catalogs import changing_prices, contents_of
from apps.capacity.models import AUTO, Discount, PriceSource
from apps.clusters.blobs import packed
from apps.clusters.models import Cluster
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.facts import PriceFacts, region_of
from karpweb.files.catalogs import read_price_facts, read_price_file

# The source that `--catalog` fills.
CATALOG_SOURCE = "catalog"
MAX_SOURCES = 30
MAX_NOTES = 20
MAX_COMMITMENT_USD_PER_HOUR = 1_000_000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_FAMILY = re.compile(r"[a-z][a-z0-9-]{0,39}")


def load_catalog_file(
    cluster: Cluster, path: str | Path, *, name: str = "", actor: str = ""
) -> PriceSource:
    """Read a price file, or a folder of them, in place of the source of that name.

    Without a name it is `--catalog`, which is read at each start. While that is unchanged, it
    must not overrule the files added since.
    """
    facts = read_price_facts(path)
    is_stored = Path(path).is_file() or Path(path).is_dir()
    changed_at = datetime.fromtimestamp(Path(path).stat().st_mtime, UTC) if is_stored else None
    if facts.list_prices:
        changed_at = datetime.fromisoformat(facts.list_prices.date).replace(tzinfo=UTC)
    actor = actor or command_line_actor()
    return _save_file(cluster, name, str(path), facts, changed_at, actor)


def upload_price_file(
    cluster: Cluster, upload: "UploadedFile[bytes]", *, name: str = "", actor: str
) -> PriceSource:
    file_name = upload.name or "file"
    facts = read_price_file(upload, file_name)
    return _save_file(cluster, name or name_for(file_name), file_name, facts, None, actor)


def name_for(file_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", Path(file_name).name).strip("._-")[:100] or "file"


def add_remote_source(
    cluster: Cluster, kind: str, location: str, *, name: str = "", actor: str
) -> PriceSource:
    """Karpenter's metrics URL, `auto` or an AWS region. A worker makes the first refresh."""
    location = location.strip()
    if kind == PriceSource.Kind.AWS and (not location or region_of(location) != location):
        raise InputError("must be a region, such as us-east-1", field="location")
    if kind == PriceSource.Kind.KARPENTER and location != AUTO:
        _check_url(location)
    with changing_prices(cluster):
        source = _named_source(cluster, name or kind)
        if (source.kind, source.location) != (kind, location):
            source.kind, source.location, source.error = kind, location, ""
            # The last good prices serve until the new place has answered.
            source.due_at, source.prices_due_at = timezone.now(), None
            source.save()
            _record(actor, "price_source.save", source)
    return source


def remove_source(source: PriceSource, actor: str) -> None:
    with changing_prices(source.cluster) as state:
        # Otherwise it would be back within a minute.
        state.discovers_prices &= not source.is_discovered
        _record(actor, "price_source.delete", source)
        source.delete()


def keep_facts(source: PriceSource, facts: PriceFacts) -> None:
    source.facts, source.contents = packed(facts), contents_of(facts)
    source.notes, source.error = facts.notes[:MAX_NOTES], ""


def set_discount(
    cluster: Cluster,
    percent: float,
    *,
    family: str = "",
    commitment_usd_per_hour: float | None = None,
    actor: str,
) -> Discount:
    family, commitment = family.strip().lower(), commitment_usd_per_hour
    check_discount(percent, family, commitment)
    terms = {"percent": percent, "commitment_usd_per_hour": commitment}
    with changing_prices(cluster):
        discount, _ = cluster.discounts.update_or_create(family=family, defaults=terms)
        target = family or "account"
        audit.record(actor, "discount.save", target, cluster=cluster.name, details=terms)
    return discount


def check_discount(percent: float, family: str, commitment_usd_per_hour: float | None) -> None:
    if not 0 < percent < 100:
        raise InputError("must be above 0 and below 100", field="percent")
    if family and not _FAMILY.fullmatch(family):
        raise InputError("must be an instance family, such as m5", field="family")
    commitment = commitment_usd_per_hour
    if commitment is not None and not 0 < commitment <= MAX_COMMITMENT_USD_PER_HOUR:
        raise InputError("must be above 0 and at most a million", field="commitment_usd_per_hour")


def remove_discount(discount: Discount, actor: str) -> None:
    with changing_prices(discount.cluster):
        target = discount.family or "account"
        audit.record(actor, "discount.delete", target, cluster=discount.cluster.name)
        discount.delete()


def _save_file(
    cluster: Cluster,
    name: str,
    location: str,
    facts: PriceFacts,
    changed_at: datetime | None,
    actor: str,
) -> PriceSource:
    if not any(contents_of(facts).values()) and not facts.zones and facts.reservations is None:
        raise InputError("holds nothing that we can use", source=location)
    with changing_prices(cluster):
        source = _named_source(cluster, name or CATALOG_SOURCE)
        # The same file at each start must not count its free slots as fresh ones.
        is_new = source.kind != PriceSource.Kind.FILE or bytes(source.facts) != packed(facts)
        if is_new:
            source.kind, source.slots_used, source.due_at = PriceSource.Kind.FILE, None, None
            keep_facts(source, facts)
        if is_new or name:
            source.position = 1 + cluster.price_sources.aggregate(n=Max("position", default=0))["n"]
            _record(actor, "price_source.save", source)
        source.location, source.refreshed_at = location[-1000:], changed_at or timezone.now()
        source.save()
    return source


def _named_source(cluster: Cluster, name: str) -> PriceSource:
    if not _NAME.fullmatch(name):
        raise InputError("use up to 100 letters, digits, dots and hyphens", field="name")
    if source := cluster.price_sources.filter(name=name).first():
        return source
    if cluster.price_sources.count() >= MAX_SOURCES:
        raise InputError(f"a cluster may have {MAX_SOURCES} price sources", field="name")
    return PriceSource(cluster=cluster, name=name)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or len(url) > 1000 or not url.isprintable():
        cause = "must be auto or a URL, such as http://karpenter.kube-system:8080/metrics"
        raise InputError(cause, field="location")
    if "@" in parts.netloc:
        raise InputError("must not hold a password, as every viewer can read it", field="location")


def _record(actor: str, action: str, source: PriceSource) -> None:
    details = {"kind": source.kind}
    audit.record(actor, action, source.name, cluster=source.cluster.name, details=details)
