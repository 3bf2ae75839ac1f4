"""The deletion costs by which scale-ins and rollouts take the pods of steered nodes first."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from karpweb.core.disruption.actions import AnnotatePod
from karpweb.core.disruption.steering.levels import taints_for
from karpweb.core.disruption.steering.occupancy import Occupancy, ReplicaSetId
from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.model.snapshot import Snapshot

# A ReplicaSet keeps an unmarked pod in each of its zones, and on this many nodes in all.
UNMARKED_NODES = 3


def cost_changes(
    snapshot: Snapshot, occupancy: Mapping[str, Occupancy], levels: Mapping[str, int]
) -> list[tuple[Pod, str | None]]:
    """The pods whose cost is not the wanted one, with that one. The emptiest nodes' come first."""
    exempt = set[ReplicaSetId]().union(*(each.exempt for each in occupancy.values()))
    # Of the nodes so far, which are the fuller ones: how many run each ReplicaSet, and by zone.
    fuller: Counter[ReplicaSetId] = Counter()
    in_zone: dict[str, set[ReplicaSetId]] = defaultdict(set)
    unmarking: list[tuple[Pod, str | None]] = []
    marking: list[tuple[Pod, str | None]] = []
    for name in (*(name for name in occupancy if name not in levels), *reversed(list(levels))):
        its, seen, level = occupancy[name], in_zone[snapshot.nodes[name].zone], levels.get(name, 0)
        wanted: list[Pod] = []
        for replica_set, pods in its.by_replica_set.items() if level else ():
            # On a node that still gets new pods, only a ReplicaSet that fills it can empty it.
            can_empty = taints_for(level) or 2 * len(pods) >= len(its.pods)
            if can_empty and replica_set not in exempt:
                is_spread = replica_set in seen and fuller[replica_set] >= UNMARKED_NODES
                wanted += pods if is_spread else pods[1:]
        seen.update(its.by_replica_set)
        fuller.update(its.by_replica_set.keys())
        cost, kept = str(-level), set(map(id, wanted))
        marking += ((it, cost) for it in wanted if it.annotations.get(keys.STEERING_COST) != cost)
        unmarking += ((pod, None) for pod in its.marked if id(pod) not in kept)
    # Removals go first, as they are what keeps a workload spread and a user's own order intact.
    return [*unmarking, *reversed(marking)]


def with_cost(pod: Pod, cost: str | None) -> AnnotatePod:
    """Sets our deletion cost, or removes it. One that somebody has changed is theirs, and stays."""
    if cost is not None:
        return AnnotatePod(pod, {keys.STEERING_COST: cost, keys.DELETION_COST: cost})
    ours = pod.annotations.keys() - keys.without_steering_cost(pod.annotations)
    return AnnotatePod(pod, dict.fromkeys(sorted(ours)))
