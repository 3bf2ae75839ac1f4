"""What the planner proposes. `msgspec.to_builtins(plan)` is the public JSON: rename nothing."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from karpweb.core.model import money
from karpweb.core.model.objects import Requirement

MAX_NODES_PER_STEP = 10


class Blocker(Struct, frozen=True):
    """One reason why a node stays."""

    # Stable, lower case, with hyphens.
    code: str
    message: str
    # `namespace/name`, or the name of a node or NodePool.
    object: str = ""
    # When it ends by itself, in RFC 3339, if it does.
    clears_at: str | None = None
    # The change that would clear it, as a sentence.
    remedy: str = ""


class Option(Struct, frozen=True, kw_only=True):
    """One offering that a launch may use."""

    instance_type: str
    zone: str
    capacity_type: str
    # What it adds to the bill: 0 for a reservation.
    usd_per_hour: float
    reservation_id: str | None = None


class Launch(Struct, frozen=True, kw_only=True):
    """A new node, as its likeliest offering.

    The NodeClaim allows every combination of the types, zones and capacity types in `options`,
    so each combination that exists must hold the planned pods and pay.
    """

    name: str
    nodepool: str
    instance_type: str
    zone: str
    capacity_type: str
    usd_per_hour: float
    reservation_id: str | None = None
    os: str = "linux"
    options: tuple[Option, ...] = ()
    # Of the planned pods and the DaemonSets, `pods` included.
    requests: dict[str, int] = {}
    # What the NodeClaim must require beyond the pool's requirements and the options, such as the
    # value of a custom label that a planned pod selects.
    requirements: tuple[Requirement, ...] = ()


class Move(Struct, frozen=True):
    pod: str
    # A node, or the name of a launch in this step or an earlier one.
    to: str
    source: str = ""


class Reason(StrEnum):
    """Why a step is taken."""

    EMPTY = "empty"
    UNDERUTILIZED = "underutilized"
    DRIFTED = "drifted"
    EXPIRING = "expiring"
    SPOT_SHARE = "spot-share"
    FORECAST = "forecast"


# These steps are taken whether or not they save money.
ROTATION_REASONS = (Reason.DRIFTED, Reason.EXPIRING)


class Step(Struct, frozen=True, kw_only=True):
    """Nodes to remove together and the launches that replace them, all in one NodePool."""

    nodepool: str = ""
    # A `Reason`. If left out, as in the first release's stored plans, it follows from the rest.
    reason: str = ""
    launch: tuple[Launch, ...] = ()
    moves: tuple[Move, ...] = ()
    remove: tuple[str, ...] = ()
    # With each launch at its likeliest offering.
    savings_per_hour: float | None = None
    # The priced evictions and launches.
    churn_usd: float = 0.0
    # The most that the launches may add, in all, for the step still to pay by its policy.
    launch_limit_per_hour: float | None = None

    def __post_init__(self) -> None:
        if not self.reason:
            removal = Reason.UNDERUTILIZED if self.moves else Reason.EMPTY
            force_setattr(self, "reason", (removal if self.remove else Reason.SPOT_SHARE).value)

    @property
    def reserved_slots(self) -> tuple[str, ...]:
        """The reservation's id for each launch into one."""
        return tuple(each.reservation_id for each in self.launch if each.reservation_id)

    @property
    def is_rotation(self) -> bool:
        return self.reason in ROTATION_REASONS


class CostPerHour(Struct, frozen=True):
    """The hourly cost of all the cluster's nodes. None if one's price is unknown."""

    before: float | None = None
    after: float | None = None
    lower_bound: float | None = None


class Due(Struct, frozen=True):
    """Why a node must be replaced."""

    # One of ROTATION_REASONS.
    reason: str
    # In RFC 3339. None if the NodeClaim does not say.
    since: str | None
    message: str


class KeptNode(Struct, frozen=True, kw_only=True):
    name: str
    blockers: tuple[Blocker, ...]
    # What removing or replacing it would save if its blockers were cleared. None when unknown.
    savings_per_hour: float | None = None
    # Where its pods would then go.
    moves: tuple[Move, ...] = ()
    underutilized_since: str | None = None
    due: Due | None = None


class Plan(Struct, frozen=True, kw_only=True):
    cost_per_hour: CostPerHour = CostPerHour()
    steps: tuple[Step, ...] = ()
    # Every node that stays.
    nodes: tuple[KeptNode, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def evictions(self) -> int:
        return sum(len(step.moves) for step in self.steps)

    @property
    def reserved_slots(self) -> list[str]:
        return [slot for step in self.steps for slot in step.reserved_slots]

    @property
    def removed_nodes(self) -> list[str]:
        return [name for step in self.steps for name in step.remove]

    @property
    def savings_per_hour(self) -> float | None:
        return money.total(step.savings_per_hour for step in self.steps)
