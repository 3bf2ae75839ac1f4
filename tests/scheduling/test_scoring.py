"""The node that we predict against the real kube-scheduler's choice, under both scorings."""

from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.doctor.scheduler import check_scheduler
from karpweb.core.model import keys
from karpweb.core.model.objects import Namespace
from karpweb.core.scheduling import ClusterFit, unmodelled
from karpweb.core.scheduling.filters import admitting
from karpweb.core.scheduling.scores import best_host
from karpweb.kube.gateway import connect
from tests import builders as b
from tests.harness.control_plane import PACKING_SCHEDULER
from tests.harness.fields import node_of
from tests.harness.waiting import wait_until

PODS = 50


def declaring(text):
    return Namespace(name="kube-system", annotations={keys.SCHEDULERS: text})


@pytest.mark.parametrize("scheduler", ["default-scheduler", PACKING_SCHEDULER])
def test_the_predicted_node_is_the_real_one_and_doctor_sees_a_wrong_setting(kube, scheduler):
    kube.add_pool()
    for instance_type in ("c5.2xlarge", "m5.2xlarge", "r5.xlarge", "m5.4xlarge"):
        kube.add_nodes(2, instance_type)
    rng, gateway = Random(1), connect(str(kube.kubeconfig))
    for number in range(PODS):
        size = {"cpu": f"{rng.randint(200, 1500)}m", "memory": f"{rng.randint(200, 4000)}Mi"}
        name = f"pod-{number:02}"
        kube.add_pod(name, spec={"schedulerName": scheduler}, **size)
        wait_until(lambda name=name: node_of(kube.api.get("pods", name, "default")), interval=0.02)
    seen = gateway.snapshot()
    right, wrong = (
        replace(seen, namespaces={"kube-system": declaring(text)})
        for text in (
            f"{PACKING_SCHEDULER}=MostAllocated",
            f"{PACKING_SCHEDULER}=LeastAllocated, default-scheduler = mostallocated",
        )
    )
    fit, hits = ClusterFit(right), 0
    for key in sorted(right.pods, reverse=True):
        shape, home = fit.unbind(key)
        # Ties go to the first, and the real scheduler breaks them at random.
        hits += best_host(shape, [home, *admitting(shape, fit.hosts.values())]) is home
    print(f"{scheduler}: {hits} of {PODS}")
    assert hits >= 0.8 * PODS
    assert "scheduler-scoring" not in [each.code for each in check_scheduler(right)]
    assert [it.object for it in check_scheduler(wrong) if it.command] == [scheduler]


@pytest.mark.parametrize(
    ("declared", "is_known", "codes"),
    [
        ("packer=MostAllocated", True, []),
        ("other=MostAllocated", False, []),
        ("packer", False, ["scheduler-unreadable"]),
    ],
)
def test_a_second_scheduler_is_planned_for_only_once_it_is_declared(declared, is_known, codes):
    pod = b.pod("web", "a", spec=b.spec(scheduler_name="packer"))
    snapshot = b.cluster(b.node("a"), pod, declaring(declared))
    assert (unmodelled(pod, snapshot) is None) == is_known
    assert [each.code for each in check_scheduler(snapshot)] == codes
