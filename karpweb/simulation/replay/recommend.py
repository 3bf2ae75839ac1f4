"""Sweeps policies, chooses on the first half of the time, and reports on the second."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.policy import DEFAULT_POLICY, HOUR, MINUTE, Mode, Policy
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.results import Figures, Result
from karpweb.simulation.replay.variants import PolicyVariant

DEFAULT_COST_TOLERANCE_PERCENT = 5.0
# The name of the variant with the settings that are in force.
UNCHANGED = "unchanged"
KARPENTER_WAITS = (0.0, MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR)
# Within these, a Karpenter setting does as well as the recommended policy.
SAME_COST, SAME_DISRUPTION = 1.005, 1.1

SWEPT_FIELDS = (
    "empty_after_seconds",
    "underutilized_after_seconds",
    "spare_capacity_half_life_seconds",
    "eviction_cost_usd",
    "launch_cost_usd",
    "payback_time_seconds",
    "steering",
    "forecast",
)
# The price of an eviction trades cost against churn far better than waiting does, so it gets the
# fine steps. Minutes in which a step must repay its churn:
_PAYBACKS = (45, 25, 15, 12, 9, 7, 5, 3)
_WAITING: dict[str, dict[str, Any]] = {
    "patient": {
        "empty_after_seconds": 10 * MINUTE,
        "underutilized_after_seconds": 30 * MINUTE,
        "payback_time_seconds": 4 * HOUR,
    },
    "roomy": {"spare_capacity_half_life_seconds": HOUR, "payback_time_seconds": 12 * MINUTE},
}


class Recommendation(Struct, frozen=True, kw_only=True):
    """The chosen policy, with figures from the second half, which the choice did not see."""

    policy: str
    figures: Figures
    karpenter_default: Figures
    # False when no policy of the sweep kept within the cost tolerance, and this came closest.
    within_tolerance: bool
    # Whether the policy in force kept within it. None if it was not played.
    in_force_within_tolerance: bool | None
    # Of Karpenter's settings that cost no more than the policy, the one that disrupts least.
    rival: str | None
    rival_figures: Figures | None
    # A setting of Karpenter's own that does as well, if there is one.
    karpenter_suffices: str | None


def sweep(base: Policy = DEFAULT_POLICY) -> list[PolicyVariant]:
    """`base` in `drive` mode, variations with its windows and rules, and Karpenter's settings."""
    driven = replace(base, mode=Mode.DRIVE, interval_seconds=DEFAULT_POLICY.interval_seconds)
    usual = {name: getattr(DEFAULT_POLICY, name) for name in SWEPT_FIELDS}
    paybacks = {f"payback-{each}m": {"payback_time_seconds": each * MINUTE} for each in _PAYBACKS}
    ours = [
        variants.of_policy(name, replace(driven, **usual | changes))
        for name, changes in {"standard": {}, **paybacks, **_WAITING}.items()
    ]
    if driven != ours[0].policies[""]:
        ours.insert(0, variants.of_policy(UNCHANGED, driven))
    karpenters = [
        variants.of_karpenter(name, seconds)
        for seconds in KARPENTER_WAITS
        for name in (variants.KARPENTER_DEFAULT, "karpenter-balanced")
    ]
    return [karpenters[0], *ours, *karpenters[1:]]


def tuned(policy: Policy, like: Policy) -> Policy:
    """`policy`, with what a sweep varies taken from `like`."""
    swept = {name: getattr(like, name) for name in ("mode", "interval_seconds", *SWEPT_FIELDS)}
    return replace(policy, **swept)


def recommend(
    entries: Sequence[tuple[PolicyVariant, Result]],
    cost_tolerance_percent: float = DEFAULT_COST_TOLERANCE_PERCENT,
) -> Recommendation:
    """The policy that disrupts least, for at most so much more than Karpenter's default costs."""
    ours = [result for variant, result in entries if variant.policies and not variant.is_latest]
    theirs = {result.policy: result for variant, result in entries if variant.karpenter}
    baseline = theirs[variants.KARPENTER_DEFAULT]
    most_usd = baseline.first_half.compute_cost * (1 + cost_tolerance_percent / 100)
    if affordable := [each for each in ours if each.first_half.compute_cost <= most_usd]:
        chosen = min(affordable, key=lambda each: _rank(each.first_half))
    else:
        chosen = min(ours, key=lambda each: each.first_half.compute_cost)
    costs = {result.policy: result.first_half.compute_cost for _, result in entries}
    in_force_usd = costs.get(variants.LATEST, costs.get(variants.CURRENT))
    figures = chosen.second_half
    held_out = {name: result.second_half for name, result in theirs.items()}
    rival = _calmest(held_out, figures.compute_cost)
    alike = _calmest(held_out, figures.compute_cost * SAME_COST)
    most_disruption = figures.disruption_cost * SAME_DISRUPTION
    suffices = alike is not None and held_out[alike].disruption_cost <= most_disruption
    return Recommendation(
        policy=chosen.policy,
        figures=figures,
        karpenter_default=baseline.second_half,
        within_tolerance=bool(affordable),
        in_force_within_tolerance=None if in_force_usd is None else in_force_usd <= most_usd,
        rival=rival,
        rival_figures=held_out[rival] if rival else None,
        karpenter_suffices=alike if suffices else None,
    )


def _rank(figures: Figures) -> tuple[float, float]:
    return figures.disruption_cost, figures.total_cost


def _calmest(figures: Mapping[str, Figures], most_usd: float) -> str | None:
    within = [name for name, each in figures.items() if each.compute_cost <= most_usd]
    return min(within, key=lambda name: _rank(figures[name]), default=None)
