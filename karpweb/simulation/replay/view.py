"""A run's view of a simulated cluster, with the short cuts that make a replay fast."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.disruption.state import RunState
from karpweb.core.eligibility.inputs import Activity, PlanInputs, PoolActivity
from karpweb.core.eligibility.timers import Timers
from karpweb.core.forecast.forecaster import Forecaster
from karpweb.core.model.plan import Blocker, Plan, Step
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.planner.decide import decide
from karpweb.core.policy import Mode, Policy
from karpweb.core.scheduling import ClusterFit
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.replay.candidate_filter import CandidateFilter
from karpweb.simulation.replay.runs import MemoryStore, MemoryView, rotations_in


class SimulatedObserver:
    """Keeps a current snapshot, the timers, and what one plan can reuse of another."""

    def __init__(self, cluster: SimulatedCluster, store: MemoryStore) -> None:
        self._cluster, self._store = cluster, store
        self._log: list[Change] | None = None
        self._snapshot = Snapshot()
        self._timers, self._forecaster = Timers(), Forecaster()
        # None until the timers have seen the first snapshot.
        self._untimed: list[Change] | None = None
        self._activity = Activity()
        self.models = planner.Models()
        self.filters: dict[str, CandidateFilter] = {}

    def snapshot(self) -> Snapshot:
        cluster = self._cluster
        if self._log is None:
            # Only now, since a replay of Karpenter alone never looks, and the log would only grow.
            self._snapshot, self._log = cluster.snapshot(), cluster.world.store.open_log()
        cluster.workloads.settle()
        if self._log:
            self._snapshot = self._snapshot.changed(self._log)
            if self._untimed is not None:
                self._untimed += self._log
            self._log.clear()
        self._snapshot.taken_at = cluster.now
        return self._snapshot

    def run_timers(self) -> None:
        snapshot, policies = self.snapshot(), self._store.policies
        changes, gap, self._untimed = self._untimed or [], self._untimed is None, []
        timed = {name: _as_timed(policy) for name, policy in policies.items()}
        catalog = self._cluster.machines.supply.catalog()
        self._timers.observe(snapshot, changes, catalog, timed, snapshot.taken_at, gap)
        self._forecaster.observe(snapshot)
        self._activity = self._timers.activity()
        self._activity.forecast = self._forecaster.forecast(catalog, policies)

    def follow_demand(self) -> None:
        """Shows the forecaster the cluster, more often than the timers need to see it."""
        self._forecaster.observe(self.snapshot())

    def plan_inputs(self) -> PlanInputs:
        """With the timers as they were when they last ran."""
        pools = dict(self._activity.pools)
        store = self._store
        for name, breaker in store.breakers.items():
            under_way = rotations_in(store.active[name]) if name in store.active else ()
            pools[name] = replace(
                pools.get(name) or PoolActivity(),
                run_failed_at=breaker.failed_at,
                breaker_until=breaker.open_until,
                rotated_at=(*store.rotated_at[name], *under_way),
            )
        activity, pauses = replace(self._activity, pools=pools), tuple(self._store.pauses)
        return PlanInputs(now=self._cluster.now, activity=activity, pauses=pauses)


class ReplayView(MemoryView):
    """Nothing lags in a replay, so a reconcile reads the cluster only once.

    It consolidates with the quick search, which takes less time than following earlier steps.
    A rotation is rare and decides what the pool looks like, so it gets the full search.
    """

    def __init__(
        self,
        run: RunState,
        cluster: SimulatedCluster,
        store: MemoryStore,
        observer: SimulatedObserver,
    ) -> None:
        super().__init__(run, cluster, cluster, store)
        self._observer = observer

    def read_plan_inputs(self) -> PlanInputs:
        return self._observer.plan_inputs()

    def last_snapshot(self) -> Snapshot:
        return self._observer.snapshot()

    def read_cluster(self) -> Snapshot:
        if self._run.steps:
            self._observer.run_timers()
        return self.last_snapshot()

    def refreshed(
        self, snapshot: Snapshot, *, nodes: Iterable[str] = (), workloads: Collection[str] = ()
    ) -> Snapshot:
        return snapshot

    def with_machines(self, snapshot: Snapshot) -> Snapshot:
        return snapshot

    def scheduler(self, snapshot: Snapshot) -> ClusterFit:
        return self._cluster.world.fit

    def plan(
        self,
        snapshot: Snapshot,
        plan_inputs: PlanInputs,
        keep: Mapping[str, Blocker],
        *,
        policy: Policy | None = None,
        following: Sequence[Step] = (),
    ) -> Plan:
        pool, observer = self._run.nodepool, self._observer
        shortlists: Iterable[dict[str, Blocker]] = [{}]
        full_search = partial(super().plan, snapshot, plan_inputs, keep, policy=policy)
        if any(step.is_rotation for step in self._run.upcoming_steps):
            return full_search(following=following)
        outgoing = self.outgoing(snapshot)
        if self._run.plan is None:
            if pool not in observer.filters:
                observer.filters[pool] = CandidateFilter(self._cluster, pool)
            paybacks = plan_inputs.forecast.payback_seconds
            shortlists = observer.filters[pool].shortlists(self.policy, paybacks)
        for left_out in shortlists:
            plan = decide(
                snapshot,
                self.catalog,
                {**self.policies, pool: policy or self.policy},
                plan_inputs,
                nodepool=pool,
                keep={name: it for name, it in left_out.items() if name not in outgoing} | {**keep},
                effort=planner.Effort.QUICK,
                models=observer.models,
            )
            if plan.steps:
                break
        return full_search() if any(step.is_rotation for step in plan.steps) else plan


def _as_timed(policy: Policy) -> Policy:
    """Turns off the nodes' timers in `observe` mode, where nothing in a replay reads them."""
    if policy.mode == Mode.OBSERVE:
        return replace(policy, empty_after_seconds=0.0, underutilized_after_seconds=0.0)
    return policy
