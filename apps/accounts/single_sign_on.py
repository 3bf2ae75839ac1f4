"""OpenID Connect logins. The provider's groups decide a user's roles anew at each login."""

import logging
import re
from typing import Any

import requests
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.openid_connect import views as oidc_views
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_GET, require_POST

from apps.accounts import audit
from apps.accounts.group_roles import groups_in, parse_group_roles
from apps.accounts.users import free_username

logger = logging.getLogger(__name__)


def _back_to_login(request: HttpRequest, message: str) -> HttpResponse:
    messages.error(request, message)
    return redirect("account_login")


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        # Never "connect": an identity must not become a second way into a local account.
        sociallogin.state["process"] = "login"
        received = sociallogin.account.extra_data
        claims = received.get("id_token", {}) | received.get("userinfo", {})
        grants = _grants_for(claims)
        user = sociallogin.user
        with transaction.atomic():
            if not sociallogin.is_existing and grants:
                user.username, user.single_sign_on = _username_for(claims), True
                user.set_unusable_password()
                sociallogin.email_addresses = []
                sociallogin.save(request)
            if user.pk and user.grants != grants:
                user.grants = grants
                user.save(update_fields=["grants"])
                audit.record(
                    "oidc:groups", "user.update", user.username, details={"grants": grants}
                )
        if not grants:
            refusal = "None of your groups has a role in karpweb. Ask an administrator."
            raise ImmediateHttpResponse(_back_to_login(request, refusal))

    def on_authentication_error(
        self,
        request: HttpRequest,
        provider: Any,
        error: str | None = None,
        exception: Exception | None = None,
        extra_context: Any = None,
    ) -> None:
        logger.warning("Single sign-on failed: %s", exception or error)
        failure = "Single sign-on did not complete. Try again, or use a local login."
        raise ImmediateHttpResponse(_back_to_login(request, failure))


def _grants_for(claims: dict[str, Any]) -> list[dict[str, Any]]:
    groups = groups_in(claims, settings.OIDC_GROUPS_CLAIM)
    by_group = parse_group_roles(settings.OIDC_GROUP_ROLES)
    grants = (grant for group in by_group if group in groups for grant in by_group[group])
    return [grant.to_json() for grant in dict.fromkeys(grants)]


def _username_for(claims: dict[str, Any]) -> str:
    """Picks an unused username. Users are matched by the provider's subject, never by name."""
    given = claims.get("preferred_username") or claims.get("email") or claims["sub"]
    return free_username(re.sub(r"[^\w@.+-]", "-", str(given))[:140])


@login_not_required
def inactive(request: HttpRequest) -> HttpResponse:
    return _back_to_login(request, "This account has been disabled.")


@login_not_required
@require_POST
def start(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _with_provider(oidc_views.login, request, provider_id)


@login_not_required
@require_GET
def finish(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _with_provider(oidc_views.callback, request, provider_id)


def _with_provider(view: Any, request: HttpRequest, provider_id: str) -> HttpResponse:
    """Calls allauth's view, and explains a failure on the login page."""
    if not settings.OIDC_ISSUER:
        return redirect("account_login")
    try:
        response: HttpResponse = view(request, provider_id)
    except requests.RequestException as error:
        logger.warning("The identity provider did not answer: %s", error)
        return _back_to_login(request, "The identity provider did not answer. Use a local login.")
    return response
