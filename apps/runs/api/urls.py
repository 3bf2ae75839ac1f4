from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.runs.api.inventory import AssessmentView, NodePoolViewSet, NodeViewSet
from apps.runs.api.runs import EvictionViewSet, RunViewSet
from apps.runs.api.schedule import ScheduleView

router = SimpleRouter()
router.register("runs", RunViewSet, basename="run")
router.register("evictions", EvictionViewSet, basename="eviction")
router.register("nodepools", NodePoolViewSet, basename="nodepool")
router.register("nodes", NodeViewSet, basename="node")
urlpatterns = [
    *router.urls,
    path("assessment/", AssessmentView.as_view(), name="assessment"),
    path("schedule/", ScheduleView.as_view(), name="schedule"),
]
