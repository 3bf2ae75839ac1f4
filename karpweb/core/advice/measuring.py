"""Finds the changes of policy that would save most, by planning with each.

Quick trials on a sample rank the changes, and full plans of the cluster measure the best.
Both are limited by count, never by time, so equal inputs give equal advice.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from karpweb.core.advice.changes import MAX_SETTINGS, PolicyChange, Value, changes_for, combined
from karpweb.core.advice.trials import AdviceInputs, Sample, known_savings, sample_of
from karpweb.core.model.plan import KeptNode, Plan
from karpweb.core.policy import Policies

MAX_QUICK_TRIALS = 12
# By the most nodes in the cluster: how many full plans are made. A larger cluster gets none.
FULL_PLANS = {100: 4, 300: 3, 1000: 2}
MAX_ADVICE = 4
# Two searches under the same policy differ by up to about this share of what they save.
NOISE_SHARE = 0.07
MIN_SAVINGS_PER_HOUR = 0.001


class Advice(Struct, frozen=True, kw_only=True):
    """A change of one pool's policy, and what it adds to a plan. This is public JSON."""

    nodepool: str
    # One field, or several where blockers overlap and one alone would do little.
    set: dict[str, Value]
    savings_per_hour: float
    # Negative if the new plan needs fewer.
    evictions: int
    risk: str
    # The figures are scaled up from a sample of a large cluster's nodes.
    estimated: bool = False

    @property
    def settings(self) -> list[str]:
        """The change as lines of a policy file."""
        return [
            f"{field}: {value if isinstance(value, str) else json.dumps(value)}"
            for field, value in self.set.items()
        ]


class Gain(NamedTuple):
    savings_per_hour: float
    evictions: int


NO_GAIN = Gain(0.0, 0)


def advise(scenario: AdviceInputs, plan: Plan) -> list[Advice]:
    """Lists changes that save more than `plan`, the scenario's explained plan, best first."""
    size = len(scenario.snapshot.nodes)
    full_plans = next((count for limit, count in FULL_PLANS.items() if size <= limit), 0)
    candidates = {
        change: names
        for change, names in _candidates(scenario, plan.nodes).items()
        # A quick trial alone can put such a change at a fraction of its worth.
        if full_plans or not change.reshapes_steps
    }
    if not candidates:
        return []
    # Noise is judged once, by the last trial that a change gets.
    noise_share = 0.0 if full_plans else NOISE_SHARE
    gains = _worthwhile(_quick_trials(sample_of(scenario, plan), candidates, noise_share))
    if full_plans:
        best = dict.fromkeys([*gains, *(each for each in candidates if each.reshapes_steps)])
        trials = {each: scenario.plan(_policies(scenario, each)) for each in [*best][:full_plans]}
        gains = _worthwhile(
            {change: _gain(plan, trial, NOISE_SHARE) for change, trial in trials.items()}
        )
    return [
        Advice(
            nodepool=change.nodepool,
            set=change.values,
            savings_per_hour=round(gain.savings_per_hour, 6),
            evictions=gain.evictions,
            risk=" ".join(dict.fromkeys(setting.risk for setting in change.settings)),
            estimated=not full_plans,
        )
        for change, gain in [*gains.items()][:MAX_ADVICE]
    ]


def _candidates(scenario: AdviceInputs, kept: Iterable[KeptNode]) -> dict[PolicyChange, set[str]]:
    """Maps each change worth a trial to the nodes that it might free, the most expensive first."""
    needing: dict[PolicyChange, set[str]] = defaultdict(set)
    for node in kept:
        nodepool = scenario.snapshot.nodes[node.name].nodepool
        for change in changes_for(nodepool, scenario.policy_of(nodepool), node):
            needing[change].add(node.name)
    candidates = {}
    for change, names in needing.items():
        others = {name for other in needing if change.includes(other) for name in needing[other]}
        cost = scenario.cost_of(names)
        # Several settings are tried together only where most of the nodes need them all.
        if cost and (len(change.settings) == 1 or cost > scenario.cost_of(others - names)):
            candidates[change] = names | others
    return dict(sorted(candidates.items(), key=lambda pair: -scenario.cost_of(pair[1])))


def _quick_trials(
    sample: Sample, candidates: Mapping[PolicyChange, set[str]], noise_share: float
) -> dict[PolicyChange, Gain]:
    """Estimates each change's gain from the steps that it adds to the sample's plan."""
    scenario, queue = sample.scenario, list(candidates.items())
    gains: dict[PolicyChange, Gain] = {}
    while queue and len(gains) < MAX_QUICK_TRIALS:
        change, names = queue.pop(0)
        if change in gains or not (scale := sample.scale_for(names)):
            continue
        trial = scenario.extend(sample.plan, _policies(scenario, change))
        # A plan that removes none of the nodes that the change is for gained by luck.
        is_luck = names.isdisjoint(trial.removed_nodes)
        gain = NO_GAIN if is_luck else _gain(sample.plan, trial, noise_share)
        gains[change] = Gain(gain.savings_per_hour * scale, round(gain.evictions * scale))
        if not gain.savings_per_hour:
            queue += ((further, names) for further in _further(scenario, change, names, trial))
    return gains


def _further(
    scenario: AdviceInputs, change: PolicyChange, names: set[str], trial: Plan
) -> list[PolicyChange]:
    """Adds to a change that saved nothing the settings that then kept its nodes."""
    policy = change.applied_to(scenario.policy_of(change.nodepool))
    found = (
        combined(change.nodepool, change.settings + extra.settings)
        for node in trial.nodes
        if node.name in names
        for extra in changes_for(change.nodepool, policy, node)
    )
    return [each for each in dict.fromkeys(found) if len(each.settings) <= MAX_SETTINGS]


def _policies(scenario: AdviceInputs, change: PolicyChange) -> Policies:
    return {change.nodepool: change.applied_to(scenario.policy_of(change.nodepool))}


def _gain(plan: Plan, trial: Plan, noise_share: float) -> Gain:
    """Returns what the trial adds, or nothing if chance in the search could explain that.

    Steps that both plans share add no noise, so a small gain beside them still counts.
    """
    shared = {(step.remove, step.savings_per_hour) for step in trial.steps}
    redone = [step for step in plan.steps if (step.remove, step.savings_per_hour) not in shared]
    noise = noise_share * known_savings(Plan(steps=tuple(redone)))
    added = known_savings(trial) - known_savings(plan)
    if added < max(noise, MIN_SAVINGS_PER_HOUR):
        return NO_GAIN
    return Gain(added, trial.evictions - plan.evictions)


def _worthwhile(gains: Mapping[PolicyChange, Gain]) -> dict[PolicyChange, Gain]:
    """Keeps the changes that save, and clearly more than any milder one, best first."""

    def beats_milder(change: PolicyChange) -> bool:
        milder = [gains[other].savings_per_hour for other in gains if change.includes(other)]
        return gains[change].savings_per_hour > max(milder, default=0.0) * (1 + 2 * NOISE_SHARE)

    ranked = sorted(filter(beats_milder, gains), key=lambda each: -gains[each].savings_per_hour)
    return {change: gains[change] for change in ranked}
