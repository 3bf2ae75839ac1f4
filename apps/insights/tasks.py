import time

from apps.clusters.models import Cluster
from apps.insights.measures import HOUR
from apps.insights.retention import prune
from karpweb.celery import HEAVY_QUEUE, periodic


@periodic(seconds=HOUR, queue=HEAVY_QUEUE)
def prune_history() -> None:
    for cluster in Cluster.objects.all():
        prune(cluster, time.time())
