"""The recent past of a cluster, kept up to date one watch event at a time."""

from karpweb.core.timers.history import History
from karpweb.core.timers.timers import Timers

__all__ = ["History", "Timers"]
