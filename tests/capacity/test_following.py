"""What the observer and the reconciler keep up to date."""

import time
from datetime import timedelta

import pytest
from django.db.models import F
from msgspec.structs import replace

from apps.capacity import prices
from apps.capacity.controllers import CatalogController
from apps.capacity.models import ShareRepair
from apps.capacity.overview import troubled_pools
from apps.capacity.repairs import repair_shares, report_shares
from apps.clusters.services import load_catalog, register_cluster, store_catalog, store_snapshot
from apps.policies.services import save_policy
from apps.runs.models import Run, Step, StepNode
from apps.runs.signals import launch_failed
from karpweb.core.model.gateway import Observation
from karpweb.core.model.plan import Launch
from karpweb.core.scheduling.shares import FALLBACK
from tests import builders
from tests.builders import ZONES, claim_for, node
from tests.capacity.scenes import MIXED_CATALOG, pool, reserved_node, shared_deployment, spot_node

RESERVED_CSV = (
    "instance_type,vcpu,memory_mib,zone,capacity_type,usd_per_hour,reservation_id,available\n"
    "m5.large,2,8192,us-east-1a,reserved,0.096,cr-1,2\n"
)


@pytest.fixture
def cluster(db):
    cluster = register_cluster("default", connection="in-cluster")
    store_catalog(cluster, MIXED_CATALOG)
    return cluster


@pytest.fixture
def observe(cluster):
    controller, seen = CatalogController(cluster), []

    def observe(*objects):
        snapshot = builders.cluster(pool("spot", "on-demand"), *objects, taken_at=time.time())
        store_snapshot(cluster, snapshot)
        changes = snapshot.changes_since(seen[-1]) if seen else []
        controller.reconcile(Observation(snapshot, changes, not seen))
        seen.append(snapshot)

    return observe


def test_free_slots_follow_reserved_nodes_even_across_a_restart(cluster, observe, tmp_path):
    (path := tmp_path / "prices.csv").write_text(RESERVED_CSV)
    prices.load_catalog_file(cluster, path)

    def free(nodes):
        observe([reserved_node(f"r{n}") for n in range(nodes)])
        return load_catalog(cluster).reservations["cr-1"].available

    assert [free(1), free(2), free(3)] == [2, 1, 0]
    prices.load_catalog_file(cluster, path)
    assert [free(3), free(0)] == [0, 3]


def test_only_a_spot_node_gone_for_no_reason_counts_as_interrupted(cluster, observe):
    nodes = [spot_node(name) for name in ("lost", "drifted", "expired", "ours")] + [node("paid")]
    claims = [claim_for(each) for each in nodes]
    run = Run.objects.create(cluster=cluster, nodepool="default")
    step = Step.objects.create(run=run, number=1, spec={})
    StepNode.objects.create(step=step, action="remove", state="condemned", claim="claim-ours")
    observe(nodes, claims)
    claims[1] = replace(claims[1], disruption_reason="Drifted")
    claims[2] = replace(claims[2], expire_after_seconds=60)
    observe(nodes, [replace(claim, deleted_at=time.time()) for claim in claims])
    observe()
    [troubled] = troubled_pools(cluster)
    assert (troubled.instance_type, troubled.interruptions) == ("m5.xlarge", 1)
    assert troubled.backed_off_until - troubled.last_at == timedelta(minutes=15)
    adopted = tuple(replace(each, source="catalog") for each in MIXED_CATALOG.offerings)
    assert load_catalog(cluster).offerings == adopted


def test_a_failed_launch_of_any_capacity_type_backs_its_pool_off(cluster):
    run = Run.objects.create(cluster=cluster, nodepool="default")
    place = {"instance_type": "m5.large", "zone": ZONES[0], "usd_per_hour": 0.03}
    for capacity_type in ("spot", "on-demand"):
        launch = Launch(name="new-1", nodepool="default", capacity_type=capacity_type, **place)
        launch_failed.send(Run, run=run, launch=launch)
    troubled = [pool for pool in troubled_pools(cluster) if pool.backed_off_until]
    failures = {(it.capacity_type, it.nodepool): it.failed_launches for it in troubled}
    assert failures == {("spot", ""): 1, ("on-demand", "default"): 1}


def fallen_back(count, *, pending=0, **fields):
    hosts = ["a"] * (1 + count) + ["spot-a"] * (9 - count - pending) + [""] * pending
    steered = ["on-demand"] + [FALLBACK] * count + ["spot"] * (9 - count)
    pods = shared_deployment("web", hosts, steered=steered, **fields)
    return [node("a", "m5.4xlarge"), spot_node("spot-a", "m5.4xlarge"), *pods]


def tick(cluster):
    """Returns whether a repair started, and lets it end."""
    repair_shares(cluster)
    repair_shares(cluster)
    started = cluster.runs.filter(status="pending").update(status="succeeded")
    assert started <= 1
    return bool(started)


def test_the_reconciler_goes_on_while_it_makes_progress(cluster, observe):
    save_policy(cluster, "default", {"mode": "drive"}, actor="test")
    for drift in (5, 3, 1):
        observe(fallen_back(drift))
        assert tick(cluster)
    observe(fallen_back(0))
    assert not tick(cluster) and not ShareRepair.objects.exists()


def test_the_reconciler_rests_ever_longer_when_pods_keep_falling_back(cluster, observe):
    save_policy(cluster, "default", {"mode": "drive"}, actor="test")
    started_at = []
    for minute in range(0, 160, 10):
        observe(fallen_back(1))
        if tick(cluster):
            started_at.append(minute)
            observe(fallen_back(0, pending=1))
            assert not tick(cluster)
        ShareRepair.objects.update(attempted_at=F("attempted_at") - timedelta(minutes=10))
    assert started_at == [0, 10, 30, 70, 150]


@pytest.mark.parametrize(
    ("mode", "fields", "state"),
    [("drive", {"ranked": False}, "no-webhook"), ("observe", {}, "not-driven")],
)
def test_the_reconciler_says_why_it_does_nothing(cluster, observe, mode, fields, state):
    save_policy(cluster, "default", {"mode": mode}, actor="test")
    observe(fallen_back(3, **fields))
    assert not tick(cluster)
    assert [report.repair for report in report_shares(cluster)] == [state]
