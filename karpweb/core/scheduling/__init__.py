"""A model of kube-scheduler: where a pod may go, and where it would."""

from karpweb.core.scheduling.fit import ClusterFit
from karpweb.core.scheduling.unsupported import unmodelled

__all__ = ["ClusterFit", "unmodelled"]
