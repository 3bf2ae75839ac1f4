"""A worker with its database, and a replay, make the same writes to the same scene."""

import pytest

from karpweb.core.model import keys
from karpweb.core.policy import SingleReplica
from tests import builders as build
from tests.disruption.replaying import writes_in_replay
from tests.runs.bench import ONE_TYPE, QUICK, oversized_node


def several_steps():
    """No two nodes are alike, since replay's quick search may break a tie differently."""
    thin = [build.node(size, f"m5.{size}") for size in ("large", "xlarge", "2xlarge")]
    home = build.node("home", "m5.4xlarge", annotations={keys.KEEP: "true"})
    web = build.deployment("web", [node.name for node in thin])
    return build.cluster(thin, home, web, build.pdb("web"))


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
        (several_steps, build.CATALOG, "evict"),
        (oversized_node, build.CATALOG, "create_claim"),
        (surge_under_a_pdb, build.CATALOG, "scale"),
        (empty_and_full_nodes, ONE_TYPE, "delete_claim"),
    ],
)
def test_the_same_scene_gives_the_same_writes(bench_of, scene, catalog, expected):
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
