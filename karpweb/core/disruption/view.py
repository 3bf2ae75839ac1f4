"""What a run can read: the cluster, and what karpweb knows beside it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from karpweb.core.disruption.state import EvictionRecord, RunState
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.rotation import outgoing_nodes
from karpweb.core.model.caching import cached_property
from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable, Refused
from karpweb.core.model.gateway import ClusterReader
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker, Plan, Step
from karpweb.core.model.snapshot import WORKLOAD_KINDS, Change, Snapshot
from karpweb.core.planner.decide import decide
from karpweb.core.policy import Policies, Policy
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import ClusterFit

# Past this, the observer's picture of the other nodes is too old to evict by.
MAX_SNAPSHOT_AGE_SECONDS = 30.0


class ClusterView(ABC):
    """Made for one reconcile of one run. It reads only what it is asked for, and never writes."""

    def __init__(self, run: RunState, reader: ClusterReader) -> None:
        self._run, self.reader = run, reader
        self.policy, self.policy_revision = self.read_policy()

    @property
    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def read_policy(self) -> tuple[Policy, int | None]:
        """The policy of the run's pool as it is now, and the number of its revision."""

    @abstractmethod
    def read_refusal(self) -> Refused | None:
        """The pause, window or breaker that closes the run's pool now."""

    @abstractmethod
    def read_policies(self) -> Policies: ...

    @abstractmethod
    def read_plan_inputs(self) -> PlanInputs: ...

    @abstractmethod
    def prices(self) -> Catalog: ...

    @abstractmethod
    def last_snapshot(self) -> Snapshot:
        """The observer's, however old. An empty one if there is none."""

    @abstractmethod
    def slots_being_taken(self) -> Mapping[str, int]:
        """By reservation id: saved launches that the catalog's free slots may not show yet."""

    @abstractmethod
    def busy_workloads(self) -> set[str]:
        """Those that another active run has taken a pod from, and that have not recovered."""

    @abstractmethod
    def abandoned_evictions(self) -> list[EvictionRecord]:
        """Those of ended runs whose workloads were not seen to recover."""

    @property
    def idle_seconds(self) -> float:
        return self._run.idle_seconds(self.now)

    @cached_property
    def policies(self) -> Policies:
        return {**self.read_policies(), self._run.nodepool: self.policy}

    @cached_property
    def plan_inputs(self) -> PlanInputs:
        return replace(self.read_plan_inputs(), ignore_windows=self._run.ignore_windows)

    @cached_property
    def catalog(self) -> Catalog:
        """The prices, without the reserved slots that runs are taking."""
        catalog, taken = self.prices(), self.slots_being_taken()
        if not taken:
            return catalog
        offerings = tuple(
            replace(each, available=max(0, (each.available or 0) - taken[each.reservation_id]))
            if each.reservation_id in taken
            else each
            for each in catalog.offerings
        )
        return replace(catalog, offerings=offerings)

    def read_cluster(self) -> Snapshot:
        return self.reader.snapshot()

    def recent_snapshot(self) -> Snapshot:
        snapshot = self.last_snapshot()
        if self.now - snapshot.taken_at > MAX_SNAPSHOT_AGE_SECONDS:
            raise ClusterUnavailable("the observer has no recent picture of the cluster")
        return snapshot

    def refreshed(
        self, snapshot: Snapshot, *, nodes: Iterable[str] = (), workloads: Collection[str] = ()
    ) -> Snapshot:
        """The snapshot with these nodes and workloads, and their pods, as they are now.

        Listing a whole cluster before each eviction would weigh on its API server.
        """
        return _with_workloads(self.reader, _with_nodes(self.reader, snapshot, nodes), workloads)

    def with_nodepool(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with the run's NodePool, and so its budgets, as it is now."""
        known = snapshot.nodepools.get(self._run.nodepool)
        pool = self.reader.get_nodepool(self._run.nodepool)
        return snapshot if pool == known else snapshot.changed([Change(known, pool)])

    def with_namespace(self, snapshot: Snapshot, name: str) -> Snapshot:
        """The snapshot with the Namespace, and so its team's rules, as it is now."""
        known = snapshot.namespaces.get(name)
        try:
            namespace = self.reader.get_namespace(name)
        except ClusterForbidden:
            # The first release needed to get only kube-system. The observer's copy will do.
            return snapshot
        return snapshot if namespace == known else snapshot.changed([Change(known, namespace)])

    def with_machines(self, snapshot: Snapshot) -> Snapshot:
        return with_fresh_machines(self.reader, snapshot)

    def plan(
        self,
        snapshot: Snapshot,
        plan_inputs: PlanInputs,
        keep: Mapping[str, Blocker],
        *,
        policy: Policy | None = None,
        following: Sequence[Step] = (),
    ) -> Plan:
        """Plans for the run's pool. Only the first plan explains the nodes that stay."""
        pool = self._run.nodepool
        return decide(
            snapshot,
            self.catalog,
            {**self.policies, pool: policy or self.policy},
            plan_inputs,
            nodepool=pool,
            keep=keep,
            explain=self._run.plan is None,
            following=following,
        )

    def outgoing(self, snapshot: Snapshot) -> list[str]:
        """The names of the pool's nodes that have to be replaced, now or in a later window."""
        nodes = outgoing_nodes(self._run.nodepool, snapshot, self.policy, self.now)
        return [node.name for node in nodes]

    def scheduler(self, snapshot: Snapshot) -> ClusterFit:
        """The scheduler's model of the snapshot. Whoever changes it must change it back."""
        return ClusterFit(snapshot)


def with_fresh_machines(reader: ClusterReader, snapshot: Snapshot) -> Snapshot:
    """The snapshot with all Nodes and NodeClaims as the API server has them now."""
    fresh = Snapshot.of([*reader.list_nodes(), *reader.list_claims()])
    return replace(snapshot, nodes=fresh.nodes, claims=fresh.claims)


def _with_nodes(reader: ClusterReader, snapshot: Snapshot, names: Iterable[str]) -> Snapshot:
    changes = []
    for name in names:
        node, known = reader.get_node(name), snapshot.nodes.get(name)
        if node or known:
            changes.append(Change(known, node))
        changes += _replacing(snapshot.pods_on(name), reader.list_pods(node_name=name))
    # Removals go first: a StatefulSet's pod may have left one of the nodes for another.
    changes.sort(key=lambda change: change.new is not None)
    return snapshot.changed(changes) if changes else snapshot


def _with_workloads(reader: ClusterReader, snapshot: Snapshot, keys: Collection[str]) -> Snapshot:
    changes = []
    for key in keys:
        namespace, kind, _ = key.split("/", 2)
        known = snapshot.workloads.get(key)
        workload = reader.get_workload(key) if kind in WORKLOAD_KINDS else None
        if workload or known:
            changes.append(Change(known, workload))
        selector = workload.selector if workload else None
        pods = reader.list_pods(namespace=namespace, selector=selector)
        ours = [pod for pod in pods if snapshot.workload_key(pod) == key]
        changes += _replacing(snapshot.pods_of(key), ours)
    return snapshot.changed(changes) if changes else snapshot


def _replacing(known: Iterable[Pod], fresh: Iterable[Pod]) -> list[Change]:
    return [*(Change(pod, None) for pod in known), *(Change(None, pod) for pod in fresh)]
