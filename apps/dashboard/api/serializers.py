from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.dashboard.previews import PreviewedRun
from apps.policies.api.serializers import ApiVersionField, FieldChangeSerializer, SpecField
from apps.runs.api.plan_schema import BlockerField
from karpweb.api.derived import serializer_of
from karpweb.api.serializers import StrictSerializer
from karpweb.core.advice.measuring import Advice


class UsdField(serializers.FloatField):
    def __init__(self, help_text: str) -> None:
        super().__init__(allow_null=True, help_text=f"{help_text} USD an hour; null when unknown.")

    def to_representation(self, value: float) -> Any:
        return round(value, 6)


class BlockedNodesSerializer(serializers.Serializer[Any]):
    nodes = serializers.ListField(child=serializers.CharField())
    cost_per_hour = UsdField("What those nodes cost.")
    savings_per_hour = UsdField("An estimate of what clearing all their blockers would save.")
    sole_savings_per_hour = UsdField("The part of that from nodes that nothing else keeps.")
    assessed_at = serializers.SerializerMethodField()

    @extend_schema_field(serializers.DateTimeField())
    def get_assessed_at(self, _: object) -> Any:
        return self.context["view"].assessed_at


class RankedBlockerSerializer(BlockedNodesSerializer):
    code = serializers.CharField()
    namespace = serializers.CharField(source="cause.namespace", allow_blank=True)
    object = serializers.CharField(
        source="cause.object", allow_blank=True, help_text="A workload stands for its pods."
    )
    message = serializers.CharField(source="example.message", help_text="As for its first node.")
    remedy = serializers.CharField(source="example.remedy", allow_blank=True)


class BlockerCauseSerializer(BlockedNodesSerializer):
    code = serializers.CharField()
    message = serializers.CharField(source="example.message", help_text="Of its first blocker.")
    remedy = serializers.CharField(source="example.remedy", allow_blank=True)


AdviceSerializer = serializer_of(
    Advice,
    set=serializers.DictField(help_text="Fields of the pool's policy, with their new values."),
    savings_per_hour="USD an hour that the change adds.",
    evictions="Those that it adds; negative if fewer.",
    estimated="Scaled up from a sample of the nodes.",
)


class AdviceReportSerializer(serializers.Serializer[Any]):
    measured_at = serializers.DateTimeField()
    advice = AdviceSerializer(many=True)


class RankedNamespaceSerializer(BlockedNodesSerializer):
    namespace = serializers.CharField(allow_blank=True, help_text="Empty for nodes and NodePools.")
    codes = serializers.ListField(child=serializers.CharField(), help_text="The costliest first.")


class PreviewRequestSerializer(StrictSerializer):
    cluster = serializers.CharField(required=False)
    nodepool = serializers.CharField(max_length=253)
    apiVersion = ApiVersionField()
    spec = SpecField(help_text="The whole policy: a field left out takes its default.")


OutcomeSerializer = serializer_of(
    PreviewedRun, "Outcome", savings_per_hour=UsdField("What the run would save.")
)


class PreviewedNodeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    blockers = serializers.ListField(child=BlockerField())


class PendingPreviewSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField(source="cluster.name")
    nodepool = serializers.CharField()
    asked_at = serializers.DateTimeField(help_text="When a worker was first asked to plan it.")


class PreviewSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    nodepool = serializers.CharField()
    observed_at = serializers.DateTimeField(allow_null=True)
    changes = FieldChangeSerializer(many=True)
    current = OutcomeSerializer()
    proposed = OutcomeSerializer()
    freed = PreviewedNodeSerializer(many=True, help_text="Only the proposed policy removes these.")
    kept = PreviewedNodeSerializer(many=True, help_text="Only the policy in force removes these.")
