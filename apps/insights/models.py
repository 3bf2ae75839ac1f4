"""What the recorder keeps. Charts read buckets, so their work does not grow with the nodes."""

import msgspec
from django.db import models

from apps.clusters.models import Cluster
from apps.insights.causes import Cause
from apps.insights.present import SpotShare
from apps.insights.savings import Account


class Recording(models.Model):
    """How far a cluster's history reaches. Times are Unix seconds."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    since = models.FloatField()
    until = models.FloatField()
    # A clock that stands still during gaps.
    watched_seconds = models.FloatField(default=0)
    # Changed by each recorder that takes over, which shuts out the one before.
    writer = models.CharField(max_length=32, blank=True)
    # A `present.CurrentLevels` in JSON, so that no page has to load the cluster's snapshot.
    present = models.TextField(default="{}")

    def __str__(self) -> str:
        return f"history of {self.cluster}"


class Gap(models.Model):
    """A time when we were not watching."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    start = models.FloatField()
    end = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "end"])]

    def __str__(self) -> str:
        return f"gap of {self.end - self.start:.0f} s"


class Bucket(models.Model):
    """The sums over `seconds` from `start`. See `measures` and `packing` for the contents."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    seconds = models.PositiveIntegerField()
    start = models.BigIntegerField()
    watched_seconds = models.FloatField()
    totals = models.BinaryField()
    namespace_costs = models.BinaryField()
    evictions = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "seconds", "start"], name="one_bucket")
        ]

    def __str__(self) -> str:
        return f"{self.seconds} s from {self.start}"


class TrackedWorkload(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    # `namespace/Kind/name`
    key = models.CharField(max_length=400)
    # When last seen. Null for a kind whose replicas we do not read, such as a Job.
    replicas = models.PositiveIntegerField(null=True, blank=True)
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "key"], name="one_workload")]
        indexes = [models.Index(fields=["cluster", "-replicas"])]

    def __str__(self) -> str:
        return self.key


class ReplicaDay(models.Model):
    """A workload's replicas through one UTC day: as it began, and in each minute with a change."""

    workload = models.ForeignKey(TrackedWorkload, models.CASCADE, related_name="+", db_index=False)
    # Days since 1970.
    day = models.PositiveIntegerField(db_index=True)
    minutes = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workload", "day"], name="one_replica_day")]

    def __str__(self) -> str:
        return f"{self.workload} on day {self.day}"


class SharePeriod(models.Model):
    """A watched time in which a workload's split between spot and on-demand did not change."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    workload = models.CharField(max_length=400)
    start = models.FloatField()
    # Null while it lasts.
    end = models.FloatField(null=True, blank=True)
    # A `present.SpotShare` in JSON.
    share = models.TextField()

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "end", "start"]),
            models.Index(fields=["cluster", "workload", "start"]),
        ]

    def __str__(self) -> str:
        return f"spot share of {self.workload}"

    def decoded(self) -> SpotShare:
        return msgspec.json.decode(self.share, type=SpotShare)


class Disruption(models.Model):
    """A pod that was taken off its node."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    workload = models.ForeignKey(TrackedWorkload, models.CASCADE, related_name="+", db_index=False)
    at = models.DateTimeField()
    pod = models.CharField(max_length=253)
    node = models.CharField(max_length=253)
    nodepool = models.CharField(max_length=253, blank=True)
    cause = models.CharField(max_length=16, choices=Cause)
    # The reason of the pod's DisruptionTarget condition, if it had one.
    reason = models.CharField(max_length=64, blank=True)
    # Not a foreign key, since history and runs are kept for different times.
    run = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["-at", "-id"]
        indexes = [
            models.Index(fields=["workload", "at", "cause"]),
            models.Index(fields=["cluster", "at"]),
        ]

    def __str__(self) -> str:
        return f"{self.cause} of {self.pod}"


class NodeLife(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=253)
    uid = models.CharField(max_length=400, blank=True)
    nodepool = models.CharField(max_length=253, blank=True)
    instance_type = models.CharField(max_length=100, blank=True)
    capacity_type = models.CharField(max_length=63, blank=True)
    zone = models.CharField(max_length=63, blank=True)
    launched_at = models.DateTimeField()
    # The last price that we knew while it ran.
    usd_per_hour = models.FloatField(null=True, blank=True)
    removed_at = models.DateTimeField(null=True, blank=True)
    # It went while we were not watching, and `removed_at` is when we last saw it.
    removed_in_gap = models.BooleanField(default=False)
    cause = models.CharField(max_length=16, choices=Cause, blank=True)
    run = models.CharField(max_length=64, blank=True)
    # When Karpenter had to launch another node into the pool, soon after this one was consolidated.
    needed_again_at = models.DateTimeField(null=True, blank=True)
    needed_again_as = models.CharField(max_length=253, blank=True)

    class Meta:
        ordering = ["-launched_at", "-id"]
        indexes = [
            models.Index(fields=["cluster", "removed_at"]),
            models.Index(fields=["cluster", "needed_again_at"]),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def lifetime_seconds(self) -> float | None:
        if self.removed_at is None or self.removed_in_gap:
            return None
        return (self.removed_at - self.launched_at).total_seconds()


class RunAccount(models.Model):
    """What one run has saved so far."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    run = models.CharField(max_length=64)
    nodepool = models.CharField(max_length=253, blank=True)
    opened_at = models.DateTimeField()
    # False once it neither saves nor costs anything more.
    is_open = models.BooleanField(default=True)
    # An `savings.Account` in JSON.
    account = models.TextField()

    class Meta:
        ordering = ["-opened_at", "-id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "run"], name="one_run_account")]
        indexes = [models.Index(fields=["cluster", "opened_at"])]

    def __str__(self) -> str:
        return f"savings of run {self.run}"

    def decoded(self) -> Account:
        return msgspec.json.decode(self.account, type=Account)
