"""Kubernetes JSON into the core's objects. Equal specs and labels are shared: never change them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import ClusterObject, Namespace, Workload
from karpweb.core.model.snapshot import NODE_CLASS_KINDS, POLICY_KIND, WORKLOAD_KINDS
from karpweb.kube.decode import (
    common,
    machines,
    node_classes,
    pods,
    policies,
    provisioning,
    storage,
    workloads,
)


class Page(NamedTuple):
    items: list[ClusterObject]
    resource_version: str
    # Empty on the last page.
    continue_token: str


class ListMetadata(common.Wire, frozen=True):
    resource_version: str | None = None
    continue_token: str | None = msgspec.field(default=None, name="continue")


class _List(common.Wire, frozen=True):
    metadata: ListMetadata = ListMetadata()
    items: list[msgspec.Raw] | None = None


def _namespace(wire: common.Manifest) -> Namespace:
    return Namespace(**common.identity(wire.metadata))


_READERS: dict[str, tuple[type[common.Manifest], Callable[[Any], ClusterObject]]] = {
    "Pod": (pods.Pod, pods.pod),
    "Node": (machines.Node, machines.node),
    "NodeClaim": (machines.NodeClaim, machines.node_claim),
    "NodePool": (machines.NodePool, machines.node_pool),
    "PodDisruptionBudget": (workloads.DisruptionBudget, workloads.disruption_budget),
    "HorizontalPodAutoscaler": (workloads.Autoscaler, workloads.autoscaler),
    "Namespace": (common.Manifest, _namespace),
    "PersistentVolumeClaim": (storage.VolumeClaim, storage.volume_claim),
    "PersistentVolume": (storage.Volume, storage.volume),
    "NodeOverlay": (provisioning.NodeOverlay, provisioning.node_overlay),
    "CapacityBuffer": (provisioning.CapacityBuffer, provisioning.capacity_buffer),
    "PodTemplate": (provisioning.PodTemplate, provisioning.pod_template),
    "CronJob": (provisioning.CronJob, provisioning.cron_job),
    POLICY_KIND: (policies.Policy, policies.policy),
    "CSINode": (storage.CsiNode, storage.csi_node),
    **{kind: (workloads.Workload, partial(workloads.workload, kind)) for kind in WORKLOAD_KINDS},
    **{
        kind: (node_classes.NodeClass, partial(node_classes.node_class, kind))
        for kind in NODE_CLASS_KINDS
    },
}
_DECODERS = {kind: msgspec.json.Decoder(wire, strict=False) for kind, (wire, _) in _READERS.items()}
_decode_untyped = msgspec.json.Decoder(float_hook=str).decode
# In these maps a null is an empty string, as it is to the API server; elsewhere it is an absence.
_TEXT_MAPS = frozenset({"labels", "annotations", "matchLabels", "nodeSelector"})


def decode_object(kind: str, raw: bytes | msgspec.Raw | dict[str, Any]) -> ClusterObject:
    """Decodes one object of `kind`, or raises InputError naming the object and the field."""
    wire_type, convert = _READERS[kind]
    try:
        try:
            if isinstance(raw, dict):
                wire = msgspec.convert(raw, wire_type, strict=False)
            else:
                wire = _DECODERS[kind].decode(raw)
        except msgspec.ValidationError:
            # Only edited files get here, so the API server's own JSON pays nothing for it.
            raw = _tidied(raw if isinstance(raw, dict) else _decode_untyped(raw))
            wire = msgspec.convert(raw, wire_type, strict=False)
        decoded = convert(wire)
        if kind == "Deployment" and "karpenter" in (
            decoded.name,
            decoded.labels.get(keys.APP_NAME),
        ):
            # No other workload's environment is ever read.
            return replace(cast(Workload, decoded), enabled_gates=provisioning.enabled_gates(raw))
        return decoded
    except (msgspec.DecodeError, InputError, UnicodeError, RecursionError) as error:
        cause = str(error).replace("`$.", "`").replace(" - at ", " at ")
        raise InputError(cause, field=_describe(kind, raw)) from error


def decode_page(kind: str, raw: bytes) -> Page:
    """Decodes one reply to a list request."""
    try:
        page = msgspec.json.decode(raw, type=_List)
    except msgspec.DecodeError as error:
        raise InputError(str(error), field=f"{kind} list") from error
    items = [decode_object(kind, item) for item in page.items or ()]
    return Page(items, page.metadata.resource_version or "", page.metadata.continue_token or "")


def _tidied(value: Any, keep_nulls: bool = False) -> Any:
    """Drops nulls and turns scalars into text, which lax decoding turns back where needed."""
    if isinstance(value, dict):
        return {
            str(key): "" if each is None else _tidied(each, key in _TEXT_MAPS)
            for key, each in value.items()
            if each is not None or keep_nulls
        }
    if isinstance(value, list | tuple):
        return [_tidied(each) for each in value if each is not None]
    return str(value).lower() if isinstance(value, bool) else str(value)


def _describe(kind: str, raw: Any) -> str:
    try:
        metadata = (raw if isinstance(raw, dict) else _decode_untyped(raw))["metadata"]
        name = "/".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return kind
    return f"{kind} {name[:320]}".strip()
