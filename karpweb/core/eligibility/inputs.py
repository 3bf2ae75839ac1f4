"""The inputs of the eligibility rules, and the result that they give the planner."""

from msgspec import Struct, field
from msgspec.structs import replace

from karpweb.core.model.objects import PodSpec, Resources
from karpweb.core.model.plan import Blocker, Due

# The end of a breaker that only a person can close: the year 3000.
UNTIL_RESET = 32_503_680_000.0


class ExpectedPods(Struct, frozen=True):
    """Pods that the forecast wants room for."""

    spec: PodSpec
    count: int
    at: float
    # Such as "CronJob shop/report".
    source: str
    # They stand for a rise in lasting demand, and not for a burst.
    is_rise: bool = False


class Forecast(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the pools' past says of their near future. Each part is empty where it is off."""

    # By pool, under `forecast`.
    expected: dict[str, tuple[ExpectedPods, ...]] = {}
    # By node, under `paybackTime: auto`: how long the saving from removing it should last.
    payback_seconds: dict[str, float] = {}
    # Under `steering`: nodes whose pods will mostly go soon. A pod moved there would keep the node.
    burst_nodes: frozenset[str] = frozenset()


class PoolActivity(Struct, kw_only=True, omit_defaults=True):
    node_added_at: float | None = None
    node_removed_at: float | None = None
    pod_added_at: float | None = None
    run_failed_at: float | None = None
    # Set while repeated failures keep the pool closed.
    breaker_until: float | None = None
    # Nodes removed since the present allow window opened, or in the last day without windows.
    nodes_removed_in_window: int = 0
    # When our runs removed expiring nodes, as far back as `rotateBefore`.
    rotated_at: tuple[float, ...] = ()
    # The recent peak of the pool's requests, decayed to the present.
    peak_demand: Resources = {}


class Activity(Struct, kw_only=True, omit_defaults=True):
    """The recent past of a cluster. A node that is in neither timer has no timer running."""

    pools: dict[str, PoolActivity] = {}
    empty_since: dict[str, float] = {}
    underutilized_since: dict[str, float] = {}
    # By workload key: the times of its evictions in the last day.
    evictions: dict[str, list[float]] = {}
    # By workload key: when its rollout was last seen to make progress.
    rollout_progressed_at: dict[str, float] = {}
    forecast: Forecast = field(default_factory=Forecast)


class ActivePause(Struct, frozen=True, kw_only=True):
    # Empty for the whole cluster.
    nodepool: str = ""
    owner: str = ""
    reason: str = ""
    expires_at: float


class PlanInputs(Struct, frozen=True, kw_only=True):
    """What a plan depends on beside the snapshot, the catalog and the policies."""

    now: float
    # None: no history, as with one dump. Timers, delays, spare capacity and daily limits are met.
    activity: Activity | None = None
    pauses: tuple[ActivePause, ...] = ()
    # A trigger: skips the idle timers, the delays, spare capacity and the forecast.
    triggered: bool = False
    ignore_windows: bool = False
    # Asks what could be saved: nothing that only says "not now" blocks.
    hypothetical: bool = False
    # The snapshot is too old to act on.
    stale: bool = False

    @property
    def waits(self) -> bool:
        """Whether the idle timers, the delays, spare capacity and the forecast apply."""
        return self.activity is not None and not (self.triggered or self.hypothetical)

    @property
    def forecast(self) -> Forecast:
        return self.activity.forecast if self.activity and self.waits else Forecast()


def as_dry_run(plan_inputs: PlanInputs) -> PlanInputs:
    """Drops timers, pauses and windows, since people try a plan by day for the night."""
    return replace(plan_inputs, triggered=True, pauses=(), ignore_windows=True, stale=False)


class PoolAllowance(Struct, frozen=True, kw_only=True):
    """How much one plan may do in a pool. None is no limit."""

    max_evictions: int | None = None
    max_nodes: int | None = None
    # The most nodes that one step of a rotation replaces.
    nodes_at_once: int = 1
    # The pool's nodes must keep this much allocatable between them.
    keep_allocatable: Resources = {}
    # The NodePools of higher weight, each with why nothing may be launched there, or "".
    higher_pools: dict[str, str] = {}


class NodeEligibility(Struct, frozen=True, kw_only=True):
    """Each node's blockers. A node with none is a candidate for the planner."""

    now: float
    # By node name. A closed pool's blockers stand on each of its nodes.
    blockers: dict[str, list[Blocker]] = {}
    allowances: dict[str, PoolAllowance] = {}
    # By pool, then workload key: how many more evictions today. Without an entry, no limit.
    evictions_left: dict[str, dict[str, int]] = {}
    underutilized_since: dict[str, float] = {}
    # The drifted and expiring nodes that our runs are to replace, and those whose turn it is.
    outgoing: set[str] = set()
    due: dict[str, Due] = {}
    # By node: the expected pods that its free room is kept for.
    expected: dict[str, list[ExpectedPods]] = {}
    forecast: Forecast = field(default_factory=Forecast)
