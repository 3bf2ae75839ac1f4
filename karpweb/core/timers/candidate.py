"""One node's pods, the ways in which it could go, and since when."""

from enum import IntEnum

from karpweb.core import keys
from karpweb.core.gates.usage import fullest
from karpweb.core.policy import Policy
from karpweb.core.scheduling.model import NodeInfo, NodeRules, PodShape
from karpweb.core.timers.placement import Placement
from karpweb.core.timers.replacement import Quote

NO_QUOTE = Quote(None, None)
# Of a node's allocatable. A larger fall in its requests is a new situation for a repack.
STEADY_SHARE = 0.1


class Way(IntEnum):
    """How a node could go. Each has its own timer, which a higher way keeps running."""

    NONE = 0
    # It would cost less to split its pods, or to put them with those of other nodes.
    TOGETHER = 1
    # New nodes for its pods alone would cost less.
    REPLACED = 2
    # Its pods fit on the other nodes.
    DELETED = 3


class Candidate:
    def __init__(self, host: NodeInfo, policy: Policy) -> None:
        self.host = host
        self.policy = policy
        # The pods that a drain would evict, their CPU, memory and count, and those that forbid one.
        self.pods: dict[str, PodShape] = {}
        self.demand = [0, 0, 0]
        # The most CPU and memory since the lowest way's timer started.
        self._peak = (0, 0)
        self.pins: set[str] = set()
        # For all of the pods or, while it `splits`, for those that need no new node.
        self.placement: Placement | None = None
        self.splits = False
        self.quote = NO_QUOTE
        # The quote is for pods with these rules, and for none larger than this.
        self.quoted_rules: set[NodeRules] = set()
        self.quoted_size = (0, 0)
        # Its pods have changed since the quote was made.
        self.has_changed = True
        self.empty_since: float | None = None
        # For each way up to the present one, since when it has been possible without a break.
        self.since: list[float] = []

    @property
    def way(self) -> int:
        return len(self.since)

    @property
    def is_settled(self) -> bool:
        """Timers run only on nodes that could be receiving pods."""
        node = self.host.node
        return node.ready and node.is_initialized and not node.is_leaving

    @property
    def is_over_threshold(self) -> bool:
        threshold = self.policy.utilization_threshold_percent
        if threshold is None:
            return False
        node, free = self.host.node, self.host.free
        requested = {name: amount - free[name] for name, amount in node.allocatable.items()}
        return fullest(node, requested)[0] >= threshold

    @property
    def nodepool(self) -> str:
        return self.host.labels.get(keys.NODEPOOL, "")

    @property
    def headroom(self) -> float:
        return self.policy.headroom_percent / 100

    def add(self, key: str, shape: PodShape) -> None:
        self.pods[key] = shape
        self._count(shape, 1)
        self._peak = max(self._peak[0], self.demand[0]), max(self._peak[1], self.demand[1])
        self.empty_since = None
        is_larger = shape.cpu > self.quoted_size[0] or shape.memory > self.quoted_size[1]
        if is_larger or shape.extras or shape.node_rules not in self.quoted_rules:
            self.quote = NO_QUOTE

    def remove(self, key: str) -> None:
        if self.placement is not None:
            self.placement.withdraw(key)
        self._count(self.pods.pop(key), -1)

    def accept(self, quote: Quote) -> None:
        shapes = self.pods.values()
        self.quote, self.has_changed = quote, False
        self.quoted_rules = {shape.node_rules for shape in shapes}
        self.quoted_size = max(each.cpu for each in shapes), max(each.memory for each in shapes)

    def can_go(self, way: Way, now: float) -> None:
        del self.since[way:]
        # Most nodes could be repacked in some way, so that alone would outlast any peak.
        if not self.since or self._has_fallen():
            self.since[:1] = [now] * min(way, 1)
            self._peak = self.demand[0], self.demand[1]
        self.since += [now] * (way - len(self.since))

    def restart(self, now: float) -> None:
        self.since = [now] * len(self.since)

    def carry_on(self, earlier: "Candidate") -> None:
        self.empty_since, self.since, self._peak = earlier.empty_since, earlier.since, earlier._peak

    def _has_fallen(self) -> bool:
        size, (cpu, memory) = self.host.node.allocatable, self._peak
        return cpu - self.demand[0] > STEADY_SHARE * size.get("cpu", 0) or (
            memory - self.demand[1] > STEADY_SHARE * size.get("memory", 0)
        )

    def _count(self, shape: PodShape, sign: int) -> None:
        demand = self.demand
        demand[0] += sign * shape.cpu
        demand[1] += sign * shape.memory
        demand[2] += sign
        self.has_changed = True
