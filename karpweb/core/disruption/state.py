"""All that a run knows about itself. Times are Unix seconds."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.disruption.recovery import PreEvictionState
from karpweb.core.model.plan import Launch, Plan, Step


class Status(StrEnum):
    PENDING = "pending"
    AWAITING_APPROVAL = "awaiting_approval"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    FAILED = "failed"


class Cause(StrEnum):
    SCHEDULE = "schedule"
    TRIGGER = "trigger"
    SPOT_SHARE = "spot_share"
    FORECAST = "forecast"


class Phase(StrEnum):
    QUEUED = "queued"
    PLANNING = "planning"
    LAUNCHING = "launching"
    DRAINING = "draining"
    CLEANING_UP = "cleaning_up"
    ENDED = "ended"


class StepStatus(StrEnum):
    LAUNCHING = "launching"
    DRAINING = "draining"
    DONE = "done"
    STOPPED = "stopped"


class NodeAction(StrEnum):
    LAUNCH = "launch"
    REMOVE = "remove"


class NodeState(StrEnum):
    PLANNED = "planned"
    # Of a launch: its NodeClaim exists; it is Initialized.
    CREATED = "created"
    READY = "ready"
    DRAINING = "draining"
    # We have decided to delete its NodeClaim; we have; its Node is gone.
    MARKED_FOR_DELETION = "condemned"
    DELETING = "deleting"
    DELETED = "deleted"
    # The run ended and left it in the cluster.
    KEPT = "kept"
    # It went, or never came, and not by our hand.
    LOST = "lost"


REMOVED_STATES = (NodeState.DELETING, NodeState.DELETED)


class EvictionState(StrEnum):
    # Saved before the call, so we do not know yet whether it happened.
    INTENDED = "intended"
    EVICTED = "evicted"
    # Its workload has recovered.
    SETTLED = "settled"


class PlannedNode(Struct, frozen=True, kw_only=True):
    """A node of the run's first plan, as it was then."""

    instance_type: str
    capacity_type: str
    zone: str
    usd_per_hour: float | None
    pod_uids: list[str]


class NodeRecord(Struct, kw_only=True):
    """A node that a step launches or removes."""

    action: NodeAction
    state: NodeState = NodeState.PLANNED
    nodepool: str
    # Its name in the plan. For a launch, `node` is empty until the Node registers.
    planned_name: str
    node: str = ""
    claim: str
    instance_type: str
    capacity_type: str
    zone: str
    reservation_id: str = ""
    # What it adds to the bill: 0 when reserved, None when unknown.
    usd_per_hour: float | None
    changed_at: float


class StepRecord(Struct, kw_only=True):
    number: int
    planned: Step
    nodes: list[NodeRecord]
    status: StepStatus = StepStatus.LAUNCHING
    started_at: float
    tainted_at: float | None = None
    finished_at: float | None = None

    @property
    def launches(self) -> list[NodeRecord]:
        return [each for each in self.nodes if each.action == NodeAction.LAUNCH]

    @property
    def removals(self) -> list[NodeRecord]:
        return [each for each in self.nodes if each.action == NodeAction.REMOVE]

    def with_node_names(self, step: Step) -> Step:
        """The step with its moves to this one's launches under the names that the nodes got."""
        names = {each.planned_name: each.node for each in self.launches}
        return replace(
            step, moves=tuple(replace(it, to=names.get(it.to, it.to)) for it in step.moves)
        )


class EvictionRecord(Struct, kw_only=True):
    step_number: int
    state: EvictionState = EvictionState.INTENDED
    pod: str
    pod_uid: str
    # `namespace/Kind/name`
    workload: str
    node: str
    policy_revision: int | None
    at: float
    was_ready: bool = True
    replacement: str = ""
    landed_on: str = ""
    settled_at: float | None = None
    # None once the workload has recovered.
    before: PreEvictionState | None


class Logged(Struct, frozen=True, tag=True):
    """A line of the run's own history."""

    kind: str
    message: str
    subject: str = ""


class Audited(Struct, frozen=True, tag=True):
    """A write to the cluster, for the audit trail."""

    action: str
    target: str
    details: dict[str, str] = {}


class LaunchFailed(Struct, frozen=True, tag=True):
    launch: Launch


class Recovered(Struct, frozen=True, tag=True):
    """The workload of an earlier run's eviction has recovered since that run ended."""

    eviction: EvictionRecord


Event = Logged | Audited | LaunchFailed | Recovered


class End(Exception):
    """The run is to clean up and then take this status."""

    def __init__(self, status: Status, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def failure(code: str, message: str) -> End:
    return End(Status.FAILED, code, message)


def cancellation(code: str, message: str) -> End:
    return End(Status.CANCELLED, code, message)


class RunState(Struct, kw_only=True):
    id: str
    nodepool: str
    cause: Cause
    dry_run: bool = False
    ignore_windows: bool = False
    is_approved: bool = False

    status: Status = Status.PENDING
    phase: Phase = Phase.QUEUED
    # The status that the run takes once it has cleaned up.
    outcome: Status | None = None
    # Why it ended, as a stable code; and that, or what it is waiting for, as a sentence.
    code: str = ""
    message: str = ""
    # Timeouts count from here.
    progressed_at: float
    started_at: float | None = None
    finished_at: float | None = None
    approval_expires_at: float | None = None

    # The plan as first made. Each step is planned again before it starts.
    plan: Plan | None = None
    policy_revision: int | None = None
    planned_nodes: dict[str, PlannedNode] = {}
    planned_savings_per_hour: float | None = None
    realised_savings_per_hour: float | None = None
    # The unfinished steps of its latest plan.
    upcoming_steps: tuple[Step, ...] = ()
    # When each node first got the NoSchedule taint.
    tainted_at: dict[str, float] = {}
    # The workloads that it may have scaled to two replicas, and those that it knows it has.
    surged: list[str] = []
    confirmed_surges: set[str] = set()

    steps: list[StepRecord] = []
    evictions: list[EvictionRecord] = []
    # What has happened since the state was last saved. Saving empties it.
    events: list[Event] = []

    @property
    def step(self) -> StepRecord:
        """The latest one."""
        return self.steps[-1]

    @property
    def launches(self) -> list[NodeRecord]:
        return [each for step in self.steps for each in step.launches]

    @property
    def removals(self) -> list[NodeRecord]:
        return [each for step in self.steps for each in step.removals]

    @property
    def open_evictions(self) -> list[EvictionRecord]:
        return [each for each in self.evictions if each.state != EvictionState.SETTLED]

    @property
    def upcoming_nodes(self) -> list[str]:
        return [name for step in self.upcoming_steps for name in step.remove]

    def idle_seconds(self, now: float) -> float:
        """The time since its last progress. A jump back counts too, so that every wait ends."""
        return abs(now - self.progressed_at)

    def log(self, kind: str, message: str, subject: str = "") -> None:
        self.events.append(Logged(kind, message, subject))

    def audit(self, action: str, target: str, **details: str) -> None:
        self.events.append(Audited(action, target, details))

    def set_state(self, node: NodeRecord, state: NodeState, now: float, message: str = "") -> None:
        """Moves one of the run's nodes to a new state, which counts as progress."""
        node.state, node.changed_at, self.progressed_at = state, now, now
        if message:
            self.log(f"node-{state}", message, node.node or node.claim)
