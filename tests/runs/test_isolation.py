"""A cluster that does not answer holds up no run on another cluster."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

from karpweb.core.disruption.methods.consolidation import Consolidation
from tests import builders as build


def test_one_run_reads_its_cluster_while_another_waits_for_its_own():
    has_asked, may_answer, snapshot = Event(), Event(), build.cluster()

    def read_silent_cluster():
        has_asked.set()
        may_answer.wait()
        return snapshot

    def snapshot_from(read):
        return Consolidation(None, SimpleNamespace(read_cluster=read)).snapshot

    with ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(snapshot_from, read_silent_cluster)
        try:
            assert has_asked.wait(60)
            assert threads.submit(snapshot_from, lambda: snapshot).result(20) is snapshot
            assert not waiting.done()
        finally:
            may_answer.set()
