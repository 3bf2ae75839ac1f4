"""What the frame around every page shows."""

from django.http import HttpRequest
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme

from apps.accounts.access import Role, access_of
from apps.clusters.models import DEFAULT_CLUSTER, Cluster
from apps.clusters.services import load_catalog, load_machines
from apps.dashboard.navigation import ALL_CLUSTERS, SECTIONS, MenuEntry
from karpweb.core.model.caching import cached_property
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.notes import list_price_note


class Shell:
    """Lazy, so that the login page and fragments ask the database nothing."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request

    @property
    def cluster_name(self) -> str:
        """A page about one object, such as a run, names its cluster in `request.shown_cluster`."""
        chosen = getattr(self._request, "shown_cluster", "") or self._request.GET.get("cluster", "")
        names = [each.name for each in self.clusters]
        usable = (name for name in (chosen, DEFAULT_CLUSTER, *names) if name in names)
        return next(usable, DEFAULT_CLUSTER)

    @property
    def shows_all_clusters(self) -> bool:
        return self.current in ALL_CLUSTERS

    @cached_property
    def clusters(self) -> list[Cluster]:
        return list(access_of(self._request).visible(Cluster.objects.order_by("name"), "name"))

    @cached_property
    def cluster(self) -> Cluster | None:
        if self.shows_all_clusters:
            return None
        return next((each for each in self.clusters if each.name == self.cluster_name), None)

    @cached_property
    def pools_by_cluster(self) -> dict[str, set[str]]:
        return {it.name: set((load_machines(it) or Snapshot()).nodepools) for it in self.clusters}

    @cached_property
    def list_price_note(self) -> str:
        """The region and date of the list prices, if the costs on the pages come from those."""
        if self.cluster is None or not (catalog := load_catalog(self.cluster)).list_prices:
            return ""
        return list_price_note(catalog, load_machines(self.cluster) or Snapshot())

    @cached_property
    def sections(self) -> dict[str, list[MenuEntry]]:
        is_admin = access_of(self._request).allows(Role.ADMIN)
        return {
            title: [entry for entry in entries if is_admin or not entry.for_admins]
            for title, entries in SECTIONS.items()
        }

    @cached_property
    def current(self) -> MenuEntry | None:
        """Also where the cluster switch leads: a node or a run is not in another cluster."""
        entries = (entry for entries in self.sections.values() for entry in entries)
        above = [entry for entry in entries if entry.covers(self._request.path)]
        return max(above, key=lambda entry: len(entry.path), default=None)

    @property
    def posted_from(self) -> str:
        """The address of our page whose form made this request, if one did."""
        request, page = self._request, self._request.headers.get("Referer", "")
        is_form = request.method == "POST" and "HX-Request" not in request.headers
        is_ours = "://" in page and url_has_allowed_host_and_scheme(page, request.get_host())
        return page if is_form and is_ours else ""

    @property
    def time_zone(self) -> str:
        return str(timezone.get_current_timezone())


def shell(request: HttpRequest) -> dict[str, Shell]:
    return {"shell": Shell(request)}
