"""A model of kube-scheduler: where a pod may go, and where it would."""

from karpweb.core.fit.cluster import ClusterFit
from karpweb.core.fit.limits import unmodelled

__all__ = ["ClusterFit", "unmodelled"]
