"""A replay's results as text."""

import textwrap
from collections.abc import Sequence

from karpweb.core.policy import MINUTE
from karpweb.core.policy.documents import PolicyDocument, dump_document
from karpweb.core.policy.durations import format_duration
from karpweb.files.policies import as_yaml
from karpweb.simulation.replay.recommend import Recommendation
from karpweb.simulation.replay.results import Figures, Result
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.demand import Scenario
from karpweb.terminal import table

_HEADINGS = (
    "POLICY", "COMPUTE USD", "CHURN USD", "EVICTIONS", "LAUNCHES", "PENDING S", "NEEDED AGAIN",
    "WORST HIT",
)  # fmt: skip


def report(scenario: Scenario, results: Sequence[Result], notes: Sequence[str]) -> str:
    rows = ((each.policy, *_cells(each.whole)) for each in results)
    figures = table(_HEADINGS, rows, right=range(1, len(_HEADINGS) - 1))
    length = format_duration((scenario.end - scenario.start) // MINUTE * MINUTE)
    return "\n".join([f"{scenario.name}, {length}, seed {scenario.seed}", "", figures, *notes])


def _cells(figures: Figures) -> tuple[str, ...]:
    worst = figures.worst_workload
    return (
        f"{figures.compute_cost:,.2f}",
        f"{figures.churn_cost:,.2f}",
        f"{figures.evictions:,}",
        f"{figures.launches:,}",
        f"{figures.pending_seconds:,.0f}",
        f"{figures.nodes_needed_again:,}",
        f"{worst.workload} ({worst.evictions:,})" if worst else "-",
    )


def verdict(found: Recommendation) -> list[str]:
    """The recommendation in sentences, for the terminal and the page alike."""
    ours, baseline = found.figures, found.karpenter_default
    sentences = [
        f"On the second half, which played no part in the choice, {found.policy} makes "
        f"{_summary(ours)}. Karpenter's default makes {_summary(baseline)}."
    ]
    if not found.within_tolerance:
        sentences.append(
            "On the first half, each variation of karpweb's policy cost more than the tolerance "
            f"allows, and {found.policy} cost least of them."
        )
        if found.in_force_within_tolerance:
            sentences.append("The policy in force kept within the tolerance.")
    if found.karpenter_suffices:
        sentences.append(f"Karpenter's own {found.karpenter_suffices} does as well here.")
    elif found.rival and found.rival_figures:
        sentences.append(
            f"The calmest Karpenter setting that costs no more is {found.rival}, "
            f"which makes {_summary(found.rival_figures)}."
        )
    else:
        sentences.append("Every Karpenter setting that was tried costs more.")
    return sentences


def _summary(figures: Figures) -> str:
    churn = f"{figures.evictions:,} evictions and {figures.launches:,} launches"
    waiting = f"{figures.pending_seconds:,.0f} pod-seconds of waiting"
    return f"{churn}, with {waiting}, at {figures.compute_cost:,.2f} USD"


def advice(found: Recommendation, entries: Sequence[PolicyVariant], nodepool: str) -> str:
    by_name = {each.name: each for each in entries}
    document = PolicyDocument(nodepool or "default", None, by_name[found.policy].policies[""])
    parts = ["", textwrap.fill(" ".join(verdict(found)), 100), ""]
    if found.karpenter_suffices and (settings := by_name[found.karpenter_suffices].karpenter):
        parts += ["In the NodePool:", "", settings.as_yaml(), "Or with karpweb:", ""]
    return "\n".join([*parts, as_yaml([dump_document(document)])])
