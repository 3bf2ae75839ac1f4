"""Whether each NodePool may be consolidated now, and what the viewer may do about it."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.utils import timezone

from apps.accounts.access import Access, Role
from apps.clusters.models import Cluster
from apps.insights.services import nodes_rotated_since
from apps.policies.services import policies_of
from apps.runs.models import Run
from apps.runs.services import (
    Inventory,
    KnownCost,
    NodeRow,
    Potential,
    RotationStatus,
    pool_plan_inputs,
    rotation_statuses,
)
from karpweb.core import eligibility
from karpweb.core.disruption.holds import consolidates
from karpweb.core.eligibility import codes
from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.plan import Blocker
from karpweb.core.model.wording import listed
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy, windows

# By the first blocker that closes a pool. The delays are the rest.
_STATES = {
    codes.STALE: ("Stale data", "warn"),
    codes.STOPPED: ("Stopped", "bad"),
    codes.PAUSED: ("Paused", "warn"),
    codes.WINDOW: ("Closed", "plain"),
    codes.WINDOW_LIMIT: ("Limit reached", "plain"),
    codes.BREAKER: ("Breaker tripped", "bad"),
    codes.BAD_POLICY: ("Bad policy", "bad"),
    codes.BUDGET: ("No budget", "plain"),
    codes.STATIC_NODEPOOL: ("Static", "plain"),
    codes.NODEPOOL_NOT_READY: ("Not ready", "bad"),
    codes.NODEPOOL_MISSING: ("Missing", "bad"),
    codes.UNREADABLE: ("Unreadable", "bad"),
}
# Without a pause, karpweb does nothing about these in a pool that it only observes.
_BINDS_KARPENTER = frozenset(_STATES) - {
    codes.STALE,
    codes.WINDOW,
    codes.WINDOW_LIMIT,
    codes.BREAKER,
    codes.BAD_POLICY,
}
_REFUSES_A_TRIGGER = {codes.STOPPED, codes.PAUSED, codes.BREAKER, codes.NODEPOOL_MISSING}

_WHO_CONSOLIDATES = {
    Mode.OBSERVE: "Karpenter consolidates; karpweb watches.",
    Mode.GATE: "Karpenter consolidates what the policy lets go.",
    Mode.DRIVE: "karpweb consolidates.",
}


@dataclass
class PoolStatus:
    name: str
    policy: Policy
    rows: list[NodeRow]
    blockers: list[Blocker]
    karpenter_consolidates: bool
    # None before the first assessment.
    potential: Potential | None
    active_run: Run | None
    now: float
    may_pause: bool
    may_operate: bool

    @cached_property
    def cost(self) -> KnownCost:
        return KnownCost.of(self.rows)

    @property
    def is_unattended(self) -> bool:
        """Neither karpweb nor Karpenter consolidates it."""
        return self.policy.mode != Mode.DRIVE and not self.karpenter_consolidates

    @property
    def is_open(self) -> bool:
        return not self.blockers and not self.is_unattended

    @property
    def state(self) -> tuple[str, str]:
        """Its name and its tone."""
        if self.blockers:
            return _STATES.get(self.blockers[0].code, ("Quiet time", "info"))
        return ("Off", "plain") if self.is_unattended else ("Open", "ok")

    @property
    def explanation(self) -> str:
        if self.blockers:
            return self.blockers[0].message
        if self.is_unattended:
            return "Karpenter's consolidation is off, and the policy is not in drive mode."
        if self.policy.mode == Mode.DRIVE and self.policy.interval_seconds is None:
            return "karpweb consolidates when triggered."
        return _WHO_CONSOLIDATES[self.policy.mode]

    @property
    def is_paused(self) -> bool:
        return any(blocker.code == codes.PAUSED for blocker in self.blockers)

    @property
    def is_tripped(self) -> bool:
        return any(blocker.code == codes.BREAKER for blocker in self.blockers)

    @property
    def takes_a_trigger(self) -> bool:
        is_refused = any(blocker.code in _REFUSES_A_TRIGGER for blocker in self.blockers)
        return self.policy.mode != Mode.OBSERVE and not is_refused

    @cached_property
    def window(self) -> windows.WindowState | None:
        """None when no window has a say."""
        if not self.policy.windows or self.policy.mode == Mode.OBSERVE:
            return None
        return windows.window_state(self.policy.windows, self.now)

    @cached_property
    def opens_at(self) -> float | None:
        """When its windows are next open with nothing else closing it. None if that is unknown."""
        ends = [blocker.clears_at for blocker in self.blockers]
        if not ends or self.is_unattended or not all(ends):
            return None
        earliest = max(datetime.fromisoformat(end).timestamp() for end in ends if end)
        return windows.first_open(self.policy.windows if self.window else (), earliest)

    @property
    def awaits_approval(self) -> bool:
        return bool(self.active_run and self.active_run.status == Run.Status.AWAITING_APPROVAL)


def pool_statuses(cluster: Cluster, inventory: Inventory, access: Access) -> list[PoolStatus]:
    now, policies, machines = timezone.now().timestamp(), policies_of(cluster), inventory.machines
    plan_inputs = pool_plan_inputs(cluster, policies, now)
    unfinished = cluster.runs.filter(status__in=Run.UNFINISHED, dry_run=False)
    # Newest first, so the oldest of a pool, which is the one at work, stays.
    runs = {run.nodepool: run for run in unfinished.only("cluster", "nodepool", "status")}
    statuses = []
    for name in inventory.pool_names:
        policy = policies.get(name, DEFAULT_POLICY)
        blockers = eligibility.pool_blockers(name, machines, policies, plan_inputs)
        if policy.mode == Mode.OBSERVE:
            blockers = [blocker for blocker in blockers if blocker.code in _BINDS_KARPENTER]
        statuses.append(
            PoolStatus(
                name=name,
                policy=policy,
                rows=inventory.rows_in(name),
                blockers=blockers,
                karpenter_consolidates=consolidates(machines.nodepools.get(name)),
                potential=inventory.still_to_save(name),
                active_run=runs.get(name),
                now=now,
                may_pause=access.allows(Role.PAUSER, cluster.name, name),
                may_operate=access.allows(Role.OPERATOR, cluster.name, name),
            )
        )
    return statuses


def next_opening(pools: list[PoolStatus]) -> tuple[float, str] | None:
    """When a pool that has windows next opens, and which."""
    closed = (pool for pool in pools if pool.window)
    return min(((pool.opens_at, pool.name) for pool in closed if pool.opens_at), default=None)


class Verdict(NamedTuple):
    """The overview's first sentence: may pods be evicted for consolidation right now?"""

    title: str
    detail: str
    tone: str
    icon: str


def verdict_on(cluster: Cluster, pools: list[PoolStatus], *, is_stopped: bool) -> Verdict:
    opened = [pool for pool in pools if pool.is_open]
    if is_stopped:
        lift = f"`kubectl annotate namespace kube-system {keys.PAUSED}-`"
        detail = f"The kube-system Namespace carries {keys.PAUSED}. To lift it, run {lift}."
        return Verdict("The emergency stop is set", detail, "bad", "bad")
    if cluster.other_installation:
        detail = "The pauses and policies shown here have no effect, so pods may be evicted."
        return Verdict("Consolidation is decided elsewhere", detail, "warn", "warn")
    if pools and all(pool.is_paused for pool in pools):
        return Verdict("Consolidation is paused", "karpweb evicts nothing.", "warn", "pause")
    if cluster.is_stale:
        detail = "karpweb evicts nothing meanwhile. Karpenter may still take any node not held."
        return Verdict("The cluster is not being read", detail, "warn", "warn")
    if not pools:
        return Verdict("There is nothing to consolidate", "No NodePool was found.", "plain", "info")
    if waiting := [pool.name for pool in pools if pool.awaits_approval]:
        detail = f"karpweb evicts nothing in {listed(waiting, 3)} until someone approves it."
        states = _states([pool for pool in pools if not pool.is_open])
        return Verdict("A plan awaits approval", f"{detail} {states}", "warn", "clock")
    only = pools[0].explanation if len(pools) == 1 else ""
    if len(opened) == len(pools):
        detail = only or "Every NodePool is open."
        return Verdict("Consolidation is allowed now", detail, "ok", "ok")
    detail = only or _states([pool for pool in pools if not pool.is_open])
    if opened:
        title = f"Consolidation is allowed in {len(opened)} of {len(pools)} NodePools"
        return Verdict(title, detail, "ok", "ok")
    return Verdict("Consolidation is not allowed now", detail, "plain", "clock")


def _states(pools: list[PoolStatus]) -> str:
    names_by_state: dict[str, list[str]] = {}
    for pool in pools:
        names_by_state.setdefault(pool.state[0], []).append(pool.name)
    return " ".join(f"{state}: {listed(names, 3)}." for state, names in names_by_state.items())


def rotation_progress(cluster: Cluster, nodepool: str = "") -> list[tuple[RotationStatus, int]]:
    """The pools that have nodes to replace or a warning, each with how many it has replaced."""
    return [
        (each, nodes_rotated_since(cluster, each.nodepool, each.since) if each.since else 0)
        for each in rotation_statuses(cluster, nodepool)
        if each.nodes_left or each.warnings
    ]
