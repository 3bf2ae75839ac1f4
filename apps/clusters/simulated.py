"""A simulated cluster on the wall clock, kept in the database so that every process shares it."""

import time
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from apps.clusters.locks import bounded_transaction
from apps.clusters.models import Cluster, SimulatedState
from apps.clusters.storage import load_catalog, store_catalog
from karpweb.core.model.gateway import AnnotationPatch, ClaimRequest, EvictionResult, Observation
from karpweb.core.model.objects import (
    LabelSelector,
    Node,
    NodeClaim,
    NodePool,
    Pod,
    Taint,
    Workload,
)
from karpweb.core.model.snapshot import Snapshot
from karpweb.simulation.cluster.conditions import Faults, Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.scenarios import demo

Answer = TypeVar("Answer")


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


# A thread takes its entry out while it works, so no lock is held while waiting for the database.
_loaded: dict[int, _Loaded] = {}


def _tick(when: float) -> float:
    return when // demo.TICK_SECONDS * demo.TICK_SECONDS


def store_simulation(
    cluster: Cluster,
    snapshot: Snapshot,
    *,
    timings: Timings = demo.DEMO_TIMINGS,
    faults: Faults | None = None,
    demo_opened_at: float | None = None,
) -> None:
    """Replaces the simulated cluster. Its prices are those that `load_catalog` gives."""
    state = State(
        snapshot=msgspec.structs.replace(snapshot, taken_at=min(snapshot.taken_at, time.time())),
        timings=timings,
        faults=faults or Faults(),
        demo_opened_at=demo_opened_at,
    )
    _save(cluster, state)


def _save(cluster: Cluster, state: State) -> str:
    version, data = uuid.uuid4().hex, zlib.compress(msgspec.msgpack.encode(state), 1)
    if not SimulatedState.objects.filter(cluster=cluster).update(version=version, data=data):
        SimulatedState.objects.create(cluster=cluster, version=version, data=data)
    return version


class SimulatedGateway:
    """A ClusterGateway. A cluster that has no state yet starts as a copy of the demo's."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._row = SimulatedState.objects.filter(cluster=cluster)

    def snapshot(self) -> Snapshot:
        return self.read(SimulatedCluster.snapshot)

    def watch(self) -> "PollingWatch":
        return PollingWatch(self)

    def is_stopped(self) -> bool:
        return self.read(SimulatedCluster.is_stopped)

    def get_nodepool(self, name: str) -> NodePool | None:
        return self.read(lambda cluster: cluster.get_nodepool(name))

    def get_node(self, name: str) -> Node | None:
        return self.read(lambda cluster: cluster.get_node(name))

    def list_nodes(self, nodepool: str | None = None) -> list[Node]:
        return self.read(lambda cluster: cluster.list_nodes(nodepool))

    def get_claim(self, name: str) -> NodeClaim | None:
        return self.read(lambda cluster: cluster.get_claim(name))

    def list_claims(self, nodepool: str | None = None) -> list[NodeClaim]:
        return self.read(lambda cluster: cluster.list_claims(nodepool))

    def list_pods(
        self,
        *,
        node_name: str | None = None,
        namespace: str | None = None,
        selector: LabelSelector | None = None,
    ) -> list[Pod]:
        return self.read(
            lambda each: each.list_pods(node_name=node_name, namespace=namespace, selector=selector)
        )

    def get_workload(self, key: str) -> Workload | None:
        return self.read(lambda cluster: cluster.get_workload(key))

    def update_node(
        self,
        node: Node,
        *,
        annotations: AnnotationPatch | None = None,
        taints: Sequence[Taint] | None = None,
    ) -> Node:
        return self.write(
            lambda each: each.update_node(node, annotations=annotations, taints=taints)
        )

    def annotate_claim(self, claim: NodeClaim, annotations: AnnotationPatch) -> NodeClaim:
        return self.write(lambda cluster: cluster.annotate_claim(claim, annotations))

    def create_claim(self, request: ClaimRequest) -> None:
        self.write(lambda cluster: cluster.create_claim(request))

    def delete_claim(self, claim: NodeClaim, *, if_unchanged: bool = False) -> None:
        self.write(lambda cluster: cluster.delete_claim(claim, if_unchanged=if_unchanged))

    def evict(self, pod: Pod) -> EvictionResult:
        return self.write(lambda cluster: cluster.evict(pod))

    def scale(
        self,
        workload: Workload,
        replicas: int,
        annotations: AnnotationPatch,
        *,
        labels: AnnotationPatch | None = None,
    ) -> None:
        self.write(lambda cluster: cluster.scale(workload, replicas, annotations, labels=labels))

    def record_event(self, node: Node, reason: str, message: str) -> None:
        """Nobody can run kubectl against a simulated cluster, so its Events are not kept."""

    def read(self, ask: Callable[[SimulatedCluster], Answer]) -> Answer:
        """Runs `ask` on the cluster, with no lock if nothing has happened since the last call."""
        version, now = self._row.values_list("version", flat=True).first(), time.time()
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
                loaded.version = _save(self._cluster, loaded.state)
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
        state = msgspec.msgpack.decode(zlib.decompress(row.data), type=State)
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
