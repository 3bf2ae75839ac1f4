"""What the database does for runs, in memory: a RunStore and a ClusterView for simulated time."""

from abc import ABC
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from karpweb.core.disruption import breaker, permission
from karpweb.core.disruption.state import (
    REMOVED_STATES,
    EvictionRecord,
    NodeState,
    Recovered,
    RunState,
    Status,
    StepRecord,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility.inputs import ActivePause
from karpweb.core.model.errors import Refused
from karpweb.core.model.gateway import ClusterReader
from karpweb.core.model.plan import Reason
from karpweb.core.policy import DEFAULT_POLICY, Policies, Policy
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.cluster.gateway import SimulatedCluster


class MemoryStore:
    """The policies, pauses and runs of one cluster. It is the RunStore of every run."""

    def __init__(self) -> None:
        self.policies: Policies = {}
        self.pauses: list[ActivePause] = []
        # By NodePool name.
        self.active: dict[str, RunState] = {}
        self.breakers: dict[str, breaker.Breaker] = defaultdict(breaker.Breaker)
        self.abandoned_evictions: list[EvictionRecord] = []
        self.rotated_at: dict[str, list[float]] = defaultdict(list)
        self._recent_steps: dict[str, deque[StepRecord]] = defaultdict(deque)

    def save(self, run: RunState) -> None:
        for event in run.events:
            if isinstance(event, Recovered) and event.eviction in self.abandoned_evictions:
                self.abandoned_evictions.remove(event.eviction)
        run.events.clear()

    def cancelled_by(self) -> str:
        return ""

    def take_nodepool(self) -> bool:
        """Only one run of a pool is ever started at a time."""
        return True

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def begin_write(self) -> None:
        """Simulated writes take no time, so no pause has to wait for one."""

    end_write = begin_write

    def finish(self, run: RunState, pool_size: int, now: float) -> None:
        """Takes a run that has ended off the active ones, and counts it towards the breaker."""
        pool, steps = run.nodepool, self._recent_steps[run.nodepool]
        del self.active[pool]
        self.abandoned_evictions += run.open_evictions
        self.rotated_at[pool] += rotations_in(run)
        steps.extend(step for step in run.steps if step.launches)
        while steps and steps[0].started_at < now - breaker.REPEAT_SECONDS:
            steps.popleft()
        if run.status == Status.FAILED:
            self.breakers[pool] = breaker.after_failure(self.breakers[pool], run, now)
        elif run.status == Status.SUCCEEDED and run.steps:
            self.breakers[pool] = breaker.after_success(self.breakers[pool], steps, pool_size, now)


def rotations_in(run: RunState) -> list[float]:
    """When the run removed expiring nodes."""
    steps = (step for step in run.steps if step.planned.reason == Reason.EXPIRING)
    return [it.changed_at for step in steps for it in step.removals if it.state in REMOVED_STATES]


class MemoryView(ClusterView, ABC):
    """It leaves open how the cluster is observed."""

    def __init__(
        self, run: RunState, reader: ClusterReader, cluster: SimulatedCluster, store: MemoryStore
    ) -> None:
        self._cluster, self._store = cluster, store
        super().__init__(run, reader)

    @property
    def now(self) -> float:
        return self._cluster.now

    def read_policy(self) -> tuple[Policy, int | None]:
        return self._store.policies.get(self._run.nodepool, DEFAULT_POLICY), None

    def read_refusal(self) -> Refused | None:
        run, store = self._run, self._store
        return permission.refusal(
            run.nodepool,
            self.policy,
            store.pauses,
            store.breakers[run.nodepool],
            self.now,
            ignore_windows=run.ignore_windows,
        )

    def read_policies(self) -> Policies:
        return self._store.policies

    def prices(self) -> Catalog:
        return self._cluster.machines.supply.catalog()

    def slots_being_taken(self) -> Mapping[str, int]:
        """The simulated catalog counts a slot as taken as soon as its NodeClaim exists."""
        steps = (run.step for run in self._store.active.values() if run.steps)
        launches = (each for step in steps for each in step.nodes if each.reservation_id)
        return Counter(
            each.reservation_id
            for each in launches
            if each.state == NodeState.PLANNED and each not in self._run.launches
        )

    def busy_workloads(self) -> set[str]:
        others = (run for run in self._store.active.values() if run.id != self._run.id)
        return {eviction.workload for run in others for eviction in run.open_evictions}

    def abandoned_evictions(self) -> list[EvictionRecord]:
        return self._store.abandoned_evictions
