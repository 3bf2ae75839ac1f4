"""Policies as custom resources, with kubectl, a real API server and the chart's roles."""

import subprocess

import pytest
import yaml

from karpweb.core.policy import DEFAULT_POLICY
from karpweb.core.policy.documents import dump_spec, parse_spec
from karpweb.core.policy.schema import FIELDS
from tests.harness.api import ApiError
from tests.harness.chart import CHART
from tests.harness.waiting import wait_until

PATH = "/apis/karpweb.io/v2/consolidationpolicies"
DEFINITION = CHART / "crds/consolidationpolicies.yaml"
# The promise: a pool follows its resource within this time.
FOLLOW_SECONDS = 10
NIGHTS = {"action": "allow", "schedule": "0 22 * * *", "duration": "8h", "timeZone": "Asia/Tokyo"}
FREEZE = {"action": "deny", "from": "2030-01-01T00:00:00Z", "until": "2030-01-02T00:00:00Z"}
HAS_TEAM = {"key": "team", "operator": "Exists"}
TAKING_NEVER = [each.name for each in FIELDS if each.kind.when_null is None]
ACCEPTED = [
    dump_spec(DEFAULT_POLICY),
    {"windows": [NIGHTS, FREEZE], "spotPriorities": ["m5.large"], "evictionCost": 0.002},
    {"emptyAfter": 0, "minNodeAge": "1h30m", "interval": None, "mode": None},
    dict.fromkeys(TAKING_NEVER, "never"),
    {"nodePoolSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [HAS_TEAM]}},
    {"utilizationThreshold": "65%", "headroomPercent": 2.5, "minSavingsPercent": 5},
]
REFUSED = [
    {"emptyAftr": "5m"},
    {"emptyAfter": 300},
    {"emptyAfter": "soon"},
    {"mode": "driv"},
    {"emptyAfter": "never"},
    {"maxConcurrentNodes": "many"},
    {"nodePoolSelector": {"matchExpressions": [HAS_TEAM | {"operator": "Has"}]}},
    {"utilizationThreshold": 165},
    {"maxConcurrentNodes": 0},
    {"windows": [{"action": "deny"}]},
    {"windows": [NIGHTS | FREEZE]},
]


def resource(name="default", **spec):
    head = {"apiVersion": "karpweb.io/v2", "kind": "ConsolidationPolicy"}
    return head | {"metadata": {"name": name}, "spec": spec}


@pytest.fixture
def kubectl(kube, program, tmp_path):
    """With the definition installed."""

    def run(*arguments, document=None):
        command = [program("kubectl"), f"--kubeconfig={kube.kubeconfig_of('admin')}", *arguments]
        options = {
            "capture_output": True,
            "text": True,
            "timeout": 60,
            "env": {"HOME": str(tmp_path)},
        }
        done = subprocess.run(command, input=document and yaml.safe_dump(document), **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("apply", "-f", DEFINITION)
    run("wait", "--for=condition=Established", "-f", DEFINITION)
    yield run
    run("delete", "-f", DEFINITION)


def test_the_api_server_keeps_good_specs_and_refuses_bad_ones(kube, kubectl):
    def echoed(spec):
        path = f"{PATH}?dryRun=All&fieldValidation=Strict"
        return kube.api.request("POST", path, resource(**spec))["spec"]

    for spec in ACCEPTED:
        assert parse_spec(echoed(spec)) == parse_spec(spec)
    for spec in REFUSED:
        with pytest.raises(ApiError, match=next(iter(spec))):
            echoed(spec)


def test_a_pool_follows_its_resource_which_nobody_else_may_overwrite(kube, kubectl, stack):
    def soon(condition):
        return wait_until(condition, FOLLOW_SECONDS, what=stack.logs)

    def row():
        return kubectl("get", "consolidationpolicy", "default").splitlines()[1].split()[1:-1]

    kube.add_pool(consolidate_after="1h")
    kube.add_node("a")
    stack.start(roles=("web", "observer"))

    kubectl("apply", "-f", "-", document=resource(mode="drive", interval="never"))
    soon(lambda: kube.held_nodes() == {"a"})
    soon(lambda: row() == ["drive", "default", "1", "True", "Applied"])
    policy = stack.get("policies/default/")
    assert policy["spec"]["interval"] is None and policy["owned_by_resource"]
    for method in ("PUT", "PATCH", "DELETE"):
        assert (
            stack.request(method, "policies/default/", {"spec": {}, "revision": 1}).status_code
            == 409
        )

    never_starts = NIGHTS | {"schedule": "0 0 31 2 *"}
    kubectl("apply", "-f", "-", document=resource(mode="observe", windows=[never_starts]))
    soon(lambda: row() == ["drive", "default", "1", "False", "Invalid"])
    status = kube.api.request("GET", f"{PATH}/default")["status"]
    assert (
        status["observedGeneration"] == 2 and "never starts" in status["conditions"][0]["message"]
    )

    # kubectl drops the null, so the field takes its default. The docs warn of this.
    kubectl("apply", "-f", "-", document=resource(mode="gate", interval=None))
    soon(lambda: row() == ["gate", "default", "2", "True", "Applied"])
    assert stack.get("policies/default/")["spec"]["interval"] == "2m"

    kubectl("delete", "consolidationpolicy", "default")
    soon(lambda: stack.get("nodepools/default/")["mode"] == "observe" and not kube.held_nodes())
    assert not kube.forbidden()
