"""What a change of policy would do to the cluster as it is now."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.policies.services import FieldChange, changes_between, policy_in_force
from apps.runs.services import preview
from karpweb.core.model.plan import KeptNode, Plan
from karpweb.core.policy import Policy
from karpweb.core.policy.documents import dump_spec


class PreviewedRun(NamedTuple):
    """Of a run triggered now, pauses and windows aside."""

    removed_nodes: list[str]
    launches: int
    evictions: int
    savings_per_hour: float | None

    @classmethod
    def of(cls, plan: Plan) -> "PreviewedRun":
        launches = sum(len(step.launch) for step in plan.steps)
        return cls(plan.removed_nodes, launches, plan.evictions, plan.savings_per_hour)


@dataclass(frozen=True)
class Preview:
    observed_at: datetime | None
    changes: list[FieldChange]
    current: PreviewedRun
    proposed: PreviewedRun
    # Nodes that only the proposed policy removes, with what keeps them today; and the reverse.
    freed: list[KeptNode]
    kept: list[KeptNode]


def preview_policy(cluster: Cluster, nodepool: str, policy: Policy) -> Preview:
    observed_at, (in_force, _) = cluster.observed_at, policy_in_force(cluster, nodepool)
    current = preview(cluster, nodepool, in_force)
    proposed = current if policy == in_force else preview(cluster, nodepool, policy)
    return Preview(
        observed_at=observed_at,
        changes=changes_between(dump_spec(in_force), dump_spec(policy)),
        current=PreviewedRun.of(current),
        proposed=PreviewedRun.of(proposed),
        freed=_kept_only_by(current, proposed),
        kept=_kept_only_by(proposed, current),
    )


def _kept_only_by(plan: Plan, other: Plan) -> list[KeptNode]:
    removed = set(other.removed_nodes)
    return [node for node in plan.nodes if node.name in removed]
