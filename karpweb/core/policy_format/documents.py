"""A policy as a YAML or JSON document."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from karpweb.core.errors import InputError
from karpweb.core.policy import DEFAULTS, ApiVersion, Policy
from karpweb.core.policy_format.fields import FIELDS
from karpweb.core.policy_format.values import Schema, fields_of, joined, shown

KIND = "ConsolidationPolicy"
NAME_PATTERN = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"

_BY_NAME = {field.name: field for field in FIELDS}
_HINTS = {
    "consolidateAfter": "that is Karpenter's; use emptyAfter and underutilizedAfter",
    "consolidationPolicy": "that is Karpenter's; for WhenEmpty use utilizationThreshold: 0",
    "ttlSecondsAfterEmpty": "that is Karpenter's; use emptyAfter",
    "budgets": "budgets stay on the NodePool, where they bind karpweb too; or use windows",
}
# Helm and Kustomize add the last three to whatever they render.
_METADATA = ("name", "cluster", "revision", "labels", "annotations", "namespace")


class PolicyDocument(NamedTuple):
    nodepool: str
    # None where the document names none.
    cluster: str | None
    policy: Policy
    # The stored revision that the document was written against; 0 for none. None: don't check.
    revision: int | None = None


def parse_spec(mapping: object, version: str = ApiVersion.V1) -> Policy:
    """Reads a `spec`. Fields left out take the defaults of `version`."""
    path, defaults = "spec", DEFAULTS[parse_version(version)]
    given = fields_of({} if mapping is None else mapping, _BY_NAME, path, _HINTS)
    values = {
        _BY_NAME[name].attribute: _BY_NAME[name].parse(value, joined(path, name), defaults)
        for name, value in given.items()
    }
    return replace(defaults, **values)


def parse_version(value: object) -> ApiVersion:
    try:
        return ApiVersion(str(value).strip())
    except ValueError:
        cause = f"must be {' or '.join(ApiVersion)}, not {shown(value)}"
        raise InputError(cause, field="apiVersion") from None


def parse_stored_spec(stored: Mapping[str, object]) -> Policy:
    """Reads what `dump_settings` or `dump_spec` wrote, and never raises.

    A field that did not exist then takes its v1 default, which is off. A value that cannot be
    read, after a downgrade for example, sets `fault` and so closes the pool.
    """
    readable, fault = {}, ""
    for name, value in stored.items():
        try:
            parse_settings({name: value})
            readable[name] = value
        except InputError as error:
            fault = fault or str(error)
    return replace(parse_settings(dump_settings(Policy()) | readable), fault=fault)


def parse_settings(settings: Mapping[str, object]) -> Policy:
    """Reads the fields of a spec with `apiVersion` among them. Without it they are v1."""
    spec = dict(settings)
    return parse_spec(spec, parse_version(spec.pop("apiVersion", ApiVersion.V1)))


def dump_settings(policy: Policy) -> dict[str, Any]:
    """Writes `apiVersion` and every field in one mapping, for forms and comparisons."""
    return {"apiVersion": policy.api_version.value, **dump_spec(policy)}


def dump_spec(policy: Policy) -> dict[str, Any]:
    """Every field, so that a later change of defaults does not alter it."""
    return {field.name: field.dump(policy) for field in FIELDS}


def parse_document(mapping: object) -> PolicyDocument:
    if isinstance(mapping, Mapping):
        _check_kind(mapping)
    misplaced = dict.fromkeys(_BY_NAME, "indent it under spec")
    document = fields_of(mapping, ("apiVersion", "kind", "metadata", "spec"), "", misplaced)
    metadata = fields_of(document.get("metadata") or {}, _METADATA, "metadata")
    cluster, revision = metadata.get("cluster"), metadata.get("revision")
    if revision is not None and (type(revision) is not int or revision < 0):
        raise InputError(f"{shown(revision)} is not a revision number", field="metadata.revision")
    return PolicyDocument(
        parse_name(metadata.get("name"), "metadata.name"),
        None if cluster is None else parse_name(cluster, "metadata.cluster"),
        parse_spec(document.get("spec"), str(document["apiVersion"])),
        revision,
    )


def dump_document(document: PolicyDocument) -> dict[str, Any]:
    names = {"name": document.nodepool, "cluster": document.cluster, "revision": document.revision}
    return {
        "apiVersion": document.policy.api_version.value,
        "kind": KIND,
        "metadata": {name: value for name, value in names.items() if value is not None},
        "spec": dump_spec(document.policy),
    }


def parse_name(value: object, field: str) -> str:
    if value is None:
        raise InputError("is required", field=field)
    text = str(value).strip() if type(value) in (str, int) else ""
    if not re.fullmatch(NAME_PATTERN, text):
        cause = f"{shown(value)} is not a name: lower-case letters, digits, hyphens and dots"
        raise InputError(cause, field=field)
    return text


def spec_schema() -> Schema:
    properties = {field.name: field.schema() for field in FIELDS}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def json_schema() -> Schema:
    name = {"type": "string", "pattern": f"^{NAME_PATTERN}$"}
    metadata = {
        "name": name | {"description": "The NodePool that this policy is for."},
        "cluster": name | {"description": "Left out, the cluster named default."},
        "revision": {"type": "integer", "minimum": 0, "description": "The revision it replaces."},
        "labels": {"type": "object"},
        "annotations": {"type": "object"},
        "namespace": {"type": "string"},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": KIND,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "additionalProperties": False,
        "properties": {
            "apiVersion": {"enum": [version.value for version in ApiVersion]},
            "kind": {"const": KIND},
            "metadata": {
                "type": "object",
                "required": ["name"],
                "properties": metadata,
                "additionalProperties": False,
            },
            "spec": spec_schema(),
        },
    }


def _check_kind(document: Mapping[object, object]) -> None:
    if document.get("kind") in ("NodePool", "Provisioner"):
        cause = f"this is a {document['kind']}; `karpweb import-nodepool` makes a policy from it"
        raise InputError(cause, field="kind")
    for field, expected in (("kind", KIND), ("apiVersion", " or ".join(ApiVersion))):
        if field not in document:
            raise InputError(f"is required, and must be {expected}", field=field)
        if str(document[field]).strip() not in expected.split(" or "):
            raise InputError(f"must be {expected}, not {shown(document[field])}", field=field)
