"""Registered clusters, and the last observed state of each."""

import hashlib
import math
import time
from datetime import timedelta

from django.db import models
from django.utils import timezone

from karpweb.core.model.snapshot import STALE_SECONDS
from karpweb.database import write_failure

DEFAULT_CLUSTER = "default"
STALE_AFTER = timedelta(seconds=STALE_SECONDS)


class Cluster(models.Model):
    class Connection(models.TextChoices):
        KUBECONFIG = "kubeconfig"
        UPLOADED = "uploaded"
        IN_CLUSTER = "in-cluster"
        SIMULATED = "simulated"

    name = models.CharField(max_length=63, unique=True)
    connection = models.CharField(max_length=16, choices=Connection)
    # A path on our hosts, or for an uploaded one its encrypted text. Never shown.
    kubeconfig = models.TextField(blank=True)
    context = models.CharField(max_length=253, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    # The uid of its kube-system Namespace, from the first time that we read it.
    identity = models.CharField(max_length=128, blank=True)

    # When the stored snapshot was last known to be current.
    observed_at = models.DateTimeField(null=True, blank=True, db_column="confirmed_at")
    # Why the cluster cannot be read just now.
    error = models.TextField(blank=True)
    # A sentence for the operator while someone else owns karpweb's marks on this cluster.
    # While it is set we write nothing to the cluster.
    other_installation = models.TextField(blank=True, db_default="", default="")
    # Which observer process leads for this cluster, and until when.
    observer = models.CharField(max_length=32, blank=True)
    observer_until = models.DateTimeField(null=True, blank=True)

    # Not stored: the monotonic time until which the observer that made this instance surely leads.
    led_until = math.inf

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def address(self) -> tuple[str, str, str]:
        """How the cluster is reached."""
        return self.connection, self.kubeconfig, self.context

    @property
    def installation_id(self) -> str:
        """Names this registration in the cluster's Lease. Every backup gives the same id."""
        registration = f"{self.name} {self.created_at.timestamp():.6f}"
        return hashlib.sha256(registration.encode()).hexdigest()[:16]

    @property
    def is_led_by_us(self) -> bool:
        """False once the observer cannot renew its lease, since another may then take the lead."""
        return time.monotonic() < self.led_until

    @property
    def is_simulated(self) -> bool:
        return self.connection == self.Connection.SIMULATED

    @property
    def is_stale(self) -> bool:
        return self.observed_at is None or timezone.now() - self.observed_at > STALE_AFTER

    @property
    def fault(self) -> str:
        """Why the stored state is not being updated, if we can tell."""
        return (write_failure() if self.is_stale else "") or self.error


class StoredBlob(models.Model):
    """One compressed object per cluster. `version` changes with it, so readers can cache."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    version = models.CharField(max_length=32)
    data = models.BinaryField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} of {self.cluster}"


class StoredSnapshot(StoredBlob):
    pass


class StoredSummary(StoredBlob):
    """The `SnapshotSummary` of the snapshot with the same version."""

    class Meta:
        db_table = "clusters_storedoutline"
        verbose_name_plural = "stored summaries"


class StoredPodLists(StoredBlob):
    """Each node's pods in the snapshot with the same version."""


class StoredChange(models.Model):
    """A patch to each of the three blobs above, whose version is `base`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    base = models.CharField(max_length=32)
    number = models.PositiveIntegerField()
    snapshot = models.BinaryField()
    summary = models.BinaryField()
    pod_lists = models.BinaryField()

    def __str__(self) -> str:
        return f"change {self.number} of {self.cluster}"


class StoredCatalog(StoredBlob):
    pass


class SimulatedState(StoredBlob):
    """The whole of a simulated cluster, shared by every process."""


class EvictionLock(models.Model):
    """A row to lock; see `services.eviction_lock`."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")

    class Meta:
        db_table = "clusters_evictiongate"

    def __str__(self) -> str:
        return f"eviction lock of {self.cluster}"
