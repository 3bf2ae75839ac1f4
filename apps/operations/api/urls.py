from rest_framework.routers import SimpleRouter

from apps.operations.api.clusters import ClusterViewSet

router = SimpleRouter()
router.register("clusters", ClusterViewSet, basename="cluster")
urlpatterns = router.urls
