from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.capacity.api import prices, spot

router = SimpleRouter()
router.register("price-sources", prices.PriceSourceViewSet, basename="price-source")
router.register("discounts", prices.DiscountViewSet, basename="discount")

urlpatterns = [
    *router.urls,
    path("prices/", prices.PricesView.as_view(), name="prices"),
    path("offerings/", prices.OfferingsView.as_view(), name="offerings"),
    path("reservations/", prices.ReservationsView.as_view(), name="reservations"),
    path("spot-comparison/", spot.SpotComparisonView.as_view(), name="spot-comparison"),
    path("spot-shares/", spot.SpotSharesView.as_view(), name="spot-shares"),
    path("spot-setbacks/", spot.UnavailableOfferingsView.as_view(), name="spot-setbacks"),
    path("spot-advice/", spot.NarrowChoicesView.as_view(), name="spot-advice"),
]
