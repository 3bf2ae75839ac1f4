"""Turns the steps that were taken into the plan's public form."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

from karpweb.core.fit.model import Host
from karpweb.core.objects import Requirement
from karpweb.core.plan import Launch, Move, Option, Step
from karpweb.core.planner.domains import Leeway, holding, narrowed
from karpweb.core.planner.options import Shortage, options_for, order_of
from karpweb.core.planner.outcomes import NewNode, Taken
from karpweb.core.planner.sources import demand_of
from karpweb.core.planner.supply.blueprints import Blueprint
from karpweb.core.planner.workspace import Workspace


def launch_names(work: Workspace) -> dict[Host, str]:
    names = (name for n in count(1) if (name := f"new-{n}") not in work.snapshot.nodes)
    return {node.host: next(names) for step in work.steps for node in step.launches}


def write_steps(work: Workspace, names: Mapping[Host, str]) -> tuple[Step, ...]:
    """From the last, since a launch must suit every move after it."""
    steps = []
    leeway: Leeway = {}
    for step in reversed(work.steps):
        leeway = narrowed(leeway, step.leeway)
        steps.append(_step(work, step, names, leeway))
    return tuple(reversed(steps))


def _step(work: Workspace, step: Taken, names: Mapping[Host, str], leeway: Leeway) -> Step:
    launches = tuple(_launch(work, node, names[node.host], leeway) for node in step.launches)
    deal = step.deal
    if deal:
        deal = deal._replace(launched_per_hour=sum(launch.usd_per_hour for launch in launches))
    return Step(
        nodepool=step.sources[0].nodepool,
        launch=launches,
        moves=tuple(Move(it.key, names.get(to, to.name), it.home.name) for it, to in step.moves),
        remove=tuple(source.name for source in step.sources),
        savings_per_hour=round(deal.savings_per_hour, 9) if deal else None,
        churn_usd=round(deal.churn_usd if deal else sum(it.drain_usd for it in step.sources), 9),
        launch_limit_per_hour=round(deal.launch_limit_per_hour + 2e-9, 9) if deal else None,
    )


def _launch(work: Workspace, node: NewNode, name: str, leeway: Leeway) -> Launch:
    options = _options(work, node, leeway)
    first = options[0]
    requests = Counter(demand_of(node.arrivals))
    # A daemon may run on some types only. The claim states those that run on all of them.
    for daemon in set(first.daemons).intersection(*(each.daemons for each in options)):
        requests.update(dict(daemon.spec.requests), pods=1)
    return Launch(
        name=name,
        nodepool=node.nodepool,
        instance_type=first.offering.instance_type,
        zone=first.offering.zone,
        capacity_type=first.offering.capacity_type,
        usd_per_hour=first.usd_per_hour,
        reservation_id=first.offering.reservation_id or None,
        options=tuple(map(_option, options)),
        requests={resource: amount for resource, amount in sorted(requests.items()) if amount},
        requirements=tuple(Requirement(key, "In", (value,)) for key, value in first.chosen_labels),
    )


def _options(work: Workspace, node: NewNode, leeway: Leeway) -> list[Blueprint]:
    """For all the pods that the plan sends there, which may be fewer than it was chosen for."""
    pool, planned = work.pool(node.nodepool), node.blueprint
    assert pool.shop is not None
    order = order_of(node, node.arrivals)
    options = options_for(order._replace(leeway=holding(leeway, node.arrivals)), pool.shop)
    if isinstance(options, Shortage):
        # minValues comes first. A run still rehearses on the real node before it evicts.
        options = options_for(order, pool.shop)
    if isinstance(options, Shortage):
        movers = [*dict.fromkeys((*node.purchase.movers, *node.arrivals))]
        options = options_for(order_of(node, movers), pool.shop)
    assert not isinstance(options, Shortage)
    # Later steps were checked against the planned size where the pool's totals are bounded.
    is_binding = pool.ledger.spare or pool.ledger.below_limits
    if planned in options and (is_binding or planned.usd_per_hour == options[0].usd_per_hour):
        options = [planned, *(each for each in options if each is not planned)]
    return options


def _option(blueprint: Blueprint) -> Option:
    offering = blueprint.offering
    return Option(
        instance_type=offering.instance_type,
        zone=offering.zone,
        capacity_type=offering.capacity_type,
        usd_per_hour=blueprint.usd_per_hour,
        reservation_id=offering.reservation_id or None,
    )
