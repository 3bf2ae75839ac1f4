from django.urls import path

from apps.insights.api import views

urlpatterns = [
    path("history/churn/", views.Churn.as_view()),
    path("history/spot/", views.Spot.as_view()),
    path("history/cost/", views.Cost.as_view()),
    path("history/cost/export/", views.CostExport.as_view()),
    path("history/savings/", views.Savings.as_view()),
    path("history/nodes/", views.Nodes.as_view()),
    path("history/pod-removals/", views.Removals.as_view()),
    path("history/workloads/", views.Workloads.as_view()),
    path("history/workload/", views.Workload.as_view()),
]
