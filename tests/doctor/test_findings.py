import pytest

from karpweb.core.doctor import diagnose
from karpweb.core.doctor.facts import Ability, Installation
from karpweb.core.model import keys
from karpweb.core.model.objects import Namespace, NodeClaim, Owner
from karpweb.core.policy import Mode, Policy
from karpweb.core.pricing.catalog import Catalog
from tests.builders import CATALOG, NOW, cluster, deployment, node, nodepool, pod, spec


def findings(*parts, mode="drive", catalog=CATALOG, **installed):
    installed = {"karpenter_api_versions": ("v1",), "karpenter_version": "1.14.1"} | installed
    policies = {"default": Policy(mode=Mode(mode))}
    found = diagnose(cluster(node("a"), *parts), catalog, policies, Installation(**installed))
    return {each.code: each.severity for each in found if each.severity != "ok"}


def test_a_sound_cluster_has_nothing_to_report():
    assert findings(deployment("web", ["a"]), deployment("secured-api", ["a"])) == {}


@pytest.mark.parametrize(
    ("mode", "pool", "expected"),
    [
        ("drive", {"consolidate_after": "0s"}, {"both-consolidate": "warning"}),
        ("gate", {"consolidate_after": "0s"}, {}),
        ("gate", {}, {"nobody-consolidates": "warning"}),
        ("observe", {}, {"nobody-consolidates": "note"}),
        ("drive", {"replicas": 3, "consolidate_after": "0s"}, {"static-pool": "warning"}),
        ("drive", {"ready": False}, {"pool-not-ready": "warning"}),
        (
            "drive",
            {"template_annotations": {keys.DO_NOT_DISRUPT: "true"}},
            {"pool-protected": "warning"},
        ),
    ],
)
def test_it_says_who_consolidates_a_pool(mode, pool, expected):
    assert findings(nodepool(**pool), mode=mode) == expected


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ({"karpenter_api_versions": ()}, {"karpenter-missing": "problem"}),
        ({"karpenter_api_versions": ("v1beta1",)}, {"karpenter-too-old": "problem"}),
        ({"karpenter_version": "1.5.0"}, {"karpenter-version": "note"}),
        ({"karpenter_version": ""}, {"karpenter-version": "note"}),
    ],
)
def test_it_checks_karpenters_version(installed, expected):
    assert findings(**installed) == expected


@pytest.mark.parametrize(("mode", "severity"), [("gate", "note"), ("drive", "problem")])
def test_a_missing_right_is_a_problem_only_where_a_policy_needs_it(mode, severity):
    found = findings(mode=mode, missing_rights={Ability.DRIVE: ("create pods/eviction",)})

    assert found["rights-drive"] == severity


def busy_pool(blocked, free=0, **pod_fields):
    hosts = [f"n{index}" for index in range(blocked + free)]
    scratch = spec(local_storage=("emptyDir",))
    return [
        *map(node, hosts),
        *deployment("web", hosts),
        *deployment("cache", hosts[:blocked], pod_spec=scratch, **pod_fields),
        nodepool(consolidate_after="0s"),
    ]


@pytest.mark.parametrize(
    ("mode", "parts", "expected"),
    [
        ("drive", busy_pool(9, free=1), {"policy-blocks-pool"}),
        ("gate", busy_pool(3), {"policy-blocks-pool"}),
        ("observe", busy_pool(9), set()),
        ("drive", busy_pool(8, free=2), {"both-consolidate"}),
        ("gate", busy_pool(9, annotations={keys.DO_NOT_DISRUPT: "true"}), set()),
        ("gate", busy_pool(9, annotations={keys.SAFE_TO_EVICT: "false"}), set()),
    ],
)
def test_a_pool_that_its_policy_blocks_is_reported_and_not_handed_over(mode, parts, expected):
    assert findings(parts, mode=mode).keys() - {"scheduler-spreads"} == expected


@pytest.mark.parametrize(
    ("declared", "expected"),
    [("", {"scheduler-spreads": "note"}), ("default-scheduler=MostAllocated", {})],
)
def test_it_says_when_most_allocated_would_help(declared, expected):
    names = [f"thin-{number}" for number in range(5)]
    system = Namespace(name="kube-system", annotations={keys.SCHEDULERS: declared})
    assert findings(list(map(node, names)), deployment("web", names), system) == expected


def test_it_notices_missing_prices():
    assert findings(catalog=Catalog()) == {"no-prices": "warning"}
    assert findings(node("b", "r9.large")) == {"missing-prices": "warning"}


def test_it_notices_programs_that_move_pods_also_from_cron_jobs():
    from_job = pod("kube-descheduler-291-x", "a", owner=Owner("Job", "kube-descheduler-291"))

    assert findings(from_job) == {"pod-mover": "warning"}
    assert findings(deployment("aws-cluster-autoscaler", ["a"])) == {"pod-mover": "warning"}
    assert findings(deployment("aws-cluster-autoscaler", [])) == {}


def test_it_notices_what_stops_everything():
    stop = Namespace(name="kube-system", annotations={keys.PAUSED: "true"})

    assert findings(stop) == {"stopped": "warning"}
    assert findings(NodeClaim(name="new", created_at=NOW - 5)) == {}
    assert findings(NodeClaim(name="stuck", created_at=NOW - 200)) == {"stalled-launch": "problem"}
