"""Every field of a policy's `spec`. The parser, the schema, the form and the docs follow this."""

from dataclasses import dataclass
from typing import Any

from karpweb.core import policy
from karpweb.core.errors import InputError
from karpweb.core.policy_format.values import (
    Choice,
    Count,
    Duration,
    Flag,
    InstanceTypes,
    Percent,
    Schema,
    Usd,
    ValueType,
)
from karpweb.core.policy_format.window_format import Windows

# What `null` gives, for fields that are no limit and for those that cannot be off.
DEFAULT, REFUSED = object(), object()


@dataclass(frozen=True)
class Field:
    name: str
    attribute: str
    value_type: ValueType
    when_null: object
    help: str

    @property
    def type(self) -> str:
        """duration, percent, USD, count, boolean, choice, list or windows."""
        return self.value_type.name

    @property
    def choices(self) -> list[str]:
        return self.value_type.choices if isinstance(self.value_type, Choice) else []

    @property
    def default(self) -> Any:
        """The v1 default, as it would be written."""
        return self.dump(policy.Policy())

    @property
    def v2_default(self) -> Any:
        return self.dump(policy.DEFAULT_POLICY)

    @property
    def group(self) -> str:
        return next(title for title, fields in GROUPS.items() if self in fields)

    def parse(self, value: object, path: str, defaults: policy.Policy) -> Any:
        if value is not None:
            return self.value_type.parse(value, path)
        if self.when_null is REFUSED:
            raise InputError(f"cannot be off; leave it out to get {self.default}", field=path)
        if self.when_null is DEFAULT:
            return getattr(defaults, self.attribute)
        return self.when_null

    def dump(self, resolved: policy.Policy) -> Any:
        value = getattr(resolved, self.attribute)
        return None if value is None else self.value_type.dump(value)

    def schema(self) -> Schema:
        schema = self.value_type.schema()
        if self.when_null is not REFUSED:
            schema = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
        differs = self.default != self.v2_default
        text = self.help + (f" In v2 the default is {self.v2_default}." if differs else "")
        return {"description": text, "default": self.default, **schema}


def _timer(name: str, attribute: str, help: str) -> Field:
    return Field(name, attribute, Duration(), 0.0, help)


def _timeout(name: str, attribute: str, help: str) -> Field:
    return Field(name, attribute, Duration(least_seconds=1), REFUSED, help)


# fmt: off
GROUPS: dict[str, tuple[Field, ...]] = {
    "Who and when": (
        Field("mode", "mode", Choice(policy.Mode), DEFAULT,
              "observe only reports, gate holds the nodes that Karpenter may not take yet, and "
              "drive lets karpweb consolidate."),
        Field("approval", "approval", Flag(), False,
              "A person approves each plan before it runs."),
        _timeout("approvalTimeout", "approval_timeout_seconds",
                 "How long a plan waits for approval before it expires."),
        Field("interval", "interval_seconds", Duration(), None,
              "How often a run may start by itself while the pool is open. With null, runs start "
              "only when triggered."),
        Field("windows", "windows", Windows(), (),
              "When the pool is open. Deny wins; with any allow window, all other time is closed."),
    ),
    "Which nodes": (
        _timer("emptyAfter", "empty_after_seconds",
               "How long a node must have been empty, without a break."),
        _timer("underutilizedAfter", "underutilized_after_seconds",
               "How long a node with pods must have been removable, without a break."),
        Field("utilizationThreshold", "utilization_threshold_percent",
              Percent(refuses_fractions=True), None,
              "Candidates request less than this share of allocatable CPU, memory and GPU each. "
              "Empty nodes always pass, so 0 means empty nodes only."),
        _timer("minNodeAge", "min_node_age_seconds", "Younger nodes stay."),
        _timer("minPodAge", "min_pod_age_seconds",
               "Younger pods keep their node. karpweb.io/min-pod-age overrides it for a workload."),
    ),
    "Delays and spare capacity": (
        _timer("delayAfterAdd", "delay_after_add_seconds",
               "Quiet time after a node joins the pool."),
        _timer("delayAfterPodChange", "delay_after_pod_change_seconds",
               "Quiet time after the pool's last new pod."),
        _timer("delayAfterDelete", "delay_after_delete_seconds",
               "Quiet time after a node leaves the pool."),
        _timer("delayAfterFailure", "delay_after_failure_seconds",
               "Quiet time after a run of the pool fails."),
        _timer("spareCapacityHalfLife", "spare_capacity_half_life_seconds",
               "Capacity kept above demand halves in this time, from the recent peak. "
               "0s keeps none."),
        Field("headroomPercent", "headroom_percent", Percent(), 0.0,
              "Left free on each node that receives pods, since the scheduler places them."),
    ),
    "Which pods": (
        Field("waitForRollouts", "wait_for_rollouts", Flag(), False,
              "Keep the nodes of a Deployment, StatefulSet or Argo Rollout while it rolls out."),
        Field("rolloutTimeout", "rollout_timeout_seconds", Duration(), None,
              "How long a rollout that makes no progress keeps its nodes. With null, for ever."),
        Field("singleReplica", "single_replica", Choice(policy.SingleReplica), DEFAULT,
              "A workload's only pod keeps its node (block), is evicted (evict), or goes once a "
              "second pod is Ready (surge)."),
        Field("barePods", "bare_pods", Choice(policy.PodHandling), DEFAULT,
              "Pods without a controller, which nothing would recreate."),
        Field("jobPods", "job_pods", Choice(policy.PodHandling), DEFAULT,
              "Pods of Jobs and other work that runs to completion, which would start again."),
        Field("localStorage", "local_storage", Choice(policy.LocalStorage), DEFAULT,
              "Pods with a hostPath or on-disk emptyDir volume, whose data would be lost. "
              "evict-empty-dir evicts those with emptyDir and keeps those with hostPath."),
        Field("softRules", "soft_rules", Choice(policy.SoftRules), DEFAULT,
              "Whether plans keep to preferred affinities and ScheduleAnyway spreads."),
    ),
    "What is worth it": (
        Field("minSavingsPercent", "min_savings_percent", Percent(), 0.0,
              "The least that a step must save, of the cost of the nodes that it removes."),
        Field("evictionCost", "eviction_cost_usd", Usd(), 0.0,
              "The price put on evicting one ordinary pod."),
        Field("launchCost", "launch_cost_usd", Usd(), 0.0,
              "The price put on one new node: image pulls, audit tools, overlap."),
        Field("paybackTime", "payback_time_seconds", Duration(), None,
              "A step's savings must repay those prices within this time."),
    ),
    "Limits": (
        Field("maxEvictionsPerRun", "max_evictions_per_run", Count(), None,
              "The most pods that one run evicts."),
        Field("maxEvictionsPerWorkloadPerDay", "max_evictions_per_workload_per_day", Count(), None,
              "The most evictions of one workload's pods in any 24 hours, whoever made them."),
        Field("maxConcurrentNodes", "max_concurrent_nodes", Count(least=1), None,
              "The most nodes that drain at one time. The NodePool's budgets apply as well."),
        Field("maxNodesPerWindow", "max_nodes_per_window", Count(), None,
              "The most nodes that leave in one allow window, or in any 24 hours without one."),
        _timeout("launchTimeout", "launch_timeout_seconds",
                 "How long a run waits for a new node to be Initialized."),
        _timeout("drainTimeout", "drain_timeout_seconds",
                 "How long a run waits for its drain to make progress."),
    ),
    "Spot": (
        Field("spotStrategy", "spot_strategy", Choice(policy.SpotStrategy), DEFAULT,
              "How spot offerings are chosen for the nodes that karpweb launches."),
        Field("spotPriorities", "spot_priorities", InstanceTypes(), (),
              "Instance types, most wanted first, for capacity-optimized-prioritized."),
    ),
}
# fmt: on

FIELDS = tuple(field for fields in GROUPS.values() for field in fields)
