"""A run, as a state machine: from its state and a view of the cluster to actions.

    queued -> planning -> launching -> draining -> planning -> ... -> cleaning up -> ended

It changes nothing but the state that it is given. The driver saves that state before each action,
and every phase may be repeated from any saved state, so a lost worker costs only time.
"""

from collections.abc import Callable

from karpweb.core.disruption import cleanup, draining, launching, planning, tainting
from karpweb.core.disruption.actions import Actions, CheckPermission, TakeNodePool
from karpweb.core.disruption.state import End, Phase, RunState, failure
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterForbidden,
    ClusterUnavailable,
    KarpwebError,
)

QUEUE_SECONDS = 2.0
REFUSED_RETRY_SECONDS = 5.0
_REFUSED_ONCE = "Refused, and trying once more"


def _wait_for_nodepool(run: RunState, view: ClusterView) -> Actions[float]:
    if not run.dry_run and not (yield TakeNodePool()):
        run.message = f"Waiting for an earlier run of {run.nodepool}."
        return QUEUE_SECONDS
    run.phase, run.message = Phase.PLANNING, "Planning."
    run.started_at = run.progressed_at = view.now
    return 0


PHASES: dict[Phase, Callable[[RunState, ClusterView], Actions[float]]] = {
    Phase.QUEUED: _wait_for_nodepool,
    Phase.PLANNING: planning.plan_next_step,
    Phase.LAUNCHING: launching.launch,
    Phase.DRAINING: draining.drain,
}


def reconcile(run: RunState, view: ClusterView) -> Actions[float]:
    """Yields what is to be done now. Returns the seconds until the run is due again."""
    if run.phase == Phase.CLEANING_UP:
        return (yield from cleanup.clean_up(run, view))
    try:
        yield CheckPermission()
        yield from tainting.soften_expired_taints(run, view)
        delay = yield from PHASES[run.phase](run, view)
    except End as end:
        ending = end
    except (ClusterUnavailable, ClusterConflict) as error:
        # One failed call in a long, healthy wait is no outage.
        patience = 0 if view.plan_inputs.stale else view.policy.drain_timeout_seconds
        if view.idle_seconds < cleanup.UNREACHABLE_SECONDS + patience:
            run.message = f"Trying again: {error}"
            return cleanup.RETRY_SECONDS
        ending = failure("cluster-unavailable", f"The cluster did not answer: {error}")
    except KarpwebError as error:
        # An API server that is starting refuses everyone for a moment.
        if isinstance(error, ClusterForbidden) and not run.message.startswith(_REFUSED_ONCE):
            run.message = f"{_REFUSED_ONCE}: {error}"
            return REFUSED_RETRY_SECONDS
        ending = failure("cluster-refused", str(error))
    else:
        run.message = "" if run.message.startswith(_REFUSED_ONCE) else run.message
        return delay
    cleanup.begin(run, ending, view.now)
    return 0


def after_unexpected_fault(run: RunState, error: Exception, now: float) -> float:
    """Ends a run that could not be reconciled at all. Returns the seconds until it is due again."""
    if run.phase != Phase.CLEANING_UP:
        ending = failure("internal-error", "An unexpected fault; see the worker's log.")
        if isinstance(error, KarpwebError):
            ending = failure("cluster-refused", str(error))
        cleanup.begin(run, ending, now)
    return cleanup.retry_or_give_up(run, now)
