"""A ConsolidationPolicy in a cluster."""

from karpweb.core.model.objects import ClusterObject, Value


class PolicyStatus(Value, frozen=True, kw_only=True):
    observed_generation: int = 0
    mode: str = ""
    node_pools: str = ""
    revision: int | None = None
    # Of the condition Ready.
    is_ready: bool | None = None
    reason: str = ""
    message: str = ""
    ready_changed_at: float | None = None


class PolicyResource(ClusterObject, frozen=True, kw_only=True):
    generation: int = 0
    # As JSON, since one that cannot be read must not fail the whole list.
    spec: str = "{}"
    status: PolicyStatus = PolicyStatus()
