"""One node's timers: how it could be consolidated, and since when."""

from bisect import insort
from collections.abc import Mapping
from enum import IntEnum

from karpweb.core.eligibility.timers.placement import Order, PartialPlacement
from karpweb.core.eligibility.timers.replacement import Amounts, ReplacementEstimate, add_requests
from karpweb.core.eligibility.usage import fullest
from karpweb.core.policy import Policy
from karpweb.core.scheduling.model import NodeInfo, NodeRules, PodShape

# Of a node's allocatable. A larger fall in its requests restarts the timer for a repack.
STEADY_SHARE = 0.1


class ConsolidationMethod(IntEnum):
    """How a node could go. Each method has its own timer, which a higher one keeps running."""

    NONE = 0
    # It would cost less to split its pods, or to put them with those of other nodes.
    REPACK = 1
    # New nodes for its pods alone would cost less.
    REPLACE = 2
    # Its pods fit on the other nodes.
    DELETE = 3


class TimedNode:
    """A node's movable pods, what is known of a cheaper place for them, and its timers."""

    def __init__(self, host: NodeInfo, policy: Policy) -> None:
        self.host, self.policy = host, policy
        self.can_receive_pods = False
        # The pods that a drain would evict, their CPU, memory and count, and those that forbid one.
        self.pods: dict[str, PodShape] = {}
        self.demand = [0.0, 0.0, 0.0]
        self.largest_first: Order = []
        self.pinning: set[str] = set()
        # The most CPU and memory since the lowest method's timer started.
        self._peak = self.demand[:2]
        self.placement: PartialPlacement | None = None
        self.estimate = ReplacementEstimate()
        # The estimate is for pods with these rules, and for none larger than this.
        self._estimated_rules: set[NodeRules] = set()
        self._estimated_size = (0, 0)
        self.is_estimate_stale = True
        self.empty_since: float | None = None
        # For each method up to the present one, since when it has been possible without a break.
        self.since: list[float] = []

    @property
    def method(self) -> int:
        return len(self.since)

    @property
    def is_destination(self) -> bool:
        """Whether other nodes' pods may count on it. An empty node of a pool is about to go."""
        return self.can_receive_pods and bool(self.pods or not self.host.node.nodepool)

    @property
    def is_over_threshold(self) -> bool:
        threshold = self.policy.utilization_threshold_percent
        if threshold is None:
            return False
        node, free = self.host.node, self.host.free
        requested = {name: amount - free[name] for name, amount in node.allocatable.items()}
        return fullest(node, requested)[0] >= threshold

    def add_pod(self, key: str, shape: PodShape) -> None:
        self.pods[key] = shape
        insort(self.largest_first, (-shape.cpu, -shape.memory, key))
        add_requests(self.demand, shape, 1)
        self._peak = list(map(max, self._peak, self.demand))
        self.empty_since, self.is_estimate_stale = None, True
        is_larger = shape.cpu > self._estimated_size[0] or shape.memory > self._estimated_size[1]
        if is_larger or shape.extras or shape.node_rules not in self._estimated_rules:
            self.estimate = ReplacementEstimate()

    def remove_pod(self, key: str) -> None:
        if self.placement is not None:
            self.placement.withdraw(key)
        shape = self.pods.pop(key)
        self.largest_first.remove((-shape.cpu, -shape.memory, key))
        add_requests(self.demand, shape, -1)
        self.is_estimate_stale = True

    def new_placement(self, bound: Amounts) -> PartialPlacement:
        return PartialPlacement(self.host, self.pods, self.policy.headroom_percent / 100, bound)

    def set_estimate(self, estimate: ReplacementEstimate) -> None:
        shapes = self.pods.values()
        self.estimate, self.is_estimate_stale = estimate, False
        self._estimated_rules = {shape.node_rules for shape in shapes}
        self._estimated_size = max(it.cpu for it in shapes), max(it.memory for it in shapes)

    def set_method(self, method: ConsolidationMethod, now: float) -> None:
        """Stops the timers of higher methods, and starts the missing ones up to this one."""
        del self.since[method:]
        falls = zip(self._peak, self.demand, self.host.size, strict=False)
        # Most nodes could be repacked in some way, so that alone would outlast any peak.
        if not self.since or any(peak - left > STEADY_SHARE * size for peak, left, size in falls):
            self.since[:1] = [now] * min(method, 1)
            self._peak = self.demand[:2]
        self.since += [now] * (method - len(self.since))

    def take_over(self, earlier: "TimedNode", hosts: Mapping[str, NodeInfo]) -> None:
        """Continues the timers that the node had in an earlier cache."""
        self.empty_since, self.since, self._peak = earlier.empty_since, earlier.since, earlier._peak
        if earlier.placement is not None:
            self.placement = self.new_placement(earlier.placement.bound)
            for key, target in earlier.placement.targets.items():
                if key in self.pods and target.name in hosts:
                    self.placement.add(key, hosts[target.name])
            for host in [host for host in self.placement.needs if not self.placement.fits(host)]:
                self.placement.vacate(host)
