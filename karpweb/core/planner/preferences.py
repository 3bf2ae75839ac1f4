"""Soft rules: a move may not leave a pod's preferences worse met than they are."""

from msgspec import Struct

from karpweb.core.model import keys
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter
from karpweb.core.scheduling.scores import discouraging_taints, preferred_weight


class Preferences(Struct, frozen=True):
    """How well a pod's preferences are met where it runs."""

    shape: PodShape
    home: NodeInfo
    # For each soft rule's counter, the other pods in its domain.
    neighbors: dict[TopologyCounter, int]

    def loss_on_node(self, host: NodeInfo) -> str | None:
        """The preference that the host's labels or taints would meet less well."""
        shape, home = self.shape, self.home
        if host.taints and discouraging_taints(shape, host) > discouraging_taints(shape, home):
            return "a PreferNoSchedule taint"
        prefers = shape.spec.preferred_node_terms
        if prefers and preferred_weight(shape, host) < preferred_weight(shape, home):
            return "its preferred node affinity"
        return None

    def loss_among_pods(self, host: NodeInfo) -> str | None:
        """The same for the pods around the host. The pod itself must be unbound."""
        for rule in self.shape.soft_spreads:
            key = rule.constraint.topology_key
            is_denser = rule.counter.beside(host) > self.neighbors.get(rule.counter, 0)
            if is_denser and rule.skew_on(host) > rule.constraint.max_skew:
                return f"its ScheduleAnyway spread over {key}"
        for counter, weight in self.shape.weighted_affinities:
            had, would_have = self.neighbors.get(counter, 0), counter.beside(host)
            if weight < 0 and would_have > had:
                return f"a preferred anti-affinity on {counter.topology_key}"
            # Of pods that leave a node together, the last must join the others.
            is_awaited = counter.topology_key == keys.HOSTNAME and counter.beside(self.home)
            if weight > 0 and had and not would_have and not is_awaited:
                return f"a preferred affinity on {counter.topology_key}"
        return None

    def loss_on(self, host: NodeInfo) -> str | None:
        return self.loss_on_node(host) or (self.loss_among_pods(host) if self.neighbors else None)


def preferences_of(shape: PodShape, home: NodeInfo) -> Preferences:
    """Measures how well they are met now. The pod must still be bound to `home`."""
    if not (shape.soft_spreads or shape.weighted_affinities):
        return Preferences(shape, home, {})
    counters = [rule.counter for rule in shape.soft_spreads] + [
        each for each, _ in shape.weighted_affinities
    ]
    neighbors = {
        each: max(each.beside(home) - shape.counted_in.count(each), 0) for each in counters
    }
    return Preferences(shape, home, neighbors)
