"""Policies and their revisions, pauses, and what the observer remembers for planning."""

import json
from datetime import timedelta
from functools import lru_cache
from typing import Any

from django.db import models
from django.utils import timezone

from apps.clusters.models import Cluster, StoredBlob
from karpweb.core.policy import ApiVersion, Policy
from karpweb.core.policy.documents import dump_spec, parse_stored_spec
from karpweb.core.policy.spans import Span
from karpweb.database import write_failure

# A pause that no observer has vouched for in this long is not known to hold.
UNCONFIRMED_AFTER = timedelta(seconds=45)


class ConsolidationPolicy(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="policies")
    # The policy's name. With a `nodePoolSelector`, it need not be that of a NodePool.
    nodepool = models.CharField(max_length=253)
    # None once the policy is deleted. Its revisions stay, since runs refer to them.
    current = models.OneToOneField(
        "PolicyRevision", models.SET_NULL, null=True, blank=True, related_name="+"
    )
    # A resource of this name exists in the cluster, and nobody else may write the policy.
    is_owned = models.BooleanField(default=False, db_default=False)
    # Why that resource's latest spec is not the one in force.
    resource_fault = models.TextField(blank=True, db_default="")

    class Meta:
        ordering = ["cluster_id", "nodepool"]
        verbose_name_plural = "consolidation policies"
        constraints = [
            models.UniqueConstraint(fields=["cluster", "nodepool"], name="one_policy_per_pool")
        ]

    def __str__(self) -> str:
        return f"policy {self.nodepool}"


class StoredPolicy(models.Model):
    api_version = models.CharField(max_length=32, db_default=ApiVersion.V1.value)
    # Every field that existed when it was saved, as `dump_spec` writes it.
    spec = models.JSONField()
    author = models.CharField(max_length=200)

    class Meta:
        abstract = True

    @property
    def full_spec(self) -> dict[str, Any]:
        """`spec` with the fields that were added since it was saved, all turned off."""
        return dump_spec(Policy()) | dict(self.spec)

    @property
    def settings(self) -> dict[str, Any]:
        return {"apiVersion": self.api_version, **self.full_spec}

    @property
    def resolved(self) -> Policy:
        return _resolve(json.dumps({"apiVersion": self.api_version, **self.spec}))


class PolicyRevision(StoredPolicy):
    """Never changed once saved."""

    policy = models.ForeignKey(ConsolidationPolicy, models.CASCADE, related_name="revisions")
    number = models.PositiveIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["policy", "number"], name="one_revision_per_number")
        ]

    def __str__(self) -> str:
        return f"revision {self.number}"


class WaitingPolicy(StoredPolicy):
    """Applied before the default cluster was registered, and saved for it once it is."""

    nodepool = models.CharField(max_length=253, unique=True)

    class Meta:
        ordering = ["nodepool"]
        verbose_name_plural = "waiting policies"

    def __str__(self) -> str:
        return f"waiting policy {self.nodepool}"


class Pause(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        HOLDING = "holding"
        UNENFORCED = "unenforced"
        EXPIRED = "expired"
        ENDED = "ended"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="pauses")
    # Empty for the whole cluster.
    nodepool = models.CharField(max_length=253, blank=True)
    owner = models.CharField(max_length=200)
    reason = models.CharField(max_length=500)
    # As it was asked for, and what a renewal adds unless it says otherwise.
    duration = models.CharField(max_length=64)
    idempotency_key = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    ended_by = models.CharField(max_length=200, blank=True)

    # What the observer last found. Read `state` and `cause`, which know when that is too old.
    checked_at = models.DateTimeField(null=True, blank=True)
    checked_state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    checked_cause = models.TextField(blank=True)
    # When it was last found to hold.
    held_at = models.DateTimeField(null=True, blank=True)
    nodes = models.PositiveIntegerField(default=0)
    held_nodes = models.PositiveIntegerField(default=0)
    # Names of nodes.
    draining = models.JSONField(default=list, blank=True)
    expiring = models.JSONField(default=list, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["cluster", "expires_at"])]

    def __str__(self) -> str:
        return f"pause {self.pk}"

    @property
    def is_active(self) -> bool:
        return self.ended_at is None and timezone.now() < self.expires_at

    @property
    def span(self) -> Span:
        return Span(self.created_at.timestamp(), (self.ended_at or self.expires_at).timestamp())

    @property
    def state(self) -> str:
        if not self.is_active:
            return self.State.ENDED if self.ended_at else self.State.EXPIRED
        return self.State.UNENFORCED if self._is_unconfirmed else self.checked_state

    @property
    def cause(self) -> str:
        """Why an active pause is not `holding`."""
        if not self.is_active:
            return ""
        if self._is_unconfirmed:
            if failure := write_failure():
                return f"The pause cannot be confirmed. {failure}"
            if self.cluster.error:
                return f"The cluster cannot be read: {self.cluster.error}"
            return "No observer is following the cluster, so nothing holds Karpenter for us."
        return self.checked_cause if self.checked_at else "The observer has yet to see the pause."

    @property
    def _is_unconfirmed(self) -> bool:
        return timezone.now() - (self.checked_at or self.created_at) > UNCONFIRMED_AFTER


class WriteInFlight(models.Model):
    """A write that a run has been permitted and may not have finished. A new pause waits for it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    nodepool = models.CharField(max_length=253)
    # After this it has landed or never will.
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"write to {self.nodepool}"


class TimerLift(models.Model):
    """A trigger in gate mode: until then, the timers hold none of the pool's nodes."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    nodepool = models.CharField(max_length=253)
    until = models.DateTimeField()
    ignore_windows = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "nodepool"], name="one_lift_per_pool")
        ]

    def __str__(self) -> str:
        return f"lift of the timers of {self.nodepool}"


class HoldRecord(models.Model):
    """Exists once this install has had a reason to hold a node of the cluster."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    # Why holds cannot be written just now.
    fault = models.TextField(blank=True)
    # Why steering is not as the policies ask, and how many writes it has made in all.
    steering_fault = models.TextField(blank=True, db_default="")
    steering_writes = models.PositiveBigIntegerField(db_default=0)

    def __str__(self) -> str:
        return f"holds of {self.cluster}"


class StoredHistory(StoredBlob):
    """A `core.timers.History`."""

    class Meta:
        verbose_name_plural = "stored histories"


class StoredDemand(StoredBlob):
    """Each pool's `DemandHistory`, by name."""


@lru_cache(maxsize=4096)
def _resolve(spec_json: str) -> Policy:
    return parse_stored_spec(json.loads(spec_json))
