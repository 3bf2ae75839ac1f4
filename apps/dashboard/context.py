"""What the frame around every page shows."""

from functools import cached_property

from django.http import HttpRequest
from django.utils import timezone

from apps.accounts.access import access_of
from apps.clusters.models import DEFAULT_CLUSTER, Cluster
from apps.dashboard.navigation import Link, sections_for


class Shell:
    """Lazy, so that the login page and fragments ask the database nothing."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request

    @property
    def cluster_name(self) -> str:
        """A page about one object, such as a run, names its cluster in `request.shown_cluster`."""
        shown = getattr(self._request, "shown_cluster", "")
        return shown or self._request.GET.get("cluster") or DEFAULT_CLUSTER

    @cached_property
    def clusters(self) -> list[Cluster]:
        return list(access_of(self._request).visible(Cluster.objects.order_by("name"), "name"))

    @cached_property
    def cluster(self) -> Cluster | None:
        return next((each for each in self.clusters if each.name == self.cluster_name), None)

    @cached_property
    def sections(self) -> dict[str, list[Link]]:
        return sections_for(access_of(self._request), self.cluster_name, self._request.path)

    @property
    def section_path(self) -> str:
        """Where the cluster switch leads: a node or a run does not exist in another cluster."""
        links = (link for links in self.sections.values() for link in links)
        return next((link.path for link in links if link.is_current), "/")

    @property
    def home_url(self) -> str:
        return next((links[0].url for links in self.sections.values()), "/")

    @property
    def time_zone(self) -> str:
        return str(timezone.get_current_timezone())


def shell(request: HttpRequest) -> dict[str, Shell]:
    return {"shell": Shell(request)}
