"""NodeOverlays, CapacityBuffers and CronJobs, which bear on the nodes to launch and keep."""

from karpweb.core.model.node_class import Amounts
from karpweb.core.model.objects import ClusterObject, Labels, PodSpec, Requirement


class NodeOverlay(ClusterObject, frozen=True, kw_only=True):
    requirements: tuple[Requirement, ...] = ()
    # Its price, or with a sign its priceAdjustment: `0.2`, `+0.5`, `-10%`. Empty for neither.
    price: str = ""
    capacity: Amounts = ()
    weight: int = 0
    # Karpenter's verdict. None until it has given one on this generation.
    is_valid: bool | None = None


class CapacityBuffer(ClusterObject, frozen=True, kw_only=True):
    """Room that Karpenter keeps free for pods that do not exist."""

    # The key of the PodTemplate or the Workload that says what those pods are like.
    source: str = ""
    replicas: int = 0
    # Of the Workload's replicas, if that is more. Zero once Karpenter has worked out `replicas`.
    percentage: int = 0


class PodTemplate(ClusterObject, frozen=True, kw_only=True):
    template: PodSpec | None = None
    template_labels: Labels = {}


class CronJob(ClusterObject, frozen=True, kw_only=True):
    # Empty while it is suspended.
    schedule: str = ""
    time_zone: str = "UTC"
    # How many pods each of its Jobs runs at once.
    parallelism: int = 1
    template: PodSpec | None = None
