"""Small named rules that say which nodes may not go now, and why."""

from karpweb.core.gates.clearing import clear, pool_blockers
from karpweb.core.gates.replicas import lone_replica, surge_refusal

__all__ = ["clear", "lone_replica", "pool_blockers", "surge_refusal"]
