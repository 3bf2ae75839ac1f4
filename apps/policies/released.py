"""Which nodes of the pools in `gate` mode Karpenter may take."""

import logging
import time

from django.db import Error as DatabaseFailure
from django.utils import timezone
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.policies.models import TimerLift
from apps.policies.plan_inputs import plan_inputs_of
from karpweb.core.disruption.holds import released_nodes
from karpweb.core.model.snapshot import STALE_SECONDS, Snapshot
from karpweb.core.policy import Mode, Policies

# The rules of a large pool take a while, so we wait this many times as long before the next time.
BACKOFF_FACTOR = 4
# Well inside the 15 seconds for which Karpenter validates a command.
MAX_BACKOFF_SECONDS = 5.0

logger = logging.getLogger(__name__)


class ReleasedNodes:
    """Remembers the answer for as long as working it out again would take too much of the time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._names: frozenset[str] = frozenset()
        self._gated: Policies = {}
        self._due_at = 0.0

    def update(self, snapshot: Snapshot, policies: Policies) -> frozenset[str]:
        gated = {name: policy for name, policy in policies.items() if policy.mode == Mode.GATE}
        if gated != self._gated or (gated and time.monotonic() >= self._due_at):
            cpu_before = time.thread_time()
            self._names, self._gated = self._work_out(snapshot, gated), gated
            busy_seconds = time.thread_time() - cpu_before
            backoff = BACKOFF_FACTOR * busy_seconds if busy_seconds > 0.1 else 0.0
            self._due_at = time.monotonic() + min(backoff, MAX_BACKOFF_SECONDS)
        return self._names

    def _work_out(self, snapshot: Snapshot, gated: Policies) -> frozenset[str]:
        lasting = TimerLift.objects.filter(cluster=self._cluster, until__gt=timezone.now())
        lifts = {lift.nodepool: lift for lift in lasting}
        now, names = timezone.now().timestamp(), set()
        try:
            given = plan_inputs_of(self._cluster, now)
            given = replace(given, stale=now - snapshot.taken_at > STALE_SECONDS)
            for name, policy in gated.items():
                lift = lifts.get(name)
                ignore_windows = lift is not None and lift.ignore_windows
                own = replace(given, triggered=lift is not None, ignore_windows=ignore_windows)
                names |= released_nodes(snapshot, {name: policy}, own)
        except DatabaseFailure:
            raise
        except Exception:
            # The pools that were not worked out stay held, and pauses are still checked.
            logger.exception(
                "Judging the gated nodes failed", extra={"cluster": self._cluster.name}
            )
        return frozenset(names)
