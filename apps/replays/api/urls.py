from rest_framework.routers import SimpleRouter

from apps.replays.api.views import ReplayViewSet

router = SimpleRouter()
router.register("replays", ReplayViewSet, basename="replay")

urlpatterns = router.urls
