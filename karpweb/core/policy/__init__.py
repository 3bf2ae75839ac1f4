"""A NodePool's policy with every value resolved. None turns a limit off.

`schema` lists the fields as they are written, and `documents` reads and writes them.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final, Literal

from karpweb.core.model.objects import LabelSelector, Value

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
AUTO: Final = "auto"


class ApiVersion(StrEnum):
    V1 = "karpweb.io/v1"
    V2 = "karpweb.io/v2"


class Mode(StrEnum):
    OBSERVE = "observe"
    GATE = "gate"
    DRIVE = "drive"


class Drift(StrEnum):
    KARPENTER = "karpenter"
    MANAGED = "managed"


class SingleReplica(StrEnum):
    BLOCK = "block"
    EVICT = "evict"
    SURGE = "surge"


class PodHandling(StrEnum):
    BLOCK = "block"
    EVICT = "evict"


class LocalStorage(StrEnum):
    BLOCK = "block"
    EVICT_EMPTY_DIR = "evict-empty-dir"
    EVICT = "evict"


class SoftRules(StrEnum):
    RESPECT = "respect"
    IGNORE = "ignore"


class SpotStrategy(StrEnum):
    PRICE_CAPACITY_OPTIMIZED = "price-capacity-optimized"
    CAPACITY_OPTIMIZED = "capacity-optimized"
    CAPACITY_OPTIMIZED_PRIORITIZED = "capacity-optimized-prioritized"
    LOWEST_PRICE = "lowest-price"


class Window(Value, frozen=True, kw_only=True):
    """Either `schedule` with `duration_seconds` and `time_zone`, or `start` and `end`."""

    allow: bool
    schedule: str = ""
    duration_seconds: float = 0.0
    time_zone: str = "UTC"
    start: float | None = None
    end: float | None = None
    # The offset that `start` was written in, so that it reads the same when shown again.
    utc_offset_minutes: int = 0


class Policy(Value, frozen=True, kw_only=True):
    """The settings of one NodePool.

    The defaults here are those of v1 and must never change, since stored replays omit them.
    A new field gets a default here that turns it off, and its v2 default in DEFAULT_POLICY.
    """

    # The version that it was written in. Only parsing depends on it.
    api_version: ApiVersion = ApiVersion.V1
    mode: Mode = Mode.OBSERVE
    approval: bool = False
    approval_timeout_seconds: float = HOUR
    # None: runs start only when triggered.
    interval_seconds: float | None = 2 * MINUTE
    windows: tuple[Window, ...] = ()
    node_pool_selector: LabelSelector | None = None
    empty_after_seconds: float = 0.0
    underutilized_after_seconds: float = 0.0
    utilization_threshold_percent: float | None = None
    min_node_age_seconds: float = 2 * MINUTE
    min_pod_age_seconds: float = 0.0
    delay_after_add_seconds: float = 0.0
    delay_after_pod_change_seconds: float = 0.0
    delay_after_delete_seconds: float = 0.0
    delay_after_failure_seconds: float = 3 * MINUTE
    spare_capacity_half_life_seconds: float = 0.0
    headroom_percent: float = 2.0
    wait_for_rollouts: bool = True
    # How long a rollout that makes no progress keeps its nodes.
    rollout_timeout_seconds: float | None = 30 * MINUTE
    single_replica: SingleReplica = SingleReplica.BLOCK
    bare_pods: PodHandling = PodHandling.BLOCK
    job_pods: PodHandling = PodHandling.BLOCK
    local_storage: LocalStorage = LocalStorage.BLOCK
    soft_rules: SoftRules = SoftRules.RESPECT
    return_to_higher_weight: bool = False
    min_savings_percent: float = 10.0
    eviction_cost_usd: float = 0.006
    launch_cost_usd: float = 0.02
    payback_time_seconds: float | Literal["auto"] | None = 25 * MINUTE
    steering: bool = False
    forecast: bool = False
    pending_cost_usd: float = 0.005
    launch_ahead_percent: float = 4.0
    drift: Drift = Drift.KARPENTER
    drift_deadline_seconds: float | None = None
    rotate_before_seconds: float | None = None
    max_evictions_per_run: int | None = None
    max_evictions_per_workload_per_day: int | None = None
    max_concurrent_nodes: int | None = None
    max_nodes_per_window: int | None = None
    spot_strategy: SpotStrategy = SpotStrategy.PRICE_CAPACITY_OPTIMIZED
    # Instance types, most wanted first, for capacity-optimized-prioritized.
    spot_priorities: tuple[str, ...] = ()
    # How long a run waits for a new node to be Initialized.
    launch_timeout_seconds: float = 10 * MINUTE
    # How long a run waits for its drain to make progress.
    drain_timeout_seconds: float = 10 * MINUTE
    # Why it cannot be used, as when it is stored but unreadable. Its pool is closed meanwhile.
    fault: str = ""

    @property
    def rotates(self) -> bool:
        return self.drift == Drift.MANAGED or bool(self.rotate_before_seconds)

    @property
    def steers(self) -> bool:
        return self.steering and self.mode != Mode.OBSERVE and not self.fault


DEFAULT_POLICY = Policy(
    api_version=ApiVersion.V2,
    local_storage=LocalStorage.EVICT_EMPTY_DIR,
    return_to_higher_weight=True,
    payback_time_seconds=AUTO,
    steering=True,
    forecast=True,
)
DEFAULTS = {ApiVersion.V1: Policy(), ApiVersion.V2: DEFAULT_POLICY}

# By NodePool name. A pool without an entry has DEFAULT_POLICY.
Policies = Mapping[str, Policy]
