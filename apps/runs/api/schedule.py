from datetime import timedelta
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.runs.schedule import KINDS, PoolSchedule, ScheduleEntry, check_year, schedule_of
from karpweb.api.derived import serializer_of
from karpweb.api.serializers import validated


class ScheduleQuerySerializer(serializers.Serializer[Any]):
    nodepool = serializers.CharField(required=False)
    start = serializers.DateTimeField(required=False, help_text="Omitted: now.")
    end = serializers.DateTimeField(required=False, help_text="Omitted: a week after `start`.")


EntrySerializer = serializer_of(ScheduleEntry, kind=serializers.ChoiceField(KINDS))
PoolScheduleSerializer = serializer_of(PoolSchedule, entries=EntrySerializer(many=True))


class ScheduleSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    observed_at = serializers.DateTimeField(allow_null=True)
    nodepools = PoolScheduleSerializer(many=True)


class ScheduleView(APIView):
    """Windows, pauses, budgets, node expiries and rotations on one calendar, with warnings."""

    @extend_schema(
        parameters=[CLUSTER_PARAMETER, ScheduleQuerySerializer], responses=ScheduleSerializer
    )
    def get(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        query = validated(ScheduleQuerySerializer, request.query_params.dict())
        start = query.get("start") or timezone.now()
        check_year(start)
        end = query.get("end") or start + timedelta(days=7)
        schedule = {
            "cluster": cluster.name,
            "start": start,
            "end": end,
            "observed_at": cluster.observed_at,
            "nodepools": schedule_of(cluster, start, end, query.get("nodepool")),
        }
        return Response(ScheduleSerializer(schedule).data)
