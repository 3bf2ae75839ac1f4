"""Whatever was stored as changes, every reader gets the snapshot that the observer had."""

from random import Random

import pytest
from msgspec import Raw

from apps.clusters import services, snapshot_log
from apps.clusters.models import StoredChange, StoredPodLists, StoredSnapshot, StoredSummary
from apps.clusters.snapshot_log import Encoder, Part
from apps.clusters.summary import SnapshotSummary, Summarizer
from karpweb.core.model.snapshot import Change, Snapshot
from tests import builders as make

NODES = [f"node-{number}" for number in range(60)]


@pytest.fixture
def cluster(db):
    return services.register_cluster("default", connection="kubeconfig", kubeconfig="unused")


def new_process():
    return (
        Part(StoredSnapshot, "snapshot", Snapshot),
        Part(StoredSummary, "summary", SnapshotSummary),
        Part(StoredPodLists, "pod_lists", dict[str, Raw]),
    )


def assert_reads(process, cluster, snapshot):
    assert [it.latest(cluster) for it in process] == [snapshot, *Summarizer().summarize(snapshot)]


def first_snapshot():
    apps = [make.deployment(f"app-{number}", NODES) for number in range(10)]
    return make.cluster([make.node(name) for name in NODES], *apps)


def changed(snapshot, chance):
    pod, node = chance.choice(list(snapshot.pods.values())), make.node(chance.choice(NODES))
    known = snapshot.nodes.get(node.name)
    change = chance.choice(
        [
            Change(pod, None),
            Change(pod, make.replace(pod, ready=not pod.ready)),
            Change(None, make.pod(f"new-{chance.random()}", node.name)),
            Change(known, None if known else node),
        ]
    )
    unreadable = frozenset(chance.sample(["CronJob"], chance.randint(0, 1)))
    return make.replace(snapshot.changed([change], snapshot.taken_at + 1), unreadable=unreadable)


@pytest.mark.parametrize("seed", range(3))
def test_readers_follow_however_seldom_they_look(cluster, seed):
    chance, snapshot, bases = Random(seed), first_snapshot(), set()
    processes = {1.0: new_process(), 0.1: new_process()}
    for _ in range(80):
        snapshot = changed(snapshot, chance)
        services.store_snapshot(cluster, snapshot)
        bases.add(StoredSnapshot.objects.get().version)
        for how_often, process in processes.items():
            if chance.random() < how_often:
                assert_reads(process, cluster, snapshot)
    assert_reads(new_process(), cluster, snapshot)
    assert 1 < len(bases) < 10


@pytest.mark.parametrize("mishap", ["lost", "another observer", "too many"])
def test_it_is_stored_whole_again_when_the_changes_will_not_do(cluster, monkeypatch, mishap):
    chance, snapshot, process = Random(1), first_snapshot(), new_process()
    for _ in range(3):
        services.store_snapshot(cluster, snapshot := changed(snapshot, chance))
    assert_reads(process, cluster, snapshot)
    if mishap == "lost":
        StoredChange.objects.get(number=2).delete()
    elif mishap == "too many":
        monkeypatch.setattr(snapshot_log, "MAX_CHANGES", 2)
    else:
        Encoder().encode(cluster, first_snapshot()).save(cluster)
    services.store_snapshot(cluster, snapshot := changed(snapshot, chance))
    assert not StoredChange.objects.exists()
    assert_reads(process, cluster, snapshot)
