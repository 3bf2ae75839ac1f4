"""Writing and lifting holds."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.policies.models import HoldRecord
from karpweb.core import keys
from karpweb.core.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
    ClusterUnavailable,
)
from karpweb.core.gates.marks import hold_patch, release_patch
from karpweb.core.gateway import AnnotationPatch, ClusterGateway
from karpweb.core.objects import Machine, Node, NodeClaim
from karpweb.core.snapshot import Snapshot

# The observer's other followers wait while we write.
MAX_PASS_SECONDS = 3.0
# How long we give the watch to show a write, and a refusing cluster to change its mind.
RETRY_SECONDS = 5.0

MachineId = tuple[type[Machine], str]


class Attempt(NamedTuple):
    machine: Machine
    at: float
    error: ClusterError | None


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
        """In order, as many as fit in one pass. The rest come round again."""
        started = time.monotonic()
        due = {id_of(machine) for machine, _ in patches}
        self._attempts = {key: each for key, each in self._attempts.items() if key in due}
        # A refusal of this kind would meet every other write to that kind of object too.
        general: dict[type[Machine], ClusterError] = {}
        for machine, patch in patches:
            last, now = self._attempts.get(id_of(machine)), time.monotonic()
            if last and last.machine == machine and now < last.at + RETRY_SECONDS:
                continue
            if now > started + MAX_PASS_SECONDS:
                return
            error = general.get(type(machine)) or self._send(machine, patch)
            if isinstance(error, ClusterUnavailable):
                general[type(machine)] = error
            self._attempts[id_of(machine)] = Attempt(machine, now, error)

    def error_of(self, machine: Machine) -> ClusterError | None:
        attempt = self._attempts.get(id_of(machine))
        return attempt.error if attempt else None

    def fault(self) -> str:
        errors = (attempt.error for attempt in self._attempts.values() if attempt.error)
        return next(map(describe_error, errors), "")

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
