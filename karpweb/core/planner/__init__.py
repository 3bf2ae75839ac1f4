"""Decides which nodes go, what replaces them and where their pods fit. See docs/planner.md."""

from karpweb.core.planner.context import Models
from karpweb.core.planner.effort import Effort
from karpweb.core.planner.planning import plan
from karpweb.core.scheduling.offerings.instance_types import node_for

__all__ = ["Effort", "Models", "node_for", "plan"]
