"""Writing and lifting holds."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.policies.models import HoldRecord
from karpweb.core import keys
from karpweb.core.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
)
from karpweb.core.gates.marks import hold_patch, release_patch
from karpweb.core.gateway import AnnotationPatch, ClusterGateway
from karpweb.core.objects import Machine, Node, NodeClaim
from karpweb.core.snapshot import Snapshot

# The observer's other controllers wait while we write.
MAX_PASS_SECONDS = 3.0
# How long we give the watch to show a write, and a refusing cluster to change its mind.
RETRY_SECONDS = 5.0

# So many refusals in one pass mean that the rest would be refused too.
MAX_REFUSALS = 3

MachineId = tuple[type[Machine], str]


class Attempt(NamedTuple):
    machine: Machine
    at: float
    error: ClusterError | None
    # Earlier than `at` when the error was met by other writes and this one was not sent.
    sent_at: float


def hold_fault(cluster: Cluster) -> str:
    """Why the holds are out of step with the policies and pauses. Empty when they are not."""
    faults = HoldRecord.objects.filter(cluster=cluster).values_list("fault", flat=True)
    return faults.first() or ""


def id_of(machine: Machine) -> MachineId:
    return type(machine), machine.name


def missing_holds(wanted: Iterable[Machine]) -> list[tuple[Machine, AnnotationPatch]]:
    lasting = (machine for machine in wanted if machine.deleted_at is None)
    return [(machine, patch) for machine in lasting if (patch := hold_patch(machine))]


def surplus_holds(
    snapshot: Snapshot, wanted: Iterable[Machine]
) -> list[tuple[Machine, AnnotationPatch]]:
    kept = set(map(id_of, wanted))
    machines: list[Machine] = [*snapshot.claims.values(), *snapshot.nodes.values()]
    return [
        (machine, release_patch(machine, snapshot.nodepools.get(machine.nodepool)))
        for machine in machines
        if keys.HELD in machine.annotations
        and machine.deleted_at is None
        and id_of(machine) not in kept
    ]


class HoldWriter:
    """Each write names the version that we saw, so it never undoes someone else's."""

    def __init__(self, gateway: ClusterGateway) -> None:
        self._gateway = gateway
        self._attempts: dict[MachineId, Attempt] = {}

    def write(self, patches: list[tuple[Machine, AnnotationPatch]]) -> None:
        """As many as fit in one pass, those tried longest ago first. The rest come round again."""
        started = time.monotonic()
        due = {id_of(machine) for machine, _ in patches}
        self._attempts = {key: each for key, each in self._attempts.items() if key in due}
        refusals: dict[type[Machine], list[ClusterError]] = defaultdict(list)
        for machine, patch in sorted(patches, key=lambda each: self._sent_at(each[0])):
            last, now = self._attempts.get(id_of(machine)), time.monotonic()
            if last and last.machine == machine and now < last.at + RETRY_SECONDS:
                continue
            if now > started + MAX_PASS_SECONDS:
                return
            errors = refusals[type(machine)]
            if len(errors) >= MAX_REFUSALS:
                attempt = Attempt(machine, now, errors[-1], self._sent_at(machine))
            else:
                attempt = Attempt(machine, now, self._send(machine, patch), now)
                errors += [attempt.error] if attempt.error else []
            self._attempts[id_of(machine)] = attempt

    def error_of(self, machine: Machine) -> ClusterError | None:
        attempt = self._attempts.get(id_of(machine))
        return attempt.error if attempt else None

    def fault(self) -> str:
        errors = (attempt.error for attempt in self._attempts.values() if attempt.error)
        return next(map(describe_error, errors), "")

    def _sent_at(self, machine: Machine) -> float:
        attempt = self._attempts.get(id_of(machine))
        return attempt.sent_at if attempt else 0.0

    def _send(self, machine: Machine, patch: AnnotationPatch) -> ClusterError | None:
        try:
            if isinstance(machine, Node):
                self._gateway.update_node(machine, annotations=patch)
            elif isinstance(machine, NodeClaim):
                self._gateway.annotate_claim(machine, patch)
        except ClusterConflict:
            # The watch is about to bring the newer version.
            return None
        except ClusterError as error:
            return error
        return None


def describe_error(error: ClusterError) -> str:
    if isinstance(error, ClusterForbidden):
        return f"karpweb may not hold nodes, as in a read-only install: {error}"
    return f"A hold could not be written: {error}"
