from rest_framework import serializers

from apps.runs.api.plan_schema import PlanField, StepField
from apps.runs.models import Eviction, Run, RunEvent, Step, StepNode
from karpweb.api.serializers import StrictSerializer


class CarryOutSerializer(StrictSerializer):
    ignore_windows = serializers.BooleanField(default=False)


class RunRequestSerializer(CarryOutSerializer):
    cluster = serializers.CharField(required=False, help_text="Omitted, it is `default`.")
    nodepool = serializers.CharField(max_length=253)
    dry_run = serializers.BooleanField(default=False)


class StepNodeSerializer(serializers.ModelSerializer[StepNode]):
    class Meta:
        model = StepNode
        fields = [
            "action", "state", "planned_name", "node", "claim", "instance_type", "capacity_type",
            "zone", "usd_per_hour", "changed_at",
        ]  # fmt: skip


class StepSerializer(serializers.ModelSerializer[Step]):
    plan = StepField(source="spec")
    nodes = StepNodeSerializer(many=True)

    class Meta:
        model = Step
        fields = ["number", "status", "started_at", "finished_at", "plan", "nodes"]


class RunEventSerializer(serializers.ModelSerializer[RunEvent]):
    class Meta:
        model = RunEvent
        fields = ["at", "kind", "message", "object"]


class RunSerializer(serializers.ModelSerializer[Run]):
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Run
        fields = [
            "id", "cluster", "nodepool", "status", "phase", "code", "message", "cause",
            "requested_by", "dry_run", "ignore_windows", "policy_revision",
            "planned_savings_per_hour", "realised_savings_per_hour", "created_at", "started_at",
            "finished_at", "approval_expires_at", "approved_by", "approved_at", "cancelled_by",
        ]  # fmt: skip


class RunDetailSerializer(RunSerializer):
    plan = PlanField(allow_null=True)
    steps = StepSerializer(many=True)

    class Meta(RunSerializer.Meta):
        fields = [*RunSerializer.Meta.fields, "plan", "steps"]


class EvictionSerializer(serializers.ModelSerializer[Eviction]):
    cluster = serializers.CharField(source="run.cluster.name")
    nodepool = serializers.CharField(source="run.nodepool")
    cause = serializers.CharField(source="run.cause")
    requested_by = serializers.CharField(source="run.requested_by")
    run = serializers.UUIDField(source="run_id")

    class Meta:
        model = Eviction
        fields = [
            "at", "cluster", "nodepool", "pod", "workload", "node", "state", "replacement",
            "landed_on", "settled_at", "run", "cause", "requested_by", "policy_revision",
        ]  # fmt: skip
