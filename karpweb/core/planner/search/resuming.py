"""Takes the steps of an earlier plan again, as far as they still hold."""

from collections.abc import Mapping, Sequence

from karpweb.core.fit.model import Host
from karpweb.core.plan import Launch, Step
from karpweb.core.planner.outcomes import Draft, Purchase
from karpweb.core.planner.search.cells import (
    MOST_OTHER_HOSTS,
    MOST_SOURCES,
    Members,
    build_cell,
    roomiest,
)
from karpweb.core.planner.search.repacking import Repacker
from karpweb.core.planner.sources import Mover, Source
from karpweb.core.planner.workspace import Workspace

_REFILLS = 1500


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


def repacked(work: Workspace, drafts: Sequence[Draft]) -> list[Draft]:
    """With a place worked out for each other pod too, for when the best fit does not find one."""
    sources = [it for draft in drafts for it in draft.sources if work.is_free(it)]
    if len({source.nodepool for source in sources}) != 1 or len(sources) > MOST_SOURCES:
        return list(drafts)
    pool = work.pool(sources[0].nodepool)
    hosts = roomiest(work, pool, {source.host for source in sources})[:MOST_OTHER_HOSTS]
    cell = build_cell(work, pool, Members(sources, hosts), share=1.0, slack=0.0)
    placed = {mover for draft in drafts for mover in draft.targets}
    parcels = [it for tenant in cell.tenants for it in tenant.parcels if it.mover not in placed]
    loads = Repacker(cell).pack(parcels, _REFILLS)
    found = {parcel.mover: load.space.host for load in loads for parcel in load.parcels}
    return [
        Draft(
            draft.sources,
            draft.targets | {m: found[m] for it in draft.sources for m in it.movers if m in found},
        )
        for draft in drafts
    ]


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
