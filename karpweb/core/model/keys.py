"""The labels, annotations and taints that we read or write."""

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
APP_NAME = "app.kubernetes.io/name"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DAEMONSET_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"

NODEPOOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
INITIALIZED = "karpenter.sh/initialized"
REGISTERED = "karpenter.sh/registered"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
NODEPOOL_HASH = "karpenter.sh/nodepool-hash"
NODEPOOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"

ON_DEMAND, SPOT, RESERVED = "on-demand", "spot", "reserved"

PREFIX = "karpweb.io/"
# Marks a do-not-disrupt annotation as ours.
HELD = "karpweb.io/held"
KEEP = "karpweb.io/keep"
PAUSED = "karpweb.io/paused"
PAUSED_UNTIL = "karpweb.io/paused-until"
WINDOWS = "karpweb.io/windows"
# What a team may write on its Namespace, workloads and pods.
TEAM_RULES = (KEEP, PAUSED_UNTIL, WINDOWS)
# On kube-system: each kube-scheduler's name and scoring, as in `default-scheduler=MostAllocated`.
SCHEDULERS = "karpweb.io/schedulers"
# On a NodeClaim that a run launched, and its Node, until that run ends. The value is the run's id.
RUN = "karpweb.io/run"
# On a NodeClaim, just before a run deletes it. The value is the run's id.
REMOVING = "karpweb.io/removing"
RUN_ANNOTATIONS = (RUN, REMOVING)
# NoSchedule, on the nodes being drained and the next ones. The value is the run's id.
CONSOLIDATING_TAINT = "karpweb.io/consolidating"
# PreferNoSchedule, on the nodes that the run reaches later still.
CONSOLIDATING_LATER_TAINT = "karpweb.io/consolidating-later"
RUN_TAINTS = frozenset({CONSOLIDATING_TAINT, CONSOLIDATING_LATER_TAINT})
# PreferNoSchedule, on steered nodes. The scheduler avoids a node the more, the more of them it has.
STEERING_TAINTS = tuple(f"karpweb.io/steering-{level}" for level in range(1, 5))
OUR_TAINTS = RUN_TAINTS.union(STEERING_TAINTS)
# Marks a pod's deletion cost as steering's, for as long as the two have the same value.
STEERING_COST = "karpweb.io/steering-cost"
# A label on a Deployment that a run scaled from one replica to two. The value is the run's id.
SURGED = "karpweb.io/surged"

SPOT_PERCENTAGE = "karpweb.io/spot-percentage"
ON_DEMAND_BASE = "karpweb.io/on-demand-base"
SPOT_FALLBACK_AFTER = "karpweb.io/spot-fallback-after"
MIN_POD_AGE = "karpweb.io/min-pod-age"
EVICTION_COST = "karpweb.io/eviction-cost"

# Beside a hold: the other value of do-not-disrupt that it replaced, to be put back.
HELD_OVER = "karpweb.io/held-over"
WRITTEN_BY_US = frozenset({
    HELD, HELD_OVER, *RUN_ANNOTATIONS, STEERING_COST, SURGED,
    *(PREFIX + name for name in ("steered-to", "slot", "admission", "falling-back")),
})  # fmt: skip


def without_steering_cost(annotations: dict[str, str]) -> dict[str, str]:
    """A pod's annotations as they would be without steering."""
    if STEERING_COST not in annotations:
        return annotations
    is_ours = annotations[STEERING_COST] == annotations.get(DELETION_COST)
    ours = (STEERING_COST, DELETION_COST) if is_ours else (STEERING_COST,)
    return {key: value for key, value in annotations.items() if key not in ours}
