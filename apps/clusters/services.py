"""What other apps use of this one."""

from apps.clusters.gateways import gateway_for, kube_gateway_for
from apps.clusters.identity import check_identity, duplicates_of, refuse_duplicate
from apps.clusters.locks import bounded_transaction, eviction_lock
from apps.clusters.registry import CLUSTER_NAME, NAME_RULE, get_cluster, register_cluster
from apps.clusters.removal import remove_cluster
from apps.clusters.storage import (
    load_catalog,
    load_machines,
    load_snapshot,
    load_summary,
    nodes_with_pod,
    pods_on,
    store_catalog,
    store_snapshot,
    stored_versions,
)
from apps.clusters.uploads import seal_kubeconfig
