"""The structural schema of `spec`, on a real API server."""

import pytest

from karpweb.core.policy import DEFAULT_POLICY
from karpweb.core.policy.documents import dump_spec, parse_spec
from karpweb.core.policy.schema import json_schema, structural_schema
from tests.harness.api import ApiError
from tests.harness.waiting import wait_until

NAME = "consolidationpolicies.karpweb.io"
PATH = "/apis/karpweb.io/v2/consolidationpolicies"
NIGHTS = {"action": "allow", "schedule": "0 22 * * *", "duration": "8h", "timeZone": "Asia/Tokyo"}
FREEZE = {"action": "deny", "from": "2030-01-01T00:00:00Z", "until": "2030-01-02T00:00:00Z"}
ACCEPTED = [
    dump_spec(DEFAULT_POLICY),
    {"windows": [NIGHTS, FREEZE], "spotPriorities": ["m5.large"], "evictionCost": 0.002},
    {"emptyAfter": 0, "minNodeAge": "1h30m", "interval": None, "mode": None},
    {"utilizationThreshold": "65%", "headroomPercent": 2.5, "minSavingsPercent": 5},
]
REFUSED = [
    {"emptyAftr": "5m"},
    {"emptyAfter": 300},
    {"emptyAfter": "soon"},
    {"mode": "driv"},
    {"utilizationThreshold": 165},
    {"maxConcurrentNodes": 0},
    {"windows": [{"action": "deny"}]},
    {"windows": [NIGHTS | FREEZE]},
]


def definition():
    spec = structural_schema(json_schema()["properties"]["spec"])
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {
            "group": "karpweb.io",
            "scope": "Cluster",
            "names": {"kind": "ConsolidationPolicy", "plural": "consolidationpolicies"},
            "versions": [{"name": "v2", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_a_crd_made_from_the_schema_keeps_good_specs_and_refuses_bad_ones(kube, request):
    def is_established():
        status = kube.api.get("customresourcedefinitions", NAME)["status"]
        conditions = {each["type"]: each["status"] for each in status["conditions"] or []}
        return conditions.get("Established") == "True"

    def echoed(spec):
        head = {"apiVersion": "karpweb.io/v2", "kind": "ConsolidationPolicy"}
        body = head | {"metadata": {"name": "default"}, "spec": spec}
        return kube.api.request("POST", f"{PATH}?dryRun=All&fieldValidation=Strict", body)["spec"]

    kube.api.create(definition())
    request.addfinalizer(lambda: kube.api.delete("customresourcedefinitions", NAME))
    wait_until(is_established)
    for spec in ACCEPTED:
        assert parse_spec(echoed(spec)) == parse_spec(spec)
    for spec in REFUSED:
        with pytest.raises(ApiError, match=next(iter(spec))):
            echoed(spec)
