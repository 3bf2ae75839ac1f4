"""Kubernetes and Karpenter objects, cut down to what we use.

Times are Unix seconds, CPU is millicores and other resources are plain units. Objects are never
changed in place; use `msgspec.structs.replace`. Snapshots are stored with these field names, so
add fields with defaults and rename none.
"""

from msgspec import Struct

from karpweb.core.model import keys

Labels = dict[str, str]
Resources = dict[str, int]
Pairs = tuple[tuple[str, str], ...]

FINISHED_PHASES = ("Succeeded", "Failed")
# These recreate a lost pod on another node, so their pods are never daemons.
REPLICATING_KINDS = frozenset(
    {"ReplicaSet", "StatefulSet", "Job", "ReplicationController", "CloneSet"}
)


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of structs that are immutable, and hashable while their fields are."""


class Requirement(Value, frozen=True):
    """A test of one label, by In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte or Lte."""

    key: str
    operator: str
    values: tuple[str, ...] = ()
    min_values: int | None = None


class LabelSelector(Value, frozen=True):
    """`matchLabels` become In requirements. An empty selector selects all; None selects none."""

    requirements: tuple[Requirement, ...] = ()


class NodeTerm(Value, frozen=True):
    """One term of a node affinity. An empty term matches no node. `weight` is 0 when required."""

    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()
    weight: int = 0


class PodTerm(Value, frozen=True):
    """One term of a pod affinity or anti-affinity. `weight` is 0 when required."""

    topology_key: str
    selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()
    weight: int = 0


class Spread(Value, frozen=True):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int = 1
    required: bool = True
    selector: LabelSelector | None = None
    min_domains: int | None = None
    honor_node_affinity: bool = True
    honor_node_taints: bool = False
    match_label_keys: tuple[str, ...] = ()


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""
    # Kept as written, so that writing a node's taints back changes nobody else's.
    time_added: str = ""


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    seconds: int | None = None


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = ""


class PodSpec(Value, frozen=True, cache_hash=True):
    """What the scheduler reads. Equal for identical pods, so it can key a group of them."""

    # The effective requests, sorted by name, without the implied one `pods`.
    requests: tuple[tuple[str, int], ...] = ()
    node_selector: Pairs = ()
    # None: no required node affinity. Otherwise any one term must match.
    node_terms: tuple[NodeTerm, ...] | None = None
    preferred_node_terms: tuple[NodeTerm, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    priority: int = 0
    priority_class: str = ""
    scheduler_name: str = "default-scheduler"
    grace_seconds: int = 30
    # Kinds of volume that live on the node: emptyDir (on disk) and hostPath.
    local_storage: tuple[str, ...] = ()
    # Features that bear on placement and that no field here describes, such as `resourceClaims`.
    unmodelled: tuple[str, ...] = ()
    # Its restartPolicy is Never or OnFailure.
    runs_to_completion: bool = False


class Owner(Value, frozen=True, cache_hash=True):
    """The controller of an object."""

    kind: str
    name: str
    uid: str = ""


class ClusterObject(Value, frozen=True, kw_only=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: Labels = {}
    # Only those that we read; others may hold secrets.
    annotations: Labels = {}
    owner: Owner | None = None
    created_at: float = 0.0
    deleted_at: float | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Pod(ClusterObject, frozen=True, kw_only=True):
    spec: PodSpec = PodSpec()
    node_name: str = ""
    # Names of its PersistentVolumeClaims, generic ephemeral ones included.
    volume_claims: tuple[str, ...] = ()
    phase: str = "Running"
    ready: bool = False
    started_at: float | None = None
    # Since when the scheduler has reported it Unschedulable.
    unschedulable_since: float | None = None
    nominated_node: str = ""
    # The reason of a true DisruptionTarget condition, such as EvictionByEvictionAPI.
    disruption_reason: str = ""
    is_mirror: bool = False
    # Whether its spec has changed since it was made, as by a resize. Kubernetes 1.34 tells.
    was_edited: bool = False

    @property
    def is_finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def is_node_bound(self) -> bool:
        """Whether it is a static pod or a per-node daemon, which needs no room on another node.

        Being pinned to a node is no sign of that: storage engines and per-node jobs are pinned too.
        """
        kind = self.owner.kind if self.owner else ""
        return kind not in REPLICATING_KINDS and (
            self.is_mirror
            # Also OpenKruise's DaemonSet, Datadog's ExtendedDaemonSetReplicaSet and the like.
            or "daemonset" in kind.lower()
            or (
                self.annotations.get(keys.DAEMONSET_POD) == "true"
                and self.annotations.get(keys.SAFE_TO_EVICT, "").strip().lower() != "false"
            )
        )

    @property
    def needs_moving(self) -> bool:
        return self.deleted_at is None and not (self.phase in FINISHED_PHASES or self.is_node_bound)

    @property
    def in_stateful_set(self) -> bool:
        return self.owner is not None and self.owner.kind == "StatefulSet"


class Machine(ClusterObject, frozen=True, kw_only=True):
    """What a Node and its NodeClaim have in common."""

    provider_id: str = ""
    capacity: Resources = {}
    allocatable: Resources = {}

    @property
    def nodepool(self) -> str:
        return self.labels.get(keys.NODEPOOL, "")

    @property
    def instance_type(self) -> str:
        return self.labels.get(keys.INSTANCE_TYPE, "")

    @property
    def zone(self) -> str:
        return self.labels.get(keys.ZONE, "")

    @property
    def capacity_type(self) -> str:
        """The node's capacity type. Empty on a node outside Karpenter that does not say."""
        return self.labels.get(keys.CAPACITY_TYPE, "")


class Node(Machine, frozen=True, kw_only=True):
    taints: tuple[Taint, ...] = ()
    ready: bool = False
    unschedulable: bool = False

    @property
    def is_initialized(self) -> bool:
        return self.labels.get(keys.INITIALIZED) == "true"

    def has_taint(self, key: str) -> bool:
        return bool(self.taints) and any(taint.key == key for taint in self.taints)


class NodeClaim(Machine, frozen=True, kw_only=True):
    node_name: str = ""
    # The types of its true conditions: Launched, Registered, Initialized, Drifted and so on.
    conditions: frozenset[str] = frozenset()
    # The reason of a true DisruptionReason condition: Empty, Underutilized or Drifted.
    disruption_reason: str = ""
    # The message of the first of Launched, Registered and Initialized that is not true.
    launch_error: str = ""
    expire_after_seconds: float | None = None
    requirements: tuple[Requirement, ...] = ()
    # The reason of a true Drifted condition, such as AMIDrift, and when it turned true.
    drift_reason: str = ""
    drifted_at: float | None = None

    @property
    def is_drifted(self) -> bool:
        return "Drifted" in self.conditions

    @property
    def expires_at(self) -> float | None:
        return self.created_at + self.expire_after_seconds if self.expire_after_seconds else None


class Budget(Value, frozen=True):
    """A NodePool's disruption budget, as written."""

    nodes: str = "10%"
    schedule: str = ""
    duration: str = ""
    reasons: tuple[str, ...] = ()


class NodeClassRef(Value, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""


class NodePool(ClusterObject, frozen=True, kw_only=True):
    requirements: tuple[Requirement, ...] = ()
    template_labels: Labels = {}
    # All of them, since our NodeClaims must carry them.
    template_annotations: Labels = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    node_class: NodeClassRef = NodeClassRef()
    # Go durations or `Never`, as written; empty when unset.
    expire_after: str = ""
    termination_grace_period: str = ""
    consolidate_after: str = "0s"
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    budgets: tuple[Budget, ...] = (Budget(),)
    limits: Resources = {}
    weight: int = 0
    # Set on a static pool.
    replicas: int | None = None
    # False only when its Ready condition says so, or is Unknown.
    ready: bool = True


class DisruptionBudget(ClusterObject, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    always_allow_unhealthy: bool = False
    # As written, such as `1` or `50%`; empty when unset.
    min_available: str = ""
    max_unavailable: str = ""
    # False while its status lags its spec.
    is_current: bool = True


class Workload(ClusterObject, frozen=True, kw_only=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Argo Rollout."""

    kind: str
    replicas: int = 0
    current_replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    selector: LabelSelector | None = None
    # None for a ReplicaSet scaled to zero, and for a Rollout with a workloadRef.
    template: PodSpec | None = None
    template_labels: Labels = {}
    template_annotations: Labels = {}
    # Pods of more than one revision exist, or are about to. Scaling alone is no rollout.
    rolling_out: bool = False
    # When the rollout last made progress, where its status says.
    progressed_at: float | None = None
    # Its strategy is Recreate, so two of its pods must never run at once.
    recreates: bool = False
    # A ReplicaSet cannot create its pods, as when a quota is used up.
    creation_failing: bool = False
    first_ordinal: int = 0
    # A StatefulSet that creates a pod only while all those before it are Ready.
    starts_in_order: bool = False
    # On Karpenter's own Deployment, if it lists its feature gates: those that are on.
    enabled_gates: tuple[str, ...] | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class Autoscaler(ClusterObject, frozen=True, kw_only=True):
    """A HorizontalPodAutoscaler."""

    # The key of the Workload that it scales.
    target: str = ""


class Namespace(ClusterObject, frozen=True, kw_only=True):
    pass


class VolumeClaim(ClusterObject, frozen=True, kw_only=True):
    volume_name: str = ""
    storage_class: str = ""
    access_modes: tuple[str, ...] = ()


class Volume(ClusterObject, frozen=True, kw_only=True):
    node_terms: tuple[NodeTerm, ...] | None = None
    # The CSI driver that attaches it, also for migrated in-tree volumes.
    driver: str = ""
    # A `local` or `hostPath` volume.
    is_local: bool = False


class CsiNode(ClusterObject, frozen=True, kw_only=True):
    # Per driver on the node, how many volumes it can attach; None for no limit.
    attach_limits: dict[str, int | None] = {}
