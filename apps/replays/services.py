"""Asking for replays, and acting on what they recommend."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from msgspec.structs import replace

from apps.accounts import audit
from apps.accounts.access import Access, Role
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_machines
from apps.policies.models import PolicyRevision
from apps.policies.services import (
    FieldChange,
    changes_between,
    policies_of,
    require_right_to_save,
    revision_of,
    save_policy,
)
from apps.replays import trials
from apps.replays.history import history_scenario
from apps.replays.models import UNFINISHED, Replay, Status, StoredScenario, Trial
from apps.replays.player import packed
from apps.replays.tasks import wake_players
from karpweb.core.model.errors import InputError, Refused
from karpweb.core.policy import DEFAULT_POLICY, DEFAULTS, Policy
from karpweb.core.policy.documents import dump_spec
from karpweb.simulation.replay import recommend, variants
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.demand import Scenario, SetPolicy
from karpweb.simulation.scenarios.library import build_scenario
from karpweb.simulation.scenarios.traces import Series, trace_scenario

MAX_UNFINISHED = 5
MAX_VARIANTS = 40
_USUAL = ("default", "karpenter-default", "karpenter-balanced")


@dataclass(frozen=True, kw_only=True)
class ReplayRequest:
    source: str = Replay.Source.HISTORY
    goal: str = Replay.Goal.COMPARE
    nodepool: str = ""
    # The name of the built-in scenario or of the trace.
    scenario: str = ""
    days: float | None = None
    trace: Sequence[Series] = ()
    start: datetime | None = None
    end: datetime | None = None
    seed: int = 1
    # Empty for the usual ones.
    variants: Sequence[PolicyVariant] = ()
    # Played as well.
    drafts: Sequence[PolicyVariant] = ()
    notes: Sequence[str] = ()
    cost_tolerance_percent: float = recommend.DEFAULT_COST_TOLERANCE_PERCENT


class ReplayAdvice(NamedTuple):
    """A recommendation, with the changes that applying it would make."""

    recommendation: recommend.Recommendation
    # The pool's present policy with the recommended settings, and how the two differ.
    policy: Policy
    changes: list[FieldChange]
    revision: int
    # For the NodePool, when one of Karpenter's own settings does as well.
    karpenter_yaml: str | None


def start_replay(cluster: Cluster, request: ReplayRequest, *, actor: str) -> Replay:
    if cluster.replays.filter(status__in=UNFINISHED).count() >= MAX_UNFINISHED:
        message = f"{MAX_UNFINISHED} replays of this cluster are unfinished. Cancel one or wait."
        raise Refused("too-many-replays", message)
    nodepool = nodepool_at_stake(
        cluster, request.nodepool, needed=request.goal == Replay.Goal.RECOMMEND
    )
    entries = _variants_for(cluster, nodepool, request)
    scenario, notes = _scenario_for(cluster, nodepool, request)
    data = packed(scenario)
    with transaction.atomic():
        replay = Replay.objects.create(
            cluster=cluster,
            nodepool=nodepool,
            goal=request.goal,
            source=request.source,
            scenario="" if request.source == Replay.Source.HISTORY else scenario.name[:200],
            seed=request.seed,
            start=datetime.fromtimestamp(scenario.start, UTC),
            end=datetime.fromtimestamp(scenario.end, UTC),
            cost_tolerance_percent=request.cost_tolerance_percent,
            notes=[*notes, *request.notes, *variants.notes_on(entries, scenario)],
            requested_by=actor,
        )
        StoredScenario.objects.create(replay=replay, data=data)
        Trial.objects.bulk_create(
            Trial(replay=replay, entry=msgspec.json.decode(msgspec.json.encode(each)))
            for each in entries
        )
        audit.record(actor, "replay.start", replay, cluster=cluster.name, nodepool=nodepool)
        wake_players()
    return replay


def cancel_replay(replay: Replay, actor: str) -> None:
    """Cancels the unfinished trials. The finished ones keep their results."""
    if replay.is_finished:
        raise Refused("finished", f"The replay has already ended: it {replay.status}.")
    trials.close(replay.pk, Status.CANCELLED)
    audit.record(
        actor, "replay.cancel", replay, cluster=replay.cluster.name, nodepool=replay.nodepool
    )
    replay.refresh_from_db()


def advice_of(replay: Replay) -> ReplayAdvice | None:
    if replay.goal != Replay.Goal.RECOMMEND or replay.status != Status.SUCCEEDED:
        return None
    entries = [(trial.variant, trial.result) for trial in replay.trials.all() if trial.result]
    found = recommend.recommend(entries, replay.cost_tolerance_percent)
    by_name = {variant.name: variant for variant, _ in entries}
    revision = revision_of(replay.cluster, replay.nodepool)
    best = by_name[found.policy].policies[""]
    # Without a policy, the defaults that the replay was measured with.
    present = policies_of(replay.cluster).get(replay.nodepool, DEFAULTS[best.api_version])
    if revision is None:
        # The pool's own policy starts from the one that selects it, with all its safeguards.
        present = replace(present, node_pool_selector=None)
    policy = recommend.tuned(present, best)
    settings = by_name[found.karpenter_suffices].karpenter if found.karpenter_suffices else None
    return ReplayAdvice(
        found,
        policy,
        changes_between(dump_spec(present), dump_spec(policy)),
        revision.number if revision else 0,
        settings.as_yaml() if settings else None,
    )


def apply_advice(
    replay: Replay, access: Access, expected_revision: int | None = None
) -> PolicyRevision:
    if (advice := advice_of(replay)) is None:
        raise Refused("no-recommendation", "Only a finished sweep recommends a policy.")
    require_right_to_save(access, replay.cluster.name, replay.nodepool, advice.policy)
    if fault := advice.policy.fault:
        raise Refused("conflict", f"The pool's present policy cannot be used: {fault}.")
    actor = access.actor
    expected = advice.revision if expected_revision is None else expected_revision
    return save_policy(
        replay.cluster, replay.nodepool, advice.policy, actor=actor, expected_revision=expected
    )


def nodepools_of(cluster: Cluster) -> list[str]:
    snapshot = load_machines(cluster)
    return sorted({*(snapshot.nodepools if snapshot else ()), *policies_of(cluster)})


def visible_replays(access: Access) -> QuerySet[Replay]:
    return access.visible(Replay.objects.select_related("cluster").prefetch_related("trials"))


def operator_of(replay: Replay, access: Access) -> str:
    return access.require(Role.OPERATOR, replay.cluster.name, replay.nodepool or None)


def nodepool_at_stake(cluster: Cluster, nodepool: str, *, needed: bool) -> str:
    known = nodepools_of(cluster)
    if nodepool and nodepool not in known:
        raise InputError(f"there is no NodePool named {nodepool!r}", field="nodepool")
    if nodepool or not needed:
        return nodepool
    if len(known) != 1:
        raise InputError("say which NodePool the recommendation is for", field="nodepool")
    return known[0]


def _variants_for(cluster: Cluster, nodepool: str, request: ReplayRequest) -> list[PolicyVariant]:
    is_history, saved = request.source == Replay.Source.HISTORY, policies_of(cluster)
    # On made-up demand the two are the same.
    in_force = _named(variants.CURRENT, *([variants.LATEST] if is_history else []))
    if request.goal == Replay.Goal.RECOMMEND:
        if request.variants:
            raise InputError("a sweep chooses its own; leave this out", field="policies")
        entries = [*in_force, *recommend.sweep(saved.get(nodepool, DEFAULT_POLICY))]
    else:
        entries = [*(request.variants or [*in_force, *_named(*_USUAL)]), *request.drafts]
    if len(entries) > MAX_VARIANTS:
        raise InputError(f"give at most {MAX_VARIANTS}", field="policies")
    return variants.with_latest(entries, saved) if is_history else entries


def _named(*names: str) -> list[PolicyVariant]:
    return list(filter(None, map(variants.named, names)))


def _scenario_for(
    cluster: Cluster, nodepool: str, request: ReplayRequest
) -> tuple[Scenario, list[str]]:
    if request.source == Replay.Source.HISTORY:
        start, end = (each.timestamp() if each else None for each in (request.start, request.end))
        scenario, notes = history_scenario(cluster, start, end, request.seed)
        return replace(scenario, nodepool=nodepool), notes
    prices = load_catalog(cluster)
    catalog = replace(prices, setbacks=()) if prices.offerings else None
    if request.source == Replay.Source.TRACE:
        scenario = trace_scenario(request.scenario or "trace", request.trace, request.seed, catalog)
    else:
        scenario = build_scenario(request.scenario, request.seed, catalog, request.days)
    # A made-up cluster has one pool, which stands in for the one in question.
    present = policies_of(cluster).get(nodepool or "default", DEFAULT_POLICY)
    notes = [] if catalog else ["The cluster has no prices, so the built-in ones are used."]
    return replace(scenario, controls=[SetPolicy(0.0, "default", present)]), notes
