"""A worker with its database, and a replay, make the same writes to the same scene."""

import pytest

from karpweb.core.disruption.view import ClusterView
from karpweb.core.policy import SingleReplica
from karpweb.simulation.replay.view import ReplayView
from tests import builders as build
from tests.disruption.replaying import writes_in_replay
from tests.runs.bench import ONE_TYPE, QUICK, oversized_node, thin_nodes


def surge_under_a_pdb():
    counts = {"expected_pods": 1, "current_healthy": 1, "desired_healthy": 1}
    pdb = build.pdb("solo", 0, min_available="1", **counts)
    return oversized_node(build.deployment("solo", ["big"]), pdb)


def empty_and_full_nodes():
    web = build.deployment("web", ["full"] * 2, pod_spec=build.spec(1900))
    return build.cluster([build.node(name) for name in ("empty-1", "empty-2", "full")], web)


@pytest.mark.parametrize(
    ("scene", "catalog", "expected"),
    [
        (thin_nodes, ONE_TYPE, "evict"),
        (oversized_node, build.CATALOG, "create_claim"),
        (surge_under_a_pdb, build.CATALOG, "scale"),
        (empty_and_full_nodes, ONE_TYPE, "delete_claim"),
    ],
)
def test_the_same_scene_gives_the_same_writes(bench_of, monkeypatch, scene, catalog, expected):
    if scene is thin_nodes:
        # Replay's quick search may choose other nodes among equals, or take them in another order.
        monkeypatch.setattr(ReplayView, "plan", ClusterView.plan)
    fields = {"single_replica": SingleReplica.SURGE, "interval_seconds": None}
    bench, snapshot = bench_of(scene(), catalog, **fields), scene()
    assert bench.run().status == "succeeded"
    replayed = writes_in_replay(snapshot, catalog, build.policy(**fields), timings=QUICK)
    known = {*snapshot.nodes, *snapshot.claims, *(each.name for each in snapshot.pods.values())}

    def comparable(writes):
        """A launch is named after its run, whose id is random."""
        return [(verb, name if name in known | {"solo"} else "new") for verb, name in writes]

    assert comparable(replayed) == comparable(bench.writes)
    assert expected in dict(replayed)
