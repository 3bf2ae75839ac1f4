"""One node's timers: how it could be consolidated, and since when."""

from collections.abc import Mapping
from enum import IntEnum

from karpweb.core.eligibility.timers.replacement import ReplacementEstimate, add_requests
from karpweb.core.eligibility.usage import fullest
from karpweb.core.model import keys
from karpweb.core.policy import Policy
from karpweb.core.scheduling.model import NodeInfo, PodShape

# Of a node's allocatable. A larger fall in its requests restarts the timer for a repack.
STEADY_SHARE = 0.1
# Stands for any node's arrival, departure or change, which can shift the domains of a rule.
TOPOLOGY = object()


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
        # The pods that a drain would evict, and their CPU, memory and count.
        self.pods: dict[str, PodShape] = {}
        self.demand = [0.0, 0.0, 0.0]
        # The most CPU and memory since the lowest method's timer started.
        self._peak = self.demand[:2]
        # By pod key: the node where it had a place when that was last checked.
        self.targets: dict[str, str] = {}
        # The node itself, and the hosts and counters whose change can take those places away.
        self.depends_on: set[object] = {self}
        self.estimate, self.is_estimate_stale = ReplacementEstimate(), True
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
        add_requests(self.demand, shape, 1)
        self._peak = list(map(max, self._peak, self.demand))
        self.empty_since, self.is_estimate_stale = None, True
        if not self.estimate.covers(shape):
            self.drop_estimate()

    def remove_pod(self, key: str) -> None:
        add_requests(self.demand, self.pods.pop(key), -1)
        self.is_estimate_stale = True

    def drop_estimate(self) -> None:
        self.estimate, self.is_estimate_stale = ReplacementEstimate(), True

    def set_targets(self, targets: Mapping[str, NodeInfo]) -> None:
        self.targets = {key: host.name for key, host in targets.items()}
        self.depends_on = {self, *targets.values()}
        for shape in {self.pods[key] for key in targets}:
            wide = [it for it in shape.avoids if it.topology_key != keys.HOSTNAME]
            if counters := [*wide, *shape.seeks, *(rule.counter for rule in shape.spreads)]:
                self.depends_on.update(counters, [TOPOLOGY])

    def set_method(self, method: ConsolidationMethod, now: float) -> None:
        """Stops the timers of higher methods, and starts the missing ones up to this one."""
        del self.since[method:]
        falls = zip(self._peak, self.demand, self.host.size, strict=False)
        # Most nodes could be repacked in some way, so that alone would outlast any peak.
        if not self.since or any(peak - left > STEADY_SHARE * size for peak, left, size in falls):
            self.since[:1] = [now] * min(method, 1)
            self._peak = self.demand[:2]
        self.since += [now] * (method - len(self.since))

    def take_over(self, earlier: "TimedNode") -> None:
        """Continues the timers that the node had in an earlier cache."""
        self.empty_since, self.since, self._peak = earlier.empty_since, earlier.since, earlier._peak
        self.targets = earlier.targets
