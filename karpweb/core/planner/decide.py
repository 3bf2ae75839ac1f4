"""The eligibility rules, then the planner: the one path from a cluster's state to a plan."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from karpweb.core import eligibility, planner
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model.plan import Blocker, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.discounts import within_commitments


def decide(
    snapshot: Snapshot,
    catalog: Catalog,
    policies: Policies,
    plan_inputs: PlanInputs,
    *,
    nodepool: str | None = None,
    keep: Mapping[str, Blocker] | None = None,
    unblocked: Collection[str] = (),
    effort: planner.Effort = planner.Effort.DEFAULT,
    explain: bool = True,
    following: Sequence[Step] = (),
    models: planner.Models | None = None,
) -> Plan:
    """Plan for one pool or all of them, leaving the nodes in `keep` for the reasons given.

    No rule applies to the nodes in `unblocked`: such a plan is an estimate, never to run.
    `explain`, `following` and `models` are as for `planner.plan`.
    """
    explain = explain and effort != planner.Effort.QUICK
    unjudged = keep if keep and effort == planner.Effort.QUICK else ()
    node_eligibility = eligibility.find_candidates(
        snapshot, policies, plan_inputs, explain=explain, passing_over=unjudged
    )
    blockers = {
        name: its for name, its in node_eligibility.blockers.items() if name not in unblocked
    }
    for name, blocker in (keep or {}).items():
        blockers[name] = [*blockers.get(name, ()), blocker]
    if nodepool is not None:
        elsewhere = Blocker("other-nodepool", f"This plan is for NodePool {nodepool}.", nodepool)
        for node in snapshot.nodes.values():
            if node.nodepool != nodepool and not blockers.get(node.name):
                blockers[node.name] = [elsewhere]
    node_eligibility = replace(node_eligibility, blockers=blockers)
    plan = planner.plan(
        snapshot,
        catalog,
        policies,
        node_eligibility,
        effort=effort,
        explain=explain,
        following=following,
        models=models,
    )
    return within_commitments(plan, snapshot, catalog)
