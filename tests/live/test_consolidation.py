"""The main job, on a real API server, scheduler, PostgreSQL, Redis and worker."""

import time
from datetime import UTC, datetime, timedelta

from tests.harness.fields import labels_of
from tests.harness.manifests import NODEPOOL, one_of
from tests.harness.offerings import INSTANCE_TYPE
from tests.harness.waiting import stays_true, wait_until
from tests.live.faults import keep_new_pods_unready


def six_thin_nodes(kube):
    """The limit leaves no room for a launch, so the nodes can only be merged."""
    kube.add_pool(limits={"cpu": "8"})
    nodes = kube.add_nodes(6, "m5.xlarge")
    kube.add_deployment("web", on=nodes, cpu="1", pdb={"maxUnavailable": 1})
    kube.witness.reset()
    return nodes


def test_a_window_opens_and_six_thin_nodes_become_two(kube, stack, wait_until):
    six_thin_nodes(kube)
    stack.start()
    opens_at = (datetime.now(UTC) + timedelta(seconds=75)).replace(second=0, microsecond=0)
    window = {"action": "allow", "schedule": f"{opens_at.minute} {opens_at.hour} * * *"}
    stack.apply_policy(mode="drive", windows=[window | {"duration": "1h"}])

    (run,) = wait_until(lambda: stack.get("runs/")["results"], timeout=150, what="a scheduled run")
    run = stack.wait_for_run(run["id"])

    assert (run["status"], run["cause"]) == ("succeeded", "schedule")
    # The installation's Lease is taken as soon as a pool is in drive mode.
    writes = (write for write in kube.writes() if write.resource != "leases")
    assert min(write.at for write in writes) >= opens_at.timestamp()
    assert len(kube.nodes()) == 2 and len(kube.pods("web", ready=True)) == 6
    assert len(kube.evictions()) == stack.get("evictions/")["count"] == 4
    assert run["realised_savings_per_hour"] == run["planned_savings_per_hour"]
    assert not kube.witness.pdb_breaches and not kube.witness.deleted_with_pods
    assert not kube.leftovers() and not kube.writes(resource="nodepools")


def test_a_pause_stops_a_run_in_mid_drain_and_holds_every_node(kube, stack, wait_until):
    nodes = six_thin_nodes(kube)
    keep_new_pods_unready(kube)
    stack.start().apply_policy(mode="drive", interval=None)
    run_id = stack.trigger()
    wait_until(kube.evictions, what="the first eviction")
    assert kube.tainted_nodes()

    pause = stack.pause()

    assert not kube.tainted_nodes() and kube.held_nodes() == set(nodes)
    kube.kubelet.keeps_unready = lambda pod: False
    run = stack.wait_for_run(run_id)
    assert (run["status"], run["code"]) == ("cancelled", "paused")
    refused = stack.request("POST", "runs/", {"nodepool": "default", "ignore_windows": True})
    assert (refused.status_code, refused.json()["code"]) == (409, "paused")
    assert len(kube.evictions()) == 1 and set(kube.nodes()) == set(nodes)

    stack.delete(f"pauses/{pause['id']}/")
    wait_until(lambda: not kube.leftovers() and not kube.held_nodes(), what="the holds to go")
    assert not kube.writes(resource="nodepools")


def test_a_replacement_must_initialize_before_any_eviction(kube, stack, wait_until):
    kube.add_pool(consolidate_after="1h")
    big = kube.add_node("big", "m5.4xlarge")
    kube.add_deployment("web", on=[big] * 3, cpu="500m", pdb={"maxUnavailable": 1})
    kube.karpenter.never_initializes = True
    policy = {"mode": "drive", "interval": None, "delayAfterFailure": "0s"}
    stack.start().apply_policy(**policy, launchTimeout="10s")

    failed = stack.wait_for_run(stack.trigger())

    assert (failed["status"], failed["code"]) == ("failed", "launch-timeout")
    wait_until(lambda: len(kube.claims()) == 1, what="the unused replacement to go")
    assert not kube.evictions() and not kube.tainted_nodes() and list(kube.nodes()) == [big]

    kube.karpenter.never_initializes = False
    stack.apply_policy(**policy)
    cost_before = kube.cost_per_hour()
    done = stack.wait_for_run(stack.trigger())

    assert done["status"] == "succeeded" and big not in kube.nodes()
    assert done["realised_savings_per_hour"] == round(cost_before - kube.cost_per_hour(), 6)
    assert kube.witness.fewest_ready == {"web": 2} and not kube.witness.pdb_breaches
    assert not kube.writes(resource="nodepools")


def test_a_lone_replica_moves_without_an_outage(kube, stack):
    kube.add_pool(limits={"cpu": "8"})
    leaving, staying = kube.add_nodes(2)
    kube.annotate("nodes", staying, {"karpweb.io/keep": "true"})
    kube.add_deployment("solo", on=[leaving], pdb={"minAvailable": 1})
    kube.witness.reset()
    stack.start().apply_policy(mode="drive", interval=None, singleReplica="surge")

    run = stack.wait_for_run(stack.trigger())

    assert run["status"] == "succeeded" and list(kube.nodes()) == [staying]
    assert kube.witness.fewest_ready == {"solo": 1}
    deployment = kube.api.get("deployments", "solo", "default")
    assert deployment["spec"]["replicas"] == 1 and not kube.leftovers()


def test_the_stop_and_release_work_with_web_database_and_broker_down(kube, stack, wait_until):
    six_thin_nodes(kube)
    kube.api.patch("nodepools", "default", {"spec": {"disruption": {"consolidateAfter": "1h"}}})
    keep_new_pods_unready(kube)
    stack.start().apply_policy(mode="drive", interval=None)
    run_id = stack.trigger()
    wait_until(lambda: kube.evictions() and len(kube.held_nodes()) == 6, what="an eviction")

    stack["web"].kill()
    stack.redis.stop()
    stack.postgres.stop()
    try:
        kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": "true"})
        stopped_at = time.time()
        kube.kubelet.keeps_unready = lambda pod: False
        # It needs no database to hold the nodes for the stop, and so would undo the release.
        stack["observer"].stop()
        stack.command("release", "--kubeconfig", kube.kubeconfig_of("karpweb-release"))
        assert not kube.leftovers() and not kube.held_nodes()
        stays_true(lambda: len(kube.evictions()) == 1, 2)
    finally:
        stack.postgres.start()
        stack.redis.start()

    stack["web"].start()
    run = stack.wait_for_run(run_id)
    assert (run["status"], run["code"]) == ("cancelled", "stopped")
    assert all(eviction.at < stopped_at for eviction in kube.evictions())


def test_a_fallback_node_returns_once_the_preferred_pool_is_driven_and_not_paused(kube, stack):
    kube.add_pool(requirements=[one_of(INSTANCE_TYPE, "m5.2xlarge")], weight=1)
    kube.add_pool("preferred", weight=100)
    (old,) = kube.add_nodes(1, "m5.2xlarge")
    kube.add_deployment("web", on=[old, old], cpu="1")
    stack.start().apply_policy(version="v2", mode="drive", interval=None)
    assert stack.wait_for_run(stack.trigger())["status"] == "skipped"

    stack.apply_policy("preferred", mode="drive", interval=None)
    pause = stack.pause(nodepool="preferred")
    assert stack.wait_for_run(stack.trigger())["status"] == "skipped"

    stack.delete(f"pauses/{pause['id']}/")
    run = stack.wait_for_run(stack.trigger())

    assert run["status"] == "succeeded" and run["realised_savings_per_hour"] > 0
    (new,) = kube.nodes()
    assert labels_of(kube.api.get("nodes", new))[NODEPOOL] == "preferred"
    assert len(kube.pods("web", ready=True)) == 2 and not kube.witness.deleted_with_pods


def test_a_teams_pause_stops_a_drain_and_an_event_says_why_its_pod_was_moved(kube, stack):
    kube.add_pool()
    kube.add_namespace("shop")
    kube.add_deployment("web", on=kube.add_nodes(4), namespace="shop")
    keep_new_pods_unready(kube)
    stack.start().apply_policy(mode="drive", interval=None)
    run_id = stack.trigger()
    (eviction,) = wait_until(kube.evictions, what=stack.logs)

    kube.annotate("namespaces", "shop", {"karpweb.io/paused-until": "2999-01-01T00:00:00Z"})
    kube.kubelet.keeps_unready = lambda pod: False

    assert "paused by its team" in stack.wait_for_run(run_id)["message"]
    assert len(kube.evictions()) == 1 and not kube.tainted_nodes()
    events = kube.api.list("events", "shop")
    (event,) = (each for each in events if each["source"].get("component") == "karpweb")
    assert event["involvedObject"]["name"] == eviction.name and "underutilized" in event["message"]
