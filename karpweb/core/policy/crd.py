"""The CustomResourceDefinition of ConsolidationPolicy."""

from typing import Any

from karpweb.core.policy import ApiVersion
from karpweb.core.policy.schema import KIND, json_schema

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_CONDITION = dict.fromkeys(("type", "status", "reason", "message", "lastTransitionTime"), _TEXT)
_STATUS = {
    "observedGeneration": _NUMBER,
    "mode": _TEXT | {"description": "The mode in force."},
    "nodePools": _TEXT | {"description": "The NodePools that the policy serves."},
    "revision": _NUMBER | {"description": "karpweb's revision in force."},
    "conditions": {
        "type": "array",
        "items": {"type": "object", "properties": _CONDITION | {"observedGeneration": _NUMBER}},
    },
}
_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Mode", "jsonPath": ".status.mode", **_TEXT},
    {"name": "NodePools", "jsonPath": ".status.nodePools", **_TEXT},
    {"name": "Revision", "jsonPath": ".status.revision", **_NUMBER},
    {"name": "Ready", "jsonPath": f"{_READY}.status", **_TEXT},
    {"name": "Reason", "jsonPath": f"{_READY}.reason", **_TEXT},
    {"name": "Message", "jsonPath": f"{_READY}.message", "priority": 1, **_TEXT},
    {"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"},
]


def definition() -> dict[str, Any]:
    group, version = ApiVersion.V2.value.split("/")
    spec = _structural(json_schema()["properties"]["spec"])
    parts = {"spec": spec, "status": {"type": "object", "properties": _STATUS}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": parts}},
    }
    names = {"kind": KIND, "plural": "consolidationpolicies", "singular": KIND.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": "Cluster", "names": names, "versions": [served]},
    }


def _structural(schema: dict[str, Any]) -> dict[str, Any]:
    """Turns the JSON Schema of `spec`, or of a part of it, into one that a CRD accepts.

    It has no defaults, since the API server would write them into every resource.
    """
    unsupported = ("anyOf", "default", "additionalProperties", "dependentRequired")
    result = {key: each for key, each in schema.items() if key not in unsupported}
    branches = [each for each in schema.get("anyOf", []) if each != {"type": "null"}]
    if len(branches) < len(schema.get("anyOf", [])):
        result["nullable"] = True
    for branch in branches:
        kept = {key: each for key, each in branch.items() if key not in unsupported}
        result |= {"minimum": 0, "maximum": 0} if branch == {"enum": [0]} else kept
    if len(branches) > 1:
        # A structural schema has no unions. Its patterns and ranges still apply.
        del result["type"]
        result["x-kubernetes-preserve-unknown-fields"] = True
    elif "enum" in result:
        # No enum matches null. The API server drops a null instead, which gives the default.
        result |= {"type": "string", "nullable": False}
    if isinstance(values := schema.get("additionalProperties"), dict):
        result["additionalProperties"] = values
    if "items" in result:
        result["items"] = _structural(result["items"])
    if "properties" in result:
        result["properties"] = {k: _structural(v) for k, v in result["properties"].items()}
    return result
