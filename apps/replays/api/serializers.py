from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.policies.api.serializers import FieldChangeSerializer
from apps.replays.forms import MAX_SEED
from apps.replays.models import Replay, Status, Trial
from apps.replays.services import MAX_VARIANTS, ReplayRequest, advice_of
from karpweb.api.derived import serializer_of
from karpweb.api.serializers import StrictSerializer
from karpweb.core.model.errors import InputError
from karpweb.core.policy.documents import dump_spec, parse_spec
from karpweb.files.traces import MEASURES, TraceOptions, parse_trace
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.recommend import DEFAULT_COST_TOLERANCE_PERCENT, Recommendation
from karpweb.simulation.replay.results import Figures
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.library import MAX_DAYS, SCENARIOS

Plain = serializers.Serializer[Any]

_SOURCE_OF = {"start": "history", "end": "history", "days": "scenario"} | dict.fromkeys(
    ("measure", "rate_per_pod", "peak_pods"), "trace"
)
_NAMED_SPEC = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "apiVersion": {"type": "string"},
        "spec": {"type": "object"},
    },
    "required": ["name", "spec"],
}


@extend_schema_field({"oneOf": [{"type": "string"}, _NAMED_SPEC]})
class PolicyVariantField(serializers.Field[PolicyVariant, Any, str, Any]):
    def to_internal_value(self, data: Any) -> PolicyVariant:
        try:
            if isinstance(data, str) and (found := variants.named(data)):
                return found
            name = data.get("name") if isinstance(data, dict) else None
            if isinstance(name, str) and data.keys() - {"apiVersion"} == {"name", "spec"}:
                name = serializers.CharField(max_length=100).run_validation(name)
                policy = parse_spec(data["spec"], data.get("apiVersion"))
                return variants.of_policy(name, policy)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None
        names = ", ".join(variants.NAMES)
        raise serializers.ValidationError(f"Give one of {names}, or a `name` and a `spec`.")

    def to_representation(self, value: PolicyVariant) -> str:
        return value.name


class NewReplaySerializer(StrictSerializer):
    """With `scenario` or `trace`, it replays that; with neither, the recorded history."""

    cluster = serializers.CharField(required=False)
    nodepool = serializers.CharField(
        default="", allow_blank=True, help_text="The pool that the policies govern. Omitted: all."
    )
    goal = serializers.ChoiceField(Replay.Goal.choices, default=Replay.Goal.COMPARE)
    policies = serializers.ListField(
        child=PolicyVariantField(), required=False, max_length=MAX_VARIANTS
    )
    scenario = serializers.ChoiceField(list(SCENARIOS), required=False)
    days = serializers.FloatField(required=False, min_value=0.001, max_value=MAX_DAYS)
    trace = serializers.CharField(required=False, trim_whitespace=False, help_text="A CSV's text.")
    measure = serializers.ChoiceField(MEASURES, required=False)
    rate_per_pod = serializers.FloatField(required=False, min_value=1e-9, max_value=1e15)
    peak_pods = serializers.IntegerField(required=False, min_value=1, max_value=1_000_000)
    start = serializers.DateTimeField(required=False)
    end = serializers.DateTimeField(required=False)
    seed = serializers.IntegerField(default=1, min_value=0, max_value=MAX_SEED)
    cost_tolerance_percent = serializers.FloatField(
        default=DEFAULT_COST_TOLERANCE_PERCENT, min_value=0, max_value=1000
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "scenario" in attrs and "trace" in attrs:
            raise serializers.ValidationError({"trace": "Give a scenario or a trace, not both."})
        source = next((name for name in ("scenario", "trace") if name in attrs), "history")
        if misplaced := [name for name in attrs if _SOURCE_OF.get(name, source) != source]:
            cause = f"This applies only to a {_SOURCE_OF[misplaced[0]]}."
            raise serializers.ValidationError({misplaced[0]: cause})
        return attrs

    def request(self) -> ReplayRequest:
        given = self.validated_data
        source, trace = Replay.Source.SCENARIO if "scenario" in given else Replay.Source.HISTORY, []
        if "trace" in given:
            options = {k: given[k] for k in ("measure", "rate_per_pod", "peak_pods") if k in given}
            try:
                trace = parse_trace(given["trace"].encode(), "", TraceOptions(**options)).series
            except InputError as error:
                raise InputError(str(error), field="trace") from None
            source = Replay.Source.TRACE
        plain = ("goal", "nodepool", "scenario", "days", "start", "end", "seed")
        return ReplayRequest(
            source=source,
            trace=trace,
            variants=given.get("policies", ()),
            cost_tolerance_percent=given["cost_tolerance_percent"],
            **{name: given[name] for name in plain if name in given},
        )


ReplayFiguresSerializer = serializer_of(
    Figures,
    "ReplayFigures",
    compute_cost="USD.",
    churn_cost="USD, at the default policy's prices.",
    evictions="By a consolidator.",
    pending_seconds="Pod-seconds spent waiting for a node.",
    nodes_needed_again="Within 30 minutes of a removal.",
)


class ReplayResultSerializer(ReplayFiguresSerializer):  # type: ignore[misc,valid-type]
    policy = serializers.CharField()
    first_half = ReplayFiguresSerializer()
    second_half = ReplayFiguresSerializer()


RecommendationSerializer = serializer_of(
    Recommendation,
    doc="Chosen on the first half of the time. Its figures are of the second.",
    nested=lambda _: ReplayFiguresSerializer,
    rival="The calmest Karpenter setting that costs no more.",
    karpenter_suffices="A Karpenter setting that does as well.",
    karpenter_yaml=serializers.CharField(allow_null=True),
    spec=serializers.DictField(help_text="What `apply` would save."),
    changes=FieldChangeSerializer(many=True),
    revision=serializers.IntegerField(help_text="What `changes` starts from; 0 for no policy."),
)


class TrialSerializer(serializers.ModelSerializer[Trial]):
    policy = serializers.CharField(source="variant.name")
    status = serializers.CharField(help_text=", ".join(Status.values))
    documents = serializers.ListField(
        child=serializers.DictField(), help_text="The karpweb policies that it plays."
    )

    class Meta:
        model = Trial
        fields = read_only_fields = ("policy", "status", "progress", "error", "documents")


class ReplaySerializer(serializers.ModelSerializer[Replay]):
    cluster = serializers.CharField(source="cluster.name")
    progress = serializers.FloatField(help_text="From 0 to 1.")
    policies = serializers.SerializerMethodField()

    class Meta:
        model = Replay
        fields: tuple[str, ...] = (
            "id", "cluster", "nodepool", "goal", "source", "scenario", "seed", "start", "end",
            "cost_tolerance_percent", "policies", "status", "progress", "requested_by",
            "created_at", "finished_at",
        )  # fmt: skip

    def get_policies(self, replay: Replay) -> list[str]:
        return [trial.variant.name for trial in replay.trials.all()]


class ReplayDetailSerializer(ReplaySerializer):
    notes = serializers.ListField(child=serializers.CharField())
    trials = TrialSerializer(many=True)
    results = serializers.SerializerMethodField()
    recommendation = serializers.SerializerMethodField()

    class Meta(ReplaySerializer.Meta):
        fields = (*ReplaySerializer.Meta.fields, "notes", "trials", "results", "recommendation")

    @extend_schema_field(ReplayResultSerializer(many=True))
    def get_results(self, replay: Replay) -> list[dict[str, Any]]:
        return [trial.result.as_json() for trial in replay.trials.all() if trial.result]

    @extend_schema_field(RecommendationSerializer(allow_null=True))
    def get_recommendation(self, replay: Replay) -> dict[str, Any] | None:
        if (advice := advice_of(replay)) is None:
            return None
        return {
            **msgspec.to_builtins(advice.recommendation),
            "karpenter_yaml": advice.karpenter_yaml,
            "spec": dump_spec(advice.policy),
            "changes": [change._asdict() for change in advice.changes],
            "revision": advice.revision,
        }


class ApplyRecommendationSerializer(Plain):
    revision = serializers.IntegerField(
        required=False, min_value=0, help_text="409 unless the pool's policy is at this revision."
    )


class AppliedRecommendationSerializer(Plain):
    nodepool = serializers.CharField()
    revision = serializers.IntegerField()
    spec = serializers.DictField()
