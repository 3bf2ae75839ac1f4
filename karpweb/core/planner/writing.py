"""Turns the steps that were taken into the plan's public form."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from msgspec.structs import asdict

from karpweb.core.model.objects import Requirement
from karpweb.core.model.plan import Launch, Move, Option, Step
from karpweb.core.planner.candidates import MovablePod, demand_of
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.domains import AllowedDomains, holding, narrowed
from karpweb.core.planner.options import Shortage, options_for
from karpweb.core.planner.outcomes import NewNode, ValidatedStep
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings.templates import NodeTemplate


def launch_names(context: PlanningContext) -> dict[NodeInfo, str]:
    names = (name for n in count(1) if (name := f"new-{n}") not in context.snapshot.nodes)
    return {node.host: next(names) for step in context.steps for node in step.launches}


def write_steps(context: PlanningContext, names: Mapping[NodeInfo, str]) -> tuple[Step, ...]:
    """Writes the steps, working from the last, since a launch must suit every later move."""
    steps = []
    allowed: AllowedDomains = {}
    for step in reversed(context.steps):
        allowed = narrowed(allowed, step.allowed)
        steps.append(_step(context, step, names, allowed))
    return tuple(reversed(steps))


def _step(
    context: PlanningContext,
    step: ValidatedStep,
    names: Mapping[NodeInfo, str],
    allowed: AllowedDomains,
) -> Step:
    launches = tuple(
        write_launch(names[node.host], _options(context, node, allowed), node.arrivals)
        for node in step.launches
    )
    cost = step.cost
    if cost:
        cost = cost._replace(launched_per_hour=sum(launch.usd_per_hour for launch in launches))
    is_priced = None not in (context.catalog.saving_of(it.host.node) for it in step.sources)
    limit = cost.launch_limit_per_hour if cost and not cost.is_rotation else None
    return Step(
        nodepool=step.sources[0].nodepool,
        reason=step.sources[0].due_for,
        launch=launches,
        moves=tuple(Move(it.key, names.get(to, to.name), it.home.name) for it, to in step.moves),
        remove=tuple(source.name for source in step.sources),
        savings_per_hour=round(cost.savings_per_hour, 9) if cost and is_priced else None,
        churn_usd=round(cost.churn_usd if cost else sum(it.drain_usd for it in step.sources), 9),
        launch_limit_per_hour=None if limit is None else round(limit + 2e-9, 9),
    )


def write_launch(name: str, options: Sequence[NodeTemplate], pods: Iterable[MovablePod]) -> Launch:
    """The launch of a node for these pods. `options` start with the likeliest."""
    first = options[0]
    requests = Counter(demand_of(pods))
    # A daemon may run on some types only. The claim states those that run on all of them.
    for daemon in set(first.daemons).intersection(*(each.daemons for each in options)):
        requests.update(dict(daemon.spec.requests), pods=1)
    return Launch(
        name=name,
        nodepool=first.pool.name,
        **asdict(_option(first)),
        os=first.offering.os,
        options=tuple(map(_option, options)),
        requests={resource: amount for resource, amount in sorted(requests.items()) if amount},
        requirements=tuple(Requirement(key, "In", (value,)) for key, value in first.chosen_labels),
    )


def _options(
    context: PlanningContext, node: NewNode, allowed: AllowedDomains
) -> list[NodeTemplate]:
    """A launch's options for the pods sent there, which may be fewer than it was chosen for."""
    planned = node.request.model
    request = node.request._replace(movables=node.arrivals)
    options = options_for(request._replace(allowed=holding(allowed, node.arrivals)))
    if isinstance(options, Shortage):
        # minValues comes first. A run still checks the real node before it evicts.
        options = options_for(request)
    if isinstance(options, Shortage):
        options = options_for(node.request_for_all())
    assert not isinstance(options, Shortage)
    # Later steps were checked against the planned size where the pool's totals are bounded.
    remaining = context.pool(planned.pool.name).remaining
    is_binding = remaining.spare or remaining.below_limits
    if planned in options and (is_binding or planned.usd_per_hour == options[0].usd_per_hour):
        options = [planned, *(each for each in options if each is not planned)]
    return options


def _option(template: NodeTemplate) -> Option:
    offering = template.offering
    return Option(
        instance_type=offering.instance_type,
        zone=offering.zone,
        capacity_type=offering.capacity_type,
        usd_per_hour=template.usd_per_hour,
        reservation_id=offering.reservation_id or None,
    )
