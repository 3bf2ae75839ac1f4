from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import tokens, users
from apps.accounts.access import access_of
from apps.accounts.api import serializers as shapes
from apps.accounts.api.permissions import IsAdmin
from apps.accounts.models import AuditEntry, Token, User
from apps.accounts.trail import TrailFilter, entries_for
from karpweb.api.serializers import validated


class TokenViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Token]):
    """Bearer tokens. Deleting one revokes it; its record stays."""

    queryset = Token.objects.all()
    serializer_class = shapes.TokenSerializer
    permission_classes = [IsAdmin]

    @extend_schema(
        request=shapes.NewTokenSerializer, responses={201: shapes.CreatedTokenSerializer}
    )
    def create(self, request: Request) -> Response:
        fields = validated(shapes.NewTokenSerializer, request.data)
        token, secret = tokens.create_token(
            fields["name"],
            shapes.grant_of(fields),
            actor=access_of(request).actor,
            lifetime=tokens.parse_lifetime(fields["expires_in"]),
        )
        shown_once = {"token": secret, "expires_in": fields["expires_in"]}
        return Response(shapes.TokenSerializer(token).data | shown_once, status=201)

    def perform_destroy(self, instance: Token) -> None:
        tokens.revoke_token(instance, actor=access_of(self.request).actor)


class UserViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[User]):
    """The people who may log in."""

    queryset = User.objects.all()
    serializer_class = shapes.UserSerializer
    permission_classes = [IsAdmin]

    @extend_schema(request=shapes.NewUserSerializer, responses={201: shapes.UserSerializer})
    def create(self, request: Request) -> Response:
        fields = validated(shapes.NewUserSerializer, request.data)
        grants = [shapes.grant_of(grant) for grant in fields["grants"]]
        actor = access_of(request).actor
        user = users.create_user(fields["username"], fields["password"], grants, actor=actor)
        return Response(shapes.UserSerializer(user).data, status=201)

    @extend_schema(request=shapes.UserChangeSerializer, responses=shapes.UserSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        user, fields = self.get_object(), validated(shapes.UserChangeSerializer, request.data)
        if "grants" in fields:
            fields["grants"] = [shapes.grant_of(grant) for grant in fields["grants"]]
        user = users.update_user(user, actor=access_of(request).actor, **fields)
        return Response(shapes.UserSerializer(user).data)

    def perform_destroy(self, instance: User) -> None:
        users.delete_user(instance, actor=access_of(self.request).actor)


class AuditViewSet(viewsets.ReadOnlyModelViewSet[AuditEntry]):
    """Every change and eviction, newest first."""

    queryset = AuditEntry.objects.none()
    serializer_class = shapes.AuditEntrySerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = TrailFilter

    def get_queryset(self) -> QuerySet[AuditEntry]:
        return entries_for(access_of(self.request))


class CallerView(APIView):
    """Who the caller is, and what it may do."""

    @extend_schema(responses=shapes.CallerSerializer)
    def get(self, request: Request) -> Response:
        return Response(shapes.CallerSerializer(access_of(request)).data)
