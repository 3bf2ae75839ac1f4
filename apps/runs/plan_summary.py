"""An assessment's two plans, cut down and arranged by node so that a page need not read them."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from django.db import models
from msgspec import Raw, Struct
from msgspec.structs import replace

from karpweb.core.advice.blockers import NOTHING_TO_CLEAR
from karpweb.core.eligibility import codes
from karpweb.core.model.plan import Blocker, KeptNode, Move, Plan
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.outcomes import BlockerCode

# Their `object` is a PDB, whose name a pod may share.
_ABOUT_PDBS = (codes.PDB, codes.MULTIPLE_PDBS)
# Their `object` may be a Namespace.
_ABOUT_TEAMS = (*codes.TEAM_RULES, codes.BAD_ANNOTATION)
# These pass by themselves, even when nobody knows when.
_PASSING = (codes.TEMPORARY - {codes.STOPPED, codes.WINDOW, codes.BREAKER}) | {
    *(codes.BUDGET, codes.SPARE_CAPACITY, codes.EMPTY_AFTER, codes.UNDERUTILIZED_AFTER),
    *(BlockerCode.EVICTION_LIMIT, BlockerCode.WORKLOAD_LIMIT, BlockerCode.NODE_LIMIT),
}
_ONLY_WHEN_TRIGGERED = Blocker(
    codes.NOT_UNDERUTILIZED,
    "A full plan can remove it, but its idle timer is not running.",
    remedy="Trigger a run, which skips the timers.",
)


class Standing(models.TextChoices):
    REMOVABLE = "removable", "Removable"
    WAITING = "waiting", "Waiting"
    BLOCKED = "blocked", "Blocked"
    NEEDED = "needed", "Needed"
    IN_RUN = "in-run", "In a run"
    LEAVING = "leaving", "Leaving"
    UNMANAGED = "unmanaged", "Unmanaged"
    UNASSESSED = "unassessed", "Not assessed"


class BlockerKey(NamedTuple):
    """Identifies what one change would clear. The pods of one workload count as one."""

    code: str
    namespace: str
    object: str


class NodeAssessment(Struct, array_like=True, gc=False):
    """What the two plans say of one node."""

    standing: Standing = Standing.UNASSESSED
    # Why it stays now; and why it would still stay with timers, windows and pauses aside.
    # Their moves are in `NodeMoves`.
    now: KeptNode | None = None
    lasting: KeptNode | None = None
    # Each with the first of the lasting blockers that it causes.
    blocker_keys: tuple[tuple[BlockerKey, Blocker], ...] = ()


class StepSummary(Struct, array_like=True, gc=False):
    nodepool: str
    remove: tuple[str, ...]
    launches: int
    evictions: int
    savings_per_hour: float | None
    reserved_slots: tuple[str, ...] = ()


class PlanSummary(Struct):
    nodes: dict[str, NodeAssessment] = {}
    # Both are of the plan with timers, windows and pauses out of the way.
    steps: tuple[StepSummary, ...] = ()
    lower_bound_per_hour: float | None = None


class NodeMoves(Struct, array_like=True):
    # If what keeps it now were cleared.
    once_cleared: tuple[Move, ...] = ()
    # By the first plan that removes it, or else with its lasting blockers cleared.
    likeliest: tuple[Move, ...] = ()


def summarize_plans(plan: Plan, potential: Plan, snapshot: Snapshot) -> PlanSummary:
    now, lasting = ({n.name: replace(n, moves=()) for n in p.nodes} for p in (plan, potential))
    planned = {}
    for name in now.keys() & potential.removed_nodes:
        if staying := tuple(filter(None, map(_after_waiting, now[name].blockers))):
            lasting[name] = replace(now[name], blockers=staying)
        else:
            planned[name] = Standing.WAITING
    planned |= dict.fromkeys(plan.removed_nodes, Standing.REMOVABLE)
    nodes = {
        name: NodeAssessment(
            planned.get(name) or _why_kept(lasting.get(name)),
            now.get(name),
            lasting.get(name),
            _blocker_keys(lasting[name], snapshot) if name in lasting else (),
        )
        for name in (*now, *plan.removed_nodes)
    }
    steps = tuple(
        StepSummary(
            s.nodepool, s.remove, len(s.launch), len(s.moves), s.savings_per_hour, s.reserved_slots
        )
        for s in potential.steps
    )
    return PlanSummary(nodes, steps, potential.cost_per_hour.lower_bound)


def moves_by_node(plan: Plan, potential: Plan) -> dict[str, Raw]:
    """Encodes each node's `NodeMoves` by itself, so that a reader decodes only its own."""
    likeliest = {node.name: node.moves for node in potential.nodes}
    for step in (*potential.steps, *plan.steps):
        leaving = defaultdict(list)
        for move in step.moves:
            leaving[move.source].append(move)
        likeliest |= {name: tuple(leaving[name]) for name in step.remove}
    once_cleared = {node.name: node.moves for node in plan.nodes}
    return {
        name: Raw(msgspec.msgpack.encode(NodeMoves(once_cleared.get(name, ()), moves)))
        for name, moves in likeliest.items()
    }


def _after_waiting(blocker: Blocker) -> Blocker | None:
    """What is left of the blocker of a node that a full plan removes."""
    if blocker.code == codes.NOT_UNDERUTILIZED:
        return _ONLY_WHEN_TRIGGERED
    return None if blocker.clears_at or blocker.code in _PASSING else blocker


def _why_kept(lasting: KeptNode | None) -> Standing:
    if lasting is None or any(each.code == BlockerCode.NOT_EVALUATED for each in lasting.blockers):
        return Standing.UNASSESSED
    is_needed = all(blocker.code in NOTHING_TO_CLEAR for blocker in lasting.blockers)
    return Standing.NEEDED if is_needed else Standing.BLOCKED


def _blocker_keys(lasting: KeptNode, snapshot: Snapshot) -> tuple[tuple[BlockerKey, Blocker], ...]:
    found: dict[BlockerKey, Blocker] = {}
    for blocker in lasting.blockers:
        if blocker.code not in NOTHING_TO_CLEAR:
            pod = None if blocker.code in _ABOUT_PDBS else snapshot.pods.get(blocker.object)
            subject = snapshot.workload_key(pod) if pod else blocker.object
            namespace = subject.partition("/")[0] if "/" in subject else ""
            if blocker.code in _ABOUT_TEAMS and subject in snapshot.namespaces:
                namespace = subject
            found.setdefault(BlockerKey(blocker.code, namespace, subject), blocker)
    return tuple(found.items())
