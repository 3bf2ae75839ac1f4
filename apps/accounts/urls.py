from allauth.account.views import LoginView, LogoutView
from django.urls import include, path

from apps.accounts import audit_page, views
from apps.accounts import single_sign_on as oidc

PROVIDER = {"provider_id": "oidc"}

# Without sign-up or reset. allauth needs them outside the app's namespace.
logins = [
    path("login/", LoginView.as_view(), name="account_login"),
    path("logout/", LogoutView.as_view(), name="account_logout"),
    path("me/", views.own_account, name="account_change_password"),
    path("disabled/", oidc.inactive, name="account_inactive"),
    path("oidc/login/", oidc.start, PROVIDER, name="openid_connect_login"),
    path("oidc/callback/", oidc.finish, PROVIDER, name="openid_connect_callback"),
]
pages = [
    path("users/", views.user_list, name="users"),
    path("users/<int:pk>/", views.user_detail, name="user"),
    path("tokens/", views.token_list, name="tokens"),
    path("tokens/<int:pk>/revoke/", views.revoke, name="revoke-token"),
    path("audit/", audit_page.audit_trail, name="audit"),
]
urlpatterns = [path("accounts/", include(logins)), path("", include((pages, "accounts")))]
