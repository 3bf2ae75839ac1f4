"""Runs and all that they did. `records.py` maps them to the state machine's state."""

import uuid
from enum import StrEnum

import msgspec
from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.clusters.models import Cluster, StoredBlob
from karpweb.core.disruption import state as disruption
from karpweb.core.disruption.breaker import Breaker
from karpweb.core.model import plan as plans
from karpweb.core.model.caching import cached_property


def choices_of(kind: type[StrEnum]) -> list[tuple[str, str]]:
    return [(each.value, each.replace("_", " ").capitalize()) for each in kind]


RUN_STATUSES = choices_of(disruption.Status)


class Run(models.Model):
    Status, Cause, Phase = disruption.Status, disruption.Cause, disruption.Phase
    UNFINISHED = (Status.PENDING, Status.AWAITING_APPROVAL, Status.RUNNING)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="runs")
    nodepool = models.CharField(max_length=253)
    cause = models.CharField(max_length=16, choices=choices_of(Cause), default=Cause.TRIGGER)
    requested_by = models.CharField(max_length=200)
    dry_run = models.BooleanField(default=False)
    ignore_windows = models.BooleanField(default=False)
    # The number of the policy's revision; null when the pool has no stored policy.
    policy_revision = models.PositiveIntegerField(null=True, blank=True)

    status = models.CharField(max_length=20, choices=choices_of(Status), default=Status.PENDING)
    phase = models.CharField(max_length=16, choices=choices_of(Phase), default=Phase.QUEUED)
    # Why it ended, as a stable code; and that, or what it is waiting for, as a sentence.
    code = models.CharField(max_length=40, blank=True)
    message = models.TextField(blank=True)
    # The plan as first made, in its public JSON. Each step is planned again before it starts.
    plan = models.JSONField(null=True, blank=True)
    # By the planned nodes' names: instance_type, capacity_type, zone, usd_per_hour, pod_uids.
    planned_nodes = models.JSONField(default=dict, blank=True)
    planned_savings_per_hour = models.FloatField(null=True, blank=True)
    # What the removed nodes cost, less the launched ones that stayed. Null when unknown.
    realised_savings_per_hour = models.FloatField(null=True, blank=True)

    created_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    approval_expires_at = models.DateTimeField(null=True, blank=True)
    approved_by = models.CharField(max_length=200, blank=True)
    approved_at = models.DateTimeField(null=True, blank=True)
    cancelled_by = models.CharField(max_length=200, blank=True)

    # True for the one run of its pool that may act.
    holds_pool = models.BooleanField(default=False)
    # Raised by each worker that takes the run, which shuts out the one before.
    turn = models.PositiveBigIntegerField(default=0)
    leased_until = models.DateTimeField(null=True, blank=True)
    due_at = models.DateTimeField(default=timezone.now)
    progressed_at = models.DateTimeField(default=timezone.now)
    # The status that the run takes once it has cleaned up.
    outcome = models.CharField(max_length=20, choices=choices_of(Status), blank=True)
    # The unfinished steps of its latest plan, and when each of their nodes first got NoSchedule.
    upcoming_steps = models.JSONField(default=list, blank=True)
    fenced_at = models.JSONField(default=dict, blank=True)
    # The keys of workloads that it may have scaled to two replicas.
    surged = models.JSONField(default=list, blank=True)

    class Meta:
        ordering = ["-created_at"]
        indexes = [
            models.Index(fields=["cluster", "-created_at"]),
            models.Index(fields=["status", "due_at"]),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "nodepool"], condition=Q(holds_pool=True), name="one_run_a_pool"
            )
        ]

    def __str__(self) -> str:
        return f"run {self.id}"

    @property
    def is_finished(self) -> bool:
        return self.status not in self.UNFINISHED

    @property
    def planned(self) -> plans.Plan | None:
        return None if self.plan is None else msgspec.convert(self.plan, plans.Plan)


class Step(models.Model):
    Status = disruption.StepStatus

    run = models.ForeignKey(Run, models.CASCADE, related_name="steps")
    number = models.PositiveIntegerField()
    status = models.CharField(max_length=16, choices=choices_of(Status), default=Status.LAUNCHING)
    # The plan's step, in its public JSON.
    spec = models.JSONField()
    started_at = models.DateTimeField(default=timezone.now)
    tainted_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="step_numbers")]

    def __str__(self) -> str:
        return f"step {self.number} of {self.run}"


class StepNode(models.Model):
    """A node that a step launches or removes."""

    Action, State = disruption.NodeAction, disruption.NodeState

    step = models.ForeignKey(Step, models.CASCADE, related_name="nodes")
    action = models.CharField(max_length=8, choices=choices_of(Action))
    state = models.CharField(max_length=12, choices=choices_of(State), default=State.PLANNED)
    # The run's own, but for a launch that repairs a spot share.
    nodepool = models.CharField(max_length=253, blank=True)
    # Its name in the plan. For a launch, `node` is empty until the Node registers.
    planned_name = models.CharField(max_length=253)
    node = models.CharField(max_length=253, blank=True)
    claim = models.CharField(max_length=253, blank=True)
    instance_type = models.CharField(max_length=100, blank=True)
    capacity_type = models.CharField(max_length=63, blank=True)
    zone = models.CharField(max_length=63, blank=True)
    reservation_id = models.CharField(max_length=100, blank=True)
    # What it adds to the bill: 0 when reserved, null when unknown.
    usd_per_hour = models.FloatField(null=True, blank=True)
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["action", "changed_at"])]

    def __str__(self) -> str:
        return f"{self.action} {self.node or self.claim}"


class Eviction(models.Model):
    State = disruption.EvictionState

    run = models.ForeignKey(Run, models.CASCADE, related_name="evictions")
    step = models.ForeignKey(Step, models.CASCADE, related_name="evictions")
    state = models.CharField(max_length=12, choices=choices_of(State), default=State.INTENDED)
    pod = models.CharField(max_length=320)
    pod_uid = models.CharField(max_length=400)
    # `namespace/Kind/name`
    workload = models.CharField(max_length=400)
    node = models.CharField(max_length=253)
    policy_revision = models.PositiveIntegerField(null=True, blank=True)
    at = models.DateTimeField(default=timezone.now, db_index=True)
    was_ready = models.BooleanField(default=True, db_default=True)
    replacement = models.CharField(max_length=320, blank=True)
    landed_on = models.CharField(max_length=253, blank=True)
    settled_at = models.DateTimeField(null=True, blank=True)
    # A PreEvictionState, which tells the replacement from the pods that were there before.
    departure = models.JSONField(null=True, blank=True)

    class Meta:
        ordering = ["at", "id"]
        indexes = [models.Index(fields=["workload", "at"])]
        constraints = [models.UniqueConstraint(fields=["run", "pod_uid"], name="evicted_once")]

    def __str__(self) -> str:
        return f"eviction of {self.pod}"


class RunEvent(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    kind = models.CharField(max_length=32)
    message = models.TextField()
    object = models.CharField(max_length=400, blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.message


class PoolState(models.Model):
    """A pool's breaker and schedule."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="pool_states")
    nodepool = models.CharField(max_length=253)
    failures_in_a_row = models.PositiveIntegerField(default=0)
    failed_at = models.DateTimeField(null=True, blank=True)
    breaker_until = models.DateTimeField(null=True, blank=True)
    breaker_reason = models.TextField(blank=True)
    breaker_reset_at = models.DateTimeField(null=True, blank=True)
    scheduled_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "nodepool"], name="pool_state")]

    def __str__(self) -> str:
        return f"{self.cluster}/{self.nodepool}"

    @property
    def breaker(self) -> Breaker:
        return Breaker(
            failures_in_a_row=self.failures_in_a_row,
            failed_at=self.failed_at.timestamp() if self.failed_at else None,
            open_until=self.breaker_until.timestamp() if self.breaker_until else None,
            reason=self.breaker_reason,
        )

    @property
    def is_tripped(self) -> bool:
        return self.breaker_until is not None and self.breaker_until > timezone.now()


class Assessment(models.Model):
    """The latest plans for a whole cluster, which the pages and the schedule read."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    plan_json = models.TextField(blank=True)
    potential_json = models.TextField(blank=True)
    made_at = models.DateTimeField(null=True, blank=True)
    # A digest of what the plans were made from, so that nothing is planned twice.
    inputs = models.CharField(max_length=64, blank=True)
    due_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"assessment of {self.cluster}"

    @cached_property
    def plan(self) -> plans.Plan:
        """What a run would do now, with the blockers of every node that it would leave."""
        return msgspec.json.decode(self.plan_json, type=plans.Plan)

    @cached_property
    def potential(self) -> plans.Plan:
        """The plan with timers, windows and pauses out of the way."""
        return msgspec.json.decode(self.potential_json, type=plans.Plan)


class StoredPlanSummary(StoredBlob):
    """Of the assessment whose `inputs` are this version."""

    class Meta:
        db_table = "runs_storedfindings"


class StoredMoves(StoredBlob):
    """Of the assessment whose `inputs` are this version."""


class StoredAdvice(models.Model):
    """The latest advice for a cluster, and what it was measured under."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    report_json = models.TextField(blank=True)
    measured_at = models.DateTimeField(null=True, blank=True)
    policies_digest = models.CharField(max_length=32, blank=True)
    catalog_version = models.CharField(max_length=32, blank=True)
    not_before = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"advice for {self.cluster}"
