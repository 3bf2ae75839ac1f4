"""The observer's controllers, in the order in which they see each observation."""

from apps.capacity.controllers import CatalogController
from apps.clusters.observer import SnapshotController
from apps.insights.controllers import HistoryController
from apps.operations.ownership import OwnershipController
from apps.policies.controllers import TimerController
from apps.policies.resources import PolicyResourceController
from apps.replays.controllers import DemandRecorder
from apps.runs.controllers import DatabaseMarkController

CONTROLLERS = (
    # First, since it tells the others whether they may write to the cluster.
    OwnershipController,
    # Early, so that a fault or delay in the others cannot hold up a pause.
    DatabaseMarkController,
    PolicyResourceController,
    # Before the snapshot is stored, so that no reader pairs it with older timers.
    TimerController,
    SnapshotController,
    # Before the controllers that price what they see.
    CatalogController,
    # Nothing waits for the rest.
    DemandRecorder,
    HistoryController,
)
