"""Where a cluster's prices come from, and what we have learnt about its capacity."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from apps.clusters.models import Cluster, StoredBlob
from apps.runs.models import Run

# Karpenter itself asks AWS for prices every 12 hours.
OLD_AFTER = timedelta(hours=24)
# In place of Karpenter's URL: find its Service, and ask it through the API server.
AUTO = "auto"


class PriceSource(models.Model):
    class Kind(models.TextChoices):
        # In rising order of precedence.
        FILE = "file"
        KARPENTER = "karpenter", "Karpenter"
        AWS = "aws", "AWS"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="price_sources")
    name = models.CharField(max_length=100)
    kind = models.CharField(max_length=16, choices=Kind)
    # Karpenter's metrics URL or AUTO, the AWS region, or the name of the file that was read.
    location = models.CharField(max_length=1000, blank=True)
    # Rises with each file that is added, or added again.
    position = models.PositiveIntegerField(default=0, db_default=0)
    # The last good PriceFacts, compressed.
    facts = models.BinaryField(default=b"")
    # How many prices, sizes, bands and reservations they hold.
    contents = models.JSONField(default=dict)
    notes = models.JSONField(default=list)
    # By reservation id, the slots that this cluster held when the source counted the free ones.
    # Null until the cluster has been read.
    slots_used = models.JSONField(null=True)
    # When the prices were fetched, or for a file last changed.
    refreshed_at = models.DateTimeField(null=True)
    reservations_refreshed_at = models.DateTimeField(null=True)
    # Why the latest refresh failed.
    error = models.TextField(blank=True)
    # When to ask next, and for AWS, when to ask for prices as well as reservations.
    due_at = models.DateTimeField(null=True)
    prices_due_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="source_names")]

    def __str__(self) -> str:
        return self.name

    @property
    def precedence(self) -> tuple[int, int, int]:
        """What karpweb found by itself gives way to every source that a person names."""
        rank = -1 if self.is_discovered else self.Kind.values.index(self.kind)
        return rank, self.position, self.pk

    @property
    def is_discovered(self) -> bool:
        return (self.kind, self.location) == (self.Kind.KARPENTER, AUTO)

    @property
    def age_seconds(self) -> float | None:
        if self.refreshed_at is None:
            return None
        return max(0.0, (timezone.now() - self.refreshed_at).total_seconds())

    @property
    def state(self) -> str:
        if self.error:
            return "failing"
        if self.refreshed_at is None:
            return "pending"
        return "old" if timezone.now() - self.refreshed_at > OLD_AFTER else "current"


class Discount(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="discounts")
    # Empty for the whole account.
    family = models.CharField(max_length=40, blank=True)
    percent = models.FloatField()
    commitment_usd_per_hour = models.FloatField(null=True, blank=True)

    class Meta:
        ordering = ["family"]
        constraints = [models.UniqueConstraint(fields=["cluster", "family"], name="one_discount")]

    def __str__(self) -> str:
        return f"{self.percent:g}% off {self.family or 'the account'}"


class UnavailableOffering(models.Model):
    """A spot interruption or a failed launch of one offering."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=16)
    at = models.DateTimeField()
    instance_type = models.CharField(max_length=100)
    zone = models.CharField(max_length=63, blank=True)
    capacity_type = models.CharField(max_length=63)
    # The only NodePool that is to avoid it. Empty for all.
    nodepool = models.CharField(max_length=253, blank=True, default="", db_default="")

    class Meta:
        db_table = "capacity_setback"
        ordering = ["at", "id"]

    def __str__(self) -> str:
        return f"{self.kind} of {self.instance_type}"


class CatalogState(models.Model):
    """What the last rebuild of a cluster's catalog found. A rebuild locks this row."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    # By reservation id, the NodeClasses that select it. Null when they cannot be read.
    selections = models.JSONField(null=True)
    # What joining the sources left out, or why Karpenter's prices were not found.
    notes = models.JSONField(default=list)
    # On sources and discounts that are probably mistaken.
    warnings = models.JSONField(default=list, db_default=[])
    # Whether to look for Karpenter's prices while the cluster has no source.
    discovers_prices = models.BooleanField(default=True, db_default=True)

    def __str__(self) -> str:
        return f"catalog state of {self.cluster}"


class ShareRepair(models.Model):
    """The last attempt to repair one workload's share, which decides when we may try again."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    workload = models.CharField(max_length=400)
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")
    attempted_at = models.DateTimeField()
    # The smallest drift seen since the share last held. Only a new low is progress.
    least_drift = models.PositiveIntegerField()
    fruitless_attempts = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "workload"], name="one_repair")]

    def __str__(self) -> str:
        return f"repair of {self.workload}"


class StoredSpotSummary(StoredBlob):
    """The latest `spot.SpotSummary`."""

    class Meta:
        db_table = "capacity_storedsurvey"
