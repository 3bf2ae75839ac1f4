"""Managing the people who may log in."""

import re
import secrets
from collections.abc import Sequence

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.utils import timezone

from apps.accounts import audit
from apps.accounts.access import Access
from apps.accounts.models import User
from apps.accounts.roles import Grant, Role
from karpweb.core.model.errors import InputError, Refused

# No colon, so that no user can pass for `token:NAME` or another kind of actor.
USERNAME_PATTERN = r"[A-Za-z0-9@.+_-]{1,150}"
RESERVED_NAMES = ("anonymous", "karpweb", "schedule", "system")


def generate_password() -> str:
    return secrets.token_hex(12)


def is_admin(user: User) -> bool:
    return user.is_active and Access(user.username, user.granted).allows(Role.ADMIN)


def local_admins() -> list[User]:
    return [user for user in User.objects.filter(single_sign_on=False) if is_admin(user)]


def get_user(username: str) -> User:
    user = User.objects.filter(username__iexact=username).first()
    if user is None:
        raise InputError(f"no user is named {username!r}", field="username")
    return user


def free_username(wanted: str) -> str:
    name, number = wanted, 1
    while name.lower() in RESERVED_NAMES or User.objects.filter(username__iexact=name).exists():
        number += 1
        name = f"{wanted}-{number}"
    return name


def create_user(username: str, password: str, grants: Sequence[Grant], *, actor: str) -> User:
    if not re.fullmatch(USERNAME_PATTERN, username):
        raise InputError("must be 1 to 150 letters, digits or @.+_-", field="username")
    if username.lower() in RESERVED_NAMES:
        raise InputError(f"{username!r} is reserved", field="username")
    taken = InputError(f"{username!r} is taken", field="username")
    if User.objects.filter(username__iexact=username).exists():
        raise taken
    user = User(username=username, grants=[grant.to_json() for grant in grants])
    _use_password(user, password)
    try:
        with transaction.atomic():
            user.save()
            audit.record(actor, "user.create", username, details={"grants": user.grants})
    except IntegrityError:
        raise taken from None
    return user


@transaction.atomic
def update_user(
    user: User,
    *,
    actor: str,
    grants: Sequence[Grant] | None = None,
    is_active: bool | None = None,
    password: str | None = None,
) -> User:
    """Changes the values that are not None. A new password or state ends the user's sessions."""
    user = _locked(user)
    if user.single_sign_on and (grants is not None or password is not None):
        raise Refused("single_sign_on", "The identity provider sets this user's login and roles.")
    was_admin = is_admin(user)
    changes: dict[str, object] = {}
    if grants is not None:
        changes["grants_before"] = user.grants
        changes["grants"] = user.grants = [grant.to_json() for grant in grants]
    if is_active is not None:
        # On enabling too, since the first release left a disabled user's sessions in place.
        if is_active != user.is_active:
            _end_sessions(user)
        changes["is_active"] = user.is_active = is_active
    if password is not None:
        _use_password(user, password)
        changes["password"] = "changed"
    if was_admin and not is_admin(user):
        _require_another_local_admin(user)
    user.save()
    if changes:
        audit.record(actor, "user.update", user.username, details=changes)
    return user


@transaction.atomic
def delete_user(user: User, *, actor: str) -> None:
    user = _locked(user)
    if is_admin(user):
        _require_another_local_admin(user)
    audit.record(actor, "user.delete", user.username)
    user.delete()


def _locked(user: User) -> User:
    """Locks all users, so that two admins cannot remove each other at once."""
    current = User.objects.select_for_update().order_by("pk").in_bulk().get(user.pk)
    if current is None:
        raise Refused("deleted", "This user has just been deleted.")
    return current


def _end_sessions(user: User) -> None:
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()


def _require_another_local_admin(user: User) -> None:
    if local_admins() == [user]:
        raise Refused("last_admin", "This is the last local admin, the way in when all else fails.")


def _use_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise InputError(" ".join(error.messages), field="password") from None
    user.set_password(password)
