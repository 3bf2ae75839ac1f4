"""A simulated cluster on the wall clock, kept in the database so that every process shares it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

import msgspec

from apps.clusters.blobs import Blobs, unpacked
from apps.clusters.locks import bounded_transaction
from apps.clusters.models import Cluster, SimulatedState
from apps.clusters.storage import load_catalog, store_catalog
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.simulation.cluster.conditions import Faults, Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.scenarios import demo

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")


class State(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Stored with these field names."""

    snapshot: Snapshot
    timings: Timings = Timings()
    faults: Faults = msgspec.field(default_factory=Faults)
    # Set on a cluster that follows the demo's load.
    demo_opened_at: float | None = None


@dataclass
class _Loaded:
    version: str
    state: State
    cluster: SimulatedCluster

    def is_current(self, now: float) -> bool:
        is_steady = self.state.demo_opened_at is None or _tick(now) == _tick(self.cluster.now)
        return is_steady and self.cluster.world.event_queue.is_idle_until(now)

    def catch_up(self, now: float) -> None:
        before, opened_at = _tick(self.cluster.now), self.state.demo_opened_at
        self.cluster.advance(now)
        if opened_at is not None and _tick(now) > before:
            for key, replicas in demo.replicas_at(_tick(now), opened_at).items():
                self.cluster.workloads.scale(key, replicas)


_states = Blobs(SimulatedState, State)
# A thread takes its entry out while it works, so no lock is held while waiting for the database.
_loaded: dict[int, _Loaded] = {}


def _tick(when: float) -> float:
    return when // demo.TICK_SECONDS * demo.TICK_SECONDS


def store_simulation(
    cluster: Cluster, snapshot: Snapshot, *, demo_opened_at: float | None = None
) -> None:
    """Replaces the simulated cluster. Its prices are those that `load_catalog` gives."""
    snapshot = msgspec.structs.replace(snapshot, taken_at=min(snapshot.taken_at, time.time()))
    state = State(snapshot=snapshot, timings=demo.DEMO_TIMINGS, demo_opened_at=demo_opened_at)
    _states.save(cluster, state)


def _forwarded(
    method: Callable[Concatenate[SimulatedCluster, Arguments], Answer], *, writes: bool = False
) -> Callable[Concatenate["SimulatedGateway", Arguments], Answer]:
    """Makes a method of the gateway that calls `method` on the stored cluster."""

    def call(
        gateway: "SimulatedGateway", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Answer:
        run = gateway.write if writes else gateway.read
        return run(lambda cluster: method(cluster, *args, **kwargs))

    return call


class SimulatedGateway:
    """A ClusterGateway. A cluster that has no state yet starts as a copy of the demo's."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._row = SimulatedState.objects.filter(cluster=cluster)

    snapshot = _forwarded(SimulatedCluster.snapshot)
    is_stopped = _forwarded(SimulatedCluster.is_stopped)
    get_namespace = _forwarded(SimulatedCluster.get_namespace)
    list_policy_resources = _forwarded(SimulatedCluster.list_policy_resources)
    set_policy_status = _forwarded(SimulatedCluster.set_policy_status, writes=True)
    get_nodepool = _forwarded(SimulatedCluster.get_nodepool)
    get_node = _forwarded(SimulatedCluster.get_node)
    list_nodes = _forwarded(SimulatedCluster.list_nodes)
    get_claim = _forwarded(SimulatedCluster.get_claim)
    list_claims = _forwarded(SimulatedCluster.list_claims)
    claim_warnings = _forwarded(SimulatedCluster.claim_warnings)
    list_pods = _forwarded(SimulatedCluster.list_pods)
    get_workload = _forwarded(SimulatedCluster.get_workload)
    update_node = _forwarded(SimulatedCluster.update_node, writes=True)
    annotate_claim = _forwarded(SimulatedCluster.annotate_claim, writes=True)
    annotate_pod = _forwarded(SimulatedCluster.annotate_pod, writes=True)
    may_annotate_pods = _forwarded(SimulatedCluster.may_annotate_pods)
    create_claim = _forwarded(SimulatedCluster.create_claim, writes=True)
    delete_claim = _forwarded(SimulatedCluster.delete_claim, writes=True)
    evict = _forwarded(SimulatedCluster.evict, writes=True)
    scale = _forwarded(SimulatedCluster.scale, writes=True)

    def watch(self) -> "PollingWatch":
        return PollingWatch(self)

    def clock_ahead_seconds(self) -> float:
        return 0.0

    def record_event(self, subject: Node | Pod, reason: str, message: str) -> None:
        """Nobody can run kubectl against a simulated cluster, so its Events are not kept."""

    def read(self, ask: Callable[[SimulatedCluster], Answer]) -> Answer:
        """Runs `ask` on the cluster, with no lock if nothing has happened since the last call."""
        version, now = _states.version(self._cluster), time.time()
        if (loaded := _loaded.pop(self._cluster.pk, None)) is not None:
            try:
                if loaded.version == version and loaded.is_current(now):
                    loaded.cluster.advance(now)
                    return ask(loaded.cluster)
            finally:
                _loaded[self._cluster.pk] = loaded
        return self.write(ask)

    def write(self, act: Callable[[SimulatedCluster], Answer]) -> Answer:
        """Runs `act` on the cluster as it is now, and stores what changed, faults included."""
        with bounded_transaction():
            loaded = self._lock()
            cluster, store = loaded.cluster, loaded.cluster.world.store
            before = store.version, msgspec.structs.astuple(cluster.faults)
            loaded.catch_up(time.time())
            answer = act(cluster)
            cluster.workloads.settle()
            if before != (store.version, msgspec.structs.astuple(cluster.faults)):
                loaded.state.snapshot = store.snapshot(cluster.now)
                loaded.version = _states.save(self._cluster, loaded.state)
        _loaded[self._cluster.pk] = loaded
        return answer

    def _lock(self) -> _Loaded:
        version = self._row.select_for_update().values_list("version", flat=True).first()
        loaded = _loaded.pop(self._cluster.pk, None)
        if loaded is not None and loaded.version == version:
            return loaded
        if version is None:
            self._start()
        row = self._row.get()
        state = unpacked(row.data, State)
        catalog = load_catalog(self._cluster)
        cluster = SimulatedCluster(
            state.snapshot, catalog, timings=state.timings, faults=state.faults
        )
        return _Loaded(row.version, state, cluster)

    def _start(self) -> None:
        Cluster.objects.select_for_update().get(pk=self._cluster.pk)
        if not self._row.exists():
            now = time.time()
            if not load_catalog(self._cluster).offerings:
                store_catalog(self._cluster, demo.demo_catalog())
            store_simulation(self._cluster, demo.fresh_cluster(now), demo_opened_at=now)


class PollingWatch:
    def __init__(self, gateway: SimulatedGateway) -> None:
        self._gateway = gateway
        self._last: Snapshot | None = None

    def poll(self, wait_seconds: float) -> Observation:
        if self._last is not None:
            time.sleep(wait_seconds)
        earlier, self._last = self._last, None
        self._last = snapshot = self._gateway.snapshot()
        if earlier is None:
            return Observation(snapshot, [], gap=True)
        return Observation(snapshot, snapshot.changes_since(earlier), gap=False)

    def close(self) -> None:
        self._last = None
