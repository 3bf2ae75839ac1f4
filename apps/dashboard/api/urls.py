from django.urls import path

from apps.dashboard.api import views

urlpatterns = [
    path("advice/", views.AdviceView.as_view(), name="advice"),
    path("blockers/causes/", views.BlockerCausesView.as_view(), name="blockers-causes"),
    path("blockers/", views.BlockersView.as_view(), name="blockers"),
    path(
        "blockers/namespaces/", views.BlockingNamespacesView.as_view(), name="blockers-namespaces"
    ),
    path("cluster-statuses/", views.ClusterStatusesView.as_view(), name="cluster-statuses"),
    path("policy-previews/", views.PolicyPreviewView.as_view(), name="policy-previews"),
]
