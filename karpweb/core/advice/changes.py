"""The changes of policy that could clear a plan's blockers, and what each one risks."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from karpweb.core.eligibility import codes
from karpweb.core.model.plan import KeptNode
from karpweb.core.planner.economics import payback_seconds
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy import DEFAULT_POLICY, HOUR, LocalStorage, Mode, Policy, SingleReplica
from karpweb.core.policy.documents import dump_settings, parse_settings
from karpweb.core.policy.durations import format_duration

# A node that needs more changes than this is not worth advice.
MAX_SETTINGS = 3
_PAYBACK_SECONDS = (2 * HOUR, 8 * HOUR, 24 * HOUR)
_SEARCH_FIELDS = {"paybackTime", "evictionCost", "launchCost", "headroomPercent", "softRules"}

Value = str | float | bool | None


class Setting(NamedTuple):
    """One field of a policy, with a new value as a policy file would give it."""

    field: str
    value: Value
    risk: str


class PolicyChange(NamedTuple):
    nodepool: str
    settings: tuple[Setting, ...]

    @property
    def values(self) -> dict[str, Value]:
        return {setting.field: setting.value for setting in self.settings}

    @property
    def reshapes_steps(self) -> bool:
        """Whether it makes other steps better, which a trial that only adds steps cannot see."""
        return self.values.keys() <= _SEARCH_FIELDS

    def applied_to(self, policy: Policy) -> Policy:
        return parse_settings(dump_settings(policy) | self.values)

    def includes(self, other: "PolicyChange") -> bool:
        """Whether this is another change that allows all that `other` does."""
        allowed = {*self.settings, *(_MILDER.get(setting) for setting in self.settings)}
        return other != self and other.nodepool == self.nodepool and allowed >= set(other.settings)


_EMPTY_DIR = Setting(
    "localStorage", LocalStorage.EVICT_EMPTY_DIR.value, "Evicted pods lose their emptyDir data."
)
_HOST_PATH = Setting("localStorage", "evict", "Evicted pods lose their emptyDir and hostPath data.")
_SURGE = Setting(
    "singleReplica", "surge", "A second replica runs briefly. karpweb needs the right to scale."
)
_EVICT_SINGLE = Setting("singleReplica", "evict", "Single replicas are down while they restart.")
_MILDER = {_HOST_PATH: _EMPTY_DIR, _EVICT_SINGLE: _SURGE}
_RULE_SETTINGS: dict[str, Setting] = {
    codes.SURGE_UNSAFE: _EVICT_SINGLE,
    codes.JOB_POD: Setting("jobPods", "evict", "Running Jobs lose their work and start again."),
    codes.BARE_POD: Setting("barePods", "evict", "Pods without a controller do not come back."),
    codes.ROLLOUT: Setting("waitForRollouts", False, "Pods may be evicted during a rollout."),
    codes.UTILIZATION: Setting("utilizationThreshold", None, "Busy nodes may be drained too."),
    codes.MIN_POD_AGE: Setting("minPodAge", "0s", "Pods may be evicted soon after they start."),
    codes.WINDOW_LIMIT: Setting("maxNodesPerWindow", None, "More nodes may go in one window."),
}
_PLANNER_SETTINGS: dict[str, Setting] = {
    BlockerCode.SOFT_RULE: Setting(
        "softRules", "ignore", "Replicas may end up on one node or zone."
    ),
    BlockerCode.MIN_SAVINGS: Setting(
        "minSavingsPercent", 0, "Nodes are replaced for small savings."
    ),
    BlockerCode.EVICTION_LIMIT: Setting("maxEvictionsPerRun", None, "One run may evict more pods."),
    BlockerCode.NODE_LIMIT: _RULE_SETTINGS[codes.WINDOW_LIMIT],
}


def changes_for(nodepool: str, policy: Policy, node: KeptNode) -> Iterator[PolicyChange]:
    """Yields each way to clear all of a node's blockers by changing its pool's policy."""
    blocking = sorted({blocker.code for blocker in node.blockers})
    if 0 < len(blocking) <= MAX_SETTINGS:
        for settings in product(*(_settings_for(code, policy) for code in blocking)):
            yield combined(nodepool, settings)


def combined(nodepool: str, settings: Iterable[Setting]) -> PolicyChange:
    """Makes one change of several settings. The last value of a field wins."""
    by_field = {setting.field: setting for setting in settings}
    return PolicyChange(nodepool, tuple(by_field[field] for field in sorted(by_field)))


def _settings_for(code: str, policy: Policy) -> Iterator[Setting]:
    # In gate mode Karpenter plans and evicts, so only the gates count, and nothing surges.
    is_gate = policy.mode == Mode.GATE
    if code == codes.LOCAL_STORAGE:
        if policy.local_storage == LocalStorage.BLOCK:
            yield _EMPTY_DIR
        yield _HOST_PATH
    elif code == codes.SINGLE_REPLICA:
        if policy.single_replica == SingleReplica.BLOCK and not is_gate:
            yield _SURGE
        yield _EVICT_SINGLE
    elif code == codes.MIN_NODE_AGE:
        if policy.min_node_age_seconds > (usual := DEFAULT_POLICY.min_node_age_seconds):
            yield Setting("minNodeAge", format_duration(usual), "New nodes may be removed sooner.")
    elif code in _RULE_SETTINGS:
        yield _RULE_SETTINGS[code]
    elif not is_gate:
        yield from _planner_settings_for(code, policy)


def _planner_settings_for(code: str, policy: Policy) -> Iterator[Setting]:
    usual = DEFAULT_POLICY
    if code in _PLANNER_SETTINGS:
        yield _PLANNER_SETTINGS[code]
    elif code == BlockerCode.PAYBACK:
        risk = "More pods are evicted for smaller savings."
        if policy.eviction_cost_usd > usual.eviction_cost_usd:
            yield Setting("evictionCost", usual.eviction_cost_usd, risk)
        if policy.launch_cost_usd > usual.launch_cost_usd:
            yield Setting("launchCost", usual.launch_cost_usd, risk)
        longer = [each for each in _PAYBACK_SECONDS if each > payback_seconds(policy)]
        if longer:
            yield Setting("paybackTime", format_duration(longer[0]), risk)
    # Never to 0: that turns off the check against the scheduler, which inflates the plan.
    elif (
        code in (BlockerCode.NO_ROOM, BlockerCode.NOT_CHEAPER, BlockerCode.SCHEDULER)
        and policy.headroom_percent > usual.headroom_percent
    ):
        yield Setting("headroomPercent", usual.headroom_percent, "Nodes keep less free room.")
