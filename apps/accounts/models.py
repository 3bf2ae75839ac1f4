import msgspec
from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from apps.accounts.roles import Grant, Role

TOKEN_STATES = ["active", "expired", "revoked"]


class User(AbstractUser):
    """A person. One from single sign-on has no password, and gets grants anew at each login."""

    grants = models.JSONField(default=list, blank=True)
    single_sign_on = models.BooleanField(default=False)

    class Meta:
        ordering = ["username"]

    @property
    def granted(self) -> tuple[Grant, ...]:
        return msgspec.convert(self.grants, tuple[Grant, ...])


class Token(models.Model):
    """A bearer token. Only its digest is kept; `prefix` is its public part, for lookup.

    Tokens of one name are one actor, so a token can be replaced without orphaning its pauses.
    """

    name = models.CharField(max_length=100)
    prefix = models.CharField(max_length=16, unique=True)
    digest = models.CharField(max_length=64)
    role = models.CharField(max_length=16, choices=Role.choices)
    clusters = models.JSONField(default=list, blank=True)
    nodepools = models.JSONField(default=list, blank=True)
    created_by = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"token:{self.name}"

    @property
    def grant(self) -> Grant:
        return Grant(Role(self.role), tuple(self.clusters), tuple(self.nodepools))

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"


class AuditEntry(models.Model):
    """One change or eviction. It holds names, not keys, so that it outlives what it describes."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.TextField()
    action = models.CharField(max_length=100, db_index=True)
    target = models.TextField()
    cluster = models.CharField(max_length=253, blank=True)
    nodepool = models.CharField(max_length=253, blank=True)
    details = models.JSONField(default=dict, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["cluster", "-id"])]
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target}"
