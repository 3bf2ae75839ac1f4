import time

import pytest

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster, store_snapshot
from tests import builders as b


@pytest.fixture
def cluster(db):
    """Freshly observed, with the pools `default` and `gpu`."""
    registered = register_cluster("default", connection=Cluster.Connection.SIMULATED)
    store_snapshot(
        registered, b.cluster(b.node("a"), b.node("g", pool="gpu"), taken_at=time.time())
    )
    registered.refresh_from_db()
    return registered
