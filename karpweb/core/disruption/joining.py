"""Joins a plan's small steps, so that a large pool is not drained one node at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from karpweb.core.model.plan import MAX_NODES_PER_STEP, Reason, Step
from karpweb.core.model.snapshot import Snapshot

# A pool joins one step for each this many of its nodes.
NODES_PER_JOINED_STEP = 100


def choices_of_step(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[tuple[Step, list[Step]]]:
    """Each step that could go next, the best first, with the steps that would be left."""
    most = len(snapshot.nodes_in(steps[0].nodepool)) // NODES_PER_JOINED_STEP
    parts = [step for step in steps if _only_moves_pods(step, snapshot)][:most]
    sizes = accumulate(len(part.remove) for part in parts)
    parts = [part for part, size in zip(parts, sizes, strict=True) if size <= MAX_NODES_PER_STEP]
    if len(parts) > 1 and parts[0] is steps[0]:
        yield _joined(parts), [step for step in steps if step not in parts]
    for step in steps:
        yield step, [other for other in steps if other is not step]


def _only_moves_pods(step: Step, snapshot: Snapshot) -> bool:
    """Whether it needs no new node, neither its own nor an earlier step's."""
    needs_no_launch = not step.launch and all(move.to in snapshot.nodes for move in step.moves)
    return needs_no_launch and step.reason == Reason.UNDERUTILIZED


def _joined(steps: Sequence[Step]) -> Step:
    savings = [step.savings_per_hour for step in steps]
    return Step(
        nodepool=steps[0].nodepool,
        moves=tuple(move for step in steps for move in step.moves),
        remove=tuple(name for step in steps for name in step.remove),
        savings_per_hour=None if None in savings else sum(filter(None, savings)),
        churn_usd=sum(step.churn_usd for step in steps),
    )
