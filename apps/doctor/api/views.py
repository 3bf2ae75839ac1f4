from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.doctor.api.serializers import DoctorReportSerializer
from apps.doctor.examination import examine_cluster


class DoctorView(APIView):
    """Checks Karpenter, karpweb's rights, each NodePool, prices and programs that move pods."""

    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=DoctorReportSerializer)
    def get(self, request: Request) -> Response:
        return Response(DoctorReportSerializer(examine_cluster(requested_cluster(request))).data)
