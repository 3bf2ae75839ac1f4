"""CapacityBuffers: the room that Karpenter keeps free is not taken for waste."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from msgspec.structs import replace

from karpweb.core.model.objects import Workload
from karpweb.core.model.provisioning import CapacityBuffer, PodTemplate
from tests.builders import cluster, deployment, node, spec
from tests.decode.manifests import as_list, condition, container, decoded, manifest, small_cluster
from tests.planner.support import kept, plan_for

TEMPLATE = PodTemplate(name="burst", namespace="shop", template=spec(3000))


def buffer(source="shop/burst", **size):
    return CapacityBuffer(name="spare", namespace="shop", source=source, **size)


def scene(*extras):
    """One full node and three empty ones, each with room for one pod of the template."""
    full = deployment("web", ["full"] * 2, pod_spec=spec(2000))
    return cluster([node(name) for name in ("full", "a", "b", "c")], full, *extras)


@pytest.mark.parametrize(
    ("extras", "cpus"),
    [
        ([], 4),
        ([TEMPLATE, buffer(replicas=0)], 4),
        ([TEMPLATE, buffer(replicas=2)], 12),
        ([TEMPLATE, buffer(replicas=2**31 - 1)], 16),
        ([buffer("shop/Deployment/web", replicas=2)], 8),
        ([buffer("shop/Deployment/web", percentage=150)], 10),
        ([replace(TEMPLATE, template=spec(node_selector=(("gpu", "a"),))), buffer(replicas=2)], 4),
    ],
)
def test_as_much_capacity_stays_as_the_buffer_needs(extras, cpus):
    assert plan_for(scene(*extras)).cost_per_hour.after == pytest.approx(cpus * 0.048)


def test_the_blocker_names_the_buffer():
    [blocker] = kept(plan_for(scene(TEMPLATE, buffer(replicas=3))), "a").blockers
    assert (blocker.code, blocker.object) == ("room-needed", "shop/spare")


def test_pods_are_not_moved_into_the_buffers_room():
    thin = [node("a"), node("b"), deployment("web", ["a", "b"], pod_spec=spec(1000))]
    assert plan_for(cluster(*thin)).cost_per_hour.after <= 0.192
    plan = plan_for(cluster(*thin, TEMPLATE, buffer(replicas=1)))
    assert all(move.to not in ("a", "b") for step in plan.steps for move in step.moves)
    assert plan.cost_per_hour.after > 0.192


@pytest.mark.parametrize(
    ("snapshot", "cause"),
    [
        (scene(buffer(replicas=3)), "template shop/burst is unknown"),
        (replace(scene(), unreadable=frozenset({"CapacityBuffer"})), "cannot be read"),
        (
            scene(
                TEMPLATE,
                buffer(replicas=3),
                Workload(kind="Deployment", name="karpenter", enabled_gates=()),
            ),
            "feature gate is off",
        ),
    ],
)
def test_a_buffer_that_is_off_or_unknown_blocks_nothing_and_the_plan_says_so(snapshot, cause):
    plan = plan_for(snapshot)
    assert len(plan.removed_nodes) == 3 and cause in " ".join(plan.notes)


@pytest.mark.parametrize(("ready", "replicas"), [("True", 2), ("False", 0), ("Unknown", 5)])
def test_karpenters_count_stands_once_it_has_one(ready, replicas):
    status = {"replicas": 2, "conditions": [condition("ReadyForProvisioning", ready)]}
    found = decoded(
        "CapacityBuffer",
        {"replicas": 5, "scalableRef": {"kind": "Deployment", "name": "web"}},
        status,
    )
    assert (found.replicas, found.source) == (replicas, "default/Deployment/web")


def test_a_dumps_buffer_keeps_its_nodes(tmp_path):
    template = manifest("PodTemplate", "burst") | {
        "template": {"spec": {"containers": [container(cpu="3")]}}
    }
    spare = manifest(
        "CapacityBuffer", "spare", {"podTemplateRef": {"name": "burst"}, "replicas": 3}
    )
    items = [*small_cluster(), template, spare | {"apiVersion": "autoscaling.x-k8s.io/v1beta1"}]
    (dump := tmp_path / "dump.json").write_text(json.dumps(as_list(items)))
    call_command("plan", dump, "--catalog", "aws-list", "-o", "json", stdout=(out := StringIO()))
    plan = json.loads(out.getvalue())
    assert not plan["steps"] and "CapacityBuffer default/spare" in json.dumps(plan["nodes"])


def test_a_run_leaves_the_buffers_node(bench_of):
    bench = bench_of(scene(TEMPLATE, buffer(replicas=1)))
    assert bench.run().status == "succeeded" and len(bench.nodes) == 2
