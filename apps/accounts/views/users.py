from typing import Any

from allauth.core import ratelimit
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from apps.accounts import users
from apps.accounts.access import Role, access_of
from apps.accounts.forms import GrantForm, PasswordForm, UserForm
from apps.accounts.models import User
from karpweb.core.model.errors import InputError, Refused

page_with_form = require_http_methods(["GET", "HEAD", "POST"])


@page_with_form
def user_list(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require(Role.ADMIN)
    form = UserForm(request.POST if request.method == "POST" else None)
    context: dict[str, Any] = {}
    if form.is_valid():
        try:
            name, password = form.cleaned_data["username"], users.generate_password()
            users.create_user(name, password, [form.grant()], actor=access.actor)
            form, context = UserForm(), {"created": name, "secret": password}
        except InputError as error:
            form.show(error)
    page = Paginator(User.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/users.html", context | {"form": form, "page": page})


@page_with_form
def user_detail(request: HttpRequest, pk: int) -> HttpResponse:
    access_of(request).require(Role.ADMIN)
    person = get_object_or_404(User, pk=pk)
    action = request.POST.get("change")
    form, secret = GrantForm(request.POST if action == "grant" else None), ""
    try:
        if action == "password":
            secret = _reset_password(request, person)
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


def _reset_password(request: HttpRequest, person: User) -> str:
    password = users.generate_password()
    person = users.update_user(person, actor=access_of(request).actor, password=password)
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
