from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.policies.api.pauses import PauseViewSet
from apps.policies.api.policies import ApplyView, PolicySchemaView, PolicyViewSet

router = SimpleRouter()
router.register("pauses", PauseViewSet, basename="pause")
router.register("policies", PolicyViewSet, basename="policy")

urlpatterns = [
    *router.urls,
    path("apply/", ApplyView.as_view(), name="apply"),
    path("policy-schema/", PolicySchemaView.as_view(), name="policy-schema"),
]
