"""Reading and saving policies."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Max, QuerySet

from apps.accounts import audit
from apps.clusters.models import Cluster
from apps.policies.models import ConsolidationPolicy, PolicyRevision
from karpweb.core.model.errors import Refused
from karpweb.core.policy import DEFAULTS, ApiVersion, Policy
from karpweb.core.policy.documents import dump_settings, dump_spec, parse_name, parse_spec


class FieldChange(NamedTuple):
    field: str
    before: Any
    after: Any


def current_revisions(cluster: Cluster) -> QuerySet[PolicyRevision]:
    current = ConsolidationPolicy.objects.filter(cluster=cluster).values("current")
    revisions = PolicyRevision.objects.filter(pk__in=current)
    return revisions.select_related("policy__cluster").order_by("policy__nodepool")


def policies_of(cluster: Cluster) -> dict[str, Policy]:
    return {each.policy.nodepool: each.resolved for each in current_revisions(cluster)}


def revision_of(cluster: Cluster, nodepool: str) -> PolicyRevision | None:
    return current_revisions(cluster).filter(policy__nodepool=nodepool).first()


def changes_between(
    before: Mapping[str, Any] | None, after: Mapping[str, Any]
) -> list[FieldChange]:
    """Compares two full specs or settings. None stands for the defaults of `after`'s version."""
    before = before or dump_settings(DEFAULTS[after.get("apiVersion", ApiVersion.V1)])
    return [
        FieldChange(field, value, after[field])
        for field, value in before.items()
        if field in after and value != after[field]
    ]


@transaction.atomic
def save_policy(
    cluster: Cluster,
    nodepool: str,
    spec: Mapping[str, Any] | Policy | None,
    *,
    actor: str,
    expected_revision: int | None = None,
) -> PolicyRevision:
    """Replaces the whole spec, and makes no revision if nothing changes. A mapping is v1.

    Refused unless `expected_revision` is the current one, 0 standing for no policy.
    """
    resolved = spec if isinstance(spec, Policy) else parse_spec(spec)
    policy = lock_policy(cluster, nodepool)
    current = policy.current
    if current is not None and current.settings == dump_settings(resolved):
        return current
    _check_revision(current, expected_revision, nodepool)
    last_number = policy.revisions.aggregate(last=Max("number"))["last"] or 0
    revision = policy.revisions.create(number=last_number + 1, **stored_fields(resolved, actor))
    policy.current = revision
    policy.save(update_fields=["current"])
    changes = changes_between(current.settings if current else None, revision.settings)
    details = {
        "policy_revision": revision.number,
        "changes": {field: {"before": old, "after": new} for field, old, new in changes},
    }
    audit.record(
        actor, "policy.save", policy, cluster=cluster.name, nodepool=nodepool, details=details
    )
    return revision


def stored_fields(policy: Policy, author: str) -> dict[str, Any]:
    return {"api_version": policy.api_version.value, "spec": dump_spec(policy), "author": author}


@transaction.atomic
def delete_policy(cluster: Cluster, nodepool: str, *, actor: str) -> None:
    """Deletes the policy, which returns the pool to observe mode. Its revisions stay."""
    policy = lock_policy(cluster, nodepool)
    if policy.current is not None:
        details = {"policy_revision": policy.current.number}
        policy.current = None
        policy.save(update_fields=["current"])
        audit.record(
            actor, "policy.delete", policy, cluster=cluster.name, nodepool=nodepool, details=details
        )


def lock_policy(cluster: Cluster, nodepool: str) -> ConsolidationPolicy:
    """Locks the pool's row, and creates it if needed. Call it inside a transaction."""
    rows = ConsolidationPolicy.objects.select_for_update()
    return rows.get_or_create(cluster=cluster, nodepool=parse_name(nodepool, "nodepool"))[0]


def _check_revision(current: PolicyRevision | None, expected: int | None, nodepool: str) -> None:
    if expected is None or expected == (current.number if current else 0):
        return
    if current is None:
        raise Refused("conflict", f"NodePool {nodepool} has no policy at revision {expected}.")
    raise Refused(
        "conflict",
        f"The policy of NodePool {nodepool} is at revision {current.number}, saved by "
        f"{current.author}. Read it again and make your change to that revision.",
    )
