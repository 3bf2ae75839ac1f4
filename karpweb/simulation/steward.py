"""karpweb in simulated time: the real timers, gates and planner, beside the model of Karpenter."""

import math
from collections import defaultdict, deque
from collections.abc import Callable

from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.catalog import Catalog
from karpweb.core.clearance import Activity, Circumstances, PauseLease, PoolActivity
from karpweb.core.decide import decide
from karpweb.core.gates.holds import released_nodes
from karpweb.core.objects import NodePool
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy
from karpweb.core.policy.windows import window_state
from karpweb.core.snapshot import Snapshot
from karpweb.core.timers import Timers
from karpweb.simulation.breaker import Breaker
from karpweb.simulation.cluster import SimulatedCluster, SimulatedWatch
from karpweb.simulation.contenders import Contender
from karpweb.simulation.demand import Control, Pause, Scenario, SetPolicy, Trigger
from karpweb.simulation.karpenter import Karpenter
from karpweb.simulation.lookout import Lookout
from karpweb.simulation.prospects import Prospects
from karpweb.simulation.runs import Run, Sleeps
from karpweb.simulation.world import Host


def _waits_for_idleness(policy: Policy) -> bool:
    waits = policy.empty_after_seconds or policy.underutilized_after_seconds
    return policy.mode != Mode.OBSERVE and bool(waits)


def _as_timed(policy: Policy) -> Policy:
    """Finding out which nodes are removable is slow, and of no use to a policy that never waits."""
    if policy.mode == Mode.OBSERVE or not policy.underutilized_after_seconds:
        return replace(policy, utilization_threshold_percent=0)
    return policy


class Steward:
    def __init__(self, cluster: SimulatedCluster, scenario: Scenario, contender: Contender) -> None:
        self._cluster, self._agenda = cluster, cluster.world.agenda
        self._scope, self._contender = scenario.nodepool, contender
        self.lookout = Lookout(cluster.world)
        # The pools for which there is news that no plan has seen.
        self._unplanned: set[str] = set()
        self.on_run_ended: Callable[[Run], object] = bool
        self._in_force: dict[str, Policy] = {}
        self._pauses: list[PauseLease] = []
        self._timers = Timers()
        self._prospects: dict[str, Prospects] = {}
        self._models = planner.Models()
        self._watch: SimulatedWatch | None = None
        self._runs: dict[str, Run] = {}
        self._triggers: dict[str, deque[Trigger]] = defaultdict(deque)
        self._scheduled_at: dict[str, float] = {}
        self._breakers: dict[str, Breaker] = defaultdict(Breaker)
        self._karpenter = Karpenter(cluster, self._as_karpenter_sees, self._is_held)
        self._gated: set[str] = set()
        self._released: set[str] = set()
        for control in scenario.controls:
            if control.at <= cluster.now:
                self._obey(control)
            else:
                self._agenda.at(control.at, self._obey, control)
        self._agenda.after(0, self._tick)

    def policy_of(self, nodepool: str) -> Policy:
        return self._imposed_on(nodepool) or self._in_force.get(nodepool, DEFAULT_POLICY)

    def _may_continue(self, run: Run) -> bool:
        policy = self.policy_of(run.nodepool)
        if policy.mode != Mode.DRIVE or self._is_paused(run.nodepool):
            return False
        is_always_open = run.ignore_windows or not policy.windows
        return is_always_open or window_state(policy.windows, self._agenda.now).is_open

    def _imposed_on(self, nodepool: str) -> Policy | None:
        return self._contender.policy_for(nodepool) if self._scope in ("", nodepool) else None

    def _as_karpenter_sees(self, pool: NodePool) -> NodePool:
        settings = self._contender.karpenter
        if settings is not None and self._scope in ("", pool.name):
            return replace(
                pool,
                consolidation_policy=settings.consolidation_policy,
                consolidate_after=settings.consolidate_after,
            )
        if self.policy_of(pool.name).mode == Mode.DRIVE:
            return replace(pool, consolidate_after="Never")
        return pool

    def _is_held(self, host: Host) -> bool:
        if self._pauses and self._is_paused(host.nodepool):
            return True
        return host.name not in self._released and host.nodepool in self._gated

    def _is_paused(self, nodepool: str) -> bool:
        now = self._agenda.now
        return any(
            each.nodepool in ("", nodepool) and now < each.expires_at for each in self._pauses
        )

    def _obey(self, control: Control) -> None:
        self.lookout.expect_news(control.at)
        match control:
            case SetPolicy():
                self._in_force[control.nodepool] = control.policy
            case Pause():
                self._pauses = [each for each in self._pauses if each.expires_at > control.at]
                self._pauses.append(PauseLease(nodepool=control.nodepool, expires_at=control.until))
            case Trigger() if self._imposed_on(control.nodepool) is None:
                self._triggers[control.nodepool].append(control)
                self._start_triggered(control.nodepool)

    def _policies(self) -> dict[str, Policy]:
        return {name: self.policy_of(name) for name in self._cluster.world.live.nodepools}

    def _tick(self) -> None:
        self._agenda.after(self.lookout.tick_seconds, self._tick)
        policies, snapshot = self._policies(), None
        self._gated = {name for name, each in policies.items() if each.mode == Mode.GATE}
        if all(each.mode == Mode.OBSERVE for each in policies.values()):
            return
        if self.lookout.has_news():
            snapshot, self._unplanned = self._observe(policies), set(policies)
            if self._gated:
                self._released = released_nodes(snapshot, policies, self._circumstances())
                self._karpenter.wake()
        for name, policy in policies.items():
            if name in self._unplanned and self._is_due(name, policy):
                self._unplanned.remove(name)
                if self._start(name, snapshot := snapshot or self._observe(policies)):
                    self._scheduled_at[name] = self._agenda.now

    def _is_due(self, nodepool: str, policy: Policy) -> bool:
        rested = self._agenda.now - self._scheduled_at.get(nodepool, -math.inf)
        is_free = policy.mode == Mode.DRIVE and nodepool not in self._runs
        return is_free and policy.interval_seconds is not None and rested >= policy.interval_seconds

    def _observe(self, policies: dict[str, Policy]) -> Snapshot:
        self._watch = self._watch or self._cluster.watch()
        snapshot, changes, gap = self._watch.poll()
        if any(map(_waits_for_idleness, policies.values())):
            timed = {name: _as_timed(policy) for name, policy in policies.items()}
            self._timers.observe(snapshot, changes, self._catalog(), timed, snapshot.taken_at, gap)
        else:
            self._timers.observe_events(snapshot, changes, policies, gap)
        return snapshot

    def _catalog(self) -> Catalog:
        return self._cluster.machines.supply.catalog()

    def _circumstances(self) -> Circumstances:
        activity: Activity = self._timers.activity()
        pools = dict(activity.pools)
        for name, breaker in self._breakers.items():
            seen = pools.get(name) or PoolActivity()
            pools[name] = replace(
                seen, run_failed_at=breaker.failed_at, breaker_until=breaker.until
            )
        return Circumstances(
            now=self._agenda.now,
            activity=replace(activity, pools=pools),
            pauses=tuple(self._pauses),
        )

    def _start_triggered(self, nodepool: str) -> None:
        while self._triggers[nodepool] and nodepool not in self._runs:
            self._start(
                nodepool, self._observe(self._policies()), self._triggers[nodepool].popleft()
            )

    def _start(self, nodepool: str, snapshot: Snapshot, trigger: Trigger | None = None) -> bool:
        policy = self.policy_of(nodepool)
        if policy.mode != Mode.DRIVE or nodepool in self._runs:
            return False
        ignore_windows = trigger is not None and trigger.ignore_windows
        circumstances = replace(
            self._circumstances(), triggered=trigger is not None, ignore_windows=ignore_windows
        )
        prospects = self._prospects.setdefault(nodepool, Prospects(self._cluster, nodepool))
        for left_out in prospects.shortlists(policy):
            plan = decide(
                snapshot,
                self._catalog(),
                self._policies(),
                circumstances,
                nodepool=nodepool,
                keep=left_out,
                effort=planner.Effort.QUICK,
                models=self._models,
            )
            self.lookout.expect_timers_of(plan)
            if plan.steps:
                break
        else:
            return False
        run = Run(self._cluster, self._may_continue, plan, policy, ignore_windows=ignore_windows)
        self._runs[nodepool] = run
        self._resume(run, run.play())
        return True

    def _resume(self, run: Run, sleeps: Sleeps) -> None:
        if (seconds := next(sleeps, None)) is not None:
            self._agenda.after(seconds, self._resume, run, sleeps)
            return
        del self._runs[run.nodepool]
        self._unplanned.add(run.nodepool)
        self.on_run_ended(run)
        self._breakers[run.nodepool].count(run, len(self._cluster.list_nodes(run.nodepool)))
        self._agenda.after(0, self._start_triggered, run.nodepool)
