"""Converts Auto Scaling groups with a mixed instances policy into NodePools and policies."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.policy import SpotStrategy
from karpweb.core.pricing.facts import arch_of
from karpweb.files.asg_attributes import Json, one_of, requirements_for
from karpweb.files.documents import without_nulls
from karpweb.files.names import unique_name
from karpweb.files.reading import MIB, read_documents, source_name

MAX_BYTES = 32 * MIB
TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"

Count = Annotated[int, Meta(ge=0, le=2**31)]

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
# Karpenter sets or refuses labels in these domains, but for the last.
_RESERVED_LABEL = re.compile(r"(.*\.)?(karpenter\.sh|karpenter\.k8s\.aws|kubernetes\.io|k8s\.io)/")
_ALLOWED_LABEL = re.compile(r"(.*\.)?node-restriction\.kubernetes\.io/")
# By the target of a distribution segment.
_CAPACITY_TYPES = {
    "on-demand-capacity-reservation": keys.RESERVED,
    "capacity-block": keys.RESERVED,
    "interruptible-capacity-reservation": keys.RESERVED,
    "on-demand": keys.ON_DEMAND,
}
# By the group's field: what to say when it is set.
_NO_EQUIVALENT = {
    "MinSize": "a NodePool has no minimum; give the workload its least number of replicas",
    "DesiredCapacity": "Karpenter launches what the pods ask for",
    "VPCZoneIdentifier": "select these subnets in the EC2NodeClass",
    "CapacityRebalance": "Karpenter acts on interruption notices, not on rebalance advice",
    "LoadBalancerNames": "register pods through a Service instead",
    "TargetGroupARNs": "register pods through a TargetGroupBinding instead",
    "WarmPoolConfiguration": "Karpenter keeps no stopped instances",
    "SuspendedProcesses": "use a pause or a deny window",
    "NewInstancesProtectedFromScaleIn": f"annotate nodes with {keys.KEEP}",
    "PlacementGroup": "select it in the EC2NodeClass",
    "InstanceMaintenancePolicy": "use the NodePool's disruption budgets",
    "CapacityReservationSpecification": "select the reservations in the EC2NodeClass",
}


class _AwsObject(Struct, rename="pascal"):
    """Part of a reply, whose fields are in PascalCase."""


class _Template(_AwsObject):
    launch_template_name: str = ""
    launch_template_id: str = ""


class _Override(_AwsObject):
    instance_type: str = ""
    weighted_capacity: str | int | None = None
    instance_requirements: Json | None = None
    launch_template_specification: _Template | None = None


class _Launch(_AwsObject):
    launch_template_specification: _Template = msgspec.field(default_factory=_Template)
    overrides: list[_Override] = []


class _Segment(_AwsObject):
    target_capacity_types: list[str] = []


class _Distribution(_AwsObject):
    """The split between on-demand and spot, with the defaults of Auto Scaling."""

    on_demand_allocation_strategy: str = "prioritized"
    on_demand_base_capacity: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    on_demand_percentage_above_base_capacity: Annotated[int, Meta(ge=0, le=100)] = 100
    spot_allocation_strategy: SpotStrategy = SpotStrategy.LOWEST_PRICE
    spot_instance_pools: int | None = None
    spot_max_price: str | float | None = None
    distribution_segments: list[_Segment] = []

    @property
    def targets(self) -> list[str]:
        """The capacity types of all segments, most wanted first."""
        named = (it for each in self.distribution_segments for it in each.target_capacity_types)
        return list(dict.fromkeys(named))


class _Mixed(_AwsObject):
    launch_template: _Launch = msgspec.field(default_factory=_Launch)
    instances_distribution: _Distribution = msgspec.field(default_factory=_Distribution)


class _Tag(_AwsObject):
    key: str
    value: str = ""
    propagate_at_launch: bool = False


class _Group(_AwsObject):
    auto_scaling_group_name: str
    mixed_instances_policy: _Mixed | None = None
    availability_zones: list[str] = []
    max_size: Count | None = None
    desired_capacity_type: str = "units"
    max_instance_lifetime: Count | None = None
    termination_policies: list[str] = []
    tags: list[_Tag] = []


class Unmapped(Struct):
    """A setting that the result does not carry over."""

    field: str
    advice: str


class ImportedGroup(Struct):
    group: str
    nodepool: Json
    policy: Json
    # For the pod template of each workload that ran on the group.
    annotations: dict[str, str]
    no_equivalent: list[Unmapped]


class ImportedGroups(Struct):
    groups: list[ImportedGroup] = []
    # The groups without a mixed instances policy.
    skipped: list[str] = []


def import_groups(path: str | Path, node_class: str = "default") -> ImportedGroups:
    result, source = ImportedGroups(), source_name(path)
    for index, raw in enumerate(_raw_groups(path)):
        try:
            group = msgspec.convert(raw, _Group, strict=False)
            if mixed := group.mixed_instances_policy:
                taken = {each.nodepool["metadata"]["name"] for each in result.groups}
                name = unique_name(
                    group.auto_scaling_group_name, taken, default="imported", length=58
                )
                result.groups.append(_convert(group, mixed, raw, name, node_class))
            else:
                result.skipped.append(group.auto_scaling_group_name)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`$.", "`").replace(" - at ", " at ")
            raise InputError(cause, field=f"AutoScalingGroups[{index}]", source=source) from None
    if not result.groups:
        raise InputError("no group here has a MixedInstancesPolicy", source=source)
    return result


def _raw_groups(path: str | Path) -> Iterator[Any]:
    """Yields the groups of a whole reply, or of one cut down by `--query AutoScalingGroups`."""
    documents = read_documents(path, MAX_BYTES)
    for document in documents or [None]:
        if isinstance(document, dict) and "AutoScalingGroupName" in document:
            document = [document]
        groups = document.get("AutoScalingGroups") if isinstance(document, dict) else document
        if not isinstance(groups, list):
            cause = "is not the output of `aws autoscaling describe-auto-scaling-groups`"
            raise InputError(cause, source=source_name(path))
        yield from without_nulls(groups)


def _convert(group: _Group, mixed: _Mixed, raw: Json, name: str, node_class: str) -> ImportedGroup:
    split, gaps = mixed.instances_distribution, list(_gaps(group, mixed, raw))
    spot_percentage = 100 - split.on_demand_percentage_above_base_capacity
    capacity_types = _capacity_types(split, spot_percentage, gaps)
    requirements = [one_of(keys.CAPACITY_TYPE, capacity_types), *_type_requirements(mixed, gaps)]
    if group.availability_zones:
        requirements.append(one_of(keys.ZONE, sorted(group.availability_zones)))
    lifetime = group.max_instance_lifetime
    claim: Json = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class},
        "requirements": requirements,
        "expireAfter": f"{lifetime}s" if lifetime else "Never",
    }
    labels, taints = _node_template(group.tags, gaps)
    template = {"metadata": {"labels": labels}} if labels else {}
    spec: Json = {"template": template | {"spec": claim | ({"taints": taints} if taints else {})}}
    if limits := _limits(group, mixed):
        spec["limits"] = limits
    policy: Json = {"spotStrategy": split.spot_allocation_strategy.value}
    if split.spot_allocation_strategy == SpotStrategy.CAPACITY_OPTIMIZED_PRIORITIZED:
        policy["spotPriorities"] = _types(mixed)
    annotations = {keys.SPOT_PERCENTAGE: str(spot_percentage)}
    if split.on_demand_base_capacity:
        annotations[keys.ON_DEMAND_BASE] = str(split.on_demand_base_capacity)
    return ImportedGroup(
        group=group.auto_scaling_group_name,
        nodepool=_manifest("karpenter.sh/v1", "NodePool", name, spec),
        policy=_manifest("karpweb.io/v1", "ConsolidationPolicy", name, policy),
        annotations=annotations,
        no_equivalent=gaps,
    )


def _capacity_types(split: _Distribution, spot_percentage: int, gaps: list[Unmapped]) -> list[str]:
    field = "DistributionSegments"
    wanted = [_CAPACITY_TYPES[each] for each in split.targets if each in _CAPACITY_TYPES]
    if unknown := [each for each in split.targets if each not in _CAPACITY_TYPES]:
        gaps.append(Unmapped(field, f"Karpenter has no capacity type for {', '.join(unknown)}"))
    if keys.RESERVED in wanted:
        advice = (
            "select the reservations in the EC2NodeClass; Karpenter uses them before on-demand "
            "capacity, in an order of its own"
        )
        gaps.append(Unmapped(field, advice))
    # On-demand stays even at 100% spot, for pods that fall back.
    spot = [keys.SPOT, keys.ON_DEMAND] if spot_percentage else []
    return list(dict.fromkeys(wanted + spot)) or [keys.ON_DEMAND]


def _manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _types(mixed: _Mixed) -> list[str]:
    named = (override.instance_type.strip() for override in mixed.launch_template.overrides)
    return list(dict.fromkeys(filter(None, named)))


def _type_requirements(mixed: _Mixed, gaps: list[Unmapped]) -> list[Json]:
    if types := _types(mixed):
        architectures = sorted(set(map(arch_of, types)))
        return [one_of(keys.INSTANCE_TYPE, types), one_of(keys.ARCH, architectures)]
    overrides = mixed.launch_template.overrides
    described = [each.instance_requirements for each in overrides if each.instance_requirements]
    if not described:
        gaps.append(Unmapped("Overrides", "none are given; require the launch template's own type"))
        return []
    if len(described) > 1:
        gaps.append(
            Unmapped("InstanceRequirements", "only the first is used; give each a NodePool")
        )
    requirements, left = requirements_for(described[0])
    gaps += (Unmapped(f"InstanceRequirements.{name}", advice) for name, advice in left)
    return requirements


def _limits(group: _Group, mixed: _Mixed) -> Json:
    if group.max_size is None or _is_weighted(mixed):
        return {}
    if group.desired_capacity_type == "memory-mib":
        return {"memory": f"{group.max_size}Mi"}
    return {"cpu" if group.desired_capacity_type == "vcpu" else "nodes": group.max_size}


def _is_weighted(mixed: _Mixed) -> bool:
    return any(str(each.weighted_capacity or 1) != "1" for each in mixed.launch_template.overrides)


def _node_template(tags: list[_Tag], gaps: list[Unmapped]) -> tuple[dict[str, str], list[Json]]:
    """Reads labels and taints from Cluster Autoscaler's tags, the only place that has them."""
    labels, taints, others = {}, [], []
    for tag in tags:
        kind, _, key = tag.key.removeprefix(TEMPLATE_TAG).partition("/")
        value, _, effect = tag.value.rpartition(":")
        is_reserved = _RESERVED_LABEL.match(key) and not _ALLOWED_LABEL.match(key)
        if not tag.key.startswith(TEMPLATE_TAG):
            others += [tag.key] if tag.propagate_at_launch else []
        elif kind == "label" and key and not is_reserved:
            labels[key] = tag.value
        elif kind == "taint" and key and effect in _EFFECTS:
            taints.append({"key": key, "effect": effect} | ({"value": value} if value else {}))
        else:
            gaps.append(Unmapped(f"Tags[{tag.key}]", "a NodePool cannot set this"))
    if others:
        gaps.append(Unmapped("Tags", f"put {', '.join(others)} in the EC2NodeClass's tags"))
    return labels, taints


def _gaps(group: _Group, mixed: _Mixed, raw: Json) -> Iterator[Unmapped]:
    split, launch = mixed.instances_distribution, mixed.launch_template
    template = launch.launch_template_specification
    name = template.launch_template_name or template.launch_template_id
    advice = f"put the image, role, disks and user data of {name or 'it'} in an EC2NodeClass"
    yield Unmapped("LaunchTemplate", advice)
    if any(each.launch_template_specification for each in launch.overrides):
        yield Unmapped("Overrides.LaunchTemplateSpecification", "a NodePool has one EC2NodeClass")
    if split.on_demand_base_capacity:
        yield Unmapped(
            "OnDemandBaseCapacity", "it counted capacity, and the annotation counts replicas"
        )
    if split.on_demand_allocation_strategy == "prioritized" and len(_types(mixed)) > 1:
        yield Unmapped("OnDemandAllocationStrategy", "Karpenter takes the cheapest on-demand type")
    if split.spot_allocation_strategy != SpotStrategy.PRICE_CAPACITY_OPTIMIZED:
        advice = "it shapes only the launches of drive mode, not Karpenter's own"
        yield Unmapped("SpotAllocationStrategy", advice)
    if split.spot_instance_pools:
        yield Unmapped(
            "SpotInstancePools", "EC2 chooses among all the types that a NodeClaim lists"
        )
    if split.spot_max_price:
        yield Unmapped("SpotMaxPrice", "Karpenter sets no maximum price")
    if _is_weighted(mixed):
        yield Unmapped("WeightedCapacity", "Karpenter sizes nodes by their pods' requests")
        yield Unmapped("MaxSize", "it is in weighted units; set the NodePool's limits.cpu")
    if set(group.termination_policies) - {"Default"}:
        yield Unmapped("TerminationPolicies", "the plan removes whichever nodes save the most")
    known = {each.encode_name for each in msgspec.structs.fields(_Distribution)}
    for field in sorted(
        raw["MixedInstancesPolicy"].get("InstancesDistribution", {}).keys() - known
    ):
        yield Unmapped(field, "karpweb does not know this setting")
    for field, advice in _NO_EQUIVALENT.items():
        if raw.get(field) and raw[field] not in ("0", {"CapacityReservationPreference": "default"}):
            yield Unmapped(field, advice)
