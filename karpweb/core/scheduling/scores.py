"""kube-scheduler's scores, with its default weights. Image locality is left out."""

import math
from collections.abc import Sequence

from karpweb.core.model import keys
from karpweb.core.model.selectors import matches_node_term, tolerates
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.schedulers import Scoring

# What scoring assumes of a pod that states no request.
UNSTATED_CPU, UNSTATED_MEMORY = 100, 200 * 2**20
_DEFAULT_HOST_SKEW, _DEFAULT_ZONE_SKEW = 3, 5
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")


def best_host(
    shape: PodShape, hosts: Sequence[NodeInfo], scoring: Scoring | None = None
) -> NodeInfo:
    """The host with the best score. The scheduler breaks ties at random; we take the first."""
    if len(hosts) == 1:
        return hosts[0]
    totals = _resource_scores(shape, hosts, scoring or shape.scoring)
    for weight, scores in (
        (3, _taint_scores(shape, hosts)),
        (2, _node_affinity_scores(shape, hosts)),
        (2, _spread_scores(shape, hosts)),
        (2, _pod_affinity_scores(shape, hosts)),
    ):
        if scores:
            totals = [total + weight * score for total, score in zip(totals, scores, strict=True)]
    return hosts[totals.index(max(totals))]


def discouraging_taints(shape: PodShape, host: NodeInfo) -> int:
    return sum(
        taint.effect == "PreferNoSchedule" and not tolerates(shape.spec.tolerations, taint)
        for taint in host.taints
    )


def preferred_weight(shape: PodShape, host: NodeInfo) -> int:
    terms = shape.spec.preferred_node_terms
    return sum(term.weight for term in terms if matches_node_term(term, host.labels, host.name))


def _resource_scores(shape: PodShape, hosts: Sequence[NodeInfo], scoring: Scoring) -> list[float]:
    """LeastAllocated or MostAllocated, plus BalancedAllocation."""
    room_weight = -50 if scoring == Scoring.MOST_ALLOCATED else 50
    scores, cpu, memory = [], shape.cpu, shape.memory
    assumed_cpu, assumed_memory = cpu or UNSTATED_CPU, memory or UNSTATED_MEMORY
    balance_weight = 50 if cpu or memory else 0
    for host in hosts:
        free_cpu, free_memory = host.free["cpu"], host.free["memory"]
        (all_cpu, all_memory), (unstated_cpu, unstated_memory) = host.size, host.unstated
        cpu_left = (free_cpu - assumed_cpu - unstated_cpu) / all_cpu
        memory_left = (free_memory - assumed_memory - unstated_memory) / all_memory
        left = (cpu_left if cpu_left > 0 else 0.0) + (memory_left if memory_left > 0 else 0.0)
        imbalance = abs((free_cpu - cpu) / all_cpu - (free_memory - memory) / all_memory)
        scores.append(room_weight * left - balance_weight * imbalance)
    return scores


def _taint_scores(shape: PodShape, hosts: Sequence[NodeInfo]) -> list[float]:
    counts = [discouraging_taints(shape, host) if host.taints else 0 for host in hosts]
    most = max(counts)
    return [100 - 100 * count / most for count in counts] if most else []


def _node_affinity_scores(shape: PodShape, hosts: Sequence[NodeInfo]) -> list[float]:
    if not shape.spec.preferred_node_terms:
        return []
    weights = [preferred_weight(shape, host) for host in hosts]
    most = max(weights)
    return [100 * weight / most for weight in weights] if most else []


def _pod_affinity_scores(shape: PodShape, hosts: Sequence[NodeInfo]) -> list[float]:
    if not shape.weighted_affinities:
        return []
    sums = [
        sum(counter.beside(host) * weight for counter, weight in shape.weighted_affinities)
        for host in hosts
    ]
    least, span = min(sums), max(sums) - min(sums)
    return [100 * (each - least) / span for each in sums] if span else []


def _spread_scores(shape: PodShape, hosts: Sequence[NodeInfo]) -> list[float]:
    if not (spreads := _soft_spreads(shape, hosts)):
        return []
    crowding = [0.0] * len(hosts)
    for key, max_skew, counts in spreads:
        domains = [host.labels.get(key) for host in hosts]
        weight = math.log(len(set(domains)) + 2)
        crowding = [
            so_far if domain is None else so_far + counts.get(domain, 0) * weight + max_skew - 1
            for so_far, domain in zip(crowding, domains, strict=True)
        ]
    rounded = list(map(round, crowding))
    least, most = min(rounded), max(rounded)
    return [100 * (most + least - each) / most for each in rounded] if most > least else []


def _soft_spreads(
    shape: PodShape, hosts: Sequence[NodeInfo]
) -> list[tuple[str, int, dict[str, int]]]:
    """The pod's soft spreads, or without any the scheduler's default ones."""
    owner = shape.example.owner
    if shape.spec.spreads or owner is None or owner.kind not in _SPREAD_BY_DEFAULT:
        return [
            (rule.constraint.topology_key, rule.constraint.max_skew, rule.counter.counts)
            for rule in shape.soft_spreads
        ]
    by_host: dict[str, int] = {}
    by_zone: dict[str, int] = {}
    for sibling in shape.siblings:
        for host in sibling.hosts.keys() & hosts:
            by_host[host.hostname] = by_host.get(host.hostname, 0) + sibling.hosts[host]
        for zone, count in sibling.zones.items():
            by_zone[zone] = by_zone.get(zone, 0) + count
    return [(keys.HOSTNAME, _DEFAULT_HOST_SKEW, by_host), (keys.ZONE, _DEFAULT_ZONE_SKEW, by_zone)]
