"""Pages are served at the root, and the REST API under /api/v1/."""

from django.urls import include, path

from apps.operations.views import MetricsView

urlpatterns = [
    path("api/v1/", include("karpweb.api.urls")),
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
