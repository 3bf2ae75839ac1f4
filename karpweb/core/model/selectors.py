"""Label selectors, node affinity and tolerations, as Kubernetes reads them."""

import operator
import re
from collections.abc import Iterable, Mapping

from karpweb.core.model.objects import (
    LabelSelector,
    NodeTerm,
    PodSpec,
    Requirement,
    Taint,
    Toleration,
)

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def matches(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    """Whether the labels meet the requirement. A malformed one matches nothing."""
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    compare = _COMPARISONS.get(requirement.operator)
    if compare is None or value is None or len(requirement.values) != 1:
        return False
    bound = requirement.values[0]
    are_numbers = _INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)
    return bool(are_numbers and compare(int(value), int(bound)))


def matches_all(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(matches(requirement, labels) for requirement in requirements)


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and matches_all(selector.requirements, labels)


def matches_node_term(term: NodeTerm, labels: Mapping[str, str], node_name: str) -> bool:
    return (
        bool(term.labels or term.fields)
        and matches_all(term.labels, labels)
        and matches_all(term.fields, {"metadata.name": node_name})
    )


def matches_node_terms(
    terms: Iterable[NodeTerm] | None, labels: Mapping[str, str], node_name: str
) -> bool:
    return terms is None or any(matches_node_term(term, labels, node_name) for term in terms)


def wants_node(spec: PodSpec, labels: Mapping[str, str], node_name: str) -> bool:
    """Whether the node meets the pod's node selector and its required node affinity."""
    return all(labels.get(key) == value for key, value in spec.node_selector) and (
        matches_node_terms(spec.node_terms, labels, node_name)
    )


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (
            each.operator == "Exists"
            or (each.operator in ("", "Equal") and each.value == taint.value)
        )
        for each in tolerations
    )


def repelling_taint(tolerations: Iterable[Toleration], taints: Iterable[Taint]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations from being scheduled."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(tolerations, taint):
            return taint
    return None
