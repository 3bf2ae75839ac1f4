from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.doctor.examination import Report, examine_cluster
from karpweb.api.derived import serializer_of
from karpweb.core.doctor.facts import Finding

FindingSerializer = serializer_of(
    Finding, code="Stable, unlike the message.", command="What to run next, if anything."
)


class DoctorReportSerializer(serializers.Serializer[Report]):
    cluster = serializers.CharField(allow_null=True)
    checked_at = serializers.DateTimeField()
    healthy = serializers.BooleanField(help_text="No finding is a problem.")
    findings = FindingSerializer(many=True, help_text="The most severe first.")


class DoctorView(APIView):
    """Checks Karpenter, karpweb's rights, each NodePool, prices and programs that move pods."""

    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=DoctorReportSerializer)
    def get(self, request: Request) -> Response:
        return Response(DoctorReportSerializer(examine_cluster(requested_cluster(request))).data)
