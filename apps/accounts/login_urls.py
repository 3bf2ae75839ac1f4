"""The login URLs, without sign-up or reset. allauth needs them outside the app's namespace."""

from allauth.account.views import LoginView, LogoutView
from django.urls import path

from apps.accounts.views import login, users

PROVIDER = {"provider_id": "oidc"}

urlpatterns = [
    path("login/", LoginView.as_view(), name="account_login"),
    path("logout/", LogoutView.as_view(), name="account_logout"),
    path("me/", users.own_account, name="account_change_password"),
    path("disabled/", login.inactive, name="account_inactive"),
    path("oidc/login/", login.start_single_sign_on, PROVIDER, name="openid_connect_login"),
    path("oidc/callback/", login.finish_single_sign_on, PROVIDER, name="openid_connect_callback"),
]
