"""What trying a step can come to."""

from dataclasses import dataclass, field
from enum import StrEnum

from karpweb.core.catalog import Offering
from karpweb.core.fit.model import Host
from karpweb.core.planner.domains import Leeway
from karpweb.core.planner.economics import Deal
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.supply.blueprints import Blueprint

MOST_NODES_PER_STEP = 10


class Cause(StrEnum):
    """The codes of the planner's blockers."""

    NO_ROOM = "no-room"
    NOT_CHEAPER = "not-cheaper"
    UNKNOWN_PRICE = "unknown-price"
    SOFT_RULE = "soft-rule"
    MIN_SAVINGS = "min-savings"
    PAYBACK = "payback"
    MIN_VALUES = "min-values"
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
    cause: Cause
    # The pods that found no place on the running nodes, largest first.
    stranded: tuple[Mover, ...] = ()
    detail: str = ""
    deal: Deal | None = None


@dataclass(eq=False, slots=True)
class Purchase:
    """A node to launch in the first step that sends it a pod, with all that it is meant for."""

    blueprint: Blueprint
    movers: list[Mover]


@dataclass(frozen=True, slots=True)
class Draft:
    """A step as intended. A pod without a target, or whose target fails, goes where it can."""

    sources: tuple[Source, ...]
    targets: dict[Mover, Host | Purchase]


@dataclass(eq=False, slots=True)
class NewNode:
    purchase: Purchase
    nodepool: str
    blueprint: Blueprint
    host: Host
    replacing: tuple[Offering, ...]
    # The most that any of its options may cost, and may count against the pool's limits.
    price_cap: float
    capacity_cap: dict[str, float]
    # In this step and later ones.
    arrivals: tuple[Mover, ...] = ()


@dataclass(frozen=True, slots=True)
class Taken:
    """A step that passed every check."""

    sources: tuple[Source, ...]
    moves: list[tuple[Mover, Host]]
    launches: list[NewNode] = field(default_factory=list)
    # None when the price of a source is unknown.
    deal: Deal | None = None
    # What its moves leave to the launches of this step and of earlier ones.
    leeway: Leeway = field(default_factory=dict)
