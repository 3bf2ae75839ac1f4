import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Budget, HostPort, LabelSelector, NodeTerm, Requirement
from karpweb.core.model.snapshot import KINDS
from karpweb.kube.decode import decode_object, decode_page
from tests.decode.manifests import condition, container, decoded, manifest, owner, small_cluster

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_decodes_from_its_name_alone(kind):
    assert decode_object(kind, {"metadata": {"name": "bare"}}).name == "bare"


def test_replicas_share_one_spec_and_one_set_of_labels():
    def replica(suffix):
        volumes = [{"name": f"kube-api-access-{suffix}", "projected": {}}]
        spec = {"nodeName": suffix, "containers": [container(cpu="1")], "volumes": volumes}
        return decoded("Pod", spec, labels={"app": "web"})

    first, second = replica("a"), replica("b")
    assert first.spec is second.spec and first.labels is second.labels
    assert (first.node_name, second.node_name) == ("a", "b")


def test_only_the_annotations_that_we_read_are_kept():
    kept = {keys.DO_NOT_DISRUPT: "true", keys.MIN_POD_AGE: "1h", keys.DELETION_COST: "-1"}
    secret = {"kubectl.kubernetes.io/last-applied-configuration": "x", "example.com/token": "x"}
    assert decoded("Pod", annotations=kept | secret).annotations == kept


def test_placement_rules():
    term = {"topologyKey": keys.ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    spec = decoded(
        "Pod",
        {
            "affinity": {
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}},
                "podAntiAffinity": {
                    REQUIRED: [term | {"namespaceSelector": {}}],
                    PREFERRED: [{"weight": 30, "podAffinityTerm": term}],
                },
            },
            "topologySpreadConstraints": [
                term | {"whenUnsatisfiable": "ScheduleAnyway", "nodeTaintsPolicy": "Honor"}
            ],
            "hostNetwork": True,
            "containers": [{"ports": [{"containerPort": 53, "protocol": "UDP"}]}],
            "initContainers": [{"ports": [{"containerPort": 1}]}],
        },
    ).spec
    hard, soft = spec.anti_affinity
    assert (hard.weight, hard.namespace_selector) == (0, LabelSelector())
    assert (soft.weight, soft.namespace_selector) == (30, None)
    assert hard.selector == LabelSelector((Requirement("app", "In", ("web",)),))
    assert spec.node_terms == (NodeTerm(),)
    assert not spec.spreads[0].required and spec.spreads[0].honor_node_taints
    assert spec.host_ports == (HostPort(53, "UDP"),)
    assert spec.unmodelled == ()


def test_volumes():
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-0"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "logs", "hostPath": {"path": "/var/log"}},
    ]
    pod = decoded("Pod", {"volumes": volumes})
    assert pod.volume_claims == ("data-0", "thing-scratch")
    assert pod.spec.local_storage == ("hostPath",)
    assert decoded("Pod", {"volumes": [{"emptyDir": {}}]}).spec.local_storage == ("emptyDir",)


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"schedulingGates": [{"name": "queue"}]}, "schedulingGates"),
        ({"volumes": [{"awsElasticBlockStore": {"volumeID": "v"}}]}, "inline disk volumes"),
        (
            {
                "topologySpreadConstraints": [
                    {
                        "topologyKey": "k",
                        "labelSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]},
                    }
                ]
            },
            "operator Like",
        ),
    ],
)
def test_what_bears_on_placement_and_has_no_field_is_named(spec, feature):
    assert decoded("Pod", spec).spec.unmodelled == (feature,)


def test_a_pods_state():
    waiting = condition(
        "PodScheduled",
        "False",
        reason="Unschedulable",
        lastTransitionTime="2026-12-01T01:00:00+01:00",
    )
    assert decoded("Pod", {}, {"conditions": [waiting]}).unschedulable_since == 1_796_083_200
    evicted = condition("DisruptionTarget", reason="EvictionByEvictionAPI")
    assert decoded("Pod", {}, {"conditions": [evicted]}).disruption_reason == evicted["reason"]
    assert decoded("Pod", annotations={"kubernetes.io/config.mirror": "hash"}).is_mirror
    assert decoded("Pod", ownerReferences=owner("DaemonSet", "logs")).is_node_bound
    assert decoded("Pod", ownerReferences=[{"kind": "ConfigMap", "name": "c"}]).owner is None


def progressing(reason):
    return {"conditions": [condition("Progressing", reason=reason)]}


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        ("Deployment", {}, False),
        ("Deployment", {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 1}, False),
        ("Deployment", {"readyReplicas": 1} | progressing("NewReplicaSetAvailable"), False),
        ("Deployment", {"replicas": 5, "updatedReplicas": 2}, True),
        ("Deployment", {"readyReplicas": 3} | progressing("ReplicaSetUpdated"), True),
        ("Deployment", {"observedGeneration": 1}, True),
        ("StatefulSet", {"currentRevision": "a", "updateRevision": "a", "readyReplicas": 1}, False),
        (
            "StatefulSet",
            {"currentRevision": "a", "updateRevision": "b", "updatedReplicas": 1},
            True,
        ),
        ("StatefulSet", {"currentRevision": "a", "updateRevision": "b"}, False),
        ("Rollout", {"observedGeneration": "2", "stableRS": "a", "currentPodHash": "a"}, False),
        ("Rollout", {"observedGeneration": "2", "stableRS": "a", "currentPodHash": "b"}, True),
        ("Rollout", {"observedGeneration": "6b9f", "updatedReplicas": 0, "abort": True}, False),
        ("DaemonSet", {"currentNumberScheduled": 4, "updatedNumberScheduled": 3}, True),
        ("ReplicaSet", {"updatedReplicas": 0, "observedGeneration": 1}, False),
    ],
)
def test_a_rollout_is_told_from_scaling(kind, status, expected):
    settled = {"observedGeneration": 2, "replicas": 4, "updatedReplicas": 4, "readyReplicas": 4}
    assert decoded(kind, {"replicas": 4}, settled | status, generation=2).rolling_out is expected


def test_a_disruption_budget():
    spec = {"minAvailable": 2, "selector": {}, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    budget = decoded("PodDisruptionBudget", spec, {"observedGeneration": 1}, generation=2)
    assert (budget.min_available, budget.selector) == ("2", LabelSelector())
    assert budget.always_allow_unhealthy and not budget.is_current
    assert decoded("PodDisruptionBudget").selector is None


def test_karpenters_objects():
    assert decoded("NodePool").budgets == (Budget("10%"),)
    assert decoded("NodePool", {"disruption": {"budgets": []}}).budgets == ()
    assert not decoded("NodePool", {}, {"conditions": [condition("Ready", "Unknown")]}).ready
    new = condition("Launched", "Unknown", reason="AwaitingReconciliation", message="wait")
    failed = condition("Launched", "Unknown", reason="LaunchFailed", message="no subnet")
    assert decoded("NodeClaim", {}, {"conditions": [new]}).launch_error == ""
    assert decoded("NodeClaim", {}, {"conditions": [failed]}).launch_error == "no subnet"
    tainted = condition("Initialized", "Unknown", reason="StartupTaintsExist", message="a taint")
    stages = [tainted, condition("Launched", "True"), condition("Registered", "True")]
    assert decoded("NodeClaim", {}, {"conditions": stages}).launch_error == "a taint"
    assert decoded("NodeClaim", {}, {"conditions": [tainted, failed]}).launch_error == "no subnet"
    assert decoded("NodeClaim", {"expireAfter": "1h30m0s"}).expire_after_seconds == 5400
    assert decoded("NodeClaim", {"expireAfter": "500ms"}).expire_after_seconds == 0.5
    assert decoded("NodeClaim", {"expireAfter": "Never"}).expire_after_seconds is None


def test_an_old_volume_is_held_to_the_zones_in_its_label():
    labels = {"failure-domain.beta.kubernetes.io/zone": "a__b"}
    volume = decoded("PersistentVolume", {"awsElasticBlockStore": {}}, labels=labels)
    assert volume.node_terms == (NodeTerm((Requirement(keys.ZONE, "In", ("a", "b")),)),)
    assert volume.driver == "ebs.csi.aws.com"


def test_nulls_and_unquoted_scalars_read_as_clean_json_does():
    labels = {"tier": "1", "canary": "true", "role": ""}
    clean = manifest("Pod", "p", {"containers": [container(cpu="0.5")]}, labels=labels)
    clean["status"] = {"conditions": [condition("Ready")]}
    edited = copy.deepcopy(clean)
    edited["metadata"] |= {"labels": {"tier": 1, "canary": True, "role": None}, "annotations": None}
    edited["spec"] |= {"containers": [container(cpu=0.5)], "affinity": None, "tolerations": None}
    edited["status"] = {"conditions": [condition("Ready", True)], "phase": None}
    expected = decode_object("Pod", clean)
    assert expected.ready
    assert (
        decode_object("Pod", edited)
        == decode_object("Pod", json.dumps(edited).encode())
        == expected
    )


def test_a_page():
    body = {"metadata": {"resourceVersion": "7", "continue": "next"}, "items": [manifest("Node")]}
    page = decode_page("Node", json.dumps(body).encode())
    assert ([node.name for node in page.items], *page[1:]) == (["thing"], "7", "next")
    assert decode_page("Node", b'{"metadata": {}, "items": null}') == ([], "", "")


def test_an_error_names_the_object_and_the_field():
    with pytest.raises(InputError, match=r"Pod shop/thing: .*`spec\.containers`"):
        decoded("Pod", {"containers": "app"}, namespace="shop")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_any_damage_gives_an_object_or_an_input_error(data):
    damaged = copy.deepcopy(data.draw(st.sampled_from(small_cluster(["a"]))))
    kind, parent = damaged["kind"], damaged
    while True:
        key = data.draw(
            st.sampled_from(list(parent if isinstance(parent, dict) else range(len(parent))))
        )
        if not (
            isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 3))
        ):
            break
        parent = parent[key]
    parent[key] = data.draw(JSON)
    with contextlib.suppress(InputError):
        assert decode_object(kind, json.dumps(damaged).encode()).name


@pytest.mark.parametrize(
    ("restart", "expected"),
    [(None, False), ("Always", False), ("OnFailure", True), ("Never", True)],
)
def test_a_pod_that_is_not_always_restarted_runs_to_completion(restart, expected):
    assert decoded("Pod", {"restartPolicy": restart}).spec.runs_to_completion is expected


@pytest.mark.parametrize(
    ("kind", "management", "expected"),
    [
        ("StatefulSet", None, True),
        ("StatefulSet", "OrderedReady", True),
        ("StatefulSet", "Parallel", False),
        ("Deployment", None, False),
    ],
)
def test_a_stateful_set_starts_its_pods_in_order_unless_parallel(kind, management, expected):
    assert decoded(kind, {"podManagementPolicy": management}).starts_in_order is expected
