"""Creating, checking and revoking bearer tokens."""

import hashlib
import hmac
import re
import secrets
from contextlib import suppress
from datetime import timedelta

from django.db import InternalError, OperationalError, transaction
from django.utils import timezone

from apps.accounts import audit
from apps.accounts.models import Token
from apps.accounts.roles import Grant
from karpweb.core.model.errors import InputError
from karpweb.core.policy.durations import parse_duration

DEFAULT_LIFETIME = timedelta(days=365)
MAX_LIFETIME = timedelta(days=3650)
# Noting every use would make each read a write.
LAST_USE_PRECISION = timedelta(minutes=1)
SECRET_PATTERN = re.compile(r"kw_([0-9a-f]{12})_[0-9a-f]{48}")


def _digest(secret: str) -> str:
    # The secret has 192 random bits, so a slow or keyed hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def parse_lifetime(text: str) -> timedelta | None:
    if text == "never":
        return None
    seconds = parse_duration(text, "expires_in")
    if not 1 <= seconds <= MAX_LIFETIME.total_seconds():
        raise InputError(f"must be from 1s to {MAX_LIFETIME.days}d, or never", field="expires_in")
    return timedelta(seconds=seconds)


@transaction.atomic
def create_token(
    name: str, grant: Grant, *, actor: str, lifetime: timedelta | None = DEFAULT_LIFETIME
) -> tuple[Token, str]:
    """Returns the token and its secret, which cannot be read again."""
    if not (name.strip() and len(name) <= 100 and name.isprintable()):
        raise InputError("must be 1 to 100 printable characters", field="name")
    prefix = secrets.token_hex(6)
    secret = f"kw_{prefix}_{secrets.token_hex(24)}"
    token = Token.objects.create(
        name=name.strip(),
        prefix=prefix,
        digest=_digest(secret),
        created_by=actor,
        expires_at=None if lifetime is None else timezone.now() + lifetime,
        **grant.to_json(),
    )
    details = grant.to_json() | {"id": token.pk, "expires_at": token.expires_at}
    audit.record(actor, "token.create", token, details=details)
    return token, secret


def find_token(secret: str) -> Token | None:
    """The token with this secret, whatever its state."""
    match = SECRET_PATTERN.fullmatch(secret)
    token = Token.objects.filter(prefix=match[1]).first() if match else None
    return token if token and hmac.compare_digest(token.digest, _digest(secret)) else None


def note_use(token: Token) -> None:
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION:
        # Reads must go on while the database cannot be written.
        with suppress(OperationalError, InternalError):
            Token.objects.filter(pk=token.pk).update(last_used_at=now)


@transaction.atomic
def revoke_token(token: Token, *, actor: str) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "token.revoke", token, details={"id": token.pk})
