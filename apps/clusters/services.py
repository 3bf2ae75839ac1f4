"""Finding, registering and reaching clusters."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection as database
from django.db import transaction

from apps.accounts import audit
from apps.clusters.models import (
    DEFAULT_CLUSTER,
    Cluster,
    EvictionGate,
    StoredSnapshot,
)
from apps.clusters.storage import (
    load_catalog,
    load_machines,
    load_outline,
    load_snapshot,
    nodes_with_pod,
    pods_on,
    store_catalog,
    store_snapshot,
)
from karpweb.core import keys
from karpweb.core.errors import ClusterRejected, InputError, Refused
from karpweb.core.gateway import ClusterGateway
from karpweb.core.snapshot import Snapshot

__all__ = [
    "bounded_transaction",
    "eviction_gate",
    "gateway_for",
    "get_cluster",
    "load_catalog",
    "load_machines",
    "load_outline",
    "load_snapshot",
    "nodes_with_pod",
    "pods_on",
    "register_cluster",
    "store_catalog",
    "store_snapshot",
]

CLUSTER_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# Longer than the one eviction call that is made inside a transaction.
IDLE_TRANSACTION_SECONDS = 10

_gateways: dict[int, tuple[tuple[str, ...], ClusterGateway]] = {}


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
    """Add a cluster, or change how it is reached."""
    if not CLUSTER_NAME.fullmatch(name):
        raise InputError("use up to 63 lower-case letters, digits and hyphens", field="name")
    address = {"connection": connection, "kubeconfig": kubeconfig, "context": context}
    cluster, created = Cluster.objects.get_or_create(name=name, defaults=address)
    EvictionGate.objects.get_or_create(cluster=cluster)
    if created or address_of(cluster) == tuple(address.values()):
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


def check_identity(cluster: Cluster, snapshot: Snapshot) -> None:
    """A kubeconfig's current context is easily changed; one cluster's policies must not follow."""
    namespace = snapshot.namespaces.get("kube-system")
    if cluster.is_simulated or namespace is None or namespace.uid == cluster.identity:
        return
    Cluster.objects.filter(pk=cluster.pk, identity="").update(identity=namespace.uid)
    cluster.refresh_from_db(fields=["identity"])
    if namespace.uid != cluster.identity:
        raise ClusterRejected(
            f"The kubeconfig leads to another cluster than the one first registered as {cluster}. "
            f"If its policies are meant for this one, run `karpweb cluster trust {cluster}`."
        )


@transaction.atomic
def trust_cluster(cluster: Cluster, actor: str) -> None:
    """Accept whichever cluster its kubeconfig now leads to."""
    Cluster.objects.filter(pk=cluster.pk).update(identity="")
    audit.record(actor, "cluster.trust", cluster.name, cluster=cluster.name)


@transaction.atomic
def remove_cluster(cluster: Cluster, actor: str) -> None:
    """Forgets its policies and history too. Nobody would lift our holds afterwards."""
    snapshot = None if cluster.is_stale else load_snapshot(cluster)
    for node in snapshot.nodes.values() if snapshot else ():
        if keys.HELD in node.annotations or any(map(node.has_taint, keys.OUR_TAINTS)):
            raise Refused(
                "still-held",
                f"karpweb still holds {node.name}. End the cluster's pauses and runs and put its "
                "pools in observe mode first.",
            )
    audit.record(actor, "cluster.delete", cluster.name, cluster=cluster.name)
    cluster.delete()


def address_of(cluster: Cluster) -> tuple[str, ...]:
    return cluster.connection, cluster.kubeconfig, cluster.context


def gateway_for(cluster: Cluster) -> ClusterGateway:
    # Imported here because the kubernetes client takes seconds to load.
    if cluster.is_simulated:
        from apps.clusters.simulated import SimulatedGateway

        return SimulatedGateway(cluster)
    known = _gateways.get(cluster.pk)
    if known is None or known[0] != address_of(cluster):
        from karpweb.kube.gateway import connect

        known = address_of(cluster), connect(_kubeconfig_path(cluster), cluster.context or None)
        _gateways[cluster.pk] = known
    return known[1]


def _kubeconfig_path(cluster: Cluster) -> str | None:
    if cluster.connection == Cluster.Connection.UPLOADED:
        from apps.clusters.uploads import kubeconfig_file

        return str(kubeconfig_file(cluster.kubeconfig))
    return None if cluster.connection == Cluster.Connection.IN_CLUSTER else cluster.kubeconfig


@contextmanager
def bounded_transaction() -> Iterator[None]:
    """A transaction whose locks PostgreSQL frees if this process freezes inside it."""
    with transaction.atomic():
        if database.vendor == "postgresql":
            with database.cursor() as cursor:
                cursor.execute(
                    "SELECT set_config('idle_in_transaction_session_timeout', %s, true)",
                    [f"{IDLE_TRANSACTION_SECONDS}s"],
                )
        yield


@contextmanager
def eviction_gate(cluster: Cluster) -> Iterator[None]:
    """Orders pauses and evictions: each eviction checks for pauses and is sent under this lock.

    On SQLite every transaction takes the one write lock, which does the same.
    """
    with bounded_transaction():
        EvictionGate.objects.select_for_update().get_or_create(cluster=cluster)
        yield
