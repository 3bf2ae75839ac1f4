"""Trial plans: the same cluster under other policies, or a sample of a large one."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model.objects import Node
from karpweb.core.model.plan import Plan
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner import Effort
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DEFAULT_POLICY, Policies, Policy
from karpweb.core.pricing.catalog import Catalog

MAX_SAMPLE_NODES = 100


@dataclass(frozen=True)
class AdviceInputs:
    """All that a plan is made from."""

    snapshot: Snapshot
    catalog: Catalog
    policies: Policies
    plan_inputs: PlanInputs

    def policy_of(self, nodepool: str) -> Policy:
        return self.policies.get(nodepool, DEFAULT_POLICY)

    def cost_of(self, names: Iterable[str]) -> float:
        """Sums the known hourly prices of those of the nodes that are in the snapshot."""
        nodes = (self.snapshot.nodes.get(name) for name in names)
        return math.fsum(self.catalog.price_of(node) or 0.0 for node in nodes if node)

    def plan(self, changed: Policies | None = None, *, explain: bool = False) -> Plan:
        """Makes the plan that `karpweb plan` would, with some policies replaced."""
        policies = {**self.policies, **(changed or {})}
        return decide(self.snapshot, self.catalog, policies, self.plan_inputs, explain=explain)

    def extend(self, plan: Plan, changed: Policies, unblocked: Collection[str] = ()) -> Plan:
        """Keeps the plan's steps and adds what a quick search finds, in a tenth of the time."""
        return decide(
            self.snapshot,
            self.catalog,
            {**self.policies, **changed},
            self.plan_inputs,
            effort=Effort.QUICK,
            following=plan.steps,
            unblocked=unblocked,
        )


@dataclass(frozen=True)
class Sample:
    """At most MAX_SAMPLE_NODES nodes of a cluster, with a plan to compare trials with."""

    scenario: AdviceInputs
    plan: Plan
    whole: AdviceInputs

    def scale_for(self, names: Collection[str]) -> float:
        """Returns how many times more these nodes cost in the cluster than in the sample."""
        sampled = self.scenario.cost_of(names)
        return self.whole.cost_of(names) / sampled if sampled else 0.0


def sample_of(whole: AdviceInputs, plan: Plan) -> Sample:
    """Takes a sample of the cluster. A small cluster is its own sample."""
    share = MAX_SAMPLE_NODES / max(len(whole.snapshot.nodes), 1)
    scenario = whole
    if share < 1:
        snapshot = _reduced(whole.snapshot, _chosen_nodes(whole, plan, share))
        policies = {name: _scaled_limits(each, share) for name, each in whole.policies.items()}
        scenario = AdviceInputs(snapshot, whole.catalog, policies, whole.plan_inputs)
        plan = scenario.extend(Plan(), {})
    # A second search often adds steps by luck, which must not be credited to a trial.
    extended = scenario.extend(plan, {})
    return Sample(scenario, max(plan, extended, key=known_savings), whole)


def known_savings(plan: Plan) -> float:
    """Sums the hourly savings of the steps whose nodes have prices."""
    return math.fsum(step.savings_per_hour or 0.0 for step in plan.steps)


def _chosen_nodes(whole: AdviceInputs, plan: Plan, share: float) -> list[Node]:
    """Picks nodes at even intervals, so that each pool, blocker and price gets its share."""
    blocking = {node.name: sorted({each.code for each in node.blockers}) for node in plan.nodes}

    def order(node: Node) -> tuple[str, list[str], float, str]:
        return node.nodepool, blocking.get(node.name, []), whole.cost_of([node.name]), node.name

    nodes = sorted(whole.snapshot.nodes.values(), key=order)
    return [nodes[int((index + 0.5) / share)] for index in range(MAX_SAMPLE_NODES)]


def _reduced(snapshot: Snapshot, nodes: list[Node]) -> Snapshot:
    pods = [pod for node in nodes for pod in snapshot.pods_on(node.name)]
    # Two more pods of each workload, so that none looks like a single replica by accident.
    for key in sorted({snapshot.workload_key(pod) for pod in pods}):
        pods += [pod for pod in snapshot.pods_of(key) if pod.ready and pod.node_name][:2]
    return replace(
        snapshot,
        nodes={node.name: node for node in nodes},
        claims={claim.key: claim for claim in map(snapshot.claim_of, nodes) if claim},
        pods={pod.key: pod for pod in pods},
    )


def _scaled_limits(policy: Policy, share: float) -> Policy:
    def scaled(limit: int | None) -> int | None:
        return None if limit is None else round(limit * share)

    return replace(
        policy,
        max_evictions_per_run=scaled(policy.max_evictions_per_run),
        max_nodes_per_window=scaled(policy.max_nodes_per_window),
    )
