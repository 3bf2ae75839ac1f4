"""Starts and stops each node's timers, by how the node could be consolidated just now."""

from collections import deque
from collections.abc import Sequence
from itertools import chain

from karpweb.core.eligibility.pools import higher_pools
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
from karpweb.core.model.objects import Node, NodeClaim, Pod
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import DEFAULT_POLICY, MINUTE, Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import OfferingIndex, can_receive_pods

# A timer stops at once. In a larger cluster than this it may start a few observations late.
MAX_SEARCHES_PER_OBSERVATION = 100
# What a pool could launch changes slowly, and finding out takes milliseconds.
OFFERINGS_LIFE_SECONDS = 60 * MINUTE
# An estimate also rests on the pool's other nodes, whose changes do not renew it.
ESTIMATE_LIFE_SECONDS = 15 * MINUTE


class UnneededNodeTracker:
    """Keeps the `emptyAfter` and `underutilizedAfter` timers of the cache's nodes."""

    def __init__(
        self,
        snapshot: Snapshot,
        catalog: Catalog,
        policies: Policies,
        now: float,
        earlier: "UnneededNodeTracker | None",
    ) -> None:
        """The timers of an `earlier` tracker go on if they still hold."""
        self.cache, self._catalog = ClusterCache(snapshot, policies, now), catalog
        self._estimators: dict[str, ReplacementEstimator] = {}
        self._estimated_at = now
        self._search_queue: deque[str] = deque()
        self._is_search_due = True
        # These hold until the next change. Free room is by headroom, and partners by pool.
        self._free_room: dict[float, FreeRoom] = {}
        self._partners: dict[str, list[TimedNode]] = {}
        for name, node in self.cache.nodes.items():
            if earlier and name in earlier.cache.nodes:
                node.take_over(earlier.cache.nodes[name])
        self._recheck()

    def follow(
        self, snapshot: Snapshot, changes: Sequence[Change], catalog: Catalog, now: float
    ) -> None:
        """Applies the changes, with a check whenever the cluster is fullest: before a departure."""
        cache, has_grown = self.cache, False
        if is_repriced := (
            catalog is not self._catalog or snapshot.nodepools != cache.snapshot.nodepools
        ):
            self._estimators.clear()
        cache.snapshot, cache.now, self._catalog = snapshot, now, catalog
        if is_repriced or now >= self._estimated_at + ESTIMATE_LIFE_SECONDS:
            self._estimated_at = now
            for node in cache.nodes.values():
                node.is_estimate_stale = True
        for old, new in changes:
            if isinstance(new, Pod):
                if not new.node_name or cache.has_pod(new):
                    continue
                is_departure = new.deleted_at is not None or new.is_finished
            elif isinstance(new or old, Pod | Node):
                is_departure = isinstance(old, Pod) or isinstance(new, Node)
            else:
                continue
            if is_departure and has_grown:
                self._recheck()
            has_grown = not is_departure
            cache.apply(old, new)
        cache.changes_seen += len(changes)
        # A NodeClaim's deletion or drift, or a budget's start, changes what its node can do.
        claims = [new for _, new in changes if isinstance(new, NodeClaim)]
        claims += (claim for claim in snapshot.claims.values() if claim.is_drifted)
        shifted = [
            timed.host.node
            for claim in claims
            if (timed := cache.nodes.get(claim.node_name))
            and timed.can_receive_pods != can_receive_pods(timed.host.node, snapshot)
        ]
        for each in shifted:
            cache.apply(each, each)
        if changes or shifted or is_repriced:
            self._recheck()

    def search(self) -> None:
        """Looks for a better method for the nodes whose turn it is."""
        nodes, queue = self.cache.nodes, self._search_queue
        if not queue and self._is_search_due:
            self._is_search_due = False
            waiting = (it for it in nodes.values() if it.policy.underutilized_after_seconds)
            queue += (it.host.name for it in waiting if it.method < ConsolidationMethod.DELETE)
        for _ in range(min(len(queue), MAX_SEARCHES_PER_OBSERVATION)):
            node = nodes.get(queue.popleft())
            if (
                node
                and node.method < ConsolidationMethod.DELETE
                and self._update_simple_timers(node)
            ):
                is_deletable = self._free_room_for(node).place(node, NOTHING, {})
                if not is_deletable and node.method < ConsolidationMethod.REPLACE:
                    self._renew_estimate(node)
                self._set_method(node, is_deletable=is_deletable)

    def _recheck(self) -> None:
        """Stops the timers that the latest changes broke. It starts only those of empty nodes."""
        self._free_room, self._partners, self._is_search_due = {}, {}, True
        for node in self.cache.take_touched():
            if self._update_simple_timers(node) and node.since:
                was_deletable = node.method == ConsolidationMethod.DELETE
                self._set_method(node, is_deletable=was_deletable and self._place(node, NOTHING))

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
        node.since = []
        return False

    def _set_method(self, node: TimedNode, *, is_deletable: bool) -> None:
        method = ConsolidationMethod.DELETE if is_deletable else self._estimated_method(node)
        if method < node.method and node.is_estimate_stale:
            self._renew_estimate(node)
            method = self._estimated_method(node)
        node.set_method(method, self.cache.now)

    def _estimated_method(self, node: TimedNode) -> ConsolidationMethod:
        alone, together, by_kind, *_ = node.estimate
        if is_within(node.demand, alone):
            return ConsolidationMethod.REPLACE
        pays = is_within(node.demand, together) or (by_kind and not node.is_estimate_stale)
        # It may also pay once some of its pods have moved to free room.
        if pays or (any(together) and self._place(node, together)):
            return ConsolidationMethod.REPACK
        return ConsolidationMethod.NONE

    def _place(self, node: TimedNode, bound: Amounts) -> bool:
        """Whether enough of its pods have a place elsewhere for the rest to be within `bound`."""
        room, earlier = self._free_room_for(node), node.targets
        node.set_targets({})
        return room.place(node, bound, earlier) or (bool(earlier) and room.place(node, bound, {}))

    def _free_room_for(self, node: TimedNode) -> FreeRoom:
        if (headroom := node.policy.headroom_percent / 100) not in self._free_room:
            hosts = (it.host for it in self.cache.nodes.values() if it.is_destination)
            self._free_room[headroom] = FreeRoom(self.cache.fit, hosts, headroom)
        return self._free_room[headroom]

    def _renew_estimate(self, node: TimedNode) -> None:
        if not node.is_estimate_stale:
            return
        estimates, saving = [], self._catalog.saving_of(node.host.node)
        home, policy = node.host.node.nodepool, node.policy
        higher = higher_pools(home, self.cache.snapshot) if policy.return_to_higher_weight else ()
        for name in (home, *higher):
            if saving and (estimator := self._estimator_for(name)):
                others = (it for it in self._partners_in(home) if it is not node)
                limit_usd = saving * (1 - policy.min_savings_percent / 100)
                partners: list[Amounts] = [it.demand for it in others]
                estimates.append(estimator.estimate(node.pods.values(), limit_usd, partners))
        # The first by which the node would pay, or else that of its own pool.
        paying = (it for it in estimates if it.by_kind or is_within(node.demand, it.together))
        node.estimate = next(chain(paying, estimates), ReplacementEstimate())
        node.is_estimate_stale = False

    def _partners_in(self, nodepool: str) -> list[TimedNode]:
        """The pool's nodes with the least and the most memory for each CPU."""
        if nodepool not in self._partners:
            nodes = self.cache.nodes.values()
            busy = [each for each in nodes if each.pods and each.host.node.nodepool == nodepool]
            busy.sort(key=lambda each: each.demand[1] / (each.demand[0] + 1))
            self._partners[nodepool] = busy[:1] + busy[1:][-1:]
        return self._partners[nodepool]

    def _estimator_for(self, name: str) -> ReplacementEstimator | None:
        policy, now = self.cache.policies.get(name, DEFAULT_POLICY), self.cache.now
        known = self._estimators.get(name)
        if known is None or now >= known.offerings.now + OFFERINGS_LIFE_SECONDS:
            offerings = OfferingIndex.of(name, self.cache.snapshot, self._catalog, policy, now)
            if offerings is None:
                return None
            self._estimators[name] = ReplacementEstimator(offerings)
        return self._estimators[name]
