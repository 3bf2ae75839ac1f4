"""Makes a plan from the nodes that passed the eligibility rules."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from karpweb.core.eligibility.annotations import annotation_warnings
from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model.plan import CostPerHour, Due, KeptNode, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.bound import max_savings_per_hour
from karpweb.core.planner.context import Models, PlanningContext
from karpweb.core.planner.effort import Effort, EffortBudget
from karpweb.core.planner.explaining import Explainer
from karpweb.core.planner.screening import screen
from karpweb.core.planner.search.strategy import search
from karpweb.core.planner.writing import launch_names, write_steps
from karpweb.core.policy import Policies
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import Catalog, kind_of
from karpweb.core.pricing.notes import price_notes
from karpweb.core.scheduling.buffers import buffer_notes
from karpweb.core.scheduling.offerings.support import launch_limitation
from karpweb.core.scheduling.replacements import as_recreated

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
    blockers, immovable = screen(snapshot, node_eligibility, explain=explain)
    kept = {name: KeptNode(name=name, blockers=tuple(its)) for name, its in blockers.items()}
    prices = {name: catalog.price_of(node) for name, node in snapshot.nodes.items()}
    draft, max_savings = Plan(), None
    candidates = [node for name, node in snapshot.nodes.items() if name not in blockers]
    if candidates or explain:
        recreated = as_recreated(snapshot)
        context = PlanningContext(
            recreated, catalog, policies, node_eligibility, candidates, models
        )
        max_savings = max_savings_per_hour(context) if explain else None
        failures = search(context, effort, following)
        names = launch_names(context)
        explainer = Explainer(context, names, EffortBudget(effort.placements if explain else 0))
        for source in context.candidates:
            if source.host not in context.removed:
                kept[source.name] = explainer.candidate(source, failures.get(source))
        blocked = blockers.keys() - immovable if explain else ()
        savings = {name: catalog.saving_of(snapshot.nodes[name]) or 0 for name in blocked}
        for name in sorted(savings, key=lambda name: (-savings[name], name)):
            source = context.source_of(context.state.fit.hosts[name])
            kept[name] = explainer.blocked(source, blockers[name])
        draft = Plan(steps=write_steps(context, names))
        if models is not None:
            context.state.revert(0)
    for name, since in node_eligibility.underutilized_since.items():
        if name in kept:
            kept[name] = replace(kept[name], underutilized_since=format_time(since))
    for name in node_eligibility.due.keys() & kept.keys():
        kept[name] = _as_waiting(kept[name], node_eligibility.due[name])
    pools = (pool for _, pool in sorted(snapshot.nodepools.items()))
    limitations = filter(None, (launch_limitation(pool, snapshot) for pool in pools))
    return replace(
        draft,
        cost_per_hour=_cost(prices, draft.savings_per_hour, max_savings),
        nodes=tuple(kept[name] for name in sorted(kept)),
        notes=(
            *price_notes(catalog, snapshot),
            *buffer_notes(snapshot),
            *_notes(prices, snapshot),
            *limitations,
            *(annotation_warnings(snapshot) if explain else ()),
        ),
    )


def _as_waiting(node: KeptNode, due: Due) -> KeptNode:
    """Adds to the node's first blocker how long it has kept a replacement waiting."""
    first, *others = node.blockers
    first = replace(first, message=f"{first.message} {due.message}")
    return replace(node, blockers=(first, *others), due=due)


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
    types = sorted(set(map(kind_of, unpriced)))
    named = ", ".join(types[:_MAX_TYPES_NAMED] + ["..."] * (len(types) > _MAX_TYPES_NAMED))
    return (
        f"The cost is unknown: {len(unpriced)} of {len(prices)} nodes have no price ({named}). "
        "Such a node may be deleted but is never replaced.",
    )
