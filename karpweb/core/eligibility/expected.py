"""The room that a pool keeps for the pods that the forecast expects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import ExpectedPods
from karpweb.core.eligibility.usage import fullest, requests_of
from karpweb.core.model.objects import Node, PodSpec, Resources
from karpweb.core.model.plan import Blocker
from karpweb.core.model.selectors import repelling_taint, wants_node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import counted
from karpweb.core.policy import Policy
from karpweb.core.scheduling import can_receive_pods

# Expected pods that would use less of a node are not worth keeping it for.
MIN_USED_PERCENT = 20.0


def place_expected(
    nodepool: str, snapshot: Snapshot, expected: Sequence[ExpectedPods]
) -> dict[str, list[ExpectedPods]]:
    """By node name, the pods that its room would take. Empty nodes get only what is left over."""
    nodes = snapshot.nodes_in(nodepool) if expected else []
    free = {it.name: free_on(it, snapshot) for it in nodes if can_receive_pods(it, snapshot)}
    loads = {name: len(snapshot.movable_on(name)) for name in free}
    placed = defaultdict(list)
    for pods in expected:
        room = {name: room_for(pods.spec, snapshot.nodes[name], free[name]) for name in free}
        left, names = pods.count, sorted(filter(room.get, room))
        while left and names:
            # Of empty nodes, the smallest that holds the rest, or else the largest.
            name = max(names, key=lambda it: (loads[it], min(room[it], left), -room[it]))
            count = min(room[name], left)
            placed[name].append(replace(pods, count=count))
            for resource, amount in (*pods.spec.requests, ("pods", 1)):
                free[name][resource] = free[name].get(resource, 0) - amount * count
            names.remove(name)
            left, loads[name] = left - count, loads[name] + count
    return dict(placed)


def most_cpu_for_rise(nodepool: str, snapshot: Snapshot, policy: Policy) -> float:
    """The largest node that may be launched or kept for a rise, which may never come."""
    cpu = sum(node.allocatable.get("cpu", 0) for node in snapshot.nodes_in(nodepool))
    return cpu * policy.launch_ahead_percent / 100


def needed_soon(node: Node, placed: Sequence[ExpectedPods], most_cpu: float) -> Iterator[Blocker]:
    placed = [it for it in placed if not it.is_rise or node.allocatable.get("cpu", 0) <= most_cpu]
    wanted: Resources = defaultdict(int)
    for pods in placed:
        for resource, amount in pods.spec.requests:
            wanted[resource] += amount * pods.count
    if placed and fullest(node, wanted)[0] >= MIN_USED_PERCENT:
        first = min(placed, key=lambda pods: pods.at)
        when = datetime.fromtimestamp(first.at, UTC)
        message = (
            f"The node is needed again at about {when:%H:%M} UTC, "
            f"for {counted(first.count, 'pod')} of {first.source}."
        )
        remedy = "Lower pendingCost or launchCost, or set forecast: false."
        yield Blocker(codes.NEEDED_SOON, message, node.name, remedy=remedy)


def free_on(node: Node, snapshot: Snapshot) -> Resources:
    pods = [pod for pod in snapshot.pods_on(node.name) if pod.deleted_at is None]
    used = requests_of(pods) | {"pods": len(pods)}
    return {name: amount - used.get(name, 0) for name, amount in node.allocatable.items()}


def room_for(spec: PodSpec, node: Node, free: Resources) -> int:
    requests = (*spec.requests, ("pods", 1))
    count = min(free.get(name, 0) // amount for name, amount in requests if amount)
    if count <= 0 or repelling_taint(spec.tolerations, node.taints):
        return 0
    return count if wants_node(spec, node.labels, node.name) else 0
