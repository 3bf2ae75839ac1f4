"""Pages are served at the root, and the REST API under /api/v1/."""

from django.urls import URLPattern, URLResolver, include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from apps.operations.views import MetricsView
from karpweb.api.schema import RememberingGenerator

api: list[URLPattern | URLResolver] = [
    path(
        "schema/", SpectacularAPIView.as_view(generator_class=RememberingGenerator), name="schema"
    ),
    path("docs/", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
    path("", include("apps.accounts.api.urls")),
    path("", include("apps.operations.api")),
    path("", include("apps.policies.api.urls")),
    path("", include("apps.runs.api.urls")),
    path("", include("apps.capacity.api.urls")),
    path("", include("apps.insights.api.urls")),
    path("", include("apps.replays.api.urls")),
    path("", include("apps.doctor.api")),
    path("", include("apps.dashboard.api.urls")),
]
urlpatterns = [
    path("api/v1/", include(api)),
    path("", include("apps.accounts.urls")),
    path("", include("apps.capacity.urls")),
    path("", include("apps.insights.urls")),
    path("", include("apps.replays.urls")),
    path("", include("apps.doctor.urls")),
    # /healthz and /readyz are answered by middleware.
    path("metrics", MetricsView.as_view()),
    path("", include("apps.dashboard.urls")),
]

handler400 = "apps.operations.error_pages.bad_request"
handler404 = "apps.operations.error_pages.not_found"
handler500 = "apps.operations.error_pages.server_error"
