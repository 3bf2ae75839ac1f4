"""allauth's single sign-on views, with their failures explained on the login page."""

import logging
from typing import Any

import requests
from allauth.socialaccount.providers.openid_connect import views as oidc_views
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.single_sign_on import back_to_login

logger = logging.getLogger(__name__)


@login_not_required
def inactive(request: HttpRequest) -> HttpResponse:
    return back_to_login(request, "This account has been disabled.")


@login_not_required
@require_POST
def start_single_sign_on(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _with_provider(oidc_views.login, request, provider_id)


@login_not_required
@require_GET
def finish_single_sign_on(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _with_provider(oidc_views.callback, request, provider_id)


def _with_provider(view: Any, request: HttpRequest, provider_id: str) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        return redirect("account_login")
    try:
        response: HttpResponse = view(request, provider_id)
    except requests.RequestException as error:
        logger.warning("The identity provider did not answer: %s", error)
        return back_to_login(request, "The identity provider did not answer. Use a local login.")
    return response
