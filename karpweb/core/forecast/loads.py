"""The pods on a node, in the groups that the forecast follows."""

from collections import Counter
from typing import NamedTuple

from karpweb.core.eligibility.replicas import is_job
from karpweb.core.model.objects import Node, Pod

# A node whose number of pods changes by this share is filling or emptying.
UNSTEADY_SHARE = 0.25


class PodGroup(NamedTuple):
    """Pods that count as one series. Names do not matter, since each Job has a new one."""

    namespace: str
    requests: tuple[tuple[str, int], ...]
    is_job: bool


def group_of(pod: Pod) -> PodGroup:
    return PodGroup(pod.namespace, pod.spec.requests, is_job(pod))


class NodeLoad(NamedTuple):
    node: Node
    pods: list[Pod]
    groups: Counter[PodGroup]
    # It has had about this many pods since then.
    steady_count: int
    steady_since: float


def load_of(node: Node, pods: list[Pod], known: NodeLoad | None, now: float) -> NodeLoad:
    """`known` is the node's last load, which is returned if nothing has changed."""
    # Snapshots share the lists that have not changed.
    if known and (known.pods is pods or not (pods or known.pods)):
        return known if known.node is node else known._replace(node=node)
    groups = Counter(map(group_of, pods))
    if known is None:
        now = max([node.created_at, *(pod.started_at or pod.created_at for pod in pods)])
    elif abs(len(pods) - known.steady_count) < UNSTEADY_SHARE * known.steady_count:
        return known._replace(node=node, pods=pods, groups=groups)
    return NodeLoad(node, pods, groups, len(pods), now)
