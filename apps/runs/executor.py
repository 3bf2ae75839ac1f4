"""Advances runs on a real cluster: the core's state machine, with its state in the database."""

import logging
from collections.abc import Mapping

from django.db import InterfaceError, OperationalError
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import check_identity, gateway_for, load_catalog, load_snapshot
from apps.policies.services import policies_of, policy_in_force
from apps.runs.models import Eviction
from apps.runs.permission import refusal
from apps.runs.plan_inputs import current_plan_inputs, slots_being_taken
from apps.runs.records import abandoned_evictions
from apps.runs.store import LeasedRun, Superseded
from karpweb.bulkhead import Bulkhead
from karpweb.celery import app, wake
from karpweb.core.disruption import driver
from karpweb.core.disruption.run import after_unexpected_fault
from karpweb.core.disruption.state import EvictionRecord, EvictionState, Phase, RunState
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model.errors import Refused
from karpweb.core.model.gateway import ClusterReader
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Policies, Policy
from karpweb.core.pricing.catalog import Catalog

MAX_RECONCILES_PER_CLUSTER = 4

logger = logging.getLogger(__name__)
_reconciles = Bulkhead()


# The name is that of the first release, whose messages may still be queued.
@app.task(name="apps.runs.tasks.advance_run")
def advance_run(run_id: str) -> None:
    cluster = Cluster.objects.filter(runs__id=run_id).first()
    if cluster is None:
        return
    # A reconcile on a silent cluster waits out its timeouts. The sweep wakes a run that is refused.
    limit = 1 if cluster.error or cluster.is_stale else MAX_RECONCILES_PER_CLUSTER
    with _reconciles.admit(cluster.pk, most=limit) as is_admitted:
        delay = advance(run_id) if is_admitted else None
    if delay is not None:
        wake(advance_run, run_id, countdown=delay)


def advance(run_id: str) -> float | None:
    """Reconciles the run if it is due. Returns the seconds until it is due again, or None."""
    leased = LeasedRun.take(run_id)
    if leased is None:
        return None
    try:
        with leased.heartbeat():
            delay = _reconcile(leased)
        leased.hand_back(delay)
    except Superseded:
        logger.warning("Another worker has taken over", extra={"run": run_id})
        return None
    return None if leased.state.phase == Phase.ENDED else delay


def _reconcile(leased: LeasedRun) -> float:
    cluster, run = leased.row.cluster, leased.state
    try:
        gateway = gateway_for(cluster)
        return driver.advance(run, DatabaseView(run, gateway, cluster), leased, gateway)
    except (Superseded, InterfaceError, OperationalError):
        raise
    except Exception as error:
        logger.exception("A run met an unexpected fault", extra={"run": run.id})
        delay = after_unexpected_fault(run := leased.reload(), error, timezone.now().timestamp())
        leased.save(run)
        return delay


class DatabaseView(ClusterView):
    def __init__(self, run: RunState, reader: ClusterReader, cluster: Cluster) -> None:
        self._cluster = cluster
        super().__init__(run, reader)

    @property
    def now(self) -> float:
        return timezone.now().timestamp()

    def read_policy(self) -> tuple[Policy, int | None]:
        return policy_in_force(self._cluster, self._run.nodepool)

    def read_refusal(self) -> Refused | None:
        run = self._run
        ignore_windows = run.ignore_windows and not run.dry_run
        return refusal(self._cluster, run.nodepool, self.policy, ignore_windows=ignore_windows)

    def read_policies(self) -> Policies:
        return policies_of(self._cluster)

    def read_plan_inputs(self) -> PlanInputs:
        return current_plan_inputs(self._cluster, self.policies, self.now)

    def prices(self) -> Catalog:
        return load_catalog(self._cluster)

    def last_snapshot(self) -> Snapshot:
        return load_snapshot(self._cluster) or Snapshot()

    def read_cluster(self) -> Snapshot:
        check_identity(self._cluster, snapshot := super().read_cluster())
        return snapshot

    def slots_being_taken(self) -> Mapping[str, int]:
        return slots_being_taken(self._cluster)

    def busy_workloads(self) -> set[str]:
        rows = Eviction.objects.filter(run__cluster=self._cluster, run__holds_pool=True)
        rows = rows.exclude(state=EvictionState.SETTLED).exclude(run__pk=self._run.id)
        return set(rows.values_list("workload", flat=True))

    def abandoned_evictions(self) -> list[EvictionRecord]:
        return abandoned_evictions(self._cluster)
