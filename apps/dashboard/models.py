from django.db import models
from django.utils import timezone

from apps.clusters.models import Cluster


class PolicyPreview(models.Model):
    """One that a worker plans, since the cluster is too large to plan within a request."""

    # A digest of the cluster, the pool and both policies, so that asking again finds it.
    key = models.CharField(max_length=64, primary_key=True)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    nodepool = models.CharField(max_length=253)
    spec = models.JSONField()
    asked_at = models.DateTimeField(default=timezone.now)
    # When a worker may next take it.
    due_at = models.DateTimeField(default=timezone.now)
    made_at = models.DateTimeField(null=True, blank=True)
    result_json = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"preview for {self.nodepool} of {self.cluster}"
