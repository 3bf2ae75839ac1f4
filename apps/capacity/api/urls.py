from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.capacity.api import views

router = SimpleRouter()
router.register("price-sources", views.PriceSourceViewSet, basename="price-source")
router.register("discounts", views.DiscountViewSet, basename="discount")

urlpatterns = [
    *router.urls,
    path("prices/", views.PricesView.as_view(), name="prices"),
    path("offerings/", views.OfferingsView.as_view(), name="offerings"),
    path("reservations/", views.ReservationsView.as_view(), name="reservations"),
    path("spot-comparison/", views.SpotComparisonView.as_view(), name="spot-comparison"),
    path("spot-shares/", views.SpotSharesView.as_view(), name="spot-shares"),
    path("spot-setbacks/", views.UnavailableOfferingsView.as_view(), name="spot-setbacks"),
    path("spot-advice/", views.NarrowChoicesView.as_view(), name="spot-advice"),
]
