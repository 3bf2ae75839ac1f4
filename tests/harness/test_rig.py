"""Other tests trust the rig's verdicts, so it must be seen to catch what it is there to catch."""

import psycopg
import pytest
import redis

from tests.harness.api import ApiError
from tests.harness.cluster import Kube
from tests.harness.fields import has_condition, name_of, node_of
from tests.harness.offerings import INSTANCE_TYPE
from tests.harness.waiting import stays_true, wait_until


def test_placed_pods_start_where_asked_and_their_successors_go_anywhere(kube):
    kube.add_pool()
    kube.add_nodes(["a", "b"])
    kube.add_deployment("web", on=["a", "a", "b"], pdb={"maxUnavailable": 1})
    assert sorted(map(node_of, kube.pods("web"))) == ["a", "a", "b"]

    kube.api.delete("nodeclaims", "a-claim")

    wait_until(lambda: list(kube.nodes()) == ["b"] and len(kube.pods("web", ready=True)) == 3)
    assert kube.witness.pdb_breaches == []
    assert len(kube.witness.deleted_with_pods["a-claim"]) == 2
    wait_until(lambda: len(kube.evictions("karpenter")) == 2)
    assert kube.writes() == []


def test_the_witness_sees_a_breached_pdb(kube):
    kube.add_pool()
    kube.add_deployment("web", on=kube.add_nodes(1) * 2, pdb={"minAvailable": 2})

    kube.api.delete("pods", name_of(kube.pods("web")[0]), "default")

    (breach,) = wait_until(lambda: kube.witness.pdb_breaches)
    assert "needs 2 and had 1" in breach


def test_a_test_fails_if_karpweb_asks_for_more_than_the_chart_allows(control_plane):
    karpweb = control_plane.api_as("karpweb")

    def list_nodes_and_secrets():
        with Kube(control_plane) as kube:
            karpweb.list("nodes")
            with pytest.raises(ApiError, match="403"):
                karpweb.list("secrets")
            wait_until(kube.forbidden)

    with pytest.raises(AssertionError, match="list secrets"):
        list_nodes_and_secrets()


def test_marks_are_found_on_workloads_and_pods_and_settings_are_not(kube):
    kube.add_deployment("web", replicas=0, annotations={"karpweb.io/min-pod-age": "1h"})
    kube.add_pod("bare", labels={"karpweb.io/run": "7"})
    (replica_set,) = map(name_of, kube.api.list("replicasets"))

    kube.annotate("replicasets", replica_set, {"karpweb.io/surged": "7"}, "default")

    marks = ["pods/bare: karpweb.io/run", f"replicasets/{replica_set}: karpweb.io/surged"]
    assert kube.leftovers() == marks


def test_the_kubelet_finishes_a_deletion_that_the_api_server_left_half_done(kube):
    kube.add_pool()
    kube.add_deployment("web", on=kube.add_nodes(1))
    kube.kubelet.stop()
    kube.api.delete("pods", name := name_of(kube.pods("web")[0]), "default")
    (pod,) = (each for each in kube.api.list("pods") if name_of(each) == name)
    # No request can store this state, so the kubelet is only shown it.
    pod["metadata"]["deletionGracePeriodSeconds"] = 0

    kube.kubelet._tend(pod)

    assert name not in map(name_of, kube.api.list("pods"))


def test_the_stand_in_can_launch_badly(kube):
    kube.add_pool()
    kube.karpenter.launches_most_expensive = kube.karpenter.never_initializes = True
    kube.add_claim("bad", "m5.large")

    wait_until(lambda: has_condition(kube.claims()["bad"], "Registered"))
    assert kube.claims()["bad"]["metadata"]["labels"][INSTANCE_TYPE] == "r5.8xlarge"
    stays_true(lambda: not has_condition(kube.claims()["bad"], "Initialized"), 1)


def test_the_stand_in_can_provision_for_pending_pods(kube):
    kube.add_pool()
    kube.karpenter.provisions = True

    kube.add_deployment("web", replicas=2, cpu="3")

    assert {node_of(pod) for pod in kube.pods("web")} <= set(kube.nodes())


def test_postgresql_keeps_its_data_over_a_restart_and_redis_does_not(
    postgres, postgres_url, redis_server, redis_url
):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7")
    redis.Redis.from_url(redis_url).set("lost", 1)

    postgres.restart()
    redis_server.restart()

    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("TABLE kept").fetchall() == [(7,)]
    assert redis.Redis.from_url(redis_url).get("lost") is None
