"""Where pods can run, and where kube-scheduler would put them, on running nodes and new ones.

`ClusterFit` models the scheduler's filters and scores, `ClusterState` tries moves out on it, and
`OfferingIndex` knows what a NodePool can launch.
"""

from karpweb.core.scheduling.cluster_state import ClusterState, can_receive_pods
from karpweb.core.scheduling.fit import ClusterFit
from karpweb.core.scheduling.offerings.index import OfferingIndex
from karpweb.core.scheduling.simulate import simulate_scheduling
from karpweb.core.scheduling.unsupported import unmodelled

__all__ = [
    "ClusterFit",
    "ClusterState",
    "OfferingIndex",
    "can_receive_pods",
    "simulate_scheduling",
    "unmodelled",
]
