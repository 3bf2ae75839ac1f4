"""Tells clusters apart by the uid of their kube-system Namespace."""

from django.db import transaction

from apps.accounts import audit
from apps.clusters.models import Cluster
from karpweb.core.errors import ClusterRejected
from karpweb.core.snapshot import Snapshot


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
