"""Opens the gateway through which a registered cluster is read and changed."""

from apps.clusters.models import Cluster
from apps.clusters.uploads import kubeconfig_file
from karpweb.core.model.gateway import ClusterGateway
from karpweb.kube.gateway import KubeGateway, connect


def gateway_for(cluster: Cluster) -> ClusterGateway:
    if cluster.is_simulated:
        # Imported late because the simulation loads NumPy, which would slow every command's start.
        from apps.clusters.simulated import SimulatedGateway

        return SimulatedGateway(cluster)
    return kube_gateway_for(cluster)


def kube_gateway_for(cluster: Cluster) -> KubeGateway:
    """The gateway of a real cluster, which need not have been saved yet."""
    path = None if cluster.connection == Cluster.Connection.IN_CLUSTER else cluster.kubeconfig
    if cluster.connection == Cluster.Connection.UPLOADED:
        path = str(kubeconfig_file(cluster.kubeconfig))
    return connect(path, cluster.context or None)
