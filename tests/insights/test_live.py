"""Causes, from what a real API server and controller manager do."""

from collections import Counter

import pytest

from apps.clusters.services import gateway_for, register_cluster
from apps.insights.controllers import HistoryController
from apps.insights.models import Disruption


@pytest.mark.live
@pytest.mark.django_db
def test_scaling_a_rollout_and_an_eviction_are_told_apart(kube, wait_until):
    kube.add_pool("default")
    kube.add_nodes(2)
    for name in ("scaled", "rolled", "evicted"):
        kube.add_deployment(name, replicas=3)
    cluster = register_cluster("default", connection="kubeconfig", kubeconfig=str(kube.kubeconfig))
    recorder, watch = HistoryController(cluster), gateway_for(cluster).watch()

    def has_recorded_all():
        recorder.reconcile(watch.poll(0.5))
        return Disruption.objects.count() >= 6

    try:
        recorder.reconcile(watch.poll(0))
        kube.scale("scaled", 1)
        restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}
        kube.api.patch("deployments", "rolled", restart, "default")
        kube.api.evict(kube.pods("evicted")[0]["metadata"]["name"], "default")
        wait_until(has_recorded_all, timeout=150, what="six pods to go")
    finally:
        watch.close()
    assert Counter(Disruption.objects.values_list("workload__key", "cause", "reason")) == {
        ("default/Deployment/scaled", "scaling", ""): 2,
        ("default/Deployment/rolled", "rollout", ""): 3,
        ("default/Deployment/evicted", "unknown", "EvictionByEvictionAPI"): 1,
    }
