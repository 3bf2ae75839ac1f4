from django.urls import path

from apps.operations.views import MetricsView

app_name = "operations"
# /healthz and /readyz are answered by middleware.
urlpatterns = [path("metrics", MetricsView.as_view(), name="metrics")]
