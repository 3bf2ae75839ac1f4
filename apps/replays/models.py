"""Recorded demand, and the replays that people ask for."""

from typing import Any

import msgspec
from django.db import models
from django.utils import timezone

from apps.clusters.models import Cluster
from karpweb.core.model.caching import cached_property
from karpweb.core.policy.documents import PolicyDocument, dump_document
from karpweb.simulation.replay.results import Result
from karpweb.simulation.replay.variants import PolicyVariant


class RecordedStretch(models.Model):
    """Some minutes of a cluster's demand. Times are Unix seconds."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    started_at = models.FloatField()
    ended_at = models.FloatField()
    has_keyframe = models.BooleanField(default=False)
    # A compressed `simulation.recording.Stretch`.
    data = models.BinaryField()
    # Medians, where any were seen: until a NodeClaim is Initialized, and a bound pod Ready.
    launch_seconds = models.FloatField(null=True, blank=True)
    pod_start_seconds = models.FloatField(null=True, blank=True)

    class Meta:
        ordering = ["started_at", "id"]
        indexes = [models.Index(fields=["cluster", "started_at"])]

    def __str__(self) -> str:
        return f"demand of {self.cluster} from {self.started_at:.0f}"


class Status(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    FAILED = "failed"


UNFINISHED = (Status.PENDING, Status.RUNNING)


class Replay(models.Model):
    class Goal(models.TextChoices):
        COMPARE = "compare"
        RECOMMEND = "recommend"

    class Source(models.TextChoices):
        HISTORY = "history"
        SCENARIO = "scenario"
        TRACE = "trace"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="replays")
    # Whose policy is at stake. Empty for every pool's.
    nodepool = models.CharField(max_length=253, blank=True)
    goal = models.CharField(max_length=16, choices=Goal)
    source = models.CharField(max_length=16, choices=Source)
    # The name of the built-in scenario or of the trace.
    scenario = models.CharField(max_length=200, blank=True)
    seed = models.PositiveIntegerField()
    start = models.DateTimeField()
    end = models.DateTimeField()
    cost_tolerance_percent = models.FloatField()
    notes = models.JSONField(default=list, blank=True)
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    requested_by = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"replay {self.pk}"

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def progress(self) -> float:
        shares = [trial.progress for trial in self.trials.all()]
        return sum(shares) / len(shares) if shares else 0.0

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


class StoredScenario(models.Model):
    """What a replay's trials play. Deleted once they have."""

    replay = models.OneToOneField(Replay, models.CASCADE, primary_key=True, related_name="+")
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"scenario of {self.replay}"


class Trial(models.Model):
    """The replay of one policy variant, which one worker plays."""

    replay = models.ForeignKey(Replay, models.CASCADE, related_name="trials")
    entry = models.JSONField()
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING, db_index=True)
    progress = models.FloatField(default=0.0)
    # Raised by each worker that takes the trial, which shuts out the one before.
    attempt = models.PositiveIntegerField(default=0)
    heard_at = models.DateTimeField(null=True, blank=True)
    outcome = models.JSONField(null=True, blank=True)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.variant.name} in {self.replay}"

    @cached_property
    def variant(self) -> PolicyVariant:
        return msgspec.convert(self.entry, PolicyVariant)

    @property
    def documents(self) -> list[dict[str, Any]]:
        """The variant's policies, as `karpweb apply` takes them."""
        policies, pool = self.variant.policies, self.replay.nodepool
        own = {name: it for name, it in policies.items() if name and pool in ("", name)}
        shown = own or ({pool or "default": policies[""]} if "" in policies else {})
        return [dump_document(PolicyDocument(name, None, it)) for name, it in shown.items()]

    @cached_property
    def result(self) -> Result | None:
        return None if self.outcome is None else msgspec.convert(self.outcome, Result)


class ReportDay(models.Model):
    """One UTC day of a cluster in the monthly report. It outlives history, and the cluster."""

    cluster = models.ForeignKey(Cluster, models.SET_NULL, null=True, related_name="+")
    cluster_name = models.CharField(max_length=63)
    start = models.DateTimeField(db_index=True)
    stored_at = models.DateTimeField()
    watched_seconds = models.FloatField()
    # A `PoolTotals` for each NodePool.
    pools = models.JSONField()
    # A `Comparison`, or else why the latest attempt gave none.
    comparison = models.JSONField(null=True, blank=True)
    fault = models.TextField(blank=True)
    attempts_left = models.PositiveSmallIntegerField(default=3)
    attempted_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "start"], name="one_report_day")]

    def __str__(self) -> str:
        return f"{self.cluster_name} on {self.start:%Y-%m-%d}"
