"""Capacity first: nothing is evicted until a step's new nodes are up, at a price that pays."""

from django.db import transaction

from apps.clusters.services import load_catalog
from apps.runs import signals
from apps.runs.executor import tainting
from apps.runs.executor.situation import observed_snapshot
from apps.runs.executor.turn import End, Turn, cancellation, failure
from apps.runs.models import Run, Step, StepNode
from karpweb.core import claims
from karpweb.core.objects import Node, NodeClaim
from karpweb.core.plan import Launch
from karpweb.core.policy.durations import format_duration

POLL_SECONDS = 1.0
# A NodeClaim without an instance stalls all of Karpenter's provisioning.
UNLAUNCHED_SECONDS = 55.0
PRICE_TOLERANCE_USD = 1e-6


def launch(turn: Turn) -> float:
    rows = list(turn.step.nodes.filter(action=StepNode.Action.LAUNCH))
    launches = {each.name: each for each in turn.step.planned.launch}
    if rows:
        turn.check_stop()
    if uncreated := [row for row in rows if row.state == StepNode.State.PLANNED]:
        # The scheduler would fill the thin nodes while we wait. Later steps are fenced already.
        if turn.step.number == 1:
            tainting.apply_taints(turn, tainting.planned_taints(turn, draining=()))
        _create_claims(turn, uncreated, launches)
        return POLL_SECONDS
    existing = turn.claims_beside(rows)
    for row in rows:
        _follow_claim(turn, row, existing.get(row.claim), launches[row.planned_name])
    if starting := [row.claim for row in rows if row.state != StepNode.State.READY]:
        turn.report(f"Waiting for {', '.join(starting)} to be Initialized.")
        return POLL_SECONDS
    _check_price(turn, rows)
    with turn.recording(phase=Run.Phase.DRAINING):
        Step.objects.filter(pk=turn.step.pk).update(status=Step.Status.DRAINING)
    return 0


def _create_claims(turn: Turn, rows: list[StepNode], launches: dict[str, Launch]) -> None:
    (name,) = {row.nodepool for row in rows}
    pool = observed_snapshot(turn).nodepools.get(name)
    if pool is None or not pool.ready or pool.deleted_at is not None:
        raise cancellation("nodepool-not-ready", f"NodePool {name} cannot launch nodes now.")
    ours = {row.claim for row in rows}
    others = [claim for claim in turn.gateway.list_claims(name) if claim.name not in ours]
    wanted = [launches[row.planned_name] for row in rows]
    if resource := claims.exceeded_limit(pool, others, wanted, load_catalog(turn.cluster)):
        raise cancellation("limit", f"The new nodes would pass the {resource} limit of {name}.")
    for row, each in zip(rows, wanted, strict=True):
        turn.save()
        turn.gateway.create_claim(claims.claim_request(pool, each, row.claim, turn.run_id))
        offering = f"{each.capacity_type} {each.instance_type} in {each.zone}"
        with turn.recording():
            turn.move(row, StepNode.State.CREATED, f"Created NodeClaim {row.claim}: {offering}.")
            turn.audit("nodeclaim.create", row.claim)


def _follow_claim(turn: Turn, row: StepNode, claim: NodeClaim | None, launch: Launch) -> None:
    waited, timeout = turn.seconds_since(row.changed_at), turn.policy.launch_timeout_seconds
    if claim is None or claim.deleted_at is not None:
        raise _launch_failure(turn, launch, f"NodeClaim {row.claim} was deleted before its use.")
    if "Drifted" in claim.conditions:
        raise failure("launch-drifted", f"Karpenter marked the new {row.claim} as Drifted.")
    if row.state == StepNode.State.READY:
        return
    is_launched = bool(claim.provider_id) or "Launched" in claim.conditions
    if not is_launched and waited > min(UNLAUNCHED_SECONDS, timeout):
        cause = f": {claim.launch_error}" if claim.launch_error else "."
        raise _launch_failure(turn, launch, f"NodeClaim {row.claim} did not launch{cause}")
    is_initialized = "Initialized" in claim.conditions and claim.node_name
    node = turn.gateway.get_node(claim.node_name) if is_initialized else None
    if node and node.ready:
        note_machine(turn, row, node)
        price = "an unknown price" if row.usd_per_hour is None else f"{row.usd_per_hour:.4f} USD"
        offering = f"{row.capacity_type} {row.instance_type} in {row.zone}"
        turn.move(row, StepNode.State.READY, f"{node.name} is up: {offering}, at {price} an hour.")
    elif waited > timeout:
        message = f"NodeClaim {row.claim} was not Initialized within {format_duration(timeout)}."
        raise _launch_failure(turn, launch, message, "launch-timeout")


def note_machine(turn: Turn, row: StepNode, node: Node) -> None:
    """Replace what we expected of a launch with what came."""
    row.node, row.zone = node.name, node.zone
    row.instance_type, row.capacity_type = node.instance_type, node.capacity_type
    row.usd_per_hour = load_catalog(turn.cluster).saving_of(node)


def _check_price(turn: Turn, rows: list[StepNode]) -> None:
    if not rows:
        return
    leaving = turn.step.nodes.filter(action=StepNode.Action.REMOVE)
    if unpriced := [row.node for row in (*rows, *leaving) if row.usd_per_hour is None]:
        raise failure("price-unknown", f"The price of {unpriced[0]} is unknown.")
    added = sum(row.usd_per_hour or 0.0 for row in rows)
    freed = sum(row.usd_per_hour or 0.0 for row in leaving)
    limit = turn.step.planned.launch_limit_per_hour
    too_dear = limit is not None and added > limit + PRICE_TOLERANCE_USD
    # A step that repairs a spot share removes nothing, and has only its limit.
    if too_dear or (leaving and added > freed - PRICE_TOLERANCE_USD):
        message = f"The new nodes cost {added:.4f} USD an hour, and the old ones {freed:.4f}."
        raise failure("launch-too-dear", f"{message} The step no longer pays.")


def _launch_failure(turn: Turn, launch: Launch, message: str, code: str = "launch-failed") -> End:
    run = turn.run
    transaction.on_commit(lambda: signals.launch_failed.send_robust(Run, run=run, launch=launch))
    return failure(code, message)
