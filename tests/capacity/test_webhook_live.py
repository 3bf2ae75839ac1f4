"""The webhook against a real API server, scheduler and controller manager."""

import pytest

from tests.capacity.webhooks import (
    NINETY,
    SMALL,
    Balancer,
    Webhook,
    add_mixed_pool,
    add_spot_nodes,
    pods_by_side,
    register,
    settled_split,
    split,
)
from tests.harness import manifests
from tests.harness.fields import annotations_of
from tests.harness.offerings import CAPACITY_TYPE
from tests.harness.waiting import stays_true, wait_until

pytestmark = pytest.mark.live


@pytest.fixture
def start_webhook(kube, tmp_path):
    started, plane = [], kube.control_plane
    kubeconfig = kube.kubeconfig_of("karpweb-webhook")

    def start():
        started.append(Webhook(tmp_path, kubeconfig, plane.certificate, plane.key))
        return started[-1].start_and_wait()

    yield start
    kube.api.delete("mutatingwebhookconfigurations", "karpweb")
    for each in started:
        each.kill()
        assert "Traceback" not in each.log() and "Cannot " not in each.log(), each.log()


@pytest.fixture
def webhook(kube, start_webhook):
    process = start_webhook()
    register(kube, process.port)
    return process


def burst_and_scale_in(kube, app):
    kube.add_deployment(app, replicas=50, annotations=NINETY, **SMALL)
    burst = settled_split(kube, app, 50)
    kube.scale(app, 10)
    return burst, settled_split(kube, app, 10)


def test_the_share_holds_through_a_burst_scale_in_a_rollout_evictions_and_a_restart(kube, webhook):
    add_mixed_pool(kube)
    assert burst_and_scale_in(kube, "web") == ((45, 5), (9, 1))

    template = {"metadata": {"labels": {"version": "2"}}}
    kube.api.patch("deployments", "web", {"spec": {"template": template}}, "default")
    kube.wait_for_rollout("web")
    assert settled_split(kube, "web", 10) == (9, 1)

    for round_number, side in enumerate(["on-demand", "spot", "on-demand"] * 2):
        if round_number == 3:
            webhook.kill()
            webhook.start_and_wait()
        for name in pods_by_side(kube, "web")[side][:3]:
            kube.api.evict(name, "default")
        assert settled_split(kube, "web", 10) == (9, 1)
    assert not webhook.data_dir.exists()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_ninety_percent_is_exact_in_ten_runs_out_of_ten(kube, webhook):
    add_mixed_pool(kube)
    runs = [burst_and_scale_in(kube, f"web-{number}") for number in range(10)]
    assert runs == [((45, 5), (9, 1))] * 10


def test_pods_that_a_quota_refuses_do_not_count(kube, webhook):
    add_mixed_pool(kube)
    kube.add_namespace("tight")
    quota = manifests.manifest("v1", "ResourceQuota", "pods", "tight", spec={"hard": {"pods": "0"}})
    kube.api.create(quota)
    wait_until(lambda: kube.api.get("resourcequotas", "pods", "tight")["status"].get("hard"))
    kube.add_deployment(
        "web", replicas=20, namespace="tight", annotations=NINETY, wait=False, **SMALL
    )
    wait_until(lambda: any(r["status"].get("conditions") for r in kube.api.list("replicasets")))
    for allowed in (5, 12, 20):
        kube.api.patch("resourcequotas", "pods", {"spec": {"hard": {"pods": allowed}}}, "tight")
        assert settled_split(kube, "web", allowed)[1] == 2
    kube.wait_for_rollout("web", "tight")
    kube.scale("web", 10, "tight")
    assert settled_split(kube, "web", 10) == (9, 1)


def test_the_floor_holds_with_two_replicas(kube, start_webhook):
    add_mixed_pool(kube)
    ports = [start_webhook().port for _ in range(2)]
    balancer = Balancer(ports)
    try:
        register(kube, balancer.port)
        share = {"karpweb.io/spot-percentage": "75", "karpweb.io/on-demand-base": "10"}
        kube.add_deployment("web", replicas=50, annotations=share, **SMALL)
        assert 20 <= settled_split(kube, "web", 50)[1] <= 25
        assert all(balancer.connections[port] for port in ports)

        def slots():
            return {annotations_of(pod)["karpweb.io/slot"] for pod in kube.pods("web")}

        wait_until(lambda: len(slots()) == 50, what="each pod to have a slot of its own")
        kube.scale("web", 18)
        assert settled_split(kube, "web", 18) == (6, 12)
    finally:
        balancer.close()


def test_pending_spot_pods_fall_back_unless_they_forbid_it(kube, webhook):
    add_mixed_pool(kube, spot=0)
    for app, wait in (("web", "2s"), ("strict", "never")):
        annotations = {"karpweb.io/spot-percentage": "75", "karpweb.io/spot-fallback-after": wait}
        kube.add_deployment(app, replicas=4, annotations=annotations, wait=False, **SMALL)
    assert settled_split(kube, "web", 4) == (0, 4)
    stays_true(lambda: split(kube, "strict") == (0, 1) and split(kube, "web") == (0, 4), 3)
    evictions = [each for each in kube.writes(None, "pods/eviction") if each.status < 300]
    assert len(evictions) == 3

    add_spot_nodes(kube, 1)
    assert settled_split(kube, "strict", 4) == (3, 1)
    kube.scale("web", 5)
    assert settled_split(kube, "web", 5) == (0, 5)
    kube.scale("web", 6)
    assert settled_split(kube, "web", 6) == (1, 5)


def test_no_pod_falls_back_while_the_stop_is_set(kube, webhook):
    def set_stop(value):
        marks = {"annotations": {"karpweb.io/paused": value}}
        kube.api.patch("namespaces", "kube-system", {"metadata": marks})

    add_mixed_pool(kube, spot=0)
    set_stop("true")
    annotations = {"karpweb.io/spot-percentage": "50", "karpweb.io/spot-fallback-after": "1s"}
    kube.add_deployment("web", replicas=2, annotations=annotations, wait=False, **SMALL)
    wait_until(lambda: kube.witness.unschedulable_pods, what="a Pending spot pod")
    stays_true(lambda: not kube.writes(None, "pods/eviction"), 4)
    set_stop(None)
    assert settled_split(kube, "web", 2) == (0, 2)


def test_a_stateful_set_is_split_by_ordinal_and_falls_back_too(kube, webhook):
    add_mixed_pool(kube, spot=0)
    annotations = {"karpweb.io/spot-percentage": "50", "karpweb.io/spot-fallback-after": "1s"}
    template = manifests.pod_template("db", annotations=annotations, **SMALL)
    spec = {"replicas": 2, "ordinals": {"start": 1}}
    kube.api.create(manifests.workload("StatefulSet", "db", "default", template, **spec))
    assert settled_split(kube, "db", 2) == (0, 2)
    add_spot_nodes(kube, 1)
    kube.api.patch("statefulsets", "db", {"spec": {"replicas": 4}}, "default")
    settled_split(kube, "db", 4)
    assert pods_by_side(kube, "db")["spot"] == ["db-4"]


def test_with_the_webhook_down_pods_start_and_the_share_is_repaired_later(kube, webhook, stack):
    add_mixed_pool(kube)
    webhook.kill()
    kube.add_deployment("web", replicas=10, annotations=NINETY, pdb={"maxUnavailable": 1}, **SMALL)
    drift = settled_split(kube, "web", 10)[1] - 1
    assert drift > 1
    stack.start()
    stack.apply_policy(mode="drive", interval=None)

    def status():
        return stack.get("spot-shares/")["results"][0]

    assert status()["drift"] == drift and status()["repair"] == "no-webhook"
    stays_true(lambda: not kube.evictions(), 12)

    kube.witness.reset()
    webhook.start_and_wait()
    wait_until(lambda: split(kube, "web") == (9, 1), 240, what=stack.logs, interval=0.5)
    assert len(kube.evictions()) == drift
    assert not kube.witness.pdb_breaches


@pytest.mark.long
def test_pods_that_fell_back_return_to_spot_only_once_a_spot_node_is_up(kube, webhook, stack):
    kube.karpenter.provisions = False
    kube.add_pool()
    kube.add_pool("cheap", requirements=[manifests.one_of(CAPACITY_TYPE, "spot")])
    kube.add_nodes(1)
    annotations = {"karpweb.io/spot-percentage": "75", "karpweb.io/spot-fallback-after": "2s"}
    kube.add_deployment("web", replicas=4, annotations=annotations, **SMALL)
    assert settled_split(kube, "web", 4) == (0, 4)
    stack.start()
    for nodepool in ("default", "cheap"):
        stack.apply_policy(nodepool, mode="drive", interval=None)
    wait_until(lambda: split(kube, "web") == (3, 1), 240, what=stack.logs, interval=0.5)
    [launch] = [each for each in kube.writes(resource="nodeclaims") if each.verb == "create"]
    # The first three are the webhook's, of Pending pods.
    assert [launch.at < each.at for each in kube.evictions()] == [False] * 3 + [True] * 3
    for_life = ("/admission", "/slot", "/steered-to")
    wait_until(lambda: all(it.endswith(for_life) for it in kube.leftovers()), what=kube.leftovers)
    assert {run["status"] for run in stack.get("runs/")["results"]} <= {"succeeded", "running"}
