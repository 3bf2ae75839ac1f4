"""Finds and registers clusters."""

import re

from django.db import transaction

from apps.clusters.models import DEFAULT_CLUSTER, Cluster, EvictionLock, StoredSnapshot
from karpweb.core.model.errors import InputError

CLUSTER_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
NAME_RULE = "use up to 63 lower-case letters, digits and hyphens"


def get_cluster(name: str | None = None) -> Cluster:
    name = name or DEFAULT_CLUSTER
    cluster = Cluster.objects.filter(name=name).first() if CLUSTER_NAME.fullmatch(name) else None
    if cluster is None:
        raise InputError(f"there is no cluster named {name!r}", field="cluster")
    return cluster


@transaction.atomic
def register_cluster(
    name: str, *, connection: str, kubeconfig: str = "", context: str = ""
) -> Cluster:
    """Add a cluster, or change how it is reached. Call `refuse_duplicate` first."""
    if not CLUSTER_NAME.fullmatch(name):
        raise InputError(NAME_RULE, field="name")
    address = {"connection": connection, "kubeconfig": kubeconfig, "context": context}
    cluster, created = Cluster.objects.get_or_create(name=name, defaults=address)
    EvictionLock.objects.get_or_create(cluster=cluster)
    if created or cluster.address == tuple(address.values()):
        return cluster
    if cluster.is_simulated != (connection == Cluster.Connection.SIMULATED):
        # The demo's drive-mode policy and invented prices must never reach a real cluster.
        kind = "simulated" if cluster.is_simulated else "real"
        raise InputError(
            f"this database already has a {kind} cluster named {name!r}; "
            "set KARPWEB_DATA_DIR to another folder",
            field="cluster",
        )
    Cluster.objects.filter(pk=cluster.pk).update(**address, observed_at=None, error="")
    StoredSnapshot.objects.filter(cluster=cluster).delete()
    cluster.refresh_from_db()
    return cluster
