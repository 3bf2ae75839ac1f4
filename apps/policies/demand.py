"""Each pool's demand over the past weeks, kept for the forecast and its chart."""

from apps.clusters.blobs import Blobs, unpacked
from apps.clusters.models import Cluster
from apps.policies.models import StoredDemand
from karpweb.core.forecast.cycles import DemandHistory

Histories = dict[str, DemandHistory]


def load_demand(cluster: Cluster) -> Histories:
    """Decodes a copy of its own for each caller, since the forecaster goes on from it."""
    row = StoredDemand.objects.filter(cluster=cluster).first()
    return unpacked(row.data, Histories) if row else {}


def store_demand(cluster: Cluster, histories: Histories) -> None:
    Blobs(StoredDemand, Histories).save(cluster, histories)
