"""Every app's `urls` is mounted at the root, and its `api.urls` under /api/v1/."""

from django.conf import settings
from django.urls import URLPattern, URLResolver, include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from karpweb.api.schema import RememberingGenerator

api: list[URLPattern | URLResolver] = [
    path(
        "schema/", SpectacularAPIView.as_view(generator_class=RememberingGenerator), name="schema"
    ),
    path("docs/", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
    *(path("", include(f"{app}.api.urls")) for app in settings.KARPWEB_APPS),
]
urlpatterns = [
    path("api/v1/", include(api)),
    path("accounts/", include("apps.accounts.login_urls")),
    *(path("", include(f"{app}.urls")) for app in settings.KARPWEB_APPS),
]

handler400 = "apps.operations.error_pages.bad_request"
handler404 = "apps.operations.error_pages.not_found"
handler500 = "apps.operations.error_pages.server_error"
