"""One worker's turn at a run: a lease, and writes that fail once another worker has taken over."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from django.db import Error as DatabaseFailure
from django.db import connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from apps.accounts import audit
from apps.clusters.services import bounded_transaction, eviction_lock, gateway_for
from apps.runs.models import Run, RunEvent, Step, StepNode
from apps.runs.permission import STOPPED, policy_in_force, refusal
from karpweb.core.errors import ClusterUnavailable
from karpweb.core.gateway import ClusterGateway
from karpweb.core.objects import NodeClaim
from karpweb.core.policy import Mode, Policy

LEASE = timedelta(seconds=15)
HEARTBEAT_SECONDS = 4.0
# Clocks of different hosts never agree exactly.
EARLY = timedelta(milliseconds=100)
# A check older than this is no ground for acting: the process may have been frozen since.
CHECK_LIFE_SECONDS = 4.0

logger = logging.getLogger(__name__)


class Superseded(Exception):
    """Another worker has the run now."""


class End(Exception):
    """The run is to clean up and then take this status."""

    def __init__(self, status: Run.Status, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def failure(code: str, message: str) -> End:
    return End(Run.Status.FAILED, code, message)


def cancellation(code: str, message: str) -> End:
    return End(Run.Status.CANCELLED, code, message)


def due_runs(now: datetime) -> QuerySet[Run]:
    unleased = Q(leased_until=None) | Q(leased_until__lt=now)
    return Run.objects.filter(unleased, due_at__lte=now).exclude(phase=Run.Phase.ENDED)


class Turn:
    def __init__(self, run: Run) -> None:
        self.run, self.cluster, self.run_id = run, run.cluster, str(run.id)
        self.policy: Policy
        self.policy, self.policy_revision = policy_in_force(self.cluster, run.nodepool)

    @classmethod
    def take(cls, run_id: str) -> Self | None:
        """None if the run is not due or is taken, so a repeated message does nothing."""
        now = timezone.now()
        with bounded_transaction():
            due = due_runs(now + EARLY).filter(pk=run_id)
            if not due.update(turn=F("turn") + 1, leased_until=now + LEASE):
                return None
            run = Run.objects.select_related("cluster").get(pk=run_id)
        return cls(run)

    def hand_back(self, delay_seconds: float) -> None:
        due_at = timezone.now() + timedelta(seconds=delay_seconds)
        self.save(leased_until=None, due_at=due_at)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Keeps the lease through a long listing or search."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(HEARTBEAT_SECONDS):
                with suppress(DatabaseFailure):
                    ours = self._if_still_ours().exclude(leased_until=None)
                    ours.update(leased_until=timezone.now() + LEASE)
                connection.close()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    @cached_property
    def gateway(self) -> ClusterGateway:
        return gateway_for(self.cluster)

    @cached_property
    def step(self) -> Step:
        """The latest one."""
        return self.run.steps.latest("number")

    @property
    def now(self) -> float:
        return timezone.now().timestamp()

    @property
    def idle_seconds(self) -> float:
        return self.seconds_since(self.run.progressed_at)

    def seconds_since(self, moment: datetime) -> float:
        return self.now - moment.timestamp()

    def nodes(self, action: StepNode.Action) -> list[StepNode]:
        """Of all steps."""
        return list(StepNode.objects.filter(step__run=self.run, action=action))

    def claims_beside(self, rows: Iterable[StepNode]) -> dict[str, NodeClaim]:
        """By name, all the NodeClaims of the rows' pools."""
        pools = {row.nodepool for row in rows}
        return {claim.name: claim for pool in pools for claim in self.gateway.list_claims(pool)}

    def save(self, **fields: Any) -> None:
        """With no fields, confirms that the run is still ours, as we do before each act."""
        if not self._if_still_ours().update(**{"leased_until": timezone.now() + LEASE} | fields):
            raise Superseded
        for name, value in fields.items():
            setattr(self.run, name, value)

    @contextmanager
    def recording(self, *, is_progress: bool = True, **fields: Any) -> Iterator[None]:
        """A transaction that commits only while the run is ours. Timeouts count from progress."""
        with bounded_transaction():
            self.save(**fields, **({"progressed_at": timezone.now()} if is_progress else {}))
            yield

    def log(self, kind: str, message: str, subject: str = "") -> None:
        RunEvent.objects.create(run=self.run, kind=kind, message=message, object=subject)
        where = {"cluster": self.cluster.name, "nodepool": self.run.nodepool, "run": self.run_id}
        logger.info("%s", message, extra=where)

    def audit(self, action: str, target: str, **details: str) -> None:
        run = self.run
        cause = {"run": self.run_id, "reason": run.cause, "policy_revision": self.policy_revision}
        approval = {"approved_by": run.approved_by} if run.approved_by else {}
        audit.record(
            run.requested_by,
            action,
            target,
            cluster=self.cluster.name,
            nodepool=run.nodepool,
            details={**cause, **approval, **details},
        )

    def move(self, row: StepNode, state: StepNode.State, message: str = "") -> None:
        with self.recording():
            row.state, row.changed_at = state, timezone.now()
            row.save()
            if message:
                self.log(f"node-{state}", message, row.node or row.claim)

    def report(self, message: str) -> None:
        """Say what the run is waiting for."""
        if message != self.run.message:
            self.save(message=message)

    def check_permission(self) -> None:
        self.run.refresh_from_db(fields=["cancelled_by"])
        if self.run.cancelled_by:
            raise cancellation("cancelled", f"Cancelled by {self.run.cancelled_by}.")
        if self.run.dry_run:
            if self.run.phase not in (Run.Phase.QUEUED, Run.Phase.PLANNING):
                raise failure("internal-error", "A dry run was about to act.")
            return
        pool, ignore_windows = self.run.nodepool, self.run.ignore_windows
        self.policy, self.policy_revision = policy_in_force(self.cluster, pool)
        if self.policy.mode != Mode.DRIVE:
            raise cancellation("mode", f"NodePool {pool} is now in {self.policy.mode} mode.")
        if refused := refusal(self.cluster, pool, self.policy, ignore_windows=ignore_windows):
            raise cancellation(refused.code, str(refused))

    def check_stop(self) -> None:
        if self.gateway.is_stopped():
            raise cancellation("stopped", STOPPED)

    @contextmanager
    def last_check(self) -> Iterator[None]:
        """For what cannot be undone: no pause can be acknowledged between the check and the act."""
        started = time.monotonic()
        self.check_stop()
        with eviction_lock(self.cluster):
            self.save()
            self.check_permission()
            if time.monotonic() - started > CHECK_LIFE_SECONDS:
                raise ClusterUnavailable("the last checks took too long to rely on")
            yield

    def _if_still_ours(self) -> QuerySet[Run]:
        return Run.objects.filter(pk=self.run.pk, turn=self.run.turn)
