"""The results of trying a step."""

from dataclasses import dataclass
from enum import StrEnum

from karpweb.core.planner.candidates import Candidate, MovablePod
from karpweb.core.planner.domains import AllowedDomains
from karpweb.core.planner.economics import StepCost
from karpweb.core.planner.options import LaunchRequest
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings.templates import NodeTemplate


class BlockerCode(StrEnum):
    """The codes of the planner's blockers."""

    NO_ROOM = "no-room"
    NOT_CHEAPER = "not-cheaper"
    UNKNOWN_PRICE = "unknown-price"
    SOFT_RULE = "soft-rule"
    MIN_SAVINGS = "min-savings"
    PAYBACK = "payback"
    MIN_VALUES = "min-values"
    SPOT_BREADTH = "spot-breadth"
    POOL_LIMIT = "nodepool-limit"
    SPARE_CAPACITY = "spare-capacity"
    EVICTION_LIMIT = "max-evictions-per-run"
    WORKLOAD_LIMIT = "max-evictions-per-workload"
    NODE_LIMIT = "max-nodes-per-window"
    SCHEDULER = "scheduler-placement"
    RESERVED = "reserved"
    RECEIVES_PODS = "receives-pods"
    ROOM_NEEDED = "room-needed"
    NOT_EVALUATED = "not-evaluated"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a step cannot be taken."""

    cause: BlockerCode
    # The pods that found no place on the running nodes, largest first.
    unplaced: tuple[MovablePod, ...] = ()
    detail: str = ""
    cost: StepCost | None = None


@dataclass(eq=False, slots=True)
class ProposedLaunch:
    """A node to launch in the first step that sends it a pod, with all that it is meant for."""

    template: NodeTemplate
    movables: list[MovablePod]


# Where each pod is meant to go.
Targets = dict[MovablePod, NodeInfo | ProposedLaunch]


@dataclass(frozen=True, slots=True)
class ProposedStep:
    """A step as intended. A pod without a target, or whose target fails, goes where it can."""

    sources: tuple[Candidate, ...]
    targets: Targets


@dataclass(eq=False, slots=True)
class NewNode:
    """A node that a validated step launches."""

    request: LaunchRequest
    host: NodeInfo
    # In this step and later ones.
    arrivals: tuple[MovablePod, ...] = ()

    def request_for_all(self, *more: MovablePod) -> LaunchRequest:
        """The request for the pods that it was meant for, those that it got, and some more."""
        movables = dict.fromkeys((*self.request.movables, *self.arrivals, *more))
        return self.request._replace(movables=list(movables))


@dataclass(frozen=True, slots=True)
class ValidatedStep:
    """A step that passed every check."""

    sources: tuple[Candidate, ...]
    moves: list[tuple[MovablePod, NodeInfo]]
    launches: list[NewNode]
    # None when the price of a source is unknown.
    cost: StepCost | None
    # What its moves leave to the launches of this step and of earlier ones.
    allowed: AllowedDomains
