"""Every route of the REST API."""

from django.urls import path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from apps.accounts.api import views as accounts
from apps.capacity.api import views as capacity
from apps.dashboard.api import views as dashboard
from apps.doctor.api import DoctorView
from apps.insights.api import views as history
from apps.operations.api import ClusterViewSet
from apps.policies.api import pauses, policies
from apps.replays.api.views import ReplayViewSet
from apps.runs.api import inventory, runs, schedule
from karpweb.api.schema import RememberingGenerator

router = SimpleRouter()
router.register("tokens", accounts.TokenViewSet)
router.register("users", accounts.UserViewSet)
router.register("audit", accounts.AuditViewSet)
router.register("clusters", ClusterViewSet)
router.register("pauses", pauses.PauseViewSet)
router.register("policies", policies.PolicyViewSet)
router.register("runs", runs.RunViewSet)
router.register("evictions", runs.EvictionViewSet)
router.register("nodepools", inventory.NodePoolViewSet, basename="nodepool")
router.register("nodes", inventory.NodeViewSet, basename="node")
router.register("price-sources", capacity.PriceSourceViewSet)
router.register("discounts", capacity.DiscountViewSet)
router.register("replays", ReplayViewSet)

urlpatterns = [
    *router.urls,
    path(
        "schema/", SpectacularAPIView.as_view(generator_class=RememberingGenerator), name="schema"
    ),
    path("docs/", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
    path("whoami/", accounts.CallerView.as_view()),
    path("apply/", policies.ApplyView.as_view()),
    path("policy-schema/", policies.PolicySchemaView.as_view()),
    path("assessment/", inventory.AssessmentView.as_view()),
    path("schedule/", schedule.ScheduleView.as_view(), name="schedule"),
    path("prices/", capacity.PricesView.as_view()),
    path("offerings/", capacity.OfferingsView.as_view()),
    path("reservations/", capacity.ReservationsView.as_view()),
    path("spot-comparison/", capacity.SpotComparisonView.as_view()),
    path("spot-shares/", capacity.SpotSharesView.as_view()),
    path("spot-setbacks/", capacity.UnavailableOfferingsView.as_view()),
    path("spot-advice/", capacity.NarrowChoicesView.as_view()),
    path("history/churn/", history.Churn.as_view()),
    path("history/spot/", history.Spot.as_view()),
    path("history/cost/", history.Cost.as_view()),
    path("history/cost/export/", history.CostExport.as_view()),
    path("history/savings/", history.Savings.as_view()),
    path("history/nodes/", history.Nodes.as_view()),
    path("history/pod-removals/", history.Removals.as_view()),
    path("history/workloads/", history.Workloads.as_view()),
    path("history/workload/", history.Workload.as_view()),
    path("doctor/", DoctorView.as_view()),
    path("advice/", dashboard.AdviceView.as_view()),
    path("blockers/", dashboard.BlockersView.as_view()),
    path("blockers/causes/", dashboard.BlockerCausesView.as_view()),
    path("blockers/namespaces/", dashboard.BlockingNamespacesView.as_view()),
    path("cluster-statuses/", dashboard.ClusterStatusesView.as_view()),
    path("policy-previews/", dashboard.PolicyPreviewView.as_view()),
]
