from django.urls import path

from apps.accounts.views import tokens, trail, users

app_name = "accounts"
urlpatterns = [
    path("users/", users.user_list, name="users"),
    path("users/<int:pk>/", users.user_detail, name="user"),
    path("tokens/", tokens.token_list, name="tokens"),
    path("tokens/<int:pk>/revoke/", tokens.revoke, name="revoke-token"),
    path("audit/", trail.audit_trail, name="audit"),
]
