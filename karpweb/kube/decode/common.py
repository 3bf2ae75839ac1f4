"""What all kinds share on the wire: metadata, conditions, selectors and taints.

Wire structs name only the fields that we use, so the rest (environment values and commands among
it) is skipped without ever being held in memory.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from karpweb.core.model import keys, objects
from karpweb.core.model.errors import InputError
from karpweb.kube.decode.values import parse_time

# Ours without its domain, so that a misspelt one can be reported.
_KEPT_PREFIXES = ("karpweb", "karpenter.sh/", "cluster-autoscaler.kubernetes.io/")
REVISION = "deployment.kubernetes.io/revision"
_KEPT_ANNOTATIONS = frozenset({keys.DELETION_COST, REVISION, "rollout.argoproj.io/revision"})
# How many values of one kind are kept, so that equal ones share memory. A watch runs for months.
MAX_SHARED = 50_000
_shared_dict: Callable[[objects.Pairs], objects.Labels] = lru_cache(MAX_SHARED)(dict)
_shared_owner = lru_cache(MAX_SHARED)(objects.Owner)


class Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class OwnerReference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Manifest(Wire, frozen=True):
    metadata: Metadata = Metadata()


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    last_update_time: str | None = None

    @property
    def is_true(self) -> bool:
        return self.status in ("True", "true")


class Expression(Wire, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()
    min_values: int | None = None


class Selector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(Wire, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


def identity(metadata: Metadata, *, namespaced: bool = False) -> dict[str, Any]:
    """The fields of a ClusterObject."""
    if not metadata.name:
        raise InputError("is missing", field="metadata.name")
    return {
        "name": metadata.name,
        "namespace": sys.intern(metadata.namespace or "default") if namespaced else "",
        "uid": metadata.uid,
        "resource_version": metadata.resource_version,
        "labels": shared_labels(metadata.labels),
        "annotations": kept_annotations(metadata.annotations),
        "owner": _controller(metadata.owner_references),
        "created_at": parse_time(metadata.creation_timestamp) or 0.0,
        "deleted_at": parse_time(metadata.deletion_timestamp),
    }


def shared_labels(labels: objects.Labels) -> objects.Labels:
    return _shared_dict(tuple(labels.items()))


def kept_annotations(annotations: objects.Labels) -> objects.Labels:
    if annotations:
        annotations = {
            key: value
            for key, value in annotations.items()
            if key.startswith(_KEPT_PREFIXES) or key in _KEPT_ANNOTATIONS
        }
    return shared_labels(annotations)


def _controller(references: tuple[OwnerReference, ...]) -> objects.Owner | None:
    for each in references:
        # Karpenter does not mark its owners as controllers.
        if each.controller or each.kind in ("NodeClaim", "NodePool"):
            return _shared_owner(each.kind, each.name, each.uid)
    return None


def find_condition(conditions: tuple[Condition, ...], name: str) -> Condition | None:
    return next((each for each in conditions if each.type == name), None)


def requirements(expressions: tuple[Expression, ...]) -> tuple[objects.Requirement, ...]:
    return tuple(
        objects.Requirement(e.key, e.operator, e.values, e.min_values) for e in expressions
    )


def label_selector(selector: Selector | None) -> objects.LabelSelector | None:
    if selector is None:
        return None
    equalities = (
        objects.Requirement(key, "In", (value,))
        for key, value in sorted(selector.match_labels.items())
    )
    return objects.LabelSelector((*equalities, *requirements(selector.match_expressions)))


def node_term(term: NodeSelectorTerm, weight: int = 0) -> objects.NodeTerm:
    labels, fields = requirements(term.match_expressions), requirements(term.match_fields)
    return objects.NodeTerm(labels, fields, weight)


def node_terms(selector: NodeSelector | None) -> tuple[objects.NodeTerm, ...] | None:
    return None if selector is None else tuple(map(node_term, selector.node_selector_terms))


def taints(given: tuple[Taint, ...]) -> tuple[objects.Taint, ...]:
    return tuple(objects.Taint(t.key, t.effect, t.value, t.time_added or "") for t in given)
