from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.accounts.api import views

router = SimpleRouter()
router.register("tokens", views.TokenViewSet)
router.register("users", views.UserViewSet)
router.register("audit", views.AuditViewSet, basename="audit")

urlpatterns = [path("whoami/", views.CallerView.as_view(), name="whoami"), *router.urls]
