"""The pages for users, tokens and one's own account."""

import hashlib
from collections.abc import Callable
from functools import wraps
from typing import Any

from allauth.core import ratelimit
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.cache import cache
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from apps.accounts import users
from apps.accounts.access import Role, access_of
from apps.accounts.forms import GrantForm, PasswordForm, TokenForm, UserForm
from apps.accounts.models import Token, User
from apps.accounts.tokens import create_token, parse_lifetime, revoke_token
from karpweb.core.model.errors import InputError, Refused
from karpweb.forms import refusal_shown_on

page_with_form = require_http_methods(["GET", "HEAD", "POST"])


def page_with_secret(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Acts on a form only once. A redirect after it would mean storing the secret to show it."""

    @wraps(view)
    def once(request: HttpRequest, **path: Any) -> HttpResponse:
        # Each copy of a page has its own CSRF text, so the same fields mean the same submission.
        if "csrfmiddlewaretoken" in request.POST:
            key = "sent:" + hashlib.sha256(request.POST.urlencode().encode()).hexdigest()
            # `add` also fails while the database cannot be written.
            if not cache.add(key, True, settings.SESSION_COOKIE_AGE) and key in cache:
                messages.warning(request, "That form was already sent, so nothing was done again.")
                return redirect(request.get_full_path())
        return view(request, **path)

    return page_with_form(once)


def _redirect(request: HttpRequest, view: str) -> HttpResponse:
    """Stays on the cluster that the viewer chose."""
    cluster = request.GET.get("cluster")
    return redirect(reverse(view, query={"cluster": cluster} if cluster else None))


@page_with_secret
def user_list(request: HttpRequest) -> HttpResponse:
    actor = access_of(request).require(Role.ADMIN)
    form = UserForm(request.POST if request.method == "POST" else None)
    made: dict[str, Any] = {}
    if form.is_valid():
        with refusal_shown_on(form):
            name, password = form.cleaned_data["username"], users.generate_password()
            users.create_user(name, password, [grant := form.grant()], actor=actor)
            form, made = UserForm(), {"created": name, "secret": password, "new_grant": grant}
    page = Paginator(User.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/users.html", made | {"form": form, "page": page})


@page_with_secret
def user_detail(request: HttpRequest, pk: int) -> HttpResponse:
    actor = access_of(request).require(Role.ADMIN)
    person = get_object_or_404(User, pk=pk)
    action = request.POST.get("change")
    form, secret = GrantForm(request.POST if action == "grant" else None), ""
    if form.is_valid():
        with refusal_shown_on(form):
            grants = list(dict.fromkeys([*person.granted, form.grant()]))
            users.update_user(person, actor=actor, grants=grants)
    elif action == "withdraw":
        grants = [each for each in person.granted if str(each) != request.POST.get("grant")]
        users.update_user(person, actor=actor, grants=grants)
    elif action in ("enable", "disable"):
        users.update_user(person, actor=actor, is_active=action == "enable")
    elif action == "password":
        secret = users.generate_password()
        person = users.update_user(person, actor=actor, password=secret)
        if person == request.user:
            update_session_auth_hash(request, person)
    elif action == "delete":
        users.delete_user(person, actor=actor)
        messages.success(request, f"Deleted {person.username}.")
        return _redirect(request, "accounts:users")
    if action and not (secret or form.errors):
        return redirect(request.get_full_path())
    return render(request, "accounts/user.html", {"person": person, "form": form, "secret": secret})


@page_with_form
def own_account(request: HttpRequest) -> HttpResponse:
    user = request.user
    assert isinstance(user, User)
    form = PasswordForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusal_shown_on(form):
            if not ratelimit.consume(request, action="change_password", user=user):
                raise Refused("throttled", "Too many attempts. Try again in a minute.")
            if not user.check_password(form.cleaned_data["current"]):
                raise InputError("This is not your password.", field="current")
            password = form.cleaned_data["password"]
            user = users.update_user(user, actor=user.username, password=password)
            update_session_auth_hash(request, user)
            messages.success(request, "Changed your password and ended your other sessions.")
            return redirect(request.get_full_path())
    return render(request, "accounts/me.html", {"form": form})


@page_with_secret
def token_list(request: HttpRequest) -> HttpResponse:
    actor = access_of(request).require(Role.ADMIN)
    form = TokenForm(request.POST if request.method == "POST" else None)
    made: dict[str, Any] = {}
    if form.is_valid():
        with refusal_shown_on(form):
            name, lifetime = form.cleaned_data["name"], parse_lifetime(form.data["expires_in"])
            token, secret = create_token(name, form.grant(), actor=actor, lifetime=lifetime)
            form, made = TokenForm(), {"secret": secret, "new_grant": token.grant}
    page = Paginator(Token.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/tokens.html", made | {"form": form, "page": page})


@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    actor = access_of(request).require(Role.ADMIN)
    token = get_object_or_404(Token, pk=pk)
    revoke_token(token, actor=actor)
    messages.success(request, f"Revoked the token {token.name}.")
    return _redirect(request, "accounts:tokens")
