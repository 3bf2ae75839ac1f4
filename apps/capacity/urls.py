from django.urls import path

from apps.capacity import views

app_name = "capacity"
urlpatterns = [
    path("strategies/", views.strategies, name="strategies"),
    path("prices/", views.price_overview, name="prices"),
    path("prices/files/", views.upload, name="upload"),
    path("prices/sources/", views.add_source, name="add-source"),
    path("prices/sources/<int:pk>/refresh/", views.refresh, name="refresh"),
    path("prices/sources/<int:pk>/remove/", views.remove_source, name="remove-source"),
    path("prices/discounts/", views.set_discount, name="set-discount"),
    path("prices/discounts/<int:pk>/remove/", views.remove_discount, name="remove-discount"),
]
