"""What steering needs to know of a node's pods."""

from collections import defaultdict
from typing import NamedTuple

from karpweb.core.eligibility.pods import pins_node
from karpweb.core.eligibility.replicas import is_job
from karpweb.core.model import keys
from karpweb.core.model.objects import Pod, PodSpec
from karpweb.core.policy import Policy
from karpweb.core.scheduling.shares import governing_share

# A ReplicaSet's namespace and name.
ReplicaSetId = tuple[str, str]


class Occupancy(NamedTuple):
    # It holds for as long as these two are the same objects.
    pods: list[Pod]
    policy: Policy
    # How many of the pods will not end by themselves.
    lasting: int
    # A pod keeps the node and no scale-in will take that pod.
    is_pinned: bool
    by_replica_set: dict[ReplicaSetId, list[Pod]]
    # The ReplicaSets whose owners have said which pods are to stay.
    exempt: set[ReplicaSetId]
    marked: list[Pod]
    with_soft_rules: set[PodSpec]


def occupancy_of(pods: list[Pod], policy: Policy) -> Occupancy:
    by_replica_set, exempt = defaultdict(list), set()
    lasting = [pod for pod in pods if not is_job(pod)]
    is_pinned = False
    for pod in lasting:
        if pod.owner is not None and pod.owner.kind == "ReplicaSet":
            by_replica_set[pod.namespace, pod.owner.name].append(pod)
            if _has_own_order(pod):
                exempt.add((pod.namespace, pod.owner.name))
        else:
            is_pinned = is_pinned or pins_node(pod, policy)
    marked = [pod for pod in pods if keys.STEERING_COST in pod.annotations]
    soft = {spec for spec in {pod.spec for pod in pods} if soft_keys(spec)}
    return Occupancy(pods, policy, len(lasting), is_pinned, by_replica_set, exempt, marked, soft)


def soft_keys(spec: PodSpec) -> set[str]:
    """The node labels over which the pod would rather be spread, or among which it prefers some."""
    return {
        *(each.topology_key for each in spec.spreads if not each.required),
        *(each.topology_key for each in spec.anti_affinity if each.weight),
        *(each.key for term in spec.preferred_node_terms for each in term.labels),
    }


def _has_own_order(pod: Pod) -> bool:
    """Whether our deletion cost could override the pod's own, its spot share or its spread."""
    spec = pod.spec
    return bool(
        spec.spreads
        or any(term.weight for term in spec.anti_affinity)
        or keys.DELETION_COST in keys.without_steering_cost(pod.annotations)
        or governing_share(pod)
    )
