"""What clearing blockers could save, in figures that a plan has reached."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.advice.trials import AdviceInputs, Sample, known_savings, sample_of
from karpweb.core.eligibility import codes
from karpweb.core.model import money
from karpweb.core.model.plan import KeptNode, Plan
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy import Policy, SoftRules

MAX_CAUSES_MEASURED = 6
# These blockers say that the node is needed, so there is nothing to clear.
NOTHING_TO_CLEAR = frozenset(
    {
        BlockerCode.NO_ROOM,
        BlockerCode.NOT_CHEAPER,
        BlockerCode.RECEIVES_PODS,
        BlockerCode.ROOM_NEEDED,
        BlockerCode.RESERVED,
        BlockerCode.SCHEDULER,
    }
)
# The blockers that the planner itself applies, with the policy that turns each off.
_PLANNER_RULES: dict[str, dict[str, object]] = {
    BlockerCode.SOFT_RULE: {"soft_rules": SoftRules.IGNORE},
    BlockerCode.MIN_SAVINGS: {"min_savings_percent": 0.0},
    BlockerCode.PAYBACK: {"payback_time_seconds": None},
    BlockerCode.EVICTION_LIMIT: {"max_evictions_per_run": None},
    BlockerCode.NODE_LIMIT: {"max_nodes_per_window": None},
    codes.WINDOW_LIMIT: {"max_nodes_per_window": None},
}


class UnblockedSavings(Struct, frozen=True):
    """What trial plans added, in USD an hour, with blockers cleared."""

    all_cleared: float = 0.0
    # With only the blockers of one code cleared.
    by_code: dict[str, float] = {}

    def estimate(self, nodes: Iterable[KeptNode | None], code: str | None = None) -> float | None:
        """Estimates what freeing the nodes saves. `code` is the only one that keeps them, if any.

        Each node's own figure assumes that it alone gets the free room, so their sum is cut to
        what the trial saved. The best of them can always be had.
        """
        own = [node.savings_per_hour if node else None for node in nodes]
        limit = self.all_cleared if code is None else self.by_code.get(code, 0.0)
        total = money.total(own)
        return total and max(min(total, limit), *filter(None, own))


def unblocked_savings(scenario: AdviceInputs, plan: Plan) -> UnblockedSavings:
    """Measures an explained plan's blockers: all together, and the costliest codes one by one."""
    nodes = [
        node
        for node in plan.nodes
        if node.savings_per_hour and codes.UNMANAGED not in codes_of(node)
    ]
    if len(nodes) < 2:
        return UnblockedSavings()
    by_code = defaultdict(list)
    for node in nodes:
        if len(its := codes_of(node)) == 1:
            by_code[its.pop()].append(node)
    shared = [code for code in sorted(by_code.keys() - NOTHING_TO_CLEAR) if len(by_code[code]) > 1]
    shared.sort(key=lambda code: -scenario.cost_of(node.name for node in by_code[code]))
    sample = sample_of(scenario, plan)
    alone = {code: _added(sample, by_code[code]) for code in shared[:MAX_CAUSES_MEASURED]}
    return UnblockedSavings(max([_added(sample, nodes), *alone.values()]), alone)


def codes_of(node: KeptNode) -> set[str]:
    return {blocker.code for blocker in node.blockers}


def _added(sample: Sample, nodes: Collection[KeptNode]) -> float:
    """Returns what a quick search adds to the plan once the nodes have no blockers."""
    scenario, names = sample.scenario, {node.name for node in nodes}
    policies: dict[str, Policy] = {}
    for node in nodes:
        nodepool = sample.whole.snapshot.nodes[node.name].nodepool
        for code in codes_of(node) & _PLANNER_RULES.keys():
            policy = policies.get(nodepool) or scenario.policy_of(nodepool)
            policies[nodepool] = replace(policy, **_PLANNER_RULES[code])
    trial = scenario.extend(sample.plan, policies, unblocked=names)
    added = known_savings(trial) - known_savings(sample.plan)
    return max(round(added * sample.scale_for(names), 6), 0.0)
