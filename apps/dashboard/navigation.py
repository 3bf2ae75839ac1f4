"""The sidebar, and addresses of pages, which stay on the cluster that the viewer chose."""

from typing import NamedTuple

from django.urls import reverse

from apps.clusters.models import DEFAULT_CLUSTER


class MenuEntry(NamedTuple):
    label: str
    view: str
    icon: str
    for_admins: bool = False
    has_range: bool = False

    @property
    def path(self) -> str:
        return reverse(self.view)

    def covers(self, path: str) -> bool:
        return path == self.path or (self.path != "/" and path.startswith(self.path))


ALL_CLUSTERS = (
    MenuEntry("All clusters", "dashboard:clusters", "cluster"),
    MenuEntry("Monthly report", "replays:report", "audit"),
)
SECTIONS = {
    "": ALL_CLUSTERS,
    "Cluster": (
        MenuEntry("Overview", "dashboard:overview", "overview"),
        MenuEntry("Nodes", "dashboard:nodes", "nodes"),
        MenuEntry("Runs", "dashboard:runs", "play"),
        MenuEntry("Policies", "dashboard:policies", "policies"),
        MenuEntry("Schedule", "dashboard:schedule", "schedule"),
    ),
    "History": (
        MenuEntry("Replica churn", "insights:churn", "churn", has_range=True),
        MenuEntry("Spot ratio", "insights:spot", "spot", has_range=True),
        MenuEntry("Cost", "insights:cost", "cost", has_range=True),
        MenuEntry("Workload", "insights:workload", "search", has_range=True),
    ),
    "Planning": (
        MenuEntry("Replays", "replays:list", "replay"),
        MenuEntry("Spot strategies", "capacity:strategies", "layers"),
        MenuEntry("Prices", "capacity:prices", "tag"),
    ),
    "System": (
        MenuEntry("Doctor", "doctor:report", "doctor"),
        MenuEntry("Tokens", "accounts:tokens", "key", for_admins=True),
        MenuEntry("Users", "accounts:users", "user", for_admins=True),
        MenuEntry("Audit log", "accounts:audit", "audit"),
    ),
}


def page_url(view: str, cluster: str, /, *args: object, **query: object) -> str:
    pairs = {"cluster": cluster, **query}
    if pairs["cluster"] == DEFAULT_CLUSTER:
        del pairs["cluster"]
    given = {key: value for key, value in pairs.items() if value not in (None, "")}
    return reverse(view, args=args, query=given)
