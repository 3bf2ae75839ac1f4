"""Makes a plan from the nodes that passed the eligibility rules."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model.plan import Blocker, CostPerHour, KeptNode, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.bound import max_savings_per_hour
from karpweb.core.planner.context import Models, PlanningContext
from karpweb.core.planner.effort import Effort, EffortBudget
from karpweb.core.planner.explaining import Explainer
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.planner.screening import NodeChecks, out_of_reach
from karpweb.core.planner.search.strategy import search
from karpweb.core.planner.writing import launch_names, write_steps
from karpweb.core.policy import Policies
from karpweb.core.policy.budgets import is_leaving
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import shares

_MAX_TYPES_NAMED = 5


def plan(
    snapshot: Snapshot,
    catalog: Catalog,
    policies: Policies,
    node_eligibility: NodeEligibility,
    *,
    effort: Effort = Effort.DEFAULT,
    explain: bool = True,
    following: Sequence[Step] = (),
    models: Models | None = None,
) -> Plan:
    """Finds the steps that save most. Every node that stays has a blocker.

    Without `explain`, and at quick effort, there is no lower bound and those nodes have no
    figures; a cluster with no candidate then costs almost nothing to plan. `following` are
    the steps that remain of an earlier plan. They are checked again, and kept while they hold.
    `models` from an earlier plan of the cluster change nothing but the time that this one takes.
    """
    explain = explain and effort != Effort.QUICK
    blockers, immovable = _blockers(snapshot, node_eligibility, explain=explain)
    kept = {name: KeptNode(name=name, blockers=tuple(its)) for name, its in blockers.items()}
    if not explain and len(blockers) == len(snapshot.nodes):
        return _finished(Plan(), kept.values(), None, snapshot, catalog, node_eligibility)
    candidates = [node for name, node in snapshot.nodes.items() if name not in blockers]
    recreated = shares.as_recreated(snapshot)
    context = PlanningContext(recreated, catalog, policies, node_eligibility, candidates, models)
    max_savings = max_savings_per_hour(context) if explain else None
    failures = search(context, effort, following)
    names = launch_names(context)
    explainer = Explainer(context, names, EffortBudget(effort.placements if explain else 0))
    for source in context.candidates:
        if source.host not in context.removed:
            kept[source.name] = explainer.candidate(source, failures.get(source))
    for name in (
        _most_expensive_first(blockers.keys() - immovable, snapshot, catalog) if explain else ()
    ):
        kept[name] = explainer.blocked(
            context.source_of(context.state.fit.hosts[name]), blockers[name]
        )
    steps = write_steps(context, names)
    if models is not None:
        context.state.revert(0)
    return _finished(
        Plan(steps=steps), kept.values(), max_savings, snapshot, catalog, node_eligibility
    )


def _blockers(
    snapshot: Snapshot, node_eligibility: NodeEligibility, *, explain: bool
) -> tuple[dict[str, list[Blocker]], set[str]]:
    """Each node's blockers, from the rules and the planner, and the nodes that get no figures."""
    screen = NodeChecks(snapshot)
    blockers, immovable = {}, set()
    for name, node in snapshot.nodes.items():
        given = node_eligibility.blockers.get(name) or out_of_reach(node, snapshot)
        found = screen.blockers(node) if explain or not given else []
        if is_leaving(node, snapshot) or any(it.code != BlockerCode.RESERVED for it in found):
            immovable.add(name)
        stated = {(blocker.code, blocker.object) for blocker in given} if found else ()
        if given or found:
            blockers[name] = given + [it for it in found if (it.code, it.object) not in stated]
    return blockers, immovable


def _most_expensive_first(names: Iterable[str], snapshot: Snapshot, catalog: Catalog) -> list[str]:
    return sorted(names, key=lambda name: (-(catalog.saving_of(snapshot.nodes[name]) or 0), name))


def _finished(
    draft: Plan,
    kept: Iterable[KeptNode],
    max_savings: float | None,
    snapshot: Snapshot,
    catalog: Catalog,
    node_eligibility: NodeEligibility,
) -> Plan:
    prices = {name: catalog.price_of(node) for name, node in snapshot.nodes.items()}
    nodes = []
    for node in sorted(kept, key=lambda node: node.name):
        since = node_eligibility.underutilized_since.get(node.name)
        nodes.append(
            node if since is None else replace(node, underutilized_since=format_time(since))
        )
    cost = _cost(prices, draft.savings_per_hour, max_savings)
    return replace(draft, cost_per_hour=cost, nodes=tuple(nodes), notes=_notes(prices, snapshot))


def _cost(
    prices: Mapping[str, float | None], savings: float | None, max_savings: float | None
) -> CostPerHour:
    known = [price for price in prices.values() if price is not None]
    if len(known) < len(prices) or savings is None:
        return CostPerHour()
    before = math.fsum(known)
    bound = None if max_savings is None else round(before - max(max_savings, savings), 6)
    return CostPerHour(round(before, 6), round(before - savings, 6), bound)


def _notes(prices: Mapping[str, float | None], snapshot: Snapshot) -> tuple[str, ...]:
    unpriced = [snapshot.nodes[name] for name, price in prices.items() if price is None]
    if not unpriced:
        return ()
    types = sorted({node.instance_type or "no instance type" for node in unpriced})
    named = ", ".join(types[:_MAX_TYPES_NAMED] + ["..."] * (len(types) > _MAX_TYPES_NAMED))
    return (
        f"The cost is unknown: {len(unpriced)} of {len(prices)} nodes have no price ({named}). "
        "Such a node may be deleted but is never replaced.",
    )
