"""The base class of the observer's controllers. apps/operations/controllers.py lists them."""

from apps.clusters.models import Cluster
from karpweb.core.gateway import Observation


class Controller:
    """Acts on each observation of one cluster, in the observer's thread for that cluster."""

    def __init__(self, cluster: Cluster) -> None:
        # The controllers of a cluster share this one instance.
        self.cluster = cluster

    def reconcile(self, observation: Observation) -> None:
        """Called about once a second. After it raises, its next observation has `gap` set."""
        raise NotImplementedError

    def on_disconnect(self, cause: str) -> None:
        """Called about once a second instead of `reconcile` while the cluster cannot be read."""
