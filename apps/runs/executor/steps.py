"""Trying a step out on paper, and saving it as the run's intent."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from apps.clusters.services import eviction_lock, load_catalog
from apps.runs.circumstances import slots_being_taken
from apps.runs.executor import tainting
from apps.runs.executor.situation import Situation
from apps.runs.executor.turn import Turn, cancellation
from apps.runs.models import Run, Step, StepNode
from karpweb.core import budgets, planner
from karpweb.core import plan as plans
from karpweb.core.drain import fences
from karpweb.core.drain.rehearsal import Rehearsal
from karpweb.core.objects import Pod
from karpweb.core.snapshot import Change


def rehearse(
    turn: Turn, step: plans.Step, later: Sequence[str], situation: Situation
) -> Pod | None:
    """A pod that the scheduler would probably leave Pending, found before anything is launched."""
    snapshot, pool = situation.snapshot, situation.snapshot.nodepools[turn.run.nodepool]
    sparse, fenced_at = tainting.sparse_nodes_for(turn, step, snapshot), turn.run.fenced_at
    taints = fences.wanted_taints(turn.run_id, step.remove, later, fenced_at, turn.now, sparse)
    changes = [
        Change(node, replace(node, taints=fences.taints_with(node, taints.get(node.name))))
        for node in snapshot.nodes_in(pool.name)
        if node.name in taints
        or (fences.is_tainted_by(node, turn.run_id) and not budgets.is_leaving(node, snapshot))
    ]
    for launch in step.launch:
        offering = situation.catalog.find(launch.instance_type, launch.capacity_type, launch.zone)
        assert offering is not None
        node, daemons = planner.node_for(pool, offering, launch.zone, launch.name, snapshot)
        chosen = {each.key: each.values[0] for each in launch.requirements if len(each.values) == 1}
        node = replace(node, labels=node.labels | chosen)
        changes += (Change(None, each) for each in (node, *daemons))
    at_once = budgets.allowed_disruptions(pool, snapshot, turn.now)
    first = step.remove[: min(at_once, turn.policy.max_concurrent_nodes or at_once)]
    rehearsal = Rehearsal(snapshot.changed(changes), [*step.remove, *later])
    return rehearsal.find_order([snapshot.pods[move.pod] for move in step.moves], first).stranded


def begin(turn: Turn, planned: plans.Step, situation: Situation) -> None:
    run = turn.run
    removals = [_removal(name, situation) for name in planned.remove]
    # Under the cluster's lock, so that two pools cannot both take a reservation's last slot.
    with eviction_lock(turn.cluster):
        _check_slots(turn, planned)
        with turn.recording(status=Run.Status.RUNNING, phase=Run.Phase.LAUNCHING, message=""):
            number = run.steps.count() + 1
            step = Step.objects.create(run=run, number=number, spec=msgspec.to_builtins(planned))
            serial = f"kw{run.id.hex[:8]}-{number}"
            launches = [_launch(each, f"{serial}-{n}") for n, each in enumerate(planned.launch, 1)]
            for row in (*launches, *removals):
                row.step = step
            StepNode.objects.bulk_create([*launches, *removals])
            turn.log("step-started", f"Step {number}: {_outline(planned)}.")


def _check_slots(turn: Turn, step: plans.Step) -> None:
    wanted = Counter(launch.reservation_id for launch in step.launch if launch.reservation_id)
    taken = slots_being_taken(turn.cluster) if wanted else {}
    for name, count in wanted.items():
        reservation = load_catalog(turn.cluster).reservations.get(name)
        if reservation is None or count + taken.get(name, 0) > (reservation.available or 0):
            raise cancellation("reservation-full", f"Reservation {name} has filled up meanwhile.")


def _removal(name: str, situation: Situation) -> StepNode:
    node = situation.snapshot.nodes[name]
    claim = situation.snapshot.claim_of(node)
    if claim is None:
        raise cancellation("no-nodeclaim", f"{name} has no NodeClaim to delete.")
    return StepNode(
        action=StepNode.Action.REMOVE,
        nodepool=node.nodepool,
        planned_name=name,
        node=name,
        claim=claim.name,
        instance_type=node.instance_type,
        capacity_type=node.capacity_type,
        zone=node.zone,
        usd_per_hour=situation.catalog.saving_of(node),
    )


def _launch(launch: plans.Launch, serial: str) -> StepNode:
    return StepNode(
        action=StepNode.Action.LAUNCH,
        nodepool=launch.nodepool,
        planned_name=launch.name,
        # A fixed name, so that creating it twice makes one node.
        claim=f"{launch.nodepool[:36].rstrip('.-')}-{serial}",
        instance_type=launch.instance_type,
        capacity_type=launch.capacity_type,
        zone=launch.zone,
        reservation_id=launch.reservation_id or "",
        usd_per_hour=launch.usd_per_hour,
    )


def _outline(step: plans.Step) -> str:
    parts = {
        "launch": ", ".join(f"{each.capacity_type} {each.instance_type}" for each in step.launch),
        "move": counted(len(step.moves), "pod") if step.moves else "",
        "remove": ", ".join(step.remove),
    }
    return "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
