"""Removes a cluster from the database, unless that would leave karpweb's marks on it."""

from contextlib import suppress

from django.db import IntegrityError, OperationalError, transaction

from apps.accounts import audit
from apps.clusters.gateways import gateway_for
from apps.clusters.identity import check_identity, duplicates_of
from apps.clusters.models import Cluster, StoredSummary
from apps.clusters.storage import load_snapshot
from karpweb.core.disruption.release import releasing_changes
from karpweb.core.model.errors import ClusterError, ClusterForbidden, InputError, Refused
from karpweb.core.model.snapshot import Snapshot
from karpweb.kube.lease import live_holder

_MARKED_KINDS = frozenset({"Node", "NodeClaim", "Deployment"})
_RETRIES = 3


def remove_cluster(cluster: Cluster, actor: str, *, force: bool = False) -> None:
    """Forget a cluster, its policies and its history. `force` skips the check for marks."""
    if not force:
        _refuse_if_marked(cluster)
    for _ in range(_RETRIES):
        # A worker may add a row to one of the cluster's runs meanwhile, or deadlock with us.
        with suppress(IntegrityError, OperationalError):
            return _delete(cluster, actor, force=force)
    return _delete(cluster, actor, force=force)


@transaction.atomic
def _delete(cluster: Cluster, actor: str, *, force: bool) -> None:
    # The lock keeps the observer from adding rows to the cluster once its others are deleted.
    if row := Cluster.objects.select_for_update().filter(pk=cluster.pk).first():
        details = {"force": True} if force else None
        audit.record(actor, "cluster.delete", row.name, cluster=row.name, details=details)
        row.delete()


def _refuse_if_marked(cluster: Cluster) -> None:
    if cluster.other_installation and duplicates_of(cluster):
        return  # The marks belong to the cluster's other name.
    remedy = f"stop karpweb and run `karpweb release --cluster {cluster}`"
    try:
        marked = _first_marked(_read(cluster))
    except ClusterError as error:
        if not (cluster.identity or StoredSummary.objects.filter(cluster=cluster).exists()):
            return  # We have never read it, so we have not marked it.
        # Not the whole message of an InputError, which would show a path on our host.
        cause = error.cause if isinstance(error, InputError) else str(error)
        raise Refused(
            "holds-unknown",
            f"Cannot tell whether karpweb still holds nodes of {cluster}: {cause.rstrip('.')}. "
            f"Once it can be read, {remedy}. If the cluster is gone, use --force "
            "(in the REST API, ?force=true).",
        ) from None
    holder = live_holder(gateway_for(cluster)) if marked else None
    if marked and (holder is None or holder.installation == cluster.installation_id):
        raise Refused(
            "still-held",
            f"karpweb still holds {marked}, and nothing would release it afterwards. End the "
            "cluster's pauses and runs and put its pools in observe mode while karpweb runs, "
            f"or {remedy}.",
        )


def _read(cluster: Cluster) -> Snapshot:
    """The cluster as it is now. For a simulated one, the observer's current copy will do."""
    stored = load_snapshot(cluster) if cluster.is_simulated and not cluster.is_stale else None
    snapshot = stored or gateway_for(cluster).snapshot()
    check_identity(cluster, snapshot)
    if hidden := sorted(snapshot.unreadable & _MARKED_KINDS):
        raise ClusterForbidden(f"karpweb may not read {', '.join(hidden)} objects")
    return snapshot


def _first_marked(snapshot: Snapshot) -> str:
    """Name an object that `karpweb release` would change, or give "" if there is none."""
    changes = releasing_changes(snapshot, snapshot.taken_at)
    return next((f"{type(each.subject).__name__} {each.subject.key}" for each in changes), "")
