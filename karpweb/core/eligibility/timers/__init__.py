"""The recent past of a cluster, kept up to date one watch event at a time."""

from karpweb.core.eligibility.timers.history import TimerHistory
from karpweb.core.eligibility.timers.timers import Timers

__all__ = ["TimerHistory", "Timers"]
