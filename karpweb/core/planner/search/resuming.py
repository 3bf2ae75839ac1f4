"""Takes the steps of an earlier plan again, as far as they still hold."""

from collections.abc import Sequence

from karpweb.core.model.plan import Launch, Step
from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext
from karpweb.core.planner.outcomes import ProposedLaunch, ProposedStep
from karpweb.core.planner.search.partitions import (
    MAX_OTHER_HOSTS,
    MAX_SOURCES,
    build_partition,
    roomiest,
)
from karpweb.core.planner.search.repacking import Repacker

_REFILLS = 1500


def drafts_of(context: PlanningContext, steps: Sequence[Step]) -> list[ProposedStep]:
    """Proposes the steps again. Pods keep their launches, and in a rotation their nodes too.

    Elsewhere the scheduler has not followed the plan, so the free room has shifted.
    """
    candidates = {source.name: source for source in context.candidates}
    proposals: dict[str, ProposedLaunch] = {}
    drafts = []
    for step in steps:
        if not step.remove or any(name not in candidates for name in step.remove):
            continue
        sources = tuple(candidates[name] for name in step.remove)
        if len({source.due_for for source in sources}) > 1:
            continue
        movables = {movable.key: movable for source in sources for movable in source.movables}
        for launch in step.launch:
            if proposal := _proposal(context, launch, sources):
                proposals[launch.name] = proposal
        drafts.append(draft := ProposedStep(sources, {}))
        for move in step.moves:
            if move.pod in movables and move.to in proposals:
                draft.targets[movables[move.pod]] = proposals[move.to]
                proposals[move.to].movables.append(movables[move.pod])
            elif move.pod in movables and step.is_rotation and move.to in context.state.fit.hosts:
                draft.targets[movables[move.pod]] = context.state.fit.hosts[move.to]
    return drafts


def repacked(context: PlanningContext, steps: Sequence[Step]) -> list[ProposedStep]:
    """The same with a target for each other pod, for when best fit does not find one."""
    drafts = drafts_of(context, steps)
    sources = [it for draft in drafts for it in draft.sources if context.is_free(it)]
    if len({source.nodepool for source in sources}) != 1 or len(sources) > MAX_SOURCES:
        return drafts
    pool = context.pool(sources[0].nodepool)
    hosts = roomiest(context, pool, {source.host for source in sources})[:MAX_OTHER_HOSTS]
    partition = build_partition(context, pool, sources, hosts, share=1.0, slack=0.0)
    draft_of = {source.host: draft for draft in drafts for source in draft.sources}
    placed = {movable for draft in drafts for movable in draft.targets}
    items = [it for member in partition.members for it in member.items if it.movable not in placed]
    for load in Repacker(partition).pack(items, _REFILLS):
        for item in load.items:
            draft_of[item.movable.home].targets[item.movable] = load.space.host
    return drafts


def _proposal(
    context: PlanningContext, launch: Launch, sources: Sequence[Candidate]
) -> ProposedLaunch | None:
    offerings = context.pool(sources[0].nodepool).launchable.get(launch.nodepool)
    if offerings is None or any(source.usd_per_hour is None for source in sources):
        return None
    wanted = (launch.instance_type, launch.zone, launch.capacity_type, launch.reservation_id or "")
    labels = tuple((each.key, each.values[0]) for each in launch.requirements)
    eligible = offerings.eligible([source.offering for source in sources if source.offering])
    for each, is_eligible in zip(offerings.templates, eligible.tolist(), strict=True):
        it = each.offering
        is_wanted = (it.instance_type, it.zone, it.capacity_type, it.reservation_id) == wanted
        if is_wanted and is_eligible and each.chosen_labels == labels:
            return ProposedLaunch(each, [])
    return None
