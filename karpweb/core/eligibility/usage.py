"""How much of a node its pods request."""

from collections.abc import Iterable

from karpweb.core.model.objects import Node, Pod, Resources

_ACCELERATORS = ("gpu", "neuron", "nvidia.com/", "habana.ai/")


def requests_of(pods: Iterable[Pod]) -> Resources:
    total: Resources = {}
    for pod in pods:
        for resource, amount in pod.spec.requests:
            total[resource] = total.get(resource, 0) + amount
    return total


def is_measured(resource: str) -> bool:
    """Whether utilization counts the resource: CPU, memory and accelerators."""
    return resource in ("cpu", "memory") or any(name in resource for name in _ACCELERATORS)


def fullest(node: Node, requested: Resources) -> tuple[float, str]:
    """The highest percentage requested of any measured resource, and that resource."""
    return max(
        (
            (100 * requested.get(resource, 0) / amount, resource)
            for resource, amount in node.allocatable.items()
            if amount > 0 and is_measured(resource)
        ),
        default=(0.0, "cpu"),
    )
