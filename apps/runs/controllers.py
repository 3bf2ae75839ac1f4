"""Gives the core's mark controller the pauses, policies and runs that the database holds."""

import logging
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from msgspec.structs import replace

from apps.accounts import audit
from apps.clusters.controller import Controller, surviving
from apps.clusters.models import Cluster
from apps.clusters.services import gateway_for, load_catalog
from apps.policies.models import HoldRecord, Pause
from apps.policies.services import ReleasedNodes, active_pauses, policies_of
from apps.runs.models import Run, StepNode
from apps.runs.records import RunRecords, abandoned_evictions
from apps.runs.requesting import SCHEDULER
from karpweb.core.disruption import cleanup, marks
from karpweb.core.disruption.actions import DeleteUnusedClaim
from karpweb.core.disruption.holds import HoldRules
from karpweb.core.disruption.mark_controller import MarkController
from karpweb.core.disruption.methods.base import is_unrecovered
from karpweb.core.disruption.pauses import PauseInputs, PauseState
from karpweb.core.disruption.state import NodeState, Phase
from karpweb.core.disruption.steering.steerer import SteeringInputs
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.plan import Reason
from karpweb.core.model.snapshot import ESSENTIAL_KINDS, Snapshot
from karpweb.core.policy import Mode, Policies

HOLD_THREADS = 8
# A deploy waits for a new pause to hold. One that takes longer is waiting for a drain.
URGENT_FOR = timedelta(seconds=5)
CONFIRM_EVERY = timedelta(seconds=10)
# Any later, the cluster no longer tells what became of a run's nodes.
MAX_CORRECTION_AGE = timedelta(days=1)

logger = logging.getLogger(__name__)


class DatabaseMarkController(Controller):
    """Keeps holds, taints and annotations as they should be, and tells each pause how it stands."""

    runs_without_database = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        is_real = cluster.connection != Cluster.Connection.SIMULATED
        self._threads = ThreadPoolExecutor(HOLD_THREADS) if is_real else None
        self._gateway = gateway_for(cluster)
        self._marks = MarkController(
            self._gateway, lambda: timezone.now().timestamp(), self._threads
        )
        self._released = ReleasedNodes(cluster)
        # As last read, for when the database is gone.
        self._pauses: list[Pause] = []
        self._has_held = False
        self._noted_writes = 0
        self._correct_after = timezone.now()

    @staticmethod
    def urgent_clusters(keys: Collection[int]) -> Iterable[int]:
        now = timezone.now()
        active = Pause.objects.filter(cluster__in=keys, ended_at=None, expires_at__gt=now)
        new = active.filter(created_at__range=(now - URGENT_FOR, now))
        return new.filter(checked_state=PauseState.PENDING).values_list("cluster", flat=True)

    def reconcile(self, observation: Observation) -> None:
        snapshot = observation.snapshot
        if snapshot.is_stopped:
            # Before the database, which may take long to fail.
            self._hold_paused(snapshot)
        with surviving("Reading the pauses", self.cluster.name):
            self._read_pauses()
        # Before the policies' rules, so that no fault or delay in those holds up a pause.
        self._hold_paused(snapshot)
        if self.cluster.other_installation:
            refused = {"checked_state": PauseState.UNENFORCED, "checked_at": timezone.now()}
            active_pauses(self.cluster).update(
                checked_cause=self.cluster.other_installation, **refused
            )
            return
        self._reconcile_all(snapshot)

    def on_disconnect(self, cause: str) -> None:
        """`checked_at` stays, so the pause turns `unenforced` if this goes on."""
        holding = active_pauses(self.cluster).filter(checked_state=PauseState.HOLDING)
        if self.cluster.is_led_by_us and holding.exists():
            message = f"The cluster cannot be read: {cause}"
            holding.update(checked_state=PauseState.PENDING, checked_cause=message)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False)

    def _earliest_now(self) -> datetime:
        """A pause lasts until both our clock and the API server's say that it is over."""
        return timezone.now() - timedelta(seconds=max(0.0, self._gateway.clock_ahead_seconds()))

    def _read_pauses(self) -> None:
        self._pauses = list(active_pauses(self.cluster, at=self._earliest_now()))

    def _paused(self, snapshot: Snapshot) -> frozenset[str]:
        now = self._earliest_now()
        pools = frozenset(pause.nodepool for pause in self._pauses if pause.expires_at > now)
        return pools | {""} if snapshot.is_stopped else pools

    def _hold_paused(self, snapshot: Snapshot) -> None:
        if (paused := self._paused(snapshot)) and not self.cluster.other_installation:
            self._has_held = True
            self._marks.hold(snapshot, paused)

    def _reconcile_all(self, snapshot: Snapshot) -> None:
        """Raises if the database cannot be read, and so lifts nothing."""
        cluster, policies = self.cluster, policies_of(self.cluster, snapshot)
        halted = frozenset(self._halted_pools(snapshot, policies))
        released = self._released.update(snapshot, policies)
        rules = HoldRules(policies=policies, released=released, halted=halted)
        # After the snapshot was taken, so that a run is known if any of its marks is.
        marked = _as_uuids(marks.runs_with_marks(snapshot))
        runs = cluster.runs.filter(~Q(phase=Phase.ENDED) | Q(pk__in=marked))
        found = [(str(key), *rest) for key, *rest in runs.values_list("pk", "phase", "surged")]
        record = HoldRecord.objects.filter(cluster=cluster).first()
        self._read_pauses()
        paused = self._paused(snapshot)
        self._has_held |= bool(paused) or any(it.mode != Mode.OBSERVE for it in policies.values())
        steering = self._marks.steering
        inputs = marks.MarkInputs(
            holds=replace(rules, paused=paused, now=timezone.now().timestamp()),
            active_runs=frozenset(key for key, phase, _ in found if phase != Phase.ENDED),
            runs_without_surges=frozenset(key for key, _, surged in found if not surged),
            has_acted=self._has_held or record is not None,
            is_complete=cluster.is_led_by_us,
            steering=self._steering_inputs(policies, paused) if steering.is_due else None,
        )
        made = self._marks.reconcile(snapshot, inputs)
        if cluster.is_led_by_us:
            self._note_deletions(made)
            if inputs.has_acted:
                self._note_fault(record or HoldRecord.objects.get_or_create(cluster=cluster)[0])
            self._check_pauses(snapshot)
            self._correct_records(snapshot)

    def _halted_pools(self, snapshot: Snapshot, policies: Policies) -> Iterator[str]:
        """A window may have closed before a rotation could tell that its first pod fails."""
        states = {each.nodepool: each for each in self.cluster.pool_states.all()}
        yield from (name for name, each in states.items() if each.breaker.is_halted)
        for name in (name for name, each in policies.items() if each.drift_deadline_seconds):
            rotated = Q(run__nodepool=name, step__spec__reason=Reason.DRIFTED.value)
            if name in states and (reset_at := states[name].breaker_reset_at):
                rotated &= Q(at__gt=reset_at)
            evictions = abandoned_evictions(self.cluster, rotated)
            if any(is_unrecovered(each, snapshot) for each in evictions):
                yield name

    def _steering_inputs(self, policies: Policies, paused: frozenset[str]) -> SteeringInputs:
        busy = self.cluster.runs.filter(holds_pool=True).values_list("nodepool", flat=True)
        catalog = load_catalog(self.cluster)
        return SteeringInputs(
            policies=policies, catalog=catalog, paused=paused, busy=frozenset(busy)
        )

    def _note_fault(self, record: HoldRecord) -> None:
        steering = self._marks.steering
        if (steering.writes, steering.fault) != (self._noted_writes, record.steering_fault):
            writes = F("steering_writes") + steering.writes - self._noted_writes
            row = HoldRecord.objects.filter(pk=record.pk)
            row.update(steering_writes=writes, steering_fault=steering.fault)
            self._noted_writes = steering.writes
        if (fault := self._marks.fault()) != record.fault:
            if fault:
                logger.warning("%s", fault, extra={"cluster": self.cluster.name})
            record.fault = fault
            record.save(update_fields=["fault"])

    def _note_deletions(self, made: Iterable[marks.MarkChange]) -> None:
        for write in (write for change in made for write in change.writes):
            if isinstance(write, DeleteUnusedClaim):
                name, run_id = write.claim.name, write.claim.annotations[keys.RUN]
                unfinished = StepNode.objects.filter(step__run__in=self._given_up(), claim=name)
                # Its run puts it in the audit trail then, when its record is corrected.
                if not unfinished.update(state=NodeState.MARKED_FOR_DELETION):
                    where = {"cluster": self.cluster.name, "nodepool": write.claim.nodepool}
                    audit.record(
                        SCHEDULER, "nodeclaim.delete", name, details={"run": run_id}, **where
                    )

    def _given_up(self) -> QuerySet[Run]:
        """The runs that ended with marks left, and whose records have yet to be corrected."""
        left = self.cluster.runs.filter(phase=Phase.ENDED, events__kind=cleanup.MARKS_LEFT)
        return left.exclude(events__kind=cleanup.MARKS_REMOVED)

    def _correct_records(self, snapshot: Snapshot) -> None:
        now = timezone.now()
        if now < self._correct_after or snapshot.unreadable.intersection(ESSENTIAL_KINDS):
            return
        self._correct_after = now + CONFIRM_EVERY
        marked = _as_uuids(marks.runs_with_marks(snapshot))
        recent = self._given_up().filter(finished_at__gt=now - MAX_CORRECTION_AGE)
        for row in recent.exclude(pk__in=marked):
            records, catalog = RunRecords(row), load_catalog(self.cluster)
            cleanup.note_late_clean_up(records.state, snapshot, catalog, now.timestamp())
            with transaction.atomic():
                records.save(records.state)

    def _check_pauses(self, snapshot: Snapshot) -> None:
        if not self._pauses:
            return
        runs = self.cluster.runs.filter(holds_pool=True, steps__number=1)
        working = {str(key): pool for key, pool in runs.values_list("pk", "nodepool")}
        for pause in self._pauses:
            now, was_holding = timezone.now(), pause.checked_state == PauseState.HOLDING
            inputs = PauseInputs(
                nodepool=pause.nodepool,
                expires_at=pause.expires_at.timestamp(),
                held_at=(now if was_holding else pause.held_at or pause.created_at).timestamp(),
                was_holding=was_holding,
                working_runs=working,
            )
            found = self._marks.check_pause(inputs, snapshot)._asdict()
            found |= {"checked_state": found.pop("state"), "checked_cause": found.pop("cause")}
            is_due = pause.checked_at is None or now >= pause.checked_at + CONFIRM_EVERY
            if is_due or any(getattr(pause, field) != value for field, value in found.items()):
                holds = was_holding or found["checked_state"] == PauseState.HOLDING
                times = {"checked_at": now, "held_at": now if holds else pause.held_at}
                Pause.objects.filter(pk=pause.pk).update(**times, **found)


def _as_uuids(run_ids: Iterable[str]) -> list[uuid.UUID]:
    """Leaves out what is no id of ours, since anyone may have written the mark."""
    found = []
    for run_id in run_ids:
        with suppress(ValueError):
            found.append(uuid.UUID(run_id))
    return found
