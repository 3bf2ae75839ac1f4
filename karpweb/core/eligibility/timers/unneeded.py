"""Starts and stops each node's timers, by how the node could be consolidated just now."""

from karpweb.core.eligibility.timers.cache import ClusterCache
from karpweb.core.eligibility.timers.node import ConsolidationMethod, TimedNode
from karpweb.core.eligibility.timers.placement import FreeRoom
from karpweb.core.eligibility.timers.replacement import (
    NOTHING,
    Amounts,
    ReplacementEstimate,
    ReplacementEstimator,
    is_within,
)
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import MINUTE
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import ClusterState, OfferingIndex

# What a pool could launch changes slowly, and finding out takes milliseconds.
OFFERINGS_LIFE_SECONDS = 60 * MINUTE
# An estimate also rests on the pool's other nodes, whose changes do not renew it.
ESTIMATE_LIFE_SECONDS = 15 * MINUTE


class UnneededNodeTracker:
    """Keeps the `emptyAfter` and `underutilizedAfter` timers of the cache's nodes."""

    def __init__(self, cache: ClusterCache, snapshot: Snapshot, catalog: Catalog) -> None:
        self.cache, self.snapshot, self.catalog = cache, snapshot, catalog
        self._estimators: dict[str, ReplacementEstimator] = {}
        self._estimated_at = cache.now
        # These hold until the next change.
        self._free_room = FreeRoom(self._new_state)
        self._partners: dict[str, list[TimedNode]] = {}

    def begin(self, snapshot: Snapshot, catalog: Catalog) -> None:
        if catalog is not self.catalog or snapshot.nodepools != self.snapshot.nodepools:
            self._estimators.clear()
            self._expire_estimates()
        self.snapshot, self.catalog = snapshot, catalog

    def recheck(self, *, with_counters: bool = True) -> None:
        """Stops the timers that the latest changes broke. It starts only those of empty nodes."""
        self._free_room, self._partners = FreeRoom(self._new_state), {}
        for node in self.cache.take_touched(with_counters=with_counters):
            if self._update_simple_timers(node) and node.since:
                was_deletable = node.method == ConsolidationMethod.DELETE
                self._set_method(node, is_deletable=was_deletable and self._place(node, NOTHING))

    def search(self, nodes: list[TimedNode]) -> None:
        """Looks for a better method for each node."""
        if self.cache.now >= self._estimated_at + ESTIMATE_LIFE_SECONDS:
            self._expire_estimates()
        for node in nodes:
            if node.method < ConsolidationMethod.DELETE and self._update_simple_timers(node):
                is_deletable = self._place(node, NOTHING)
                if not is_deletable and node.method < ConsolidationMethod.REPLACE:
                    self._renew_estimate(node)
                self._set_method(node, is_deletable=is_deletable)

    def _update_simple_timers(self, node: TimedNode) -> bool:
        """Updates the `emptyAfter` timer. If no other timer can run, stops them and is False."""
        is_timed = bool(node.host.node.nodepool) and node.can_receive_pods
        if not is_timed or node.pods:
            node.empty_since = None
        elif node.empty_since is None:
            node.empty_since = self.cache.now
        waits = node.policy.underutilized_after_seconds > 0
        if waits and is_timed and node.pods and not node.is_over_threshold:
            return True
        node.placement, node.since = None, []
        return False

    def _set_method(self, node: TimedNode, *, is_deletable: bool) -> None:
        method = ConsolidationMethod.DELETE if is_deletable else self._estimated_method(node)
        if method < node.method and node.is_estimate_stale:
            self._renew_estimate(node)
            method = self._estimated_method(node)
        node.set_method(method, self.cache.now)

    def _estimated_method(self, node: TimedNode) -> ConsolidationMethod:
        alone, together, by_kind = node.estimate
        if is_within(node.demand, alone):
            return ConsolidationMethod.REPLACE
        pays = is_within(node.demand, together) or (by_kind and not node.is_estimate_stale)
        # It may also pay once some of its pods have moved to free room.
        if pays or (any(together) and self._place(node, together)):
            return ConsolidationMethod.REPACK
        return ConsolidationMethod.NONE

    def _place(self, node: TimedNode, bound: Amounts) -> bool:
        """Whether enough of its pods have a place elsewhere for the rest to be within `bound`."""
        kept = node.placement
        if kept and (kept.bound is NOTHING) == (bound is NOTHING):
            kept.bound = bound
            if kept.complete(self._free_room, node.largest_first, node.demand):
                return True
            node.placement = None
            if bound is not NOTHING:
                return False
        fresh = node.new_placement(bound)
        if is_found := fresh.complete(self._free_room, node.largest_first, node.demand):
            node.placement = fresh
        return is_found

    def _new_state(self) -> ClusterState:
        nodes = self.cache.nodes
        return ClusterState(self.cache.fit, lambda host: nodes[host.name].is_destination)

    def _expire_estimates(self) -> None:
        self._estimated_at = self.cache.now
        for node in self.cache.nodes.values():
            node.is_estimate_stale = True

    def _renew_estimate(self, node: TimedNode) -> None:
        if not node.is_estimate_stale:
            return
        estimate, saving = ReplacementEstimate(), self.catalog.saving_of(node.host.node)
        if saving and (estimator := self._estimator_for(node)):
            others = (it for it in self._partners_in(node.host.node.nodepool) if it is not node)
            limit_usd = saving * (1 - node.policy.min_savings_percent / 100)
            estimate = estimator.estimate(
                node.pods.values(), limit_usd, [it.demand for it in others]
            )
        node.set_estimate(estimate)

    def _partners_in(self, nodepool: str) -> list[TimedNode]:
        """The pool's nodes with the least and the most memory for each CPU."""
        if nodepool not in self._partners:
            nodes = self.cache.nodes.values()
            busy = [each for each in nodes if each.pods and each.host.node.nodepool == nodepool]
            busy.sort(key=lambda each: each.demand[1] / (each.demand[0] + 1))
            self._partners[nodepool] = busy[:1] + busy[1:][-1:]
        return self._partners[nodepool]

    def _estimator_for(self, node: TimedNode) -> ReplacementEstimator | None:
        name, now = node.host.node.nodepool, self.cache.now
        known = self._estimators.get(name)
        if known is None or now >= known.offerings.now + OFFERINGS_LIFE_SECONDS:
            offerings = OfferingIndex.of(name, self.snapshot, self.catalog, node.policy, now)
            if offerings is None:
                return None
            self._estimators[name] = ReplacementEstimator(offerings)
        return self._estimators[name]
