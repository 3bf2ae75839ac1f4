"""Applies and exports policy files."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from django.db import transaction

from apps.clusters.models import DEFAULT_CLUSTER, Cluster
from apps.clusters.services import get_cluster, load_machines
from apps.policies.models import ConsolidationPolicy, WaitingPolicy
from apps.policies.revisions import (
    FieldChange,
    changes_between,
    current_revisions,
    delete_policy,
    lock_policy,
    save_policy,
    stored_fields,
)
from karpweb.core.model.errors import InputError
from karpweb.core.model.selectors import selects
from karpweb.core.policy.documents import PolicyDocument, dump_settings, parse_settings
from karpweb.files.policies import read_policy_documents
from karpweb.files.reading import source_name

NOT_REGISTERED = "no cluster is registered yet; the policy takes effect once `karpweb up` has run"


class Applied(NamedTuple):
    cluster: str
    nodepool: str
    is_new: bool
    changes: list[FieldChange]
    # None while the default cluster is not registered.
    revision: int | None
    # It was deleted, as no document named it.
    is_pruned: bool = False
    warning: str = ""


def apply_file(path: Path, *, actor: str, cluster: str | None = None) -> None:
    """Saves every policy in the file, or none of them. One that a resource owns is passed over."""
    documents = read_policy_documents(path)
    owned = ConsolidationPolicy.objects.filter(is_owned=True).values_list(
        "cluster__name", "nodepool"
    )
    try:
        documents = [
            it for it in documents if (cluster_name(it, cluster), it.nodepool) not in owned
        ]
        apply_documents(documents, actor=actor, cluster=cluster)
    except InputError as error:
        raise error.within(source_name(path)) from None


@transaction.atomic
def apply_documents(
    documents: Iterable[PolicyDocument],
    *,
    actor: str,
    cluster: str | None,
    dry_run: bool = False,
    prune: bool = False,
) -> list[Applied]:
    """`prune` deletes the other policies of the documents' clusters, but for those of resources."""
    placed: dict[tuple[str, str], PolicyDocument] = {}
    for document in documents:
        key = cluster_name(document, cluster), document.nodepool
        if placed.setdefault(key, document) is not document:
            raise InputError(f"a second policy for NodePool {key[1]}", field="metadata.name")
    # Sorted, so that two applies take their locks in the same order.
    results = [_apply(placed[key], key[0], actor) for key in sorted(placed)]
    for name in sorted({name for name, _ in placed}) if prune else ():
        results += _prune(name, {pool for each, pool in placed if each == name}, actor)
    if dry_run:
        transaction.set_rollback(True)
    return results


def export_documents(cluster: str | None) -> list[PolicyDocument]:
    if _is_unregistered_default(cluster or DEFAULT_CLUSTER):
        return [
            PolicyDocument(each.nodepool, DEFAULT_CLUSTER, each.resolved)
            for each in WaitingPolicy.objects.all()
        ]
    return [
        PolicyDocument(
            each.policy.nodepool,
            each.policy.cluster.name,
            each.resolved,
            each.number,
        )
        for each in current_revisions(get_cluster(cluster))
    ]


def adopt_waiting_policies(cluster: Cluster) -> None:
    """Saves the policies that were applied before the cluster was registered."""
    if cluster.name == DEFAULT_CLUSTER:
        for waiting in WaitingPolicy.objects.all():
            policy = parse_settings(waiting.settings)
            save_policy(cluster, waiting.nodepool, policy, actor=waiting.author)
            waiting.delete()


def cluster_name(document: PolicyDocument, asked: str | None) -> str:
    if asked and document.cluster not in (None, asked):
        cause = f"names cluster {document.cluster}, but it is being applied to {asked}"
        raise InputError(cause, field="metadata.cluster")
    return asked or document.cluster or DEFAULT_CLUSTER


def _is_unregistered_default(name: str) -> bool:
    return name == DEFAULT_CLUSTER and not Cluster.objects.filter(name=name).exists()


def _apply(document: PolicyDocument, cluster_name: str, actor: str) -> Applied:
    nodepool, policy = document.nodepool, document.policy
    if _is_unregistered_default(cluster_name):
        waiting = WaitingPolicy.objects.filter(nodepool=nodepool).first()
        before, number = waiting.settings if waiting else None, None
        WaitingPolicy.objects.update_or_create(stored_fields(policy, actor), nodepool=nodepool)
    else:
        cluster = get_cluster(cluster_name)
        current = lock_policy(cluster, nodepool).current
        before = current.settings if current else None
        number = save_policy(
            cluster, nodepool, policy, actor=actor, expected_revision=document.revision
        ).number
    changes = changes_between(before, dump_settings(policy))
    warning = _warning(cluster_name, document)
    return Applied(cluster_name, nodepool, before is None, changes, number, warning=warning)


def _prune(cluster_name: str, kept: set[str], actor: str) -> list[Applied]:
    if _is_unregistered_default(cluster_name):
        waiting = WaitingPolicy.objects.exclude(nodepool__in=kept)
        names = [each.nodepool for each in waiting]
        waiting.delete()
    else:
        cluster = get_cluster(cluster_name)
        stored = (each.policy for each in current_revisions(cluster))
        names = [it.nodepool for it in stored if it.nodepool not in kept and not it.is_owned]
        for name in names:
            delete_policy(cluster, name, actor=actor)
    return [Applied(cluster_name, name, False, [], None, is_pruned=True) for name in names]


def _warning(cluster_name: str, document: PolicyDocument) -> str:
    if _is_unregistered_default(cluster_name):
        return NOT_REGISTERED
    cluster, name = get_cluster(cluster_name), document.nodepool
    if (machines := load_machines(cluster)) is None or name in machines.nodepools:
        return ""
    if (selector := document.policy.node_pool_selector) is None:
        return f"cluster {cluster} has no NodePool {name} just now"
    if any(selects(selector, pool.labels) for pool in machines.nodepools.values()):
        return ""
    return f"the nodePoolSelector of {name} matches no NodePool of cluster {cluster} just now"
