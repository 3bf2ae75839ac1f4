"""Soft rules: a move may not leave a pod's preferences worse met than they are."""

from msgspec import Struct

from karpweb.core import keys
from karpweb.core.fit.model import Host, Shape, Tally
from karpweb.core.fit.scores import discouraging_taints, preferred_weight


class Comfort(Struct, frozen=True):
    """How well a pod's preferences are met where it runs."""

    shape: Shape
    home: Host
    # For each soft rule's tally, the other pods in its domain.
    company: dict[Tally, int]

    def loss_on_node(self, host: Host) -> str | None:
        """The preference that the host's labels or taints would meet less well."""
        shape, home = self.shape, self.home
        if host.taints and discouraging_taints(shape, host) > discouraging_taints(shape, home):
            return "a PreferNoSchedule taint"
        prefers = shape.spec.preferred_node_terms
        if prefers and preferred_weight(shape, host) < preferred_weight(shape, home):
            return "its preferred node affinity"
        return None

    def loss_among_pods(self, host: Host) -> str | None:
        """The same for the pods around the host. The pod itself must be lifted."""
        for rule in self.shape.soft_spreads:
            key = rule.constraint.topology_key
            is_denser = rule.tally.beside(host) > self.company.get(rule.tally, 0)
            if is_denser and rule.skew_on(host) > rule.constraint.max_skew:
                return f"its ScheduleAnyway spread over {key}"
        for tally, weight in self.shape.leanings:
            had, would_have = self.company.get(tally, 0), tally.beside(host)
            if weight < 0 and would_have > had:
                return f"a preferred anti-affinity on {tally.topology_key}"
            # Of pods that leave a node together, the last must join the others.
            is_awaited = tally.topology_key == keys.HOSTNAME and tally.beside(self.home)
            if weight > 0 and had and not would_have and not is_awaited:
                return f"a preferred affinity on {tally.topology_key}"
        return None

    def loss_on(self, host: Host) -> str | None:
        return self.loss_on_node(host) or (self.loss_among_pods(host) if self.company else None)


def comfort_of(shape: Shape, home: Host) -> Comfort:
    """Of a pod that is still seated at home."""
    if not (shape.soft_spreads or shape.leanings):
        return Comfort(shape, home, {})
    tallies = [rule.tally for rule in shape.soft_spreads] + [each for each, _ in shape.leanings]
    company = {each: max(each.beside(home) - shape.counted_in.count(each), 0) for each in tallies}
    return Comfort(shape, home, company)
