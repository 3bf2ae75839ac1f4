"""What stands between a node and a cheaper type: a requirement, a failure, or an unknown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

from karpweb.core.model import keys
from karpweb.core.model.wording import counted
from karpweb.core.planner.candidates import Candidate, MovablePod, demand_of
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.stepping import step_cost
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing import strategies
from karpweb.core.scheduling.offerings.labels import (
    EC2_PROVIDERS,
    WINDOWS_BUILD,
    ZONE_ID,
    is_custom,
    type_prefixes,
)
from karpweb.core.scheduling.offerings.templates import NodeTemplate

_ALWAYS_KNOWN = ("cpu", "memory", "pods")
_RUN_ONE = "Run one node of such a type with this NodeClass, for karpweb to learn from."
_ADD_REPLY = "Or add AWS's reply to describe-instance-types as a price source."


class Obstacles:
    """Looks among the types that would pay for themselves as the pods' new node."""

    def __init__(
        self, context: PlanningContext, source: Candidate, movables: Sequence[MovablePod]
    ) -> None:
        pool = context.pool(source.nodepool)
        cost = step_cost(pool, (source,), ())
        assert pool.offerings and cost
        self._offerings, self._demand = pool.offerings, demand_of(movables)
        self._limit = cost._replace(launches=1).launch_limit_per_hour
        self._pods = {movable.shape.node_rules: movable for movable in movables}.values()
        self._replacing = list(filter(None, [context.catalog.offering_of(source.host.node)]))

    def widening(self) -> str:
        """Names the requirement that alone rules out the most types which would hold the pods."""
        ruled_out = self._offerings.types.ruled_out(self._limit, self._would_do).items()
        # Another architecture or capacity type is a decision about the workloads.
        decided = keys.ARCH, keys.OS, keys.CAPACITY_TYPE
        types = [pair for pair in ruled_out if pair[0].key not in decided]
        if not types:
            return ""
        requirement, found = max(types, key=lambda pair: len(pair[1]))
        return (
            f"Widen the NodePool's requirement on {requirement.key}: it rules out "
            f"{counted(len(found), 'cheaper type')} that would fit, {_cheapest(found)}."
        )

    def unknown(self) -> tuple[str, str]:
        """What we do not know of the types that nothing rules out, and how to learn it."""
        index = self._offerings
        flags = index.holding({name: self._demand.get(name, 0) for name in _ALWAYS_KNOWN})
        flags &= index.types.usd_per_hour < self._limit
        allowed = filter(self._may_do, compress(index.templates, flags.tolist()))
        doubted = (miss for miss in index.types.unknown(self._limit) if self._may_do(miss[0]))
        gaps: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for each, gap in (
            *((it, gap) for it in allowed for gap in self._gaps(it)),
            *((it, _label_gap(it, label)) for it, label in doubted),
        ):
            gaps[gap].setdefault(each.offering.instance_type, each.usd_per_hour)
        if not gaps:
            return "", ""
        (what, remedy), found = max(gaps.items(), key=lambda pair: len(pair[1]))
        subject = f"{counted(len(found), 'cheaper type')}, {_cheapest(found)},"
        return f"For {subject} it is unknown {what}.", remedy

    def backed_off(self) -> str:
        """Names the types that would hold the pods and pay, had they not just failed."""
        index = self._offerings
        waiting = [
            (until, each.offering.instance_type)
            for each in index.templates
            if (until := index.backed_off_until(each))
            and each.usd_per_hour < self._limit
            and self._would_do(each)
        ]
        if not waiting:
            return ""
        types = counted(len({name for _, name in waiting}), "cheaper type")
        return (
            f"After a failed launch or an interruption, plans avoid {types} that would fit, "
            f"at least until {format_time(min(waiting)[0])}."
        )

    def _would_do(self, template: NodeTemplate) -> bool:
        # The first test is the cheapest, and rules out most.
        return (
            all(template.room.get(name, 0) >= amount for name, amount in self._demand.items())
            and self._may_do(template)
            and all(movable.accepts(self._offerings, template) for movable in self._pods)
        )

    def _may_do(self, template: NodeTemplate) -> bool:
        """Whether nothing that we know of it keeps the pods off."""
        index, rules = self._offerings, [movable.shape.node_rules for movable in self._pods]
        short = (name for name, n in self._demand.items() if index.room_of(template, name) < n)
        volumes = (terms for each in rules for terms in each.volume_terms)
        return (
            not any(map(template.knows_amount, short))
            and all(template.suits(each.spec, if_unknown=True) for each in rules)
            and all(template.meets_a_term(terms, if_unknown=True) for terms in volumes)
            and strategies.eligible(
                template.offering, index.policy, index.catalog, self._replacing, index.now
            )
        )

    def _gaps(self, template: NodeTemplate) -> Iterator[tuple[str, str]]:
        for name, amount in self._demand.items():
            if amount and not template.knows_amount(name):
                yield f"how much {name} a node has", _RUN_ONE
        for movable in self._pods:
            if not self._offerings.suits(movable.shape, template):
                asked = movable.shape.node_rules.label_keys
                yield from (_label_gap(template, key) for key in asked if not template.knows(key))


def _label_gap(template: NodeTemplate, key: str) -> tuple[str, str]:
    """Without a key, it is the provider's support of the type that is unknown."""
    provider = template.pool.provider
    what = f"what a node's label {key} would be"
    if provider in EC2_PROVIDERS and key.startswith(type_prefixes(provider)):
        return what, _RUN_ONE if template.spec.hardware else f"{_RUN_ONE} {_ADD_REPLY}"
    if not key or key.startswith(type_prefixes(provider)):
        return "whether the pool can launch a node, and what it would hold", _RUN_ONE
    if is_custom(key, provider):
        return what, "If all the pool's nodes get this label, put it in the NodePool's template."
    is_in_class = key in (ZONE_ID, WINDOWS_BUILD)
    return what, "Let karpweb read the pool's NodeClass, which tells." if is_in_class else ""


def _cheapest(prices: dict[str, float]) -> str:
    name, price = next(iter(prices.items()))
    return f"from {name} at ${price:.4f}"
