"""Decides which nodes go, what replaces them and where their pods fit. See docs/planner.md."""

from karpweb.core.planner.effort import Effort
from karpweb.core.planner.planning import plan
from karpweb.core.planner.supply.market import node_for, offerings_for
from karpweb.core.planner.workspace import Models

__all__ = ["Effort", "Models", "node_for", "offerings_for", "plan"]
