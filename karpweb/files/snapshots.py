"""Writes and reads the file of `karpweb snapshot`: a cluster and its prices, without secrets."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model.errors import InputError
from karpweb.core.model.snapshot import KINDS, Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.kube.decode.common import kept_annotations

# Fields may be added within a version; anything else needs a new one.
API_VERSION = "karpweb.io/v1"
KIND = "ClusterSnapshot"
_YEAR_3000 = datetime(3000, 1, 1, tzinfo=UTC).timestamp()


class SnapshotFile(Struct, kw_only=True, rename="camel"):
    api_version: str = API_VERSION
    kind: str = KIND
    snapshot: Snapshot
    catalog: Catalog | None = None


def encode_snapshot(snapshot: Snapshot, catalog: Catalog | None) -> bytes:
    # A live NodePool keeps all its template's annotations for launches; a file needs only ours.
    pools = {
        name: replace(pool, template_annotations=kept_annotations(pool.template_annotations))
        for name, pool in snapshot.nodepools.items()
    }
    prices = catalog if catalog and catalog.offerings else None
    file = SnapshotFile(snapshot=replace(snapshot, nodepools=pools), catalog=prices)
    return msgspec.json.encode(file) + b"\n"


def decode_snapshot(raw: bytes | msgspec.Raw, api_version: Any) -> SnapshotFile:
    if api_version != API_VERSION:
        cause = f"this karpweb reads snapshots of {API_VERSION}, not {api_version}"
        raise InputError(cause, field="apiVersion")
    try:
        file = msgspec.json.decode(raw, type=SnapshotFile, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"not a valid snapshot: {error}") from error
    times = {"taken_at": [file.snapshot.taken_at]} | {
        name: [each.created_at for each in getattr(file.snapshot, name).values()]
        for name in KINDS.values()
    }
    for name, moments in times.items():
        if not all(0 <= moment < _YEAR_3000 for moment in moments):
            raise InputError("holds a time that is not in Unix seconds", field=f"snapshot.{name}")
    return file
