from django.urls import path

from apps.insights import views

app_name = "insights"
urlpatterns = [
    path("churn/", views.churn, name="churn"),
    path("spot/", views.spot, name="spot"),
    path("cost/", views.cost, name="cost"),
    path("cost/export/", views.cost_export, name="cost-export"),
    path("workload/", views.workload, name="workload"),
    path("charts/<slug:name>/", views.chart, name="chart"),
]
