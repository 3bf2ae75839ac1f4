"""The deletion costs by which scale-ins and rollouts take the pods of steered nodes first."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from karpweb.core.disruption.actions import AnnotatePod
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
    zones = {snapshot.nodes[name].zone for name in levels}
    per_zone = math.ceil(UNMARKED_NODES / max(len(zones), 1))
    # By zone: on how many of the nodes so far each ReplicaSet runs.
    fuller: dict[str, Counter[ReplicaSetId]] = defaultdict(Counter)
    unmarking: list[tuple[Pod, str | None]] = []
    marking: list[tuple[Pod, str | None]] = []
    for name in (*(name for name in occupancy if name not in levels), *reversed(list(levels))):
        its, seen, level = occupancy[name], fuller[snapshot.nodes[name].zone], levels.get(name, 0)
        wanted = [
            pod
            for replica_set, pods in (its.by_replica_set.items() if level else ())
            if replica_set not in exempt
            for pod in (pods[1:] if seen[replica_set] < per_zone else pods)
        ]
        seen.update(its.by_replica_set.keys())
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
