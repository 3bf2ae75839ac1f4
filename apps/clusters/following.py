"""How apps follow a cluster: subclass Follower in the app's followers.py."""

from django.utils.module_loading import autodiscover_modules

from apps.clusters.models import Cluster
from karpweb.core.gateway import Observation


class Follower:
    """Lives in the observer's thread for one cluster, for as long as that observer leads."""

    # Lower goes first.
    order = 50

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def follow(self, observation: Observation) -> None:
        """Called about once a second. After it raises, its next observation has `gap` set."""
        raise NotImplementedError

    def lose(self, cause: str) -> None:
        """Called about once a second, in place of `follow`, while the cluster cannot be read."""


def follower_types() -> list[type[Follower]]:
    autodiscover_modules("followers")
    ours = [kind for kind in Follower.__subclasses__() if kind.__module__.startswith("apps.")]
    return sorted(ours, key=lambda kind: (kind.order, kind.__name__))
