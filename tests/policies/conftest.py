import time
from io import StringIO

import pytest
from django.core.management import call_command

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster, store_snapshot
from tests import builders as b


@pytest.fixture
def run(tmp_path, monkeypatch):
    """With `text`, a file of it is the last argument."""
    monkeypatch.setattr("karpweb.database.prepare_database", lambda: None)

    def run(*arguments, text=None):
        path, output = tmp_path / "input.yaml", StringIO()
        path.write_text(text or "")
        call_command(*arguments, *([str(path)] if text else []), stdout=output, stderr=StringIO())
        return output.getvalue()

    return run


@pytest.fixture
def cluster(db):
    """Freshly observed, with the pools `default` and `gpu`."""
    registered = register_cluster("default", connection=Cluster.Connection.SIMULATED)
    store_snapshot(
        registered, b.cluster(b.node("a"), b.node("g", pool="gpu"), taken_at=time.time())
    )
    registered.refresh_from_db()
    return registered
