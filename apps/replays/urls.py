from django.urls import path

from apps.replays import views
from apps.replays.monthly import views as monthly

app_name = "replays"
urlpatterns = [
    path("report/", monthly.page, name="report"),
    path("report/export/", monthly.export, name="report-export"),
    path("replays/", views.replay_list, name="list"),
    path("replays/<int:pk>/", views.replay_detail, name="detail"),
    path("replays/<int:pk>/charts/<slug:name>/", views.replay_chart, name="chart"),
    path("replays/<int:pk>/cancel/", views.cancel, name="cancel"),
    path("replays/<int:pk>/apply/", views.apply, name="apply"),
]
