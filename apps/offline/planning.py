"""A plan from files or from one reading of a cluster, with what those cannot tell."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from apps.offline.live import LiveCluster
from karpweb.core.advice.measuring import Advice, advise
from karpweb.core.advice.trials import AdviceInputs
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model.errors import InputError
from karpweb.core.model.plan import Blocker, Plan
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import Policies
from karpweb.core.policy.durations import format_time
from karpweb.core.policy.selection import by_nodepool, serving
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.notes import TRY_LIST_PRICES
from karpweb.core.scheduling.overlays import apply_overlays
from karpweb.files.catalogs import read_catalogs
from karpweb.files.dumps import DUMP_COMMAND, Dump, read_dump
from karpweb.files.policies import read_policies
from karpweb.files.reading import STDIN

NO_HISTORY = (
    "One reading has no history, so emptyAfter, underutilizedAfter, the delays, spare capacity and "
    "daily limits count as met."
)


@dataclass(frozen=True)
class OfflinePlan:
    plan: Plan
    scenario: AdviceInputs
    # None if it was not asked for.
    advice: list[Advice] | None

    @property
    def now(self) -> float:
        return self.scenario.plan_inputs.now

    def as_json(self) -> dict[str, Any]:
        return {
            "planned_at": format_time(self.now),
            "savings_per_hour": self.plan.savings_per_hour,
            "evictions": self.plan.evictions,
            "advice": msgspec.to_builtins(self.advice),
            **msgspec.to_builtins(self.plan),
        }


def make_plan(
    paths: Sequence[str],
    live: LiveCluster | None,
    *,
    policy: str | None,
    catalogs: Sequence[str],
    now: str | None,
    with_advice: bool,
) -> OfflinePlan:
    if [*paths, policy, *catalogs].count(STDIN) > 1:
        raise InputError("standard input can stand for only one of the files")
    # The small inputs come first, so that a typo in one does not wait for a large dump.
    moment = parse_now(now) if now is not None else None
    policies = read_policies(policy) if policy is not None else {}
    prices, price_notes = read_catalogs(catalogs) if catalogs else (None, [])
    dump = live.read(with_prices=not catalogs) if live else read_dump(paths)
    prices = apply_overlays(prices or dump.catalog or Catalog(), dump.snapshot)
    if moment is None:
        moment = dump.snapshot.taken_at or time.time()
    snapshot = replace(dump.snapshot, taken_at=moment)
    scenario = AdviceInputs(
        snapshot, prices, by_nodepool(policies, snapshot.nodepools), PlanInputs(now=moment)
    )
    if live:
        live.report("planning")
    plan = scenario.plan(explain=True)
    if dump.missing_pods:
        plan = _explain_missing_pods(plan, dump.missing_pods)
    notes = [*_notes(dump, policies, moment), *price_notes, *plan.notes, NO_HISTORY]
    is_unpriced = any(prices.price_of(node) is None for node in snapshot.nodes.values())
    if is_unpriced and not (live or prices.offerings):
        notes.insert(0, f"No prices were given; see --catalog. {TRY_LIST_PRICES}")
    if live and with_advice:
        live.report("measuring what changes of policy would save; --no-advice skips this")
    plan = replace(plan, notes=tuple(dict.fromkeys(notes)))
    return OfflinePlan(plan, scenario, advise(scenario, plan) if with_advice else None)


def parse_now(text: str) -> float:
    """Reads RFC 3339 or Unix seconds. A time without an offset is UTC."""
    text = text.strip()
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        cause = f"{text[:40]!r} is not a time, such as 2026-12-01T00:00:00Z"
        raise InputError(cause, field="--now") from None
    if not 1971 <= moment.year < 3000:
        raise InputError("the year must be from 1971 to 2999", field="--now")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _explain_missing_pods(plan: Plan, cause: str) -> Plan:
    """Replaces every node's blockers with one that says that the dump lacks pods."""
    blocker = Blocker(
        "incomplete-dump",
        f"The dump lacks pods: {cause}.",
        remedy=f"Take the dump with: {DUMP_COMMAND}",
    )
    assert not plan.steps, "the rules keep every node while pods are unreadable"
    nodes = tuple(
        replace(node, blockers=(blocker,), savings_per_hour=None, moves=()) for node in plan.nodes
    )
    return replace(plan, nodes=nodes, cost_per_hour=replace(plan.cost_per_hour, lower_bound=None))


def _notes(dump: Dump, policies: Policies, now: float) -> Iterator[str]:
    snapshot = dump.snapshot
    if dump.missing_pods:
        yield f"Every node is kept because the dump lacks pods: {dump.missing_pods}."
    yield from dump.notes
    yield from _notes_on_pools(snapshot, policies)
    if not snapshot.disruption_budgets and snapshot.pods and not snapshot.taken_at:
        yield "The dump holds no PodDisruptionBudget. If the cluster has some, add pdb to it."
    for kind, found in (
        ("NodeOverlay", snapshot.node_overlays),
        ("CapacityBuffer", snapshot.capacity_buffers),
    ):
        if not (found or snapshot.taken_at) and snapshot.feature_gate(kind):
            yield f"The dump holds no {kind}, though Karpenter has them on. Add {kind.lower()}s."
    hosts = {pod.node_name for pod in snapshot.pods.values() if not pod.is_finished}
    if absent := sorted(hosts - snapshot.nodes.keys() - {""}):
        yield f"Some pods run on nodes that are not in the dump: {listed(absent)}."
    newest = max((node.created_at for node in snapshot.nodes.values()), default=0.0)
    if newest > now + 60:
        yield f"Some nodes were created after {format_time(now)}, so they count as new; see --now."


def _notes_on_pools(snapshot: Snapshot, policies: Policies) -> Iterator[str]:
    named = {node.nodepool for node in snapshot.nodes.values() if node.nodepool}
    if absent := sorted(named - snapshot.nodepools.keys()):
        yield f"The dump lacks the NodePool {listed(absent)}, so its nodes are kept."
    served = serving(policies, snapshot.nodepools)
    in_use = {name for pool in {*snapshot.nodepools, *named} for name in served.get(pool, ())}
    if unmatched := sorted(policies.keys() - in_use):
        yield (
            f"The policy {listed(unmatched)} matches no NodePool and has no effect. "
            "A policy is named after its NodePool, or has a nodePoolSelector."
        )
    if policies and (uncovered := sorted(snapshot.nodepools.keys() - served.keys())):
        yield f"The NodePool {listed(uncovered)} has no policy in the file, so the defaults apply."
