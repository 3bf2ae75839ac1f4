"""The executor: a state machine whose state is all in the database.

A worker takes a short turn at a run and hands it back. Each phase saves its intent before it
acts and may be repeated from any point, so a lost worker costs only time.
"""

import logging
from collections.abc import Callable

from django.db import InterfaceError, OperationalError

from apps.runs.executor import cleanup, draining, launching, planning, queueing
from apps.runs.executor.turn import End, Superseded, Turn, failure
from apps.runs.models import Run
from karpweb.core.errors import ClusterConflict, ClusterError, ClusterUnavailable, KarpwebError

RETRY_SECONDS = 2.0
# How long a run goes on trying a cluster that does not answer.
UNREACHABLE_SECONDS = 120.0

# Each returns the seconds until the next turn.
PHASES: dict[str, Callable[[Turn], float]] = {
    Run.Phase.QUEUED: queueing.wait_for_pool,
    Run.Phase.PLANNING: planning.plan_next_step,
    Run.Phase.LAUNCHING: launching.launch,
    Run.Phase.DRAINING: draining.drain,
}

logger = logging.getLogger(__name__)


def advance(run_id: str) -> float | None:
    """Take a turn if one is due. Returns the seconds until the next, if this worker owes one."""
    turn = Turn.take(run_id)
    if turn is None:
        return None
    try:
        with turn.heartbeat():
            delay = _clean_up(turn) if turn.run.phase == Run.Phase.CLEANING_UP else _work(turn)
        turn.hand_back(delay)
    except Superseded:
        logger.warning("Another worker has taken over", extra={"run": run_id})
        return None
    return None if turn.run.phase == Run.Phase.ENDED else delay


def _work(turn: Turn) -> float:
    try:
        turn.check_permission()
        return PHASES[turn.run.phase](turn)
    except End as end:
        ending = end
    except (ClusterUnavailable, ClusterConflict) as error:
        # One failed call in a long, healthy wait is no outage.
        patience = 0 if turn.cluster.is_stale else turn.policy.drain_timeout_seconds
        if turn.idle_seconds < UNREACHABLE_SECONDS + patience:
            turn.report(f"Trying again: {error}")
            return RETRY_SECONDS
        ending = failure("cluster-unavailable", f"The cluster did not answer: {error}")
    except KarpwebError as error:
        ending = failure("cluster-refused", str(error))
    except (Superseded, InterfaceError, OperationalError):
        raise
    except Exception:
        logger.exception("A run met an unexpected fault", extra={"run": turn.run_id})
        ending = failure("internal-error", "An unexpected fault; see the worker's log.")
    cleanup.begin(turn, ending)
    return 0


def _clean_up(turn: Turn) -> float:
    try:
        delay = cleanup.clean_up(turn)
    except (Superseded, InterfaceError, OperationalError):
        raise
    except Exception as error:
        if not isinstance(error, ClusterError):
            logger.exception("Cleaning up met an unexpected fault", extra={"run": turn.run_id})
        delay = RETRY_SECONDS
    if turn.idle_seconds > UNREACHABLE_SECONDS:
        cleanup.finish(turn, is_clean=False)
    return delay
