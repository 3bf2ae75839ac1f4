"""Tells clusters apart by the uid of their kube-system Namespace."""

from django.db import transaction

from apps.accounts import audit
from apps.clusters.gateways import kube_gateway_for
from apps.clusters.models import Cluster
from karpweb.core.model.errors import ClusterError, ClusterRejected, Refused
from karpweb.core.model.snapshot import Snapshot


def duplicates_of(cluster: Cluster) -> list[Cluster]:
    """The other names under which the same cluster is registered, oldest first."""
    same = Cluster.objects.filter(identity=cluster.identity).exclude(pk=cluster.pk)
    return list(same.order_by("pk")) if cluster.identity else []


def duplicate_notice(duplicate: Cluster, owner: Cluster) -> str:
    return (
        f"Cluster {duplicate} is the same cluster as {owner}, so karpweb holds and evicts nothing "
        f"under this name. Use {owner}, and run `karpweb cluster remove {duplicate}`."
    )


def refuse_duplicate(name: str, *, connection: str, kubeconfig: str, context: str) -> None:
    """Refuse an address that leads to a cluster which is registered under another name.

    It calls the cluster, so use it outside a transaction. One that does not answer is let through,
    and `check_identity` flags it later.
    """
    address = {"connection": connection, "kubeconfig": kubeconfig, "context": context}
    known = Cluster.objects.filter(name=name).first()
    candidate = Cluster(name=name, identity=known.identity if known else "", **address)
    if known is None or known.address != candidate.address:
        _refuse_if_registered(candidate)


def trust_cluster(cluster: Cluster, actor: str) -> None:
    """Accept whichever cluster its kubeconfig now leads to, unless that has another name here."""
    if not cluster.is_simulated:
        _refuse_if_registered(cluster)
    with transaction.atomic():
        Cluster.objects.filter(pk=cluster.pk).update(identity="")
        audit.record(actor, "cluster.trust", cluster.name, cluster=cluster.name)


def check_identity(cluster: Cluster, snapshot: Snapshot) -> None:
    """Record the cluster's identity at first sight, and refuse a snapshot of any other cluster.

    A kubeconfig's current context is easily changed, and one cluster's policies must not follow.
    """
    namespace = snapshot.namespaces.get("kube-system")
    if cluster.is_simulated or namespace is None or namespace.uid == cluster.identity:
        return
    owner = Cluster.objects.filter(identity=namespace.uid).exclude(pk=cluster.pk).first()
    Cluster.objects.filter(pk=cluster.pk, identity="").update(
        identity=namespace.uid,
        other_installation=duplicate_notice(cluster, owner) if owner else "",
    )
    cluster.refresh_from_db(fields=["identity", "other_installation"])
    if namespace.uid != cluster.identity:
        raise ClusterRejected(
            f"The kubeconfig leads to another cluster than the one first registered as {cluster}. "
            f"If its policies are meant for this one, run `karpweb cluster trust {cluster}`."
        )


def _refuse_if_registered(cluster: Cluster) -> None:
    real = Cluster.objects.exclude(connection=Cluster.Connection.SIMULATED)
    others = real.exclude(name=cluster.name)
    identity = _read_identity(cluster) if others else ""
    if identity in ("", cluster.identity):
        return
    for other in others:
        # No observer may have read the other cluster yet.
        if identity == (other.identity or _read_identity(other)):
            raise Refused(
                "already-registered",
                f"This cluster is already registered as {other}: both have the same kube-system "
                f"Namespace. Use {other}, or check the kubeconfig and context of {cluster}.",
            )


def _read_identity(cluster: Cluster) -> str:
    """Ask the cluster for its identity. Empty if it does not answer."""
    try:
        return kube_gateway_for(cluster).identity()
    except ClusterError:
        return ""
