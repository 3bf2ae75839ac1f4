"""How allauth's local login behaves here."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.http import HttpRequest

from apps.accounts import audit
from apps.accounts.models import User


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """Drops allauth's notes on logging in and out, which say nothing new."""

    def login(self, request: HttpRequest, user: User) -> None:
        super().login(request, user)
        method = "single sign-on" if user.single_sign_on else "password"
        details = {"method": method, "address": self.get_client_ip(request)}
        audit.record(user.username, "user.login", user.username, details=details)

    def authentication_failed(self, request: HttpRequest, **credentials: Any) -> None:
        # Only for known names: people type passwords into the wrong box.
        if user := User.objects.filter(username__iexact=credentials.get("username")).first():
            details = {"address": self.get_client_ip(request)}
            audit.record("anonymous", "user.login_failed", user.username, details=details)
