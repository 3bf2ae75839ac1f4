"""The pages for users, tokens, the audit trail and one's own account."""

import json
from typing import Any

from allauth.core import ratelimit
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from apps.accounts import users
from apps.accounts.access import Role, access_of
from apps.accounts.forms import GrantForm, PasswordForm, TokenForm, UserForm
from apps.accounts.models import AuditEntry, Token, User
from apps.accounts.tokens import create_token, parse_lifetime, revoke_token
from apps.accounts.trail import TrailFilter, entries_for
from karpweb.core.model.errors import InputError, Refused

FILTERS = {"actor": "Who", "action": "Action", "target": "Target", "nodepool": "NodePool"}

page_with_form = require_http_methods(["GET", "HEAD", "POST"])


def _admin(request: HttpRequest) -> str:
    """The caller's name in records. Refuses a caller who is not an admin of everything."""
    access = access_of(request)
    access.require(Role.ADMIN)
    return access.actor


@page_with_form
def user_list(request: HttpRequest) -> HttpResponse:
    actor = _admin(request)
    form = UserForm(request.POST if request.method == "POST" else None)
    context: dict[str, Any] = {}
    if form.is_valid():
        try:
            name, password = form.cleaned_data["username"], users.generate_password()
            users.create_user(name, password, [form.grant()], actor=actor)
            form, context = UserForm(), {"created": name, "secret": password}
        except InputError as error:
            form.show(error)
    page = Paginator(User.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/users.html", context | {"form": form, "page": page})


@page_with_form
def user_detail(request: HttpRequest, pk: int) -> HttpResponse:
    actor = _admin(request)
    person = get_object_or_404(User, pk=pk)
    action = request.POST.get("change")
    form, secret = GrantForm(request.POST if action == "grant" else None), ""
    try:
        if action == "password":
            secret = _reset_password(request, person, actor)
        elif action and (action != "grant" or form.is_valid()):
            return _change(request, person, action, form)
    except (InputError, Refused) as error:
        messages.error(request, str(error))
    return render(request, "accounts/user.html", {"person": person, "form": form, "secret": secret})


def _change(request: HttpRequest, person: User, action: str, form: GrantForm) -> HttpResponse:
    actor = access_of(request).actor
    if action == "delete":
        users.delete_user(person, actor=actor)
        messages.success(request, f"Deleted {person.username}.")
        return redirect("accounts:users")
    if action == "grant":
        grants = list(dict.fromkeys([*person.granted, form.grant()]))
        users.update_user(person, actor=actor, grants=grants)
    elif action == "withdraw":
        grants = [each for each in person.granted if str(each) != request.POST.get("grant")]
        users.update_user(person, actor=actor, grants=grants)
    elif action in ("enable", "disable"):
        users.update_user(person, actor=actor, is_active=action == "enable")
    return redirect("accounts:user", pk=person.pk)


def _reset_password(request: HttpRequest, person: User, actor: str) -> str:
    password = users.generate_password()
    person = users.update_user(person, actor=actor, password=password)
    if person == request.user:
        update_session_auth_hash(request, person)
    return password


@page_with_form
def own_account(request: HttpRequest) -> HttpResponse:
    user = request.user
    assert isinstance(user, User)
    form = PasswordForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            if not ratelimit.consume(request, action="change_password", user=user):
                raise Refused("throttled", "Too many attempts. Try again in a minute.")
            if not user.check_password(form.cleaned_data["current"]):
                raise InputError("This is not your password.", field="current")
            password = form.cleaned_data["password"]
            user = users.update_user(user, actor=user.username, password=password)
            update_session_auth_hash(request, user)
            messages.success(request, "Changed your password and ended your other sessions.")
            return redirect("account_change_password")
        except (InputError, Refused) as error:
            form.show(error)
    return render(request, "accounts/me.html", {"form": form})


@page_with_form
def token_list(request: HttpRequest) -> HttpResponse:
    actor = _admin(request)
    form, secret = TokenForm(request.POST if request.method == "POST" else None), ""
    if form.is_valid():
        try:
            name, lifetime = form.cleaned_data["name"], form.cleaned_data["expires_in"]
            _, secret = create_token(
                name, form.grant(), actor=actor, lifetime=parse_lifetime(lifetime)
            )
            form = TokenForm()
        except InputError as error:
            form.show(error)
    # No redirect: the secret would have to pass through the session or a cookie.
    page = Paginator(Token.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/tokens.html", {"form": form, "secret": secret, "page": page})


@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    actor = _admin(request)
    token = get_object_or_404(Token, pk=pk)
    revoke_token(token, actor=actor)
    messages.success(request, f"Revoked the token {token.name}.")
    return redirect("accounts:tokens")


@require_safe
def audit_trail(request: HttpRequest) -> HttpResponse:
    # `cluster` is the navigation's choice, and must not hide entries that belong to no cluster.
    wanted = {name: request.GET.get(name, "") for name in FILTERS}
    entries = TrailFilter(wanted, entries_for(access_of(request))).qs
    page = Paginator(entries, 50).get_page(request.GET.get("page"))
    context = {
        "page": page,
        "rows": [(entry, _details_as_text(entry)) for entry in page],
        "filters": [(name, label, wanted[name]) for name, label in FILTERS.items()],
    }
    return render(request, "accounts/audit.html", context)


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        if value.keys() == {"before", "after"}:
            return f"{_in_words(value['before'])} → {_in_words(value['after'])}"
        return ", ".join(f"{key} {_in_words(item)}" for key, item in value.items() if item != [])
    if isinstance(value, list):
        return "; ".join(map(_in_words, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value)


def _details_as_text(entry: AuditEntry) -> list[tuple[str, str]]:
    return [
        (name.replace("_", " "), _in_words(value))
        for name, value in entry.details.items()
        if value not in (None, "", [], {})
    ]
