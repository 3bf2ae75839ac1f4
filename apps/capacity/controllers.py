from apps.capacity.catalogs import rebuild_catalog
from apps.capacity.unavailable_offerings import note_interruptions
from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Machine
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.discounts import commitment_uses
from karpweb.core.pricing.reservations import slots_in_use
from karpweb.core.scheduling.overlays import overlay_inputs

RECHECK_SECONDS = 5.0


class CatalogController(Controller):
    """Keeps free slots, commitments, overlays and interruptions right between price refreshes."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._catalog: Catalog | None = None
        self._use: object = None
        self._checked_at = 0.0

    def reconcile(self, observation: Observation) -> None:
        note_interruptions(self.cluster, observation)
        snapshot = observation.snapshot
        has_news = any(isinstance(new or old, Machine) for old, new in observation.changes)
        is_due = snapshot.taken_at - self._checked_at >= RECHECK_SECONDS
        if not (has_news or is_due or observation.gap):
            return
        self._checked_at, catalog = snapshot.taken_at, load_catalog(self.cluster)
        use = (
            slots_in_use(catalog, snapshot),
            [line.is_overdrawn for line in commitment_uses(catalog, snapshot)]
            if catalog.discounts
            else [],
            # The first node tells us the region.
            bool(snapshot.nodes),
            overlay_inputs(snapshot),
        )
        # Another process may have built the catalog from an older snapshot than ours.
        is_suspect = catalog is not self._catalog and (
            catalog.reservations or catalog.discounts or catalog.overlaid or snapshot.node_overlays
        )
        has_changed = use != self._use or is_suspect
        if has_changed and (catalog.reservations or self.cluster.price_sources.exists()):
            rebuild_catalog(self.cluster, snapshot)
        self._catalog, self._use = load_catalog(self.cluster), use
