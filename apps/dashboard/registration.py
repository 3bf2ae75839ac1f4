"""Registers a cluster from a kubeconfig that came over HTTP, for the page and for REST."""

from django.db import transaction

from apps.accounts import audit
from apps.clusters.models import Cluster
from apps.clusters.services import refuse_duplicate, register_cluster, seal_kubeconfig
from apps.policies.services import adopt_waiting_policies
from karpweb.core.model.errors import Refused


def add_cluster(name: str, kubeconfig: str, context: str, *, actor: str) -> Cluster:
    if Cluster.objects.filter(name=name).exists():
        raise Refused("exists", f"There is a cluster named {name} already.")
    return upload_credentials(name, kubeconfig, context, actor=actor, action="cluster.create")


def upload_credentials(
    name: str, kubeconfig: str, context: str, *, actor: str, action: str = "cluster.update"
) -> Cluster:
    sealed = seal_kubeconfig(kubeconfig, context)
    address = {"connection": "uploaded", "kubeconfig": sealed, "context": context}
    refuse_duplicate(name, **address)
    with transaction.atomic():
        cluster = register_cluster(name, **address)
        adopt_waiting_policies(cluster)
        audit.record(actor, action, name, cluster=name)
    return cluster
