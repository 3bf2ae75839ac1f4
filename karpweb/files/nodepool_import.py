"""Makes a first policy from a NodePool (v1, v1beta1) or a Provisioner (v1alpha5)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Budget
from karpweb.core.policy.budgets import fault_of
from karpweb.core.policy.documents import parse_name
from karpweb.core.policy.durations import format_duration, parse_duration
from karpweb.core.policy.values import FLAG, THRESHOLD, fields_of, read_field, shown
from karpweb.files.policies import manifests_in
from karpweb.files.reading import errors_in, source_name

_VERSIONS = {
    "NodePool": ("karpenter.sh/v1", "karpenter.sh/v1beta1"),
    "Provisioner": ("karpenter.sh/v1alpha5",),
}
_POLICIES = ("WhenEmptyOrUnderutilized", "WhenUnderutilized", "Balanced", "WhenEmpty")
# Upstream has no utilizationThreshold; patched builds and its proposals do.
_DISRUPTION = (
    "consolidationPolicy", "consolidateAfter", "utilizationThreshold", "expireAfter", "budgets",
)  # fmt: skip
_OFF = (
    "Karpenter does not consolidate this pool, so there are no timers to carry over. "
    "In drive mode karpweb would, with its defaults."
)
_AT_ONCE = "Karpenter waits no time before it consolidates. Longer timers mean less churn."


class ImportedPolicy(NamedTuple):
    nodepool: str
    # Only the fields that the source has a value for.
    spec: dict[str, Any]
    notes: list[str]


def import_nodepools(path: str | Path) -> list[ImportedPolicy]:
    """Imports each pool in the file, and skips other kinds, such as node classes."""
    imported, other_kinds = [], set()
    for source, manifest in manifests_in(path):
        kind = manifest.get("kind") if isinstance(manifest, dict) else None
        if not isinstance(kind, str):
            raise InputError("is not a Kubernetes object, since it has no kind", source=source)
        if kind not in _VERSIONS:
            other_kinds.add(kind[:40])
            continue
        with errors_in(source):
            imported.append(_import(manifest))
    if not imported:
        only = f", only {', '.join(sorted(other_kinds)[:5])}" if other_kinds else ""
        raise InputError(f"holds no NodePool or Provisioner{only}", source=source_name(path))
    return imported


def _import(manifest: Mapping[str, Any]) -> ImportedPolicy:
    kind, version = manifest["kind"], manifest.get("apiVersion")
    if version not in _VERSIONS[kind]:
        cause = f"must be {' or '.join(_VERSIONS[kind])} for a {kind}, not {shown(version)}"
        raise InputError(cause, field="apiVersion")
    name = parse_name(_section(manifest, "metadata").get("name"), "metadata.name")
    if not (spec := _section(manifest, "spec")):
        raise InputError("is required", field="spec")
    result = ImportedPolicy(name, {}, [])
    if kind == "Provisioner":
        _from_provisioner(spec, result)
    else:
        _from_nodepool(spec, result)
    return result


def _from_provisioner(spec: Mapping[str, Any], result: ImportedPolicy) -> None:
    path = "spec.consolidation"
    enabled = _section(spec, path).get("enabled")
    consolidates = enabled is not None and read_field(f"{path}.enabled", FLAG.read, enabled)
    ttl, field = spec.get("ttlSecondsAfterEmpty"), "spec.ttlSecondsAfterEmpty"
    if consolidates and ttl is not None:
        raise InputError("cannot be set together with consolidation.enabled", field=field)
    if consolidates:
        _set_timers(result, 0.0, only_empty=False)
    elif ttl is not None:
        if not (str(ttl).isascii() and str(ttl).isdecimal()):
            raise InputError(f"{shown(ttl)} is not a whole number of seconds", field=field)
        _set_timers(result, parse_duration(f"{ttl}s", field), only_empty=True)
    else:
        result.notes.append(_OFF)
    if spec.get("ttlSecondsUntilExpired") is not None:
        result.notes.append("Expiry stays with Karpenter, and no window or pause stops it.")
    result.notes.append("karpweb acts on v1 NodePools; the policy waits for one of this name.")


def _from_nodepool(spec: Mapping[str, Any], result: ImportedPolicy) -> None:
    path = "spec.disruption"
    disruption = fields_of(_section(spec, path), _DISRUPTION, path)
    policy = disruption.get("consolidationPolicy") or _POLICIES[0]
    if policy not in _POLICIES:
        cause = f"{shown(policy)} is not one of {', '.join(_POLICIES)}"
        raise InputError(cause, field=f"{path}.consolidationPolicy")
    after = disruption.get("consolidateAfter")
    if str(after).strip().lower() == "never":
        result.notes.append(_OFF)
    else:
        seconds = 0.0 if after is None else parse_duration(after, f"{path}.consolidateAfter")
        _set_timers(result, seconds, only_empty=policy == "WhenEmpty")
    if (threshold := disruption.get("utilizationThreshold")) is not None:
        value = read_field(f"{path}.utilizationThreshold", THRESHOLD.read, threshold)
        result.spec.setdefault("utilizationThreshold", THRESHOLD.write(value))
    if policy == "Balanced":
        result.notes.append("For Balanced, use evictionCost, launchCost and paybackTime.")
    if spec.get("replicas") is not None:
        result.notes.append("The pool is static, so karpweb never removes its nodes.")
    result.notes.extend(_budget_notes(disruption.get("budgets"), f"{path}.budgets"))


def _set_timers(result: ImportedPolicy, seconds: float, *, only_empty: bool) -> None:
    result.spec["emptyAfter"] = format_duration(seconds)
    if only_empty:
        result.spec["utilizationThreshold"] = 0
        result.notes.append("Only empty nodes go, which utilizationThreshold: 0 says.")
    else:
        result.spec["underutilizedAfter"] = format_duration(seconds)
    if not seconds:
        result.notes.append(_AT_ONCE)


def _budget_notes(written: object, field: str) -> list[str]:
    if written is None:
        return []
    if not isinstance(written, list) or not all(isinstance(each, dict) for each in written):
        raise InputError("must be a list of budgets", field=field)
    budgets = [
        Budget(
            str(each.get("nodes", "10%")),
            str(each.get("schedule") or ""),
            str(each.get("duration") or ""),
        )
        for each in written
    ]
    for index, budget in enumerate(budgets):
        if fault := fault_of(budget):
            raise InputError(fault, field=f"{field}[{index}]")
    notes = ["The budgets stay on the NodePool, where they bind karpweb too."]
    if all(budget.schedule for budget in budgets):
        notes.append(
            "Outside their schedules nothing is limited. For only then, use an allow window."
        )
    return notes


def _section(parent: Mapping[str, Any], path: str) -> Mapping[str, Any]:
    value = parent.get(path.rpartition(".")[2])
    if value is not None and not isinstance(value, dict):
        raise InputError(f"must be a mapping of fields, not {shown(value)}", field=path)
    return value or {}
