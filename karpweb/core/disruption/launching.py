"""The launching phase: nothing is evicted until a step's new nodes are up, at a price that pays."""

from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from karpweb.core.disruption import tainting, taints
from karpweb.core.disruption.actions import Actions, AnnotateClaim, CreateClaim
from karpweb.core.disruption.methods import method_of
from karpweb.core.disruption.state import (
    End,
    LaunchFailed,
    NodeRecord,
    NodeState,
    Phase,
    RunState,
    StepStatus,
    cancellation,
    failure,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility.candidates import refusal_to_return
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterError, ClusterForbidden
from karpweb.core.model.objects import Node, NodeClaim
from karpweb.core.model.plan import Launch
from karpweb.core.policy.durations import format_duration
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import claims

POLL_SECONDS = 1.0
# A NodeClaim without an instance stalls all of Karpenter's provisioning.
MAX_UNLAUNCHED_SECONDS = 55.0
# Karpenter writes its Events in the background, so one may follow the deletion that it explains.
EVENT_DELAY_SECONDS = 3.0
_pool_of = attrgetter("nodepool")


def launch(run: RunState, view: ClusterView) -> Actions[float]:
    step = run.step
    if uncreated := [each for each in step.launches if each.state == NodeState.PLANNED]:
        # The scheduler would fill the thin nodes while we wait. Later steps have taints already.
        if step.number == 1:
            wanted = taints.wanted_taints(run.id, (), run.upcoming_nodes, run.tainted_at, view.now)
            yield from tainting.apply_taints(run, view, wanted)
        for _, records in groupby(sorted(uncreated, key=_pool_of), _pool_of):
            yield from _create_claims(run, view, list(records))
        return POLL_SECONDS
    for record in step.launches:
        _follow_claim(run, view, record)
    if starting := [each.claim for each in step.launches if each.state != NodeState.READY]:
        run.message = f"Waiting for {', '.join(starting)} to be Initialized."
        return POLL_SECONDS
    if step.launches:
        (method := method_of(run, view)).check_launches(step)
        for record in step.launches if method.keeps_launches else ():
            yield from _hand_over(view, record)
    run.phase, run.progressed_at, step.status = Phase.DRAINING, view.now, StepStatus.DRAINING
    return 0


def note_node(record: NodeRecord, node: Node, catalog: Catalog) -> None:
    """Replaces what we expected of a launch with what came."""
    record.node, record.zone = node.name, node.zone
    record.instance_type, record.capacity_type = node.instance_type, node.capacity_type
    record.usd_per_hour = catalog.saving_of(node)


def _create_claims(run: RunState, view: ClusterView, records: list[NodeRecord]) -> Actions[None]:
    (name,) = {each.nodepool for each in records}
    # Karpenter does not check our claims, so its limits and template must be those of this moment.
    pool = view.reader.get_nodepool(name)
    if pool is None or not pool.ready or pool.deleted_at is not None:
        raise cancellation("nodepool-not-ready", f"NodePool {name} cannot launch nodes now.")
    if name != run.nodepool and run.step.removals:
        snapshot = view.recent_snapshot()
        if why := refusal_to_return(view.policy, name, snapshot, view.policies, view.plan_inputs):
            raise cancellation("nodepool-not-ready", f"NodePool {name} takes no launch. {why}")
    ours = {each.claim for each in records}
    others = [claim for claim in view.reader.list_claims(name) if claim.name not in ours]
    launches = [_planned(run, each) for each in records]
    if resource := claims.exceeded_limit(pool, others, launches, view.prices()):
        raise cancellation("limit", f"The new nodes would pass the {resource} limit of {name}.")
    for record, each in zip(records, launches, strict=True):
        yield CreateClaim(claims.claim_request(pool, each, record.claim, run.id))
        message = f"Created NodeClaim {record.claim}: {_offering(record)}."
        run.set_state(record, NodeState.CREATED, view.now, message)
        run.audit("nodeclaim.create", record.claim)


def _hand_over(view: ClusterView, record: NodeRecord) -> Actions[None]:
    """Makes the launch one of the pool's ordinary nodes."""
    if (claim := view.reader.get_claim(record.claim)) and keys.RUN in claim.annotations:
        yield AnnotateClaim(claim, {keys.RUN: None})


def _follow_claim(run: RunState, view: ClusterView, record: NodeRecord) -> None:
    name, claim = record.claim, view.reader.get_claim(record.claim)
    waited, timeout = view.now - record.changed_at, view.policy.launch_timeout_seconds
    if claim is None or claim.deleted_at is not None:
        _fail_with_cause(run, view, record)
        return
    if claim.is_drifted:
        raise failure("launch-drifted", f"Karpenter marked the new {name} as Drifted.")
    if record.state == NodeState.READY:
        return
    is_launched = bool(claim.provider_id) or "Launched" in claim.conditions
    cause = f": {claim.launch_error}" if claim.launch_error else "."
    if not is_launched and waited > min(MAX_UNLAUNCHED_SECONDS, timeout):
        raise _failed(run, record, f"NodeClaim {name} did not launch{cause}")
    is_initialized = "Initialized" in claim.conditions and claim.node_name
    node = view.reader.get_node(claim.node_name) if is_initialized else None
    if node and node.ready:
        note_node(record, node, view.prices())
        usd = record.usd_per_hour
        price = "an unknown price" if usd is None else f"{usd:.4f} USD"
        message = f"{node.name} is up: {_offering(record)}, at {price} an hour."
        run.set_state(record, NodeState.READY, view.now, message)
    elif waited > timeout:
        message = f"NodeClaim {name} was not Initialized within {format_duration(timeout)}{cause}"
        raise _failed(run, record, message, "launch-timeout", claim)


def _fail_with_cause(run: RunState, view: ClusterView, record: NodeRecord) -> None:
    """Ends the run over a deleted claim, unless Karpenter's Event may still be on its way."""
    if record.state != NodeState.LOST:
        run.set_state(record, NodeState.LOST, view.now)
    try:
        warnings = view.reader.claim_warnings(record.claim)
    except ClusterForbidden:
        cause = "The cause is unknown, as karpweb may not list Events in the namespace default."
    except ClusterError as error:
        cause = f"The cause is unknown, as its Events could not be read: {error}"
    else:
        if warnings:
            cause = f"Karpenter reports: {'; '.join(dict.fromkeys(warnings))}"
        elif view.now - record.changed_at < EVENT_DELAY_SECONDS:
            return
        else:
            cause = "No Event gives a cause; check the NodeClass and Karpenter's log."
    raise _failed(run, record, f"NodeClaim {record.claim} was deleted before its use. {cause}")


def _planned(run: RunState, record: NodeRecord) -> Launch:
    return next(each for each in run.step.planned.launch if each.name == record.planned_name)


def _offering(record: NodeRecord) -> str:
    return f"{record.capacity_type} {record.instance_type} in {record.zone}"


def _failed(
    run: RunState,
    record: NodeRecord,
    message: str,
    code: str = "launch-failed",
    launched: NodeClaim | None = None,
) -> End:
    """Once a claim has launched, the failure says nothing of the other types that it listed."""
    launch = _planned(run, record)
    name = launched.instance_type if launched else ""
    tried = tuple(each for each in launch.options if each.instance_type == name)
    run.events.append(LaunchFailed(replace(launch, options=tried or launch.options)))
    return failure(code, message)
