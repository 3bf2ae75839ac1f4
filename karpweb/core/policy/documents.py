"""Reads and writes policies as YAML or JSON documents."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DEFAULTS, ApiVersion, Policy
from karpweb.core.policy.schema import FIELDS, KIND, NAME_PATTERN, Document, Metadata
from karpweb.core.policy.values import NEVER, fields_of, shown

_BY_NAME = {field.name: field for field in FIELDS}
# What `kubectl get -o yaml` adds to a resource's metadata.
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_KARPENTER_HINTS = {
    "consolidateAfter": "that is Karpenter's; use emptyAfter and underutilizedAfter",
    "consolidationPolicy": "that is Karpenter's; for WhenEmpty use utilizationThreshold: 0",
    "ttlSecondsAfterEmpty": "that is Karpenter's; use emptyAfter",
    "budgets": "budgets stay on the NodePool, where they bind karpweb too; or use windows",
}


class PolicyDocument(NamedTuple):
    nodepool: str
    cluster: str | None
    policy: Policy
    # The stored revision that the document replaces; 0 for none. None: do not check.
    revision: int | None = None


def parse_spec(spec: object, version: object = None) -> Policy:
    """Reads a `spec`. Fields left out take the defaults of `version`, or else of v1."""
    defaults = DEFAULTS[ApiVersion.V1 if version is None else parse_version(version)]
    given = fields_of({} if spec is None else spec, _BY_NAME, "spec", _KARPENTER_HINTS)
    read = {
        _BY_NAME[name].attribute: _BY_NAME[name].parse(value, defaults)
        for name, value in given.items()
    }
    return replace(defaults, **read)


def dump_spec(policy: Policy) -> dict[str, Any]:
    """Writes every field, so that the result means the same in every version."""
    return {field.name: field.dump(policy) for field in FIELDS}


def parse_settings(settings: Mapping[str, object]) -> Policy:
    """Reads the fields of a spec with `apiVersion` among them."""
    spec = dict(settings)
    return parse_spec(spec, spec.pop("apiVersion", ApiVersion.V1))


def dump_settings(policy: Policy) -> dict[str, Any]:
    """Writes `apiVersion` and every field in one mapping, for forms and comparisons."""
    return {"apiVersion": policy.api_version.value, **dump_spec(policy)}


def parse_stored_spec(stored: Mapping[str, object]) -> Policy:
    """Reads what `dump_settings` or `dump_spec` wrote, and never raises.

    A field that did not exist then takes its v1 default, which is off. A value that cannot be
    read, after a downgrade for example, sets `fault` and so closes the pool.
    """
    readable, fault = dump_settings(Policy()), ""
    for name, value in stored.items():
        try:
            parse_settings({name: value})
            readable[name] = value
        except InputError as error:
            fault = fault or str(error)
    return replace(parse_settings(readable), fault=fault)


def parse_document(mapping: object) -> PolicyDocument:
    if isinstance(mapping, Mapping):
        _check_kind(mapping.get("kind"))
        version = parse_version(mapping.get("apiVersion"))
    misplaced = dict.fromkeys(_BY_NAME, "indent it under spec")
    document = fields_of(mapping, (*Document.__struct_encode_fields__, "status"), hints=misplaced)
    known = (*Metadata.__struct_fields__, *_SERVER_FIELDS)
    metadata = fields_of(document.get("metadata") or {}, known, "metadata")
    cluster, revision = metadata.get("cluster"), metadata.get("revision")
    if revision is not None and (type(revision) is not int or revision < 0):
        raise InputError(f"{shown(revision)} is not a revision number", field="metadata.revision")
    return PolicyDocument(
        parse_name(metadata.get("name"), "metadata.name"),
        None if cluster is None else parse_name(cluster, "metadata.cluster"),
        parse_spec(document.get("spec"), version),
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


def dump_resource(name: str, policy: Policy) -> dict[str, Any]:
    """Writes the policy for `kubectl apply`: as v2, without its defaults and without a null."""
    defaults = dump_spec(DEFAULTS[ApiVersion.V2])
    changed = {field: it for field, it in dump_spec(policy).items() if it != defaults[field]}
    return {
        "apiVersion": ApiVersion.V2.value,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {field: NEVER if value is None else value for field, value in changed.items()},
    }


def parse_name(value: object, field: str) -> str:
    if value is None:
        raise InputError("is required", field=field)
    text = str(value).strip() if type(value) in (str, int) else ""
    if not re.fullmatch(NAME_PATTERN, text):
        cause = f"{shown(value)} is not a name: lower-case letters, digits, hyphens and dots"
        raise InputError(cause, field=field)
    return text


def parse_version(value: object) -> ApiVersion:
    return ApiVersion(_required_word(value, list(ApiVersion), "apiVersion"))


def _check_kind(kind: object) -> None:
    if kind in ("NodePool", "Provisioner"):
        cause = f"this is a {kind}; `karpweb import-nodepool` makes a policy from it"
        raise InputError(cause, field="kind")
    _required_word(kind, [KIND], "kind")


def _required_word(value: object, words: list[str], field: str) -> str:
    if value is None:
        raise InputError(f"is required, and must be {' or '.join(words)}", field=field)
    if (word := str(value).strip()) not in words:
        raise InputError(f"must be {' or '.join(words)}, not {shown(value)}", field=field)
    return word
