"""What this app does with each observation of a cluster."""

import logging
import time
from datetime import datetime, timedelta

from django.utils import timezone
from msgspec.structs import replace

from apps.clusters.controller import Controller
from apps.clusters.models import STALE_AFTER, Cluster
from apps.clusters.services import gateway_for, load_catalog
from apps.policies.circumstances import (
    activity_of,
    leases_of,
    lifts_of,
    load_history,
    store_history,
)
from apps.policies.enforcement import check_pause
from apps.policies.holds import HoldWriter, missing_holds, surplus_holds
from apps.policies.models import HoldRecord, Pause
from apps.policies.pauses import active_pauses
from apps.policies.revisions import policies_of
from karpweb.core.clearance import Circumstances
from karpweb.core.gates.holds import released_nodes, wanted_holds
from karpweb.core.gateway import Observation
from karpweb.core.policy import Mode, Policies
from karpweb.core.snapshot import Snapshot
from karpweb.core.timers import History, Timers

CONFIRM_EVERY = timedelta(seconds=10)
# The gates of a large pool take a while, so we rest this many times as long before the next.
GATES_REST_FACTOR = 4
# Well inside the 15 seconds for which Karpenter validates a command.
MAX_GATES_REST_SECONDS = 5.0

logger = logging.getLogger(__name__)


class TimerController(Controller):
    """Runs the timers, and stores them for the holds, the runs and the pages."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._timers = Timers(load_history(cluster))
        self._stored: History | None = None

    def reconcile(self, observation: Observation) -> None:
        snapshot, changes, gap = observation
        catalog, policies = load_catalog(self.cluster), policies_of(self.cluster)
        self._timers.observe(snapshot, changes, catalog, policies, snapshot.taken_at, gap)
        history, stored = self._timers.history(), self._stored
        if (
            stored is None
            or history.observed_at >= stored.observed_at + CONFIRM_EVERY.total_seconds()
            or ((changes or gap) and history.activity != stored.activity)
            or history.activity.underutilized_since != stored.activity.underutilized_since
        ):
            store_history(self.cluster, history)
            self._stored = history


class HoldController(Controller):
    """Keeps the holds in step with pauses and policies, and tells each pause how it stands."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._writer = HoldWriter(gateway_for(cluster))
        self._record = HoldRecord.objects.filter(cluster=cluster).first()
        self._released: set[str] = set()
        self._gated: Policies = {}
        self._gates_due_at = 0.0

    def reconcile(self, observation: Observation) -> None:
        snapshot, now = observation.snapshot, timezone.now()
        pauses, policies = list(active_pauses(self.cluster)), policies_of(self.cluster)
        circumstances = Circumstances(
            now=now.timestamp(),
            pauses=leases_of(self.cluster, now.timestamp()) if pauses else (),
            stale=now.timestamp() - snapshot.taken_at > STALE_AFTER.total_seconds(),
        )
        self._run_gates(snapshot, policies, circumstances)
        wanted = wanted_holds(snapshot, policies, circumstances, self._released)
        acts = wanted or any(policy.mode != Mode.OBSERVE for policy in policies.values())
        if self._record is None and acts:
            self._record = HoldRecord.objects.get_or_create(cluster=self.cluster)[0]
        # An install that only ever observed leaves alone the holds of another one.
        if self._record is not None:
            self._writer.write(missing_holds(wanted) + surplus_holds(snapshot, wanted))
            self._note_fault(self._record, self._writer.fault())
        for pause in pauses:
            self._confirm(pause, snapshot, now)

    def on_disconnect(self, cause: str) -> None:
        """`checked_at` stays, so the pause turns `unenforced` if this goes on."""
        holding = active_pauses(self.cluster).filter(checked_state=Pause.State.HOLDING)
        if holding.exists():
            message = f"The cluster cannot be read: {cause}"
            holding.update(checked_state=Pause.State.PENDING, checked_cause=message)

    def _run_gates(self, snapshot: Snapshot, policies: Policies, given: Circumstances) -> None:
        gated = {name: policy for name, policy in policies.items() if policy.mode == Mode.GATE}
        if gated == self._gated and (not gated or time.monotonic() < self._gates_due_at):
            return
        cpu_before = time.thread_time()
        given = replace(given, activity=activity_of(self.cluster, given.now))
        lifts, released = lifts_of(self.cluster), set()
        for name, policy in gated.items():
            lift = lifts.get(name)
            ignore_windows = lift is not None and lift.ignore_windows
            own = replace(given, triggered=lift is not None, ignore_windows=ignore_windows)
            released |= released_nodes(snapshot, {name: policy}, own)
        self._released, self._gated = released, gated
        busy_seconds = time.thread_time() - cpu_before
        rest_seconds = GATES_REST_FACTOR * busy_seconds if busy_seconds > 0.1 else 0.0
        self._gates_due_at = time.monotonic() + min(rest_seconds, MAX_GATES_REST_SECONDS)

    def _note_fault(self, record: HoldRecord, fault: str) -> None:
        if fault != record.fault:
            if fault:
                logger.warning("%s", fault, extra={"cluster": self.cluster.name})
            record.fault = fault
            record.save(update_fields=["fault"])

    def _confirm(self, pause: Pause, snapshot: Snapshot, now: datetime) -> None:
        found = check_pause(pause, snapshot, self._writer.error_of, now)._asdict()
        is_due = pause.checked_at is None or now >= pause.checked_at + CONFIRM_EVERY
        if is_due or any(getattr(pause, field) != value for field, value in found.items()):
            Pause.objects.filter(pk=pause.pk).update(checked_at=now, **found)
