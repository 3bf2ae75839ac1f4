"""Drift and expiry in simulated time, under Karpenter and under karpweb."""

from functools import partial

import pytest

from karpweb.core.policy import DAY, HOUR, Mode
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import stage
from karpweb.simulation.scenarios.demand import Scenario, Upgrade
from tests import builders as b
from tests.rotation.scenes import MANAGED, NIGHTS, expiring, full_nodes, old_nodes

AT_NIGHT = {"windows": NIGHTS, "min_savings_percent": 10}


def old_nodes_by_hour(snapshot, demand, hours, **policy):
    scenario = Scenario(
        name="", snapshot=snapshot, catalog=b.CATALOG, demand=demand, end=b.NOW + DAY
    )
    ours = variants.of_policy("ours", b.policy(**policy))
    cluster, _ = stage(scenario, ours if policy else variants.named("karpenter-when-empty"))
    counts = []
    for hour in hours:
        cluster.advance(b.NOW + hour * HOUR)
        counts.append(len(old_nodes(cluster.world.live.nodes)))
    return counts, cluster.world.meter


@pytest.mark.parametrize(
    ("policy", "left"),
    [
        ({}, [4, 0, 0]),
        (AT_NIGHT, [4, 0, 0]),
        (AT_NIGHT | MANAGED, [4, 4, 0]),
        (AT_NIGHT | MANAGED | {"mode": Mode.GATE}, [4, 4, 0]),
        (AT_NIGHT | MANAGED | {"drift_deadline_seconds": HOUR / 2}, [4, 0, 0]),
    ],
)
def test_an_upgrade_waits_for_the_window_only_under_managed_drift(policy, left):
    snapshot, upgrade = full_nodes(4, mark=lambda node: node), Upgrade(b.NOW + HOUR / 2, "default")
    counts, meter = old_nodes_by_hour(snapshot, [upgrade], (0.4, 1.9, 3), **policy)
    assert counts == left and meter.evictions.total() == 8


@pytest.mark.parametrize(
    ("policy", "left", "pods_wait"),
    [({}, [4, 0], True), (AT_NIGHT | {"rotate_before_seconds": DAY}, [0, 0], False)],
)
def test_expiry_takes_nodes_at_noon_unless_they_were_rotated(policy, left, pods_wait):
    snapshot = full_nodes(4, mark=partial(expiring, in_seconds=12 * HOUR))
    counts, meter = old_nodes_by_hour(snapshot, [], (11.9, 13), **policy)
    assert counts == left and (meter.pending_seconds(b.NOW + 13 * HOUR) > 60) == pods_wait
