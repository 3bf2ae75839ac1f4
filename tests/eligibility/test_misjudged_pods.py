"""Terminating pods, daemons that are not apps/v1 DaemonSets, and owners that are missing."""

import pytest
from msgspec.structs import replace

from karpweb.core.disruption.holds import released_nodes
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import NodeTerm, Owner, Requirement, Workload
from karpweb.core.planner import node_for
from karpweb.core.planner.decide import decide
from karpweb.core.policy import HOUR, Mode, Policy
from karpweb.core.policy.durations import format_time
from tests.builders import CATALOG, NOW, ZONES, cluster, node, nodepool, offering, pod, spec
from tests.decode.manifests import decoded, owner

PROTECTED = {keys.DO_NOT_DISRUPT: "true"}
DECLARED = {keys.DAEMONSET_POD: "true"}
KEPT = node("keep", annotations=PROTECTED)


def plan_of(*parts, now=NOW):
    snapshot = cluster(node("go"), KEPT, *parts)
    return decide(snapshot, CATALOG, {"default": Policy()}, PlanInputs(now=now))


def blockers_of(*parts, **options):
    return next((it.blockers for it in plan_of(*parts, **options).nodes if it.name == "go"), ())


def pinned(host, cpu=500):
    term = NodeTerm(fields=(Requirement("metadata.name", "In", (host,)),))
    return spec(cpu, node_terms=(term,))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"annotations": PROTECTED}, "do-not-disrupt"),
        ({"annotations": {keys.DO_NOT_DISRUPT: "100h"}}, "do-not-disrupt"),
        ({"annotations": PROTECTED, "owner": Owner("DaemonSet", "agent")}, "do-not-disrupt"),
        ({"annotations": {keys.SAFE_TO_EVICT: "false"}}, "not-safe-to-evict"),
        ({"annotations": {keys.MIN_POD_AGE: "100h"}}, "min-pod-age"),
        ({"owner": None}, "bare-pod"),
        ({"owner": Owner("Job", "report")}, "job-pod"),
        ({"spec": spec(local_storage=("hostPath",))}, "local-storage"),
    ],
)
def test_a_protected_pod_keeps_its_node_until_its_grace_period_ends(fields, code):
    ends_at = NOW + 5 * HOUR
    worker = pod("worker", "go", deleted_at=ends_at, ready=False, **fields)
    assert [(it.code, it.clears_at) for it in blockers_of(worker)] == [(code, format_time(ends_at))]
    assert not blockers_of(worker, now=ends_at)
    assert not blockers_of(replace(worker, phase="Succeeded"))

    gated, snapshot = {"default": Policy(mode=Mode.GATE)}, cluster(node("go"), worker)
    assert released_nodes(snapshot, gated, PlanInputs(now=NOW)) == set()
    assert released_nodes(snapshot, gated, PlanInputs(now=ends_at)) == {"go"}


@pytest.mark.parametrize("annotations", [{}, {keys.DO_NOT_DISRUPT: "1h"}])
def test_a_terminating_pod_without_protection_keeps_no_node(annotations):
    assert not blockers_of(pod("worker", "go", deleted_at=NOW + HOUR, annotations=annotations))


@pytest.mark.parametrize(
    ("kind", "annotations"),
    [
        ("ExtendedDaemonSetReplicaSet", {}),
        ("CustomDaemonset", {}),
        ("NodeAgent", DECLARED),
        ("Service", DECLARED),
        (None, DECLARED),
    ],
)
def test_a_node_with_only_a_daemon_is_empty(kind, annotations):
    fields = {"owner": kind and Owner(kind, "agent"), "annotations": annotations}
    agents = [pod(f"agent-{host}", host, spec=pinned(host), **fields) for host in ("go", "keep")]
    plan = plan_of(agents)
    assert (list(plan.removed_nodes), plan.evictions) == (["go"], 0)


@pytest.mark.parametrize(
    ("kind", "annotations"),
    [
        ("InstanceManager", {}),
        ("InstanceManager", {keys.DAEMONSET_POD: "false"}),
        ("InstanceManager", DECLARED | {keys.SAFE_TO_EVICT: "false"}),
        ("ReplicaSet", DECLARED),
        ("StatefulSet", DECLARED),
        ("Job", DECLARED),
        (None, {}),
    ],
)
def test_a_pod_that_is_only_pinned_keeps_its_node(kind, annotations):
    fields = {"owner": kind and Owner(kind, "store"), "annotations": annotations}
    assert blockers_of([pod(host, host, spec=pinned(host), **fields) for host in ("go", "keep")])


def test_the_blocker_of_an_operators_pinned_pod_says_how_to_declare_a_daemon():
    agent = Owner("NodeAgent", "agent")
    agents = [pod(host, host, spec=pinned(host), owner=agent) for host in ("go", "keep")]
    assert keys.DAEMONSET_POD in blockers_of(agents)[0].remedy


@pytest.mark.parametrize(("name", "expected"), [("a", True), ("blockchain", False)])
def test_only_its_own_node_as_owner_makes_a_pod_static(name, expected):
    static = decoded("Pod", {"nodeName": "a"}, ownerReferences=owner("Node", name))
    assert static.is_node_bound == expected


@pytest.mark.parametrize("owner_of", [lambda host: "shared", lambda host: f"only-{host}"])
@pytest.mark.parametrize(
    "pin", [pinned, lambda host, cpu: spec(cpu, node_selector=((keys.HOSTNAME, host),))]
)
def test_a_new_node_carries_each_custom_daemon_once(owner_of, pin):
    agents = [
        pod(f"{host}-{cpu}", host, spec=pin(host, cpu), owner=Owner("Agent", owner_of(host)))
        for host in "abc"
        for cpu in (100, 300)
    ]
    declared = [replace(each, annotations=DECLARED) for each in agents]
    snapshot = cluster([node(host) for host in "abc"], declared)
    _, daemons = node_for(nodepool(), offering(), ZONES[0], "new", snapshot)
    assert sorted(dict(each.spec.requests)["cpu"] for each in daemons) == [100, 300]


@pytest.mark.parametrize("kind", ["Rollout", "Deployment"])
@pytest.mark.parametrize(("revision", "expected"), [("new", ["rollout"]), ("old", [])])
def test_pods_of_two_revisions_show_the_rollout_of_a_missing_owner(kind, revision, expected):
    sets = [
        Workload(kind="ReplicaSet", name=name, namespace="shop", owner=Owner(kind, "web"))
        for name in ("old", "new")
    ]
    pods = [
        pod("one", "go", owner=Owner("ReplicaSet", "old")),
        pod("two", "keep", owner=Owner("ReplicaSet", revision)),
    ]
    assert [blocker.code for blocker in blockers_of(sets, pods)] == expected
