"""The schema of a policy: its fields, and their JSON Schema.

The file format, REST, the form, the docs and a CustomResourceDefinition all follow from it.
"""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from karpweb.core import policy
from karpweb.core.model.errors import InputError
from karpweb.core.model.snapshot import POLICY_KIND
from karpweb.core.policy import values
from karpweb.core.policy.selector_spec import SELECTOR
from karpweb.core.policy.window_spec import WINDOWS

KIND = POLICY_KIND
NAME_PATTERN = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


class Field(NamedTuple):
    name: str
    # Its name in `Policy`, which holds its defaults.
    attribute: str
    kind: values.Kind
    help: str

    def parse(self, value: object, defaults: policy.Policy) -> Any:
        path, when_null = f"spec.{self.name}", self.kind.when_null
        if value is not None and not (when_null is None and values.is_never(value)):
            return values.read_field(path, self.kind.read, value)
        if when_null is values.REFUSED:
            cause = f"cannot be off; leave it out to get {self.dump(defaults)}"
            raise InputError(cause, field=path)
        return getattr(defaults, self.attribute) if when_null is values.TAKES_DEFAULT else when_null

    def dump(self, source: policy.Policy) -> Any:
        value = getattr(source, self.attribute)
        return None if value is None else self.kind.write(value)

    @property
    def defaults(self) -> list[Any]:
        """The defaults of v1 and v2, as they are written."""
        return [self.dump(each) for each in policy.DEFAULTS.values()]


# fmt: off
GROUPS: dict[str, tuple[Field, ...]] = {
    "Who and when": (
        Field("mode", "mode", values.choice(policy.Mode),
              "observe only reports, gate holds the nodes that Karpenter may not take yet, and "
              "drive lets karpweb consolidate."),
        Field("approval", "approval", values.FLAG,
              "A person approves each plan before it runs."),
        Field("approvalTimeout", "approval_timeout_seconds", values.TIMEOUT,
              "How long a plan waits for approval before it expires."),
        Field("interval", "interval_seconds", values.DURATION,
              "How often a run may start by itself while the pool is open. With never, runs "
              "start only when triggered."),
        Field("windows", "windows", WINDOWS,
              "When the pool is open. Deny wins; with any allow window, all other time is closed."),
        Field("nodePoolSelector", "node_pool_selector", SELECTOR,
              "The policy also serves each NodePool that has these labels and no policy of its "
              "own name."),
    ),
    "Which nodes": (
        Field("emptyAfter", "empty_after_seconds", values.TIMER,
              "How long a node must have been empty, without a break."),
        Field("underutilizedAfter", "underutilized_after_seconds", values.TIMER,
              "How long a node with pods must have been removable, without a break."),
        Field("utilizationThreshold", "utilization_threshold_percent", values.THRESHOLD,
              "Only nodes that request less than this share of CPU, memory and GPU are removed. "
              "Empty nodes always pass, so 0 means empty nodes only."),
        Field("minNodeAge", "min_node_age_seconds", values.TIMER, "Younger nodes stay."),
        Field("minPodAge", "min_pod_age_seconds", values.TIMER,
              "Younger pods keep their node. karpweb.io/min-pod-age overrides it for a workload."),
        Field("returnToHigherWeight", "return_to_higher_weight", values.FLAG,
              "A node may be replaced by a cheaper one in an open NodePool of higher weight."),
    ),
    "Delays and spare capacity": (
        Field("delayAfterAdd", "delay_after_add_seconds", values.TIMER,
              "The wait after a node joins the pool."),
        Field("delayAfterPodChange", "delay_after_pod_change_seconds", values.TIMER,
              "The wait after the pool's last new pod."),
        Field("delayAfterDelete", "delay_after_delete_seconds", values.TIMER,
              "The wait after a node leaves the pool."),
        Field("delayAfterFailure", "delay_after_failure_seconds", values.TIMER,
              "The wait after a run of the pool fails."),
        Field("spareCapacityHalfLife", "spare_capacity_half_life_seconds", values.TIMER,
              "Capacity kept above demand halves in this time, from the recent peak. "
              "0s keeps none."),
        Field("headroomPercent", "headroom_percent", values.PERCENT,
              "Room left free on each node that receives pods."),
    ),
    "Which pods": (
        Field("waitForRollouts", "wait_for_rollouts", values.FLAG,
              "Keep the nodes of a Deployment, StatefulSet or Argo Rollout while it rolls out."),
        Field("rolloutTimeout", "rollout_timeout_seconds", values.DURATION,
              "How long a rollout that makes no progress keeps its nodes. With never, for ever."),
        Field("singleReplica", "single_replica", values.choice(policy.SingleReplica),
              "A workload's only pod keeps its node (block), is evicted (evict), or goes once a "
              "second pod is Ready (surge)."),
        Field("barePods", "bare_pods", values.choice(policy.PodHandling),
              "Pods without a controller, which nothing would recreate."),
        Field("jobPods", "job_pods", values.choice(policy.PodHandling),
              "Pods of Jobs and other work that runs to completion, which would start again."),
        Field("localStorage", "local_storage", values.choice(policy.LocalStorage),
              "Pods with a hostPath or on-disk emptyDir volume, whose data would be lost. "
              "evict-empty-dir evicts those with emptyDir and keeps those with hostPath."),
        Field("softRules", "soft_rules", values.choice(policy.SoftRules),
              "Whether plans keep to preferred affinities and ScheduleAnyway spreads."),
    ),
    "What is worth it": (
        Field("minSavingsPercent", "min_savings_percent", values.PERCENT,
              "A step must save this share of the cost of the nodes that it removes."),
        Field("evictionCost", "eviction_cost_usd", values.USD,
              "The assumed cost of evicting one ordinary pod."),
        Field("launchCost", "launch_cost_usd", values.USD,
              "The assumed cost of one new node: image pulls, audit tools, overlap."),
        Field("paybackTime", "payback_time_seconds", values.DURATION_OR_AUTO,
              "A step's savings must repay those costs within this time. auto estimates for each "
              "step how long its saving will last."),
    ),
    "Fewer evictions": (
        Field("steering", "steering", values.FLAG,
              "Steer new pods and scale-ins away from the nodes that should empty."),
        Field("forecast", "forecast", values.FLAG,
              "Keep, and launch ahead, the capacity that the pool's past says will be needed."),
        Field("pendingCost", "pending_cost_usd", values.USD,
              "The assumed cost of one pod waiting a minute for a node. Only forecast uses it."),
        Field("launchAheadPercent", "launch_ahead_percent", values.PERCENT,
              "A node that is launched or kept for a rise may be this share of the pool, by "
              "cost and by CPU. 0 allows none."),
    ),
    "Drift and expiry": (
        Field("drift", "drift", values.choice(policy.Drift),
              "Karpenter replaces drifted nodes at any hour (karpenter), or they are replaced only "
              "while the pool is open (managed)."),
        Field("driftDeadline", "drift_deadline_seconds", values.DURATION,
              "Under managed, a node that has been drifted this long goes back to Karpenter, "
              "whatever the windows say."),
        Field("rotateBefore", "rotate_before_seconds", values.DURATION,
              "In drive mode, a node is replaced in an open window within this time before it "
              "expires."),
    ),
    "Limits": (
        Field("maxEvictionsPerRun", "max_evictions_per_run", values.count(),
              "The most pods that one run evicts."),
        Field("maxEvictionsPerWorkloadPerDay", "max_evictions_per_workload_per_day", values.count(),
              "The most evictions of one workload's pods in any 24 hours, whoever made them."),
        Field("maxConcurrentNodes", "max_concurrent_nodes", values.count(least=1),
              "The most nodes that drain at one time. The NodePool's budgets apply as well."),
        Field("maxNodesPerWindow", "max_nodes_per_window", values.count(),
              "The most nodes that leave in one allow window, or in any 24 hours without one."),
        Field("launchTimeout", "launch_timeout_seconds", values.TIMEOUT,
              "How long a run waits for a new node to be Initialized."),
        Field("drainTimeout", "drain_timeout_seconds", values.TIMEOUT,
              "How long a run waits for its drain to make progress."),
    ),
    "Spot": (
        Field("spotStrategy", "spot_strategy", values.choice(policy.SpotStrategy),
              "How spot offerings are chosen for the nodes that karpweb launches."),
        Field("spotPriorities", "spot_priorities", values.INSTANCE_TYPES,
              "Instance types, most wanted first, for capacity-optimized-prioritized."),
    ),
}
# fmt: on

FIELDS = tuple(field for fields in GROUPS.values() for field in fields)


def _annotation(field: Field) -> Any:
    v1, v2 = field.defaults
    text = field.help if v1 == v2 else f"{field.help} In v2 the default is {v2}."
    written = field.kind.type if field.kind.when_null is values.REFUSED else field.kind.type | None
    return Annotated[written, Meta(description=text, extra_json_schema={"default": v1})]


Spec: Any = msgspec.defstruct(
    "Spec", [(each.name, _annotation(each), UNSET) for each in FIELDS], forbid_unknown_fields=True
)
_Name = Annotated[str, Meta(pattern=f"^{NAME_PATTERN}$")]
_Cluster = Annotated[_Name, Meta(description="Left out, the cluster named default.")]
_Revision = Annotated[int, Meta(ge=0, description="The revision it replaces.")]


class Metadata(Struct, forbid_unknown_fields=True):
    name: Annotated[_Name, Meta(description="The NodePool that this policy is for.")]
    cluster: _Cluster | UnsetType = UNSET
    revision: _Revision | UnsetType = UNSET
    # Helm and Kustomize add these to whatever they render.
    labels: dict[str, Any] | UnsetType = UNSET
    annotations: dict[str, Any] | UnsetType = UNSET
    namespace: str | UnsetType = UNSET


class Document(Struct, rename="camel", forbid_unknown_fields=True):
    api_version: policy.ApiVersion
    kind: Annotated[str, Meta(extra_json_schema={"const": KIND})]
    metadata: Metadata
    spec: Spec = UNSET


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a policy file, without references."""
    (schema,), parts = msgspec.json.schema_components([Document], ref_template="{name}")

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return [inlined(each) for each in part]
        if not isinstance(part, dict):
            return part
        whole = parts.get(part.get("$ref", ""), {}) | part
        return {key: inlined(each) for key, each in whole.items() if key not in ("$ref", "title")}

    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": KIND, **inlined(schema)}
