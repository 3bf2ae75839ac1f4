"""karpweb in simulated time: the real planner, runs and holds, beside a model of Karpenter."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from uuid import UUID

from msgspec.structs import replace

from karpweb.core.disruption import driver, marks
from karpweb.core.disruption.evicting import MAX_BATCH
from karpweb.core.disruption.holds import HoldRules, released_nodes
from karpweb.core.disruption.methods import launch_ahead
from karpweb.core.disruption.state import Cause, Phase, RunState
from karpweb.core.disruption.steering.controller import SteeringController
from karpweb.core.disruption.steering.steerer import SteeringInputs
from karpweb.core.eligibility.inputs import ActivePause
from karpweb.core.model.objects import NodePool
from karpweb.core.policy import DEFAULT_POLICY, Drift, Mode, Policy
from karpweb.core.policy.selection import by_nodepool
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.karpenter import Karpenter
from karpweb.simulation.replay.runs import MemoryStore
from karpweb.simulation.replay.trigger import ReconcileTrigger
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.replay.view import ReplayView, SimulatedObserver
from karpweb.simulation.scenarios.demand import Control, Pause, Scenario, SetPolicy, Trigger

# A run that waits is looked at no more often than this.
POLL_SECONDS = 2.0
# How long it is left alone at most while its evicted pods' replacements start.
MAX_SKIP_SECONDS = 30.0
# Steering has no more to do after this long without a change.
STILL_SECONDS = 90.0


class SimulatedController:
    """Does what the observer, the schedule and the workers do, on the cluster's event queue."""

    def __init__(
        self, cluster: SimulatedCluster, scenario: Scenario, variant: PolicyVariant
    ) -> None:
        self._cluster, self._event_queue = cluster, cluster.world.event_queue
        self._scope, self._variant = scenario.nodepool, variant
        self.trigger = ReconcileTrigger(cluster.world)
        self.on_run_ended: Callable[[RunState], object] = bool
        self._store = MemoryStore()
        self._observer = SimulatedObserver(cluster, self._store)
        self._in_force: dict[str, Policy | None] = {}
        # The pools for which there is news that no plan has seen.
        self._unplanned: set[str] = set()
        self._triggers: dict[str, deque[Trigger]] = defaultdict(deque)
        self._scheduled_at: dict[str, float] = {}
        self._released: frozenset[str] = frozenset()
        # How many nodes had been launched when the holds were last written.
        self._held_launches: int | None = None
        self._launched_ahead_at: dict[str, float] = {}
        self.steering = SteeringController(cluster, lambda: cluster.now)
        self._last_state: object = None
        self._changed_at = cluster.now
        self._karpenter = Karpenter(cluster, self._as_karpenter_sees)
        self._update_policies()
        if any(each.drift == Drift.MANAGED for each in self._store.policies.values()):
            self._write_holds()
        for control in scenario.controls:
            self._event_queue.at(control.at, self._obey, control)
        self._event_queue.after(0, self._tick)

    def _imposed_on(self, nodepool: str) -> Policy | None:
        pools = self._cluster.world.live.nodepools
        return self._variant.policy_for(nodepool, pools) if self._scope in ("", nodepool) else None

    def _update_policies(self) -> None:
        pools = self._cluster.world.live.nodepools
        in_force = by_nodepool({name: it for name, it in self._in_force.items() if it}, pools)
        self._store.policies = {
            name: self._imposed_on(name) or in_force.get(name, DEFAULT_POLICY) for name in pools
        }

    def _as_karpenter_sees(self, pool: NodePool) -> NodePool:
        settings = self._variant.karpenter
        if settings is not None and self._scope in ("", pool.name):
            return replace(
                pool,
                consolidation_policy=settings.consolidation_policy,
                consolidate_after=settings.consolidate_after,
            )
        if self._store.policies.get(pool.name, DEFAULT_POLICY).mode == Mode.DRIVE:
            return replace(pool, consolidate_after="Never")
        return pool

    def _obey(self, control: Control) -> None:
        self.trigger.expect_news(control.at)
        match control:
            case SetPolicy():
                self._in_force[control.nodepool] = control.policy
                self._update_policies()
                self._write_holds()
            case Pause():
                lasting = [each for each in self._store.pauses if each.expires_at > control.at]
                pause = ActivePause(nodepool=control.nodepool, expires_at=control.until)
                self._store.pauses = [*lasting, pause]
                self._write_holds()
                self._event_queue.at(control.until, self._write_holds)
            case Trigger() if self._imposed_on(control.nodepool) is None:
                self._triggers[control.nodepool].append(control)
                self._start_triggered(control.nodepool)

    def _tick(self) -> None:
        self._event_queue.after(self.trigger.tick_seconds, self._tick)
        if not self._store.active and self.trigger.may_skip_tick(self._store.policies):
            return
        if self._store.policies.keys() != self._cluster.world.live.nodepools.keys():
            self._update_policies()
        policies, observer = self._store.policies, self._observer
        if self._held_launches not in (None, self._cluster.world.meter.launches):
            self._write_holds()
        self._steer()
        if all(each.mode == Mode.OBSERVE for each in policies.values()):
            return
        observer.follow_demand()
        if has_news := self.trigger.has_news():
            self._unplanned = set(policies)
            observer.run_timers()
            if any(map(_needs_holds, policies.values())):
                released = released_nodes(observer.snapshot(), policies, observer.plan_inputs())
                self._released = frozenset(released)
                self._write_holds()
        for name, policy in policies.items():
            if name in self._unplanned and self._is_due(name, policy):
                self._unplanned.remove(name)
                if self._start(name, Cause.SCHEDULE).upcoming_steps:
                    self._scheduled_at[name] = self._event_queue.now
            if has_news and policy.mode == Mode.DRIVE and name not in self._store.active:
                self._launch_ahead(name)

    def _launch_ahead(self, nodepool: str) -> None:
        now, observer = self._event_queue.now, self._observer
        if now < self._launched_ahead_at.get(nodepool, -math.inf) + launch_ahead.INTERVAL_SECONDS:
            return
        catalog, policies = self._cluster.machines.supply.catalog(), self._store.policies
        snapshot, plan_inputs = observer.snapshot(), observer.plan_inputs()
        if launch_ahead.step_ahead(nodepool, snapshot, catalog, policies, plan_inputs):
            self._launched_ahead_at[nodepool] = now
            self._start(nodepool, Cause.FORECAST)

    def _steer(self) -> None:
        """As the observer does, but not once the cluster has been still for a while."""
        store, world, steering = self._store, self._cluster.world, self.steering
        has_work = steering.writes or any(each.steers for each in store.policies.values())
        now, state = self._event_queue.now, (world.store.version, store.policies, self._paused())
        if state != self._last_state:
            self._last_state, self._changed_at = state, now
        if has_work and steering.is_due and now <= self._changed_at + STILL_SECONDS:
            inputs = SteeringInputs(
                policies=store.policies,
                catalog=self._cluster.machines.supply.catalog(),
                paused=self._paused(),
                busy=frozenset(store.active),
            )
            steering.reconcile(self._observer.snapshot(), inputs)

    def _paused(self) -> frozenset[str]:
        now = self._event_queue.now
        return frozenset(each.nodepool for each in self._store.pauses if now < each.expires_at)

    def _write_holds(self) -> None:
        now, store, paused = self._event_queue.now, self._store, self._paused()
        holding = {name: each for name, each in store.policies.items() if _needs_holds(each)}
        halted = frozenset(name for name, each in store.breakers.items() if each.is_halted)
        rules = HoldRules(
            policies=holding, paused=paused, released=self._released, halted=halted, now=now
        )
        active = frozenset(run.id for run in store.active.values())
        snapshot = self._cluster.snapshot()
        wanted = marks.wanted_marks(snapshot, marks.MarkInputs(holds=rules, active_runs=active))
        for change in marks.mark_changes(snapshot, wanted, now):
            change.apply(self._cluster)
        self._held_launches = self._cluster.world.meter.launches if holding or paused else None
        self._karpenter.wake()

    def _is_due(self, nodepool: str, policy: Policy) -> bool:
        waited = self._event_queue.now - self._scheduled_at.get(nodepool, -math.inf)
        is_free = policy.mode == Mode.DRIVE and nodepool not in self._store.active
        return is_free and policy.interval_seconds is not None and waited >= policy.interval_seconds

    def _start_triggered(self, nodepool: str) -> None:
        if self._triggers[nodepool] and nodepool not in self._store.active:
            trigger = self._triggers[nodepool].popleft()
            self._start(nodepool, Cause.TRIGGER, ignore_windows=trigger.ignore_windows)

    def _start(self, nodepool: str, cause: Cause, *, ignore_windows: bool = False) -> RunState:
        now = self._event_queue.now
        run = self._store.active[nodepool] = RunState(
            id=str(UUID(int=int(self._cluster.world.draw(nodepool, now) * 2**128), version=4)),
            nodepool=nodepool,
            cause=cause,
            ignore_windows=ignore_windows,
            # Nobody is there to ask.
            is_approved=True,
            progressed_at=now,
        )
        self._observer.run_timers()
        self._reconcile(run)
        if run.plan is not None:
            self.trigger.expect_timers_of(run.plan)
        return run

    def _reconcile(self, run: RunState) -> None:
        cluster, evicted, delay = self._cluster, len(run.evictions), 0.0
        while not delay and run.phase != Phase.ENDED:
            view = ReplayView(run, cluster, self._store, self._observer)
            delay = driver.advance(run, view, self._store, cluster)
        if run.phase == Phase.ENDED:
            self._finish(run)
            return
        workloads = [each.workload for each in run.open_evictions]
        has_more = run.phase != Phase.DRAINING or len(run.evictions) - evicted >= MAX_BATCH
        # A rotation has a batch for each node that it fills.
        has_more = has_more or run.step.planned.is_rotation if run.steps else has_more
        if workloads and not has_more and (counts := self._pod_counts(workloads)):
            self._wait_for_pods(run, workloads, counts, cluster.now + MAX_SKIP_SECONDS)
        else:
            self._event_queue.after(max(delay, POLL_SECONDS), self._reconcile, run)

    def _wait_for_pods(
        self, run: RunState, workloads: list[str], counts: object, deadline: float
    ) -> None:
        """Skips the reconciles that would only find the same replacements still starting."""
        if self._pod_counts(workloads) != counts or self._event_queue.now >= deadline:
            self._reconcile(run)
        else:
            self._event_queue.after(
                POLL_SECONDS, self._wait_for_pods, run, workloads, counts, deadline
            )

    def _pod_counts(self, workloads: list[str]) -> list[tuple[int, int]] | None:
        """How many pods the workloads have, and how many are Ready. None while one has no node."""
        groups = [it for key in workloads for it in self._cluster.workloads.revisions_of(key)]
        if any(member.group in groups for member in self._cluster.world.unbound):
            return None
        return [(len(group.members), group.ready) for group in groups]

    def _finish(self, run: RunState) -> None:
        pool = run.nodepool
        self._store.finish(run, len(self._cluster.list_nodes(pool)), self._event_queue.now)
        if run.launches:
            self._write_holds()
        if run.steps:
            self._unplanned.add(pool)
            self.on_run_ended(run)
        if self._triggers[pool]:
            self._event_queue.after(0, self._start_triggered, pool)


def _needs_holds(policy: Policy) -> bool:
    """In a replay, Karpenter's own consolidation is off in `drive` mode, so only drift is left."""
    return policy.mode == Mode.GATE or (policy.mode == Mode.DRIVE and policy.drift == Drift.MANAGED)
