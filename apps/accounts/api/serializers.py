from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.accounts.models import TOKEN_STATES, AuditEntry, Token, User
from apps.accounts.roles import Grant, Role, make_grant
from apps.accounts.tokens import DEFAULT_LIFETIME
from karpweb.api.serializers import StrictSerializer


def _names(subject: str) -> serializers.ListField:
    return serializers.ListField(
        child=serializers.CharField(max_length=253),
        default=list,
        max_length=200,
        help_text=f"The {subject} that the role is limited to. Empty means all.",
    )


class GrantSerializer(StrictSerializer):
    role = serializers.ChoiceField(Role.choices)
    clusters = _names("clusters")
    nodepools = _names("NodePools")


def grant_of(fields: dict[str, Any]) -> Grant:
    return make_grant(fields["role"], fields.get("clusters", ()), fields.get("nodepools", ()))


class NewTokenSerializer(GrantSerializer):
    name = serializers.CharField(max_length=100)
    expires_in = serializers.CharField(
        default=f"{DEFAULT_LIFETIME.days}d", max_length=50, help_text="A duration, or `never`."
    )


class TokenSerializer(serializers.ModelSerializer[Token]):
    clusters = serializers.ListField(child=serializers.CharField())
    nodepools = serializers.ListField(child=serializers.CharField())
    state = serializers.ChoiceField(TOKEN_STATES)

    class Meta:
        model = Token
        fields = [
            "id", "name", "prefix", "role", "clusters", "nodepools", "state", "created_by",
            "created_at", "expires_at", "revoked_at", "last_used_at",
        ]  # fmt: skip


class CreatedTokenSerializer(TokenSerializer):
    token = serializers.CharField(read_only=True, help_text="The secret. It is not shown again.")
    expires_in = serializers.CharField(read_only=True)

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token", "expires_in"]


def _password(**options: Any) -> serializers.CharField:
    return serializers.CharField(write_only=True, max_length=200, trim_whitespace=False, **options)


class NewUserSerializer(StrictSerializer):
    username = serializers.CharField(max_length=150)
    password = _password()
    grants = serializers.ListField(child=GrantSerializer(), max_length=50)


class UserChangeSerializer(StrictSerializer):
    password = _password(required=False)
    grants = serializers.ListField(child=GrantSerializer(), max_length=50, required=False)
    is_active = serializers.BooleanField(required=False)


class UserSerializer(serializers.ModelSerializer[User]):
    username = serializers.CharField()
    grants = GrantSerializer(many=True)

    class Meta:
        model = User
        fields = ["id", "username", "grants", "is_active", "single_sign_on", "last_login"]


class CallerSerializer(serializers.Serializer[Any]):
    actor = serializers.CharField(help_text="The caller's name in records.")
    grants = GrantSerializer(many=True)


@extend_schema_field({"type": "object", "additionalProperties": True})
class DetailsField(serializers.JSONField):
    pass


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    details = DetailsField()

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "action", "target", "cluster", "nodepool", "details"]
