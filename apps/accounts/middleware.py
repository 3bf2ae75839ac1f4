from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django_htmx.http import HttpResponseClientRedirect


class LoginRequired(LoginRequiredMiddleware):
    def handle_no_permission(  # type: ignore[override]
        self, request: HttpRequest, view_func: Callable[..., Any]
    ) -> HttpResponseBase:
        if "HX-Request" not in request.headers:
            return super().handle_no_permission(request, view_func)
        # Otherwise htmx would swap the login page into the fragment that it was refreshing.
        try:
            page = urlsplit(request.headers.get("HX-Current-URL", "/"))
        except ValueError:
            page = urlsplit("/")
        login = redirect_to_login(page._replace(scheme="", netloc="").geturl())
        return HttpResponseClientRedirect(login.url)
