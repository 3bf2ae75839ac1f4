from apps.capacity import refreshing, repairs, spot
from apps.clusters.models import Cluster
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake

REPAIR_SECONDS = 10
SELECTION_SECONDS = 60
DISCOVERY_SECONDS = 60


@app.task(on_queue=HEAVY_QUEUE)
def refresh_source(source_id: int) -> None:
    refreshing.refresh_if_due(source_id)


@periodic(seconds=30)
def refresh_sources() -> None:
    for source_id in refreshing.due_sources().values_list("pk", flat=True):
        wake(refresh_source, source_id)


@app.task(on_queue=HEAVY_QUEUE, expires=DISCOVERY_SECONDS)
def discover_source(cluster_id: int) -> None:
    if cluster := refreshing.unpriced_clusters().filter(pk=cluster_id, error="").first():
        refreshing.discover_source(cluster)


@periodic(seconds=DISCOVERY_SECONDS)
def discover_sources() -> None:
    for cluster_id in refreshing.unpriced_clusters().values_list("pk", flat=True):
        wake(discover_source, cluster_id)


@app.task(on_queue=HEAVY_QUEUE, expires=SELECTION_SECONDS)
def refresh_cluster_selections(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id, error="").first():
        refreshing.refresh_selections(cluster)


@periodic(seconds=SELECTION_SECONDS)
def refresh_selections() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        wake(refresh_cluster_selections, cluster_id)


@app.task(on_queue=HEAVY_QUEUE, expires=REPAIR_SECONDS)
def repair_cluster_shares(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        repairs.repair_shares(cluster)


@periodic(seconds=REPAIR_SECONDS)
def repair_shares() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        wake(repair_cluster_shares, cluster_id)


@app.task(on_queue=HEAVY_QUEUE, expires=spot.REFRESH_SECONDS)
def survey_cluster(cluster_id: int) -> None:
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster and not cluster.is_stale:
        spot.store_spot_summary(cluster)


@periodic(seconds=spot.REFRESH_SECONDS)
def survey_clusters() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        wake(survey_cluster, cluster_id)
