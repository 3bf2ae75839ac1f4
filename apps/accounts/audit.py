"""The audit trail. Entries are only ever added."""

import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.db import transaction

from apps.accounts.models import AuditEntry

logger = logging.getLogger("karpweb.audit")


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return str(value)


def record(
    actor: str,
    action: str,
    target: object,
    *,
    cluster: str = "",
    nodepool: str | None = "",
    details: Mapping[str, Any] | None = None,
) -> AuditEntry:
    """Adds an entry, in the change's transaction. `action` is like `pause.create`."""
    entry = AuditEntry.objects.create(
        actor=actor,
        action=action,
        target=str(target),
        cluster=cluster,
        nodepool=nodepool or "",
        details=json.loads(json.dumps(dict(details or {}), default=_as_text)),
    )
    fields = {"actor": actor, "cluster": cluster, "nodepool": nodepool, "details": entry.details}
    transaction.on_commit(lambda: logger.info("%s %s", action, target, extra=fields))
    return entry
