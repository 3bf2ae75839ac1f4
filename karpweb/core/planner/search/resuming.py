"""Takes the steps of an earlier plan again, as far as they still hold."""

from collections.abc import Mapping, Sequence

from karpweb.core.fit.model import Host
from karpweb.core.plan import Launch, Step
from karpweb.core.planner.outcomes import Draft, Purchase
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.workspace import Workspace


def drafts_of(work: Workspace, steps: Sequence[Step]) -> list[Draft]:
    """Only the launches keep their pods, since the room on running nodes has shifted."""
    candidates = {source.name: source for source in work.candidates}
    purchases: dict[str, Purchase] = {}
    drafts = []
    for step in steps:
        if not step.remove or any(name not in candidates for name in step.remove):
            continue
        sources = tuple(candidates[name] for name in step.remove)
        movers = {mover.key: mover for source in sources for mover in source.movers}
        for launch in step.launch:
            if purchase := _purchase(work, launch, sources):
                purchases[launch.name] = purchase
        drafts.append(Draft(sources, _targets(step, movers, purchases)))
    return drafts


def _purchase(work: Workspace, launch: Launch, sources: Sequence[Source]) -> Purchase | None:
    pool = work.pool(sources[0].nodepool)
    if pool.shop is None or any(source.usd_per_hour is None for source in sources):
        return None
    wanted = (launch.instance_type, launch.zone, launch.capacity_type, launch.reservation_id or "")
    labels = tuple((each.key, each.values[0]) for each in launch.requirements)
    eligible = pool.shop.eligible([source.offering for source in sources if source.offering])
    for each, is_eligible in zip(pool.shop.market.blueprints, eligible.tolist(), strict=True):
        it = each.offering
        is_wanted = (it.instance_type, it.zone, it.capacity_type, it.reservation_id) == wanted
        if is_wanted and is_eligible and each.chosen_labels == labels:
            return Purchase(each, [])
    return None


def _targets(
    step: Step, movers: Mapping[str, Mover], purchases: Mapping[str, Purchase]
) -> dict[Mover, Host | Purchase]:
    targets: dict[Mover, Host | Purchase] = {}
    for move in step.moves:
        if move.pod in movers and move.to in purchases:
            targets[movers[move.pod]] = purchases[move.to]
            purchases[move.to].movers.append(movers[move.pod])
    return targets
