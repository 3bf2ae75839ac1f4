from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Owner
from karpweb.core.model.snapshot import Change, Snapshot
from tests import builders as b

NODES, APPS = ["", "a", "b", "c"], ["web", "db", "api"]


def indexes(snapshot):
    workloads = [f"shop/{kind}/{app}" for app in APPS for kind in ("Deployment", "Rollout")]
    workloads += [f"shop/ReplicaSet/{app}-rs" for app in APPS]
    groups = [*map(snapshot.pods_on, NODES), *map(snapshot.pods_of, workloads)]
    groups += [*map(snapshot.movable_on, NODES), snapshot.pods_with_spot_share()]
    return [sorted(pods, key=lambda pod: pod.name) for pods in groups]


def some_change(rng, snapshot):
    pod, app = rng.choice(list(snapshot.pods.values())), rng.choice(APPS)
    _, replica_set = b.deployment(app, [])
    return rng.choice(
        [
            Change(pod, None),
            Change(None, b.pod(f"new-{rng.randrange(30)}", rng.choice(NODES), app=app)),
            Change(pod, replace(pod, node_name=rng.choice(NODES))),
            Change(pod, replace(pod, phase=rng.choice(["Running", "Succeeded"]))),
            Change(pod, replace(pod, ready=not pod.ready)),
            Change(pod, replace(pod, deleted_at=rng.choice([None, 1.0]))),
            Change(pod, replace(pod, annotations=rng.choice([{}, {keys.SPOT_PERCENTAGE: "50"}]))),
            Change(replica_set, rng.choice([None, replica_set])),
            Change(None, replace(replica_set, owner=Owner("Rollout", app))),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_changed_snapshot_finds_the_pods_that_a_fresh_one_does(seed):
    rng = Random(seed)
    snapshot = b.cluster(*(b.deployment(app, rng.choices(NODES, k=20)) for app in APPS))
    for _ in range(60):
        earlier, known = snapshot, indexes(snapshot)
        snapshot = earlier.changed([some_change(rng, earlier) for _ in range(rng.randint(0, 4))])
        fresh = Snapshot(pods=snapshot.pods, workloads=snapshot.workloads)
        assert indexes(snapshot) == indexes(fresh)
        assert indexes(earlier) == known
