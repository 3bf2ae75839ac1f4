"""Small named rules that say which nodes may not go now, and why."""

from karpweb.core.eligibility.candidates import find_candidates, pool_blockers
from karpweb.core.eligibility.replicas import lone_replica, surge_refusal

__all__ = ["find_candidates", "lone_replica", "pool_blockers", "surge_refusal"]
