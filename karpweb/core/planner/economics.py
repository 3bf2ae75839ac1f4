"""What churn costs, and whether a step pays."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, Node, Pod
from karpweb.core.policy import AUTO, HOUR, MINUTE, Policy

# Below this, a difference in USD an hour is rounding.
TINY = 1e-9
# A step must repay all its churn within `paybackTime`, but most savings last longer. So the
# search weighs churn by this much when it compares plans whose steps all pay.
CHURN_WEIGHT = 0.6
# An estimated `paybackTime` has no such reserve, and a changing load soon undoes a fine packing.
CHURN_WEIGHT_IF_ESTIMATED = 2.0
# What `paybackTime: auto` comes to where there is no past to go by.
USUAL_PAYBACK_SECONDS = 25 * MINUTE
# A rotation's launch may list offerings that cost this share more than the planned one.
ROTATION_PRICE_MARGIN = 0.25
# The time over which a rotation's launches are weighed against their prices.
ROTATION_PAYBACK_SECONDS = 4 * HOUR
# Karpenter's scale: these values of deletion cost or priority count as one more pod.
_DELETION_COST_PER_POD, _PRIORITY_PER_POD, _MAX_PODS = 2**27, 2**25, 10.0


class StepCost(NamedTuple):
    """What one step saves and costs."""

    policy: Policy
    payback_seconds: float
    removed_per_hour: float
    # The priced evictions and removals.
    drain_usd: float
    launches: int = 0
    launched_per_hour: float = 0.0
    is_rotation: bool = False

    @property
    def savings_per_hour(self) -> float:
        return self.removed_per_hour - self.launched_per_hour

    @property
    def churn_usd(self) -> float:
        return self.drain_usd + self.launches * self.policy.launch_cost_usd

    @property
    def min_savings_per_hour(self) -> float:
        by_share = self.removed_per_hour * self.policy.min_savings_percent / 100
        return max(by_share, per_hour(self.churn_usd, self.payback_seconds), 1000 * TINY)

    @property
    def launch_limit_per_hour(self) -> float:
        return math.inf if self.is_rotation else self.removed_per_hour - self.min_savings_per_hour

    @property
    def margin_per_hour(self) -> float:
        """How much more its launches may cost."""
        if self.is_rotation:
            return ROTATION_PRICE_MARGIN * self.launched_per_hour
        return self.savings_per_hour - self.min_savings_per_hour

    @property
    def pays(self) -> bool:
        return self.margin_per_hour >= -TINY


def per_hour(churn_usd: float, payback_seconds: float) -> float:
    """The saving that repays a one-off cost in that time."""
    return churn_usd * HOUR / max(payback_seconds, 0.001)


def payback_seconds(policy: Policy, estimate: float | None = None) -> float:
    """The time in which churn must be repaid, which may be infinite. Only `auto` is estimated."""
    if (stated := policy.payback_time_seconds) == AUTO:
        return estimate or USUAL_PAYBACK_SECONDS
    return math.inf if stated is None else stated


def eviction_usd(pod: Pod, policy: Policy) -> float:
    if not pod.annotations and not pod.spec.priority:
        return policy.eviction_cost_usd
    stated = _number(pod.annotations, keys.EVICTION_COST)
    if stated is not None and stated >= 0:
        return stated
    deletion_cost = _number(pod.annotations, keys.DELETION_COST) or 0.0
    weight = 1 + deletion_cost / _DELETION_COST_PER_POD + pod.spec.priority / _PRIORITY_PER_POD
    return policy.eviction_cost_usd * min(max(weight, 0.0), _MAX_PODS)


def removal_usd(node: Node) -> float:
    return max(_number(node.annotations, keys.EVICTION_COST) or 0.0, 0.0)


def has_stated_cost(node: Node, pods: Iterable[Pod], policy: Policy) -> bool:
    """Whether someone has marked the drain as more expensive than an ordinary one."""
    stated = (_number(pod.annotations, keys.EVICTION_COST) or 0.0 for pod in pods)
    return removal_usd(node) > 0 or any(usd > policy.eviction_cost_usd for usd in stated)


def has_bad_cost(annotations: Labels) -> bool:
    if keys.EVICTION_COST not in annotations:
        return False
    stated = _number(annotations, keys.EVICTION_COST)
    return stated is None or stated < 0


def _number(annotations: Labels, key: str) -> float | None:
    try:
        number = float(annotations.get(key, ""))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
