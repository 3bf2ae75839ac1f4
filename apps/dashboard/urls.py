from django.urls import path

from apps.dashboard.views import clusters, nodes, overview, policies, runs, schedule

app_name = "dashboard"
urlpatterns = [
    path("", overview.overview, name="overview"),
    path("clusters/", clusters.clusters, name="clusters"),
    path("clusters/add/", clusters.add, name="add-cluster"),
    path("clusters/<slug:name>/remove/", clusters.remove, name="remove-cluster"),
    path("pauses/", overview.pause, name="pause"),
    path("pauses/<int:pause_id>/end/", overview.resume, name="resume"),
    path("nodepools/<str:nodepool>/reset-breaker/", overview.reset_breaker, name="reset-breaker"),
    path("nodes/", nodes.nodes, name="nodes"),
    path("nodes/blockers/", nodes.blockers, name="blockers"),
    path("nodes/named/<str:name>/", nodes.node, name="node"),
    path("runs/", runs.runs, name="runs"),
    path("runs/start/", runs.start, name="start"),
    path("runs/<uuid:run_id>/", runs.run, name="run"),
    path("runs/<uuid:run_id>/approve/", runs.approve, name="approve"),
    path("runs/<uuid:run_id>/carry-out/", runs.carry_out, name="carry-out"),
    path("runs/<uuid:run_id>/cancel/", runs.cancel, name="cancel"),
    path("policies/", policies.policies, name="policies"),
    path("policies/<str:nodepool>/", policies.policy, name="policy"),
    path("schedule/", schedule.schedule, name="schedule"),
]
