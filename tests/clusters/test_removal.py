"""Removing a cluster from PostgreSQL while other processes still write about it."""

import pytest

from tests.harness.stack import Installation

# Has another connection write after the rows that refer to TABLE are deleted, and before its own.
_REMOVE_DURING_WRITES = """
import sys, threading
import django
django.setup()
from django.db import connection
from apps.accounts.models import AuditEntry
from apps.clusters.models import Cluster, StoredChange
from apps.clusters.services import remove_cluster
from apps.runs.models import Run, RunEvent

table, most = sys.argv[1], int(sys.argv[2])
cluster = Cluster.objects.create(name="busy")
run, writers = Run.objects.create(cluster=cluster, nodepool="web"), []
write = {
    "clusters_cluster": lambda: StoredChange.objects.create(cluster_id=run.cluster_id, number=1),
    "runs_run": lambda: RunEvent.objects.create(run_id=run.pk),
}[table]

def write_first(execute, sql, *rest):
    if sql.startswith(f'DELETE FROM "{table}"') and len(writers) < most:
        writers.append(threading.Thread(target=write))
        writers[-1].start()
        writers[-1].join(2)
    return execute(sql, *rest)

with connection.execute_wrapper(write_first):
    remove_cluster(cluster, "test", force=True)
for writer in writers:
    writer.join()
left = sum(model.objects.count() for model in (Cluster, StoredChange, Run, RunEvent))
print(len(writers), left, AuditEntry.objects.filter(action="cluster.delete").count())
"""


@pytest.mark.parametrize(
    ("table", "most_writes"),
    [("clusters_cluster", 100), ("runs_run", 1)],
    ids=["an observer that keeps writing", "a run's last event"],
)
def test_a_cluster_is_removed_whole_despite(table, most_writes, tmp_path, postgres_url, redis_url):
    karpweb = Installation(tmp_path, postgres_url, redis_url, "k" * 64)
    karpweb.command("migrate")

    done = karpweb.python("-c", _REMOVE_DURING_WRITES, table, most_writes)

    writes, rows_left, audit_entries = map(int, done.stdout.split())
    assert (writes, rows_left, audit_entries) == (1, 0, 1)
