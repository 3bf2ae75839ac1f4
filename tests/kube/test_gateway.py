import time
from types import SimpleNamespace

import msgspec
import pytest

from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterConflict, ClusterForbidden, ClusterRejected
from karpweb.core.model.gateway import EvictionResult
from karpweb.core.model.objects import LabelSelector, Requirement, Taint
from karpweb.core.scheduling.replacements import as_recreated
from karpweb.kube import resources
from karpweb.kube.gateway import connect

NODES_AND_PODS = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}]


@pytest.fixture
def gateway(kube):
    kube.add_pool()
    kube.add_nodes(["a", "b"])
    return connect(str(kube.kubeconfig))


def test_a_snapshot_holds_every_page_and_writes_nothing(kube, gateway, monkeypatch):
    monkeypatch.setattr(resources, "PAGE_SIZE", 2)
    kube.add_deployment("web", on=["a"] * 5, pdb={"minAvailable": 4})

    snapshot = gateway.snapshot()

    assert len(snapshot.pods_of("default/Deployment/web")) == 5
    assert snapshot.claim_of(snapshot.nodes["a"]).name == "a-claim"
    assert snapshot.disruption_budgets["default/web"].disruptions_allowed == 1
    assert snapshot.unreadable == frozenset()
    assert kube.writes() == []


def test_kinds_closed_to_us_are_named_but_those_not_installed_are_not(kube, gateway, wait_until):
    limited = connect(str(kube.kubeconfig_with(NODES_AND_PODS)))
    wait_until(lambda: not isinstance(outcome_of(limited.list_nodes), Exception))

    snapshot = limited.snapshot()

    assert set(snapshot.nodes) == {"a", "b"}
    assert {"PodDisruptionBudget", "NodePool"} <= snapshot.unreadable
    assert "Rollout" not in snapshot.unreadable
    with pytest.raises(ClusterForbidden, match="namespaces"):
        limited.is_stopped()
    limited.record_event(snapshot.nodes["a"], "Draining", "never raises")


def test_one_refusal_by_a_starting_server_hides_nothing(gateway, monkeypatch):
    request, refused = gateway.client.request, []

    def refuse_once(method, path, **options):
        if path.endswith("nodepools") and not refused:
            refused.append(path)
            raise ClusterForbidden("nodepools.karpenter.sh is forbidden")
        return request(method, path, **options)

    monkeypatch.setattr(gateway.client, "request", refuse_once)
    snapshot = gateway.snapshot()
    assert refused and snapshot.nodepools and not snapshot.unreadable


def outcome_of(call):
    try:
        return call()
    except ClusterForbidden as error:
        return error


def test_there_is_no_snapshot_without_the_right_to_list_nodes(kube):
    with pytest.raises(ClusterForbidden, match="nodes"):
        connect(str(kube.kubeconfig_with([]))).snapshot()


def test_pods_are_listed_by_node_and_by_selector(kube, gateway):
    kube.add_deployment("web", on=["a", "b"], labels={"tier": "front"})
    kube.add_deployment("db", on=["a"])

    def apps(*requirements, **where):
        pods = gateway.list_pods(selector=LabelSelector(requirements), **where)
        return sorted(pod.labels["app"] for pod in pods)

    assert apps(node_name="a") == ["db", "web"]
    assert apps(Requirement("app", "In", ("db", "x")), namespace="default") == ["db"]
    assert apps(Requirement("app", "NotIn", ("db",)), Requirement("tier", "Exists")) == ["web"] * 2
    assert apps(Requirement("tier", "DoesNotExist")) == ["db"]
    assert apps(namespace="kube-system") == []


def test_a_write_keeps_what_others_put_there_and_loses_to_a_newer_one(kube, gateway):
    theirs = {"key": "x", "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z"}
    change = {"metadata": {"annotations": {"theirs": "1"}}, "spec": {"taints": [theirs]}}
    kube.api.patch("nodes", "a", change)
    node = gateway.get_node("a")
    ours = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "7")

    gateway.update_node(node, annotations={keys.HELD: "true"}, taints=[*node.taints, ours])

    stored = kube.nodes()["a"]
    assert theirs in stored["spec"]["taints"] and kube.tainted_nodes() == {"a"}
    assert stored["metadata"]["annotations"]["theirs"] == "1"
    with pytest.raises(ClusterConflict):
        gateway.update_node(node, taints=[])
    assert gateway.update_node(gateway.get_node("a"), taints=[]).taints == ()


def test_a_pod_under_two_pdbs_can_never_be_evicted(kube, gateway):
    kube.add_deployment("web", on=["a", "b"], pdb={"minAvailable": 0})
    kube.add_pdb("second", app="web", minAvailable=0)

    with pytest.raises(ClusterRejected, match="more than one"):
        gateway.evict(gateway.list_pods()[0])


def test_another_pod_of_the_same_name_is_not_evicted(kube, gateway):
    kube.add_deployment("web", on=["a"])
    (pod,) = gateway.list_pods()

    assert gateway.evict(msgspec.structs.replace(pod, uid="earlier")) is EvictionResult.GONE
    assert [each.deleted_at for each in gateway.list_pods()] == [None]


def test_scaling_and_its_mark_are_one_write(kube, gateway):
    kube.add_deployment("web", on=["a"])

    gateway.scale(gateway.get_workload("default/Deployment/web"), 2, {keys.SURGED: "7"})

    scaled = gateway.get_workload("default/Deployment/web")
    assert (scaled.replicas, scaled.annotations[keys.SURGED]) == (2, "7")
    assert gateway.get_workload("default/Job/web") is None
    assert gateway.get_workload("default/Rollout/web") is None


def test_the_stop_is_read_afresh_and_events_reach_the_node(kube, gateway):
    assert not gateway.is_stopped()
    kube.annotate("namespaces", "kube-system", {keys.PAUSED: "true"})
    assert gateway.is_stopped()

    gateway.record_event(gateway.get_node("a"), "Draining", "run 7")

    (event,) = kube.api.list("events", fieldSelector="reason=Draining")
    assert (event["involvedObject"]["name"], event["message"]) == ("a", "run 7")


def test_a_pod_that_was_resized_down_is_planned_at_its_templates_size(kube, gateway):
    kube.add_deployment("web", on=["a"], cpu="2")
    (pod,) = gateway.list_pods()
    found = kube.api.get("pods", pod.name, "default")
    (container,), (status,) = found["spec"]["containers"], found["status"]["containerStatuses"]
    # A kubelet that can resize says so by reporting the resources.
    able = {"status": {"containerStatuses": [status | {"resources": {}}]}}
    kube.api.patch("pods", pod.name, able, "default", subresource="status")
    container["resources"]["requests"]["cpu"] = "100m"
    smaller = {"spec": {"containers": [container]}}
    kube.api.patch("pods", pod.name, smaller, "default", subresource="resize")
    snapshot = gateway.snapshot()
    sizes = (dict(it.pods[pod.key].spec.requests) for it in (snapshot, as_recreated(snapshot)))
    assert [each["cpu"] for each in sizes] == [100, 2000]


@pytest.mark.parametrize("seconds", [0, 3600, -3600])
def test_a_jump_of_our_clock_shows_without_another_call(gateway, monkeypatch, seconds):
    gateway.is_stopped()
    jumped = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
    monkeypatch.setattr("karpweb.kube.server_clock.time", jumped)
    assert gateway.clock_ahead_seconds() == pytest.approx(seconds, abs=20)
