from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts.access import access_of
from apps.clusters.models import Cluster
from apps.operations.metrics import KarpwebCollector
from karpweb.api.errors import JsonErrors

FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-Ip")


def _is_open_to(request: Request) -> bool:
    """Whether a scrape needs no token. One that came through a proxy always needs one."""
    is_direct = not any(header in request.headers for header in FORWARDING_HEADERS)
    return settings.METRICS_ACCESS == "direct" and is_direct


@extend_schema(exclude=True)
class MetricsView(APIView):
    content_negotiation_class = JsonErrors

    def check_permissions(self, request: Request) -> None:
        if not _is_open_to(request):
            super().check_permissions(request)

    def get(self, request: Request) -> HttpResponse:
        clusters = Cluster.objects.all()
        if request.successful_authenticator:
            clusters = access_of(request).visible(clusters, "name")
        text = generate_latest(KarpwebCollector(clusters))
        return HttpResponse(text, content_type=CONTENT_TYPE_PLAIN_0_0_4)
