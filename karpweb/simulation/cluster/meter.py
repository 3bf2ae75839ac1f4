"""What a stretch of simulated time cost."""

from collections import Counter, deque
from enum import StrEnum

# A launch this soon after a consolidator removed a node of the same pool undoes that removal.
REGRET_SECONDS = 30 * 60.0


class TerminationCause(StrEnum):
    CONSOLIDATION = "consolidation"
    # By Karpenter, for drift or at the node's expiry.
    ROTATION = "rotation"
    INTERRUPTION = "interruption"
    # A new node that never came up, or was not needed after all.
    ABANDONED = "abandoned"


class Meter:
    """Running totals of cost, evictions, launches and time that pods spent pending."""

    def __init__(self, now: float) -> None:
        self.usd_per_hour = 0.0
        self.launches = 0
        self.interruptions = 0
        self.nodes_needed_again = 0
        # By workload key, spot interruptions aside.
        self.evictions: Counter[str] = Counter()
        self.unbound_pods = 0
        self._compute_usd = 0.0
        self._pending_seconds = 0.0
        self._read_at = now
        self._removals: dict[str, deque[float]] = {}

    def compute_usd(self, now: float) -> float:
        self._accrue(now)
        return self._compute_usd

    def pending_seconds(self, now: float) -> float:
        """Pod-seconds spent waiting for a node."""
        self._accrue(now)
        return self._pending_seconds

    def bill(self, usd_per_hour: float, now: float) -> None:
        self._accrue(now)
        self.usd_per_hour += usd_per_hour

    def count_unbound(self, change: int, now: float) -> None:
        self._accrue(now)
        self.unbound_pods += change

    def count_removal(self, nodepool: str, now: float) -> None:
        self._removals.setdefault(nodepool, deque()).append(now)

    def count_shortage(self, nodepool: str, now: float) -> None:
        """Records that a node had to be launched for pods that had nowhere to run."""
        removals = self._removals.get(nodepool)
        while removals:
            if now - removals.popleft() <= REGRET_SECONDS:
                self.nodes_needed_again += 1
                return

    def _accrue(self, now: float) -> None:
        seconds, self._read_at = now - self._read_at, now
        self._compute_usd += self.usd_per_hour * seconds / 3600
        self._pending_seconds += self.unbound_pods * seconds
