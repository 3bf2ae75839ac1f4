"""Reading and saving policies."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Max, QuerySet

from apps.accounts import audit
from apps.accounts.access import Access, Role
from apps.clusters.models import Cluster
from apps.clusters.services import load_machines
from apps.policies.models import ConsolidationPolicy, PolicyRevision
from karpweb.core.model.errors import Refused
from karpweb.core.model.policy_resource import PolicyResource
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, DEFAULTS, ApiVersion, Policies, Policy
from karpweb.core.policy.documents import dump_settings, dump_spec, parse_name, parse_spec
from karpweb.core.policy.schema import KIND
from karpweb.core.policy.selection import NodePools, by_nodepool, serving


class FieldChange(NamedTuple):
    field: str
    before: Any
    after: Any


def current_revisions(cluster: Cluster) -> QuerySet[PolicyRevision]:
    current = ConsolidationPolicy.objects.filter(cluster=cluster).values("current")
    revisions = PolicyRevision.objects.filter(pk__in=current)
    return revisions.select_related("policy__cluster").order_by("policy__nodepool")


def stored_policies(cluster: Cluster) -> dict[str, Policy]:
    """By their own names."""
    return {each.policy.nodepool: each.resolved for each in current_revisions(cluster)}


def policies_of(cluster: Cluster, snapshot: Snapshot | None = None) -> dict[str, Policy]:
    """By the NodePools that they serve, in the snapshot or else in the stored one."""
    stored = stored_policies(cluster)
    return by_nodepool(stored, _nodepools(cluster, stored, snapshot))


def revisions_serving(cluster: Cluster) -> dict[str, list[PolicyRevision]]:
    """By NodePool. More than one is a conflict."""
    revisions = {each.policy.nodepool: each for each in current_revisions(cluster)}
    stored = {name: each.resolved for name, each in revisions.items()}
    found = serving(stored, _nodepools(cluster, stored, None))
    return {pool: [revisions[name] for name in names] for pool, names in found.items()}


def policy_in_force(cluster: Cluster, nodepool: str) -> tuple[Policy, int | None]:
    """The pool's policy, and the number of its revision if it is a stored one."""
    match revisions_serving(cluster).get(nodepool):
        case [revision]:
            return revision.resolved, revision.number
        case None:
            return DEFAULT_POLICY, None
    return policies_of(cluster).get(nodepool, DEFAULT_POLICY), None


def _nodepools(cluster: Cluster, stored: Policies, snapshot: Snapshot | None) -> NodePools:
    if not any(policy.node_pool_selector for policy in stored.values()):
        return {}
    return (snapshot or load_machines(cluster) or Snapshot()).nodepools


def require_right_to_save(
    access: Access, cluster: str, name: str, policy: Policy | None = None
) -> None:
    """A selector, in the stored policy or the new one, reaches every pool of the cluster."""
    access.require(Role.OPERATOR, cluster, name)
    row = ConsolidationPolicy.objects.filter(cluster__name=cluster, nodepool=name).first()
    stored = row.current.resolved if row and row.current else None
    if any(each.node_pool_selector for each in (stored, policy) if each):
        access.require(Role.OPERATOR, cluster)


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
    source: PolicyResource | None = None,
) -> PolicyRevision:
    """Replaces the whole spec, and makes no revision if nothing changes. A mapping is v1.

    Refused unless `expected_revision` is the current one, 0 standing for no policy. `source` is
    the resource that owns the policy, and without it an owned policy is refused.
    """
    resolved = spec if isinstance(spec, Policy) else parse_spec(spec)
    policy = lock_policy(cluster, nodepool)
    _check_owner(policy, is_owner=source is not None)
    current = policy.current
    if current is not None and current.settings == dump_settings(resolved):
        return current
    _check_revision(current, expected_revision, nodepool)
    last_number = policy.revisions.aggregate(last=Max("number"))["last"] or 0
    revision = policy.revisions.create(number=last_number + 1, **stored_fields(resolved, actor))
    policy.current = revision
    policy.save(update_fields=["current"])
    changes = changes_between(current.settings if current else None, revision.settings)
    details: dict[str, Any] = {
        "policy_revision": revision.number,
        "changes": {field: {"before": old, "after": new} for field, old, new in changes},
    }
    if source is not None:
        details["source"] = {"kind": KIND, "uid": source.uid, "generation": source.generation}
    audit.record(
        actor, "policy.save", policy, cluster=cluster.name, nodepool=nodepool, details=details
    )
    return revision


def stored_fields(policy: Policy, author: str) -> dict[str, Any]:
    return {"api_version": policy.api_version.value, "spec": dump_spec(policy), "author": author}


@transaction.atomic
def delete_policy(cluster: Cluster, nodepool: str, *, actor: str) -> None:
    """Leaves the pool to a policy that selects it, or else in observe mode. Its revisions stay."""
    policy = lock_policy(cluster, nodepool)
    _check_owner(policy, is_owner=False)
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


def _check_owner(policy: ConsolidationPolicy, *, is_owner: bool) -> None:
    if policy.is_owned and not is_owner:
        raise Refused(
            "owned-by-resource",
            f"The {KIND} resource {policy.nodepool} in cluster {policy.cluster} owns this policy. "
            "Change that resource, or delete it.",
        )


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
