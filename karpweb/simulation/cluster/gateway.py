"""A simulated cluster behind the same interface as a real one."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterRejected,
    ClusterUnavailable,
)
from karpweb.core.model.gateway import AnnotationPatch, ClaimRequest, EvictionResult, Observation
from karpweb.core.model.objects import (
    ClusterObject,
    DisruptionBudget,
    Labels,
    LabelSelector,
    Namespace,
    Node,
    NodeClaim,
    NodePool,
    Pod,
    Taint,
    Workload,
)
from karpweb.core.model.policy_resource import PolicyResource, PolicyStatus
from karpweb.core.model.selectors import selects
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.cluster.conditions import Faults, Timings
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.pods import Pods
from karpweb.simulation.cluster.provisioning.machines import Machines, new_claim
from karpweb.simulation.cluster.provisioning.provisioner import Provisioner
from karpweb.simulation.cluster.store import Stored
from karpweb.simulation.cluster.workloads import Workloads
from karpweb.simulation.cluster.world import World


class SimulatedCluster:
    """A ClusterGateway whose time starts at `snapshot.taken_at` and moves only in `advance`.

    Its snapshot is its whole state: a cluster rebuilt from one carries on where this one was.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        catalog: Catalog,
        *,
        seed: int = 0,
        timings: Timings | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.faults = faults or Faults()
        self.world = World(snapshot, catalog, seed, timings or Timings())
        self.pods = Pods(self.world)
        self.workloads = Workloads(self.world, self.pods)
        self.machines = Machines(self.world, self.pods, self.workloads)
        self.provisioner = Provisioner(self.world, self.machines, self.pods)
        self.machines.adopt(snapshot)
        self.workloads.adopt(snapshot)
        self.provisioner.wake()

    @property
    def now(self) -> float:
        return self.world.event_queue.now

    def advance(self, to_time: float) -> None:
        self.world.event_queue.run_until(to_time)

    def put(self, subject: ClusterObject) -> None:
        """Creates or replaces a workload, a PDB or another object that has no lifecycle."""
        if isinstance(subject, Workload):
            self.workloads.apply(subject)
        elif isinstance(subject, DisruptionBudget):
            self.workloads.pdbs.add(self.world.store.put(subject))
        else:
            self.world.store.put(subject)

    def delete(self, subject: ClusterObject) -> None:
        """Deletes a workload, a PDB or another object that has no lifecycle."""
        if isinstance(subject, Workload):
            self.workloads.delete(subject)
            return
        if isinstance(subject, DisruptionBudget):
            self.workloads.pdbs.remove(subject.key)
        self.world.store.delete(subject)

    def snapshot(self) -> Snapshot:
        self._api()
        self.workloads.settle()
        return self.world.store.snapshot(self.now)

    def watch(self) -> "SimulatedWatch":
        return SimulatedWatch(self)

    def is_stopped(self) -> bool:
        return self._api().is_stopped

    def clock_ahead_seconds(self) -> float:
        return 0.0

    def get_namespace(self, name: str) -> Namespace | None:
        return self._api().namespaces.get(name)

    def list_policy_resources(self) -> list[PolicyResource]:
        return list(self._api().policy_resources.values())

    def get_nodepool(self, name: str) -> NodePool | None:
        return self._api().nodepools.get(name)

    def get_node(self, name: str) -> Node | None:
        return self._api().nodes.get(name)

    def list_nodes(self, nodepool: str | None = None) -> list[Node]:
        return [each for each in self._api().nodes.values() if nodepool in (None, each.nodepool)]

    def get_claim(self, name: str) -> NodeClaim | None:
        return self._api().claims.get(name)

    def list_claims(self, nodepool: str | None = None) -> list[NodeClaim]:
        return [each for each in self._api().claims.values() if nodepool in (None, each.nodepool)]

    def claim_warnings(self, name: str) -> list[str]:
        self._api()
        return ["insufficient capacity"] if name in self.machines.without_capacity else []

    def list_pods(
        self,
        *,
        node_name: str | None = None,
        namespace: str | None = None,
        selector: LabelSelector | None = None,
    ) -> list[Pod]:
        return [
            pod
            for pod in self._api().pods.values()
            if node_name in (None, pod.node_name)
            and namespace in (None, pod.namespace)
            and (selector is None or selects(selector, pod.labels))
        ]

    def get_workload(self, key: str) -> Workload | None:
        self.workloads.settle()
        return self._api().workloads.get(key)

    def update_node(
        self,
        node: Node,
        *,
        annotations: AnnotationPatch | None = None,
        taints: Sequence[Taint] | None = None,
    ) -> Node:
        stored = _latest(node, self._api().nodes)
        written = self.machines.write_node(
            self.world.hosts[node.name],
            annotations=_patched(stored.annotations, annotations or {}),
            taints=stored.taints if taints is None else tuple(taints),
        )
        self.world.node_edited.send()
        return written

    def annotate_claim(self, claim: NodeClaim, annotations: AnnotationPatch) -> NodeClaim:
        stored = _latest(claim, self._api().claims)
        patched = _patched(stored.annotations, annotations)
        return self._write_claim(replace(stored, annotations=patched))

    def annotate_pod(self, pod: Pod, annotations: AnnotationPatch) -> Pod:
        stored, member = _latest(pod, self._api().pods), self.world.members.get(pod.key)
        patched = _patched(stored.annotations, annotations)
        written = self.world.store.put(stored, annotations=patched)
        if member is not None:
            member.pod = written
        return written

    def may_annotate_pods(self) -> bool:
        self._api()
        return True

    def create_claim(self, request: ClaimRequest) -> None:
        if request.name not in self._api().claims:
            claim = new_claim(request.pool, request.name, request.labels, request.annotations)
            claim = replace(claim, requirements=request.requirements)
            self.machines.launch(claim, *self.machines.supply.shapes_for(request))

    def delete_claim(self, claim: NodeClaim, *, if_unchanged: bool = False) -> None:
        if claim.key in self._api().claims and if_unchanged:
            _latest(claim, self.world.live.claims)
        self.machines.delete_claim(claim)

    def evict(self, pod: Pod) -> EvictionResult:
        self._api()
        member = self.world.members.get(pod.key)
        if member is None or member.pod.uid != pod.uid:
            return EvictionResult.GONE
        if member.pod.deleted_at is not None:
            return EvictionResult.EVICTED
        if len(self.workloads.pdbs.of(member.group)) > 1:
            raise ClusterRejected(f"Pod {pod.key} has more than one PodDisruptionBudget.")
        if not self.workloads.pdbs.let_go(member):
            return EvictionResult.BLOCKED
        self.workloads.evict(member, TerminationCause.CONSOLIDATION)
        return EvictionResult.EVICTED

    def scale(
        self,
        workload: Workload,
        replicas: int,
        annotations: AnnotationPatch,
        *,
        labels: AnnotationPatch | None = None,
    ) -> None:
        self.workloads.settle()
        stored = _latest(workload, self._api().workloads)
        patched = _patched(stored.annotations, annotations)
        relabelled = _patched(stored.labels, labels or {})
        self.world.store.put(stored, replicas=replicas, annotations=patched, labels=relabelled)
        self.workloads.scale(workload.key, replicas)
        if stored.kind == "Deployment" and patched:
            self.workloads.copy_annotations(workload.key)

    def set_policy_status(self, name: str, status: PolicyStatus) -> None:
        if resource := self._api().policy_resources.get(name):
            self.world.store.put(resource, status=status)

    def record_event(self, subject: Node | Pod, reason: str, message: str) -> None:
        """Nobody can run kubectl against a simulated cluster, so its Events are not kept."""

    def _write_claim(self, claim: NodeClaim) -> NodeClaim:
        claim = self.world.store.put(claim)
        for host in self.world.hosts.values():
            if host.claim is not None and host.claim.name == claim.name:
                host.claim = claim
        return claim

    def _api(self) -> Snapshot:
        """What the API server holds, if it can be reached."""
        if self.faults.unreachable:
            raise ClusterUnavailable("The simulated cluster is unreachable.")
        return self.world.live


class SimulatedWatch:
    """A ClusterWatch whose `poll` returns at once, since only `advance` lets time pass."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._log = cluster.world.store.open_log()
        self._is_first = True

    def poll(self, wait_seconds: float = 0.0) -> Observation:
        snapshot = self._cluster.snapshot()
        is_first, self._is_first = self._is_first, False
        changes = [] if is_first else self._log.copy()
        self._log.clear()
        return Observation(snapshot, changes, gap=is_first)

    def close(self) -> None:
        self._cluster.world.store.close_log(self._log)


def _patched(annotations: Labels, patch: AnnotationPatch) -> Labels:
    return {key: value for key, value in {**annotations, **patch}.items() if value is not None}


def _latest(read: Stored, table: Mapping[str, Stored]) -> Stored:
    """The stored object, which must still be the version that was read."""
    stored = table.get(read.key)
    if stored is None or (stored.uid, stored.resource_version) != (read.uid, read.resource_version):
        raise ClusterConflict(f"{read.key} has changed or gone since it was read.")
    return stored
