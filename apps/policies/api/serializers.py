import time
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.policies.applying import Applied
from apps.policies.models import Pause, PolicyRevision
from apps.policies.pauses import CANNOT_STOP, MAX_REASON_LENGTH
from apps.policies.previews import WindowPreview, preview_windows
from apps.policies.revisions import FieldChange
from karpweb.api.derived import serializer_of
from karpweb.api.serializers import StrictSerializer
from karpweb.core.policy import ApiVersion
from karpweb.core.policy.schema import NAME_PATTERN, json_schema

_VERSIONS = [version.value for version in ApiVersion]


def _openapi_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Reduces a field's JSON Schema to its types, as OpenAPI 3.0 writes them."""
    options = {each.get("type", "string"): each for each in schema.get("anyOf", [schema])}
    types = [{"type": name} for name in options if name != "null"]
    if "array" in options:
        types[0]["items"] = {"type": options["array"]["items"]["type"]}
    typed = types[0] if len(types) == 1 else {"oneOf": types}
    return {**typed, "nullable": True, "description": schema["description"]}


_FIELDS = json_schema()["properties"]["spec"]["properties"]


@extend_schema_field(
    {
        "type": "object",
        "description": "As in a policy file. GET policy-schema/ has its full JSON Schema.",
        "properties": {name: _openapi_type(schema) for name, schema in _FIELDS.items()},
        "additionalProperties": False,
    },
    component_name="PolicySpec",
)
class SpecField(serializers.JSONField):
    pass


@extend_schema_field({"type": "string", "enum": _VERSIONS}, component_name="PolicyApiVersion")
class ApiVersionField(serializers.ChoiceField):
    default_error_messages = {"invalid_choice": f"must be {' or '.join(_VERSIONS)}"}

    def __init__(self, **kwargs: Any) -> None:
        text = "The version whose defaults fill the spec. Omitted: `karpweb.io/v1`."
        options: dict[str, Any] = {"required": False, "help_text": text}
        super().__init__(_VERSIONS, **options | kwargs)


@extend_schema_field({"type": "string", "enum": Pause.State.values}, component_name="PauseState")
class PauseStateField(serializers.ChoiceField):
    pass


def _cluster_field() -> serializers.CharField:
    return serializers.CharField(required=False, allow_null=True, help_text="Omitted: `default`.")


class NewPauseSerializer(StrictSerializer):
    cluster = _cluster_field()
    nodepool = serializers.RegexField(
        f"^{NAME_PATTERN}$",
        required=False,
        allow_null=True,
        allow_blank=True,
        error_messages={"invalid": "is not the name of a NodePool"},
        help_text="Omitted: the whole cluster, pools created later included.",
    )
    duration = serializers.CharField(max_length=64, help_text="From `1s` to `90d`.")
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH)
    idempotency_key = serializers.CharField(
        max_length=200,
        required=False,
        help_text="Sent again while your pause lasts, it gives that pause with status 200.",
    )


class RenewalSerializer(StrictSerializer):
    duration = serializers.CharField(
        max_length=64, required=False, help_text="From now. Omitted: the pause's own duration."
    )


class PauseQuerySerializer(serializers.Serializer[Any]):
    nodepool = serializers.CharField(required=False, help_text="The pauses that cover this pool.")
    mine = serializers.BooleanField(default=False, help_text="Only the caller's own.")
    past = serializers.BooleanField(default=False, help_text="Also those that are over.")


class PauseSerializer(serializers.Serializer[Pause]):
    id = serializers.IntegerField()
    cluster = serializers.CharField(source="cluster.name")
    nodepool = serializers.SerializerMethodField(help_text="Null for the whole cluster.")
    duration = serializers.CharField()
    reason = serializers.CharField()
    owner = serializers.CharField()
    idempotency_key = serializers.CharField()
    state = PauseStateField(Pause.State.values)
    cause = serializers.CharField(help_text="Why the state is `pending` or `unenforced`.")
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    ended_by = serializers.CharField()
    checked_at = serializers.DateTimeField(allow_null=True)
    nodes = serializers.IntegerField(help_text="How many nodes it covered when last checked.")
    held_nodes = serializers.IntegerField()
    draining = serializers.ListField(child=serializers.CharField())
    expiring = serializers.ListField(
        child=serializers.CharField(), help_text="Nodes that expire before the pause does."
    )
    cannot_stop = serializers.SerializerMethodField()

    def get_nodepool(self, pause: Pause) -> str | None:
        return pause.nodepool or None

    def get_cannot_stop(self, pause: Pause) -> list[str]:
        return list(CANNOT_STOP)


WindowPreviewSerializer = serializer_of(WindowPreview)
FieldChangeSerializer = serializer_of(FieldChange)


class PolicyRevisionSerializer(serializers.Serializer[PolicyRevision]):
    revision = serializers.IntegerField(source="number")
    apiVersion = ApiVersionField(source="api_version", required=True, help_text=None)
    spec = SpecField(source="full_spec")
    author = serializers.CharField()
    saved_at = serializers.DateTimeField(source="created_at")


class PolicySerializer(PolicyRevisionSerializer):
    cluster = serializers.CharField(source="policy.cluster.name")
    nodepool = serializers.CharField(source="policy.nodepool")
    owned_by_resource = serializers.BooleanField(
        source="policy.is_owned", help_text="A custom resource owns it, so a write gets 409."
    )
    windows = serializers.SerializerMethodField()

    @extend_schema_field(WindowPreviewSerializer)
    def get_windows(self, revision: PolicyRevision) -> Any:
        return WindowPreviewSerializer(preview_windows(revision.resolved, time.time())).data


class SavedPolicySerializer(PolicySerializer):
    changes = FieldChangeSerializer(many=True)
    dry_run = serializers.BooleanField()


class PolicyChangeSerializer(StrictSerializer):
    cluster = _cluster_field()
    apiVersion = ApiVersionField()
    spec = SpecField()
    revision = serializers.IntegerField(
        min_value=0,
        required=False,
        help_text="The revision that you read; 409 if it is not current.",
    )
    dry_run = serializers.BooleanField(default=False, help_text="Check and compare; save nothing.")


class NewPolicySerializer(StrictSerializer):
    cluster = _cluster_field()
    nodepool = serializers.CharField()
    apiVersion = ApiVersionField()
    spec = SpecField(default=dict)
    dry_run = serializers.BooleanField(default=False, help_text="Check and compare; save nothing.")


class ApplySerializer(StrictSerializer):
    documents = serializers.ListField(child=serializers.DictField(), allow_empty=False)
    cluster = serializers.RegexField(
        f"^{NAME_PATTERN}$",
        default=None,
        allow_null=True,
        help_text="For documents that name none.",
    )
    dry_run = serializers.BooleanField(default=False)
    prune = serializers.BooleanField(
        default=False, help_text="Delete the other policies of the documents' clusters."
    )


class AppliedListSerializer(serializers.Serializer[Any]):
    results = serializer_of(Applied, changes=FieldChangeSerializer(many=True))(many=True)
