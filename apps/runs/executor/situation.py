"""What a turn knows about its cluster."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from apps.clusters.services import check_identity, load_catalog, load_snapshot
from apps.policies.services import policies_of
from apps.runs.circumstances import current_circumstances, slots_being_taken
from apps.runs.executor.turn import Turn
from apps.runs.models import Run
from karpweb.core.catalog import Catalog
from karpweb.core.clearance import Circumstances
from karpweb.core.errors import ClusterUnavailable
from karpweb.core.objects import Pod
from karpweb.core.policy import Policies
from karpweb.core.snapshot import WORKLOAD_KINDS, Change, Snapshot

# Past this, the observer's picture of the other nodes is too old to evict by.
MAX_SNAPSHOT_AGE_SECONDS = 30.0


class Situation:
    def __init__(self, turn: Turn, snapshot: Snapshot) -> None:
        self.turn, self.snapshot = turn, snapshot

    @cached_property
    def policies(self) -> Policies:
        return {**policies_of(self.turn.cluster), self.turn.run.nodepool: self.turn.policy}

    @cached_property
    def circumstances(self) -> Circumstances:
        circumstances = current_circumstances(self.turn.cluster, self.policies, self.turn.now)
        return replace(circumstances, ignore_windows=self.turn.run.ignore_windows)

    @cached_property
    def catalog(self) -> Catalog:
        """Without the reserved slots that other runs are taking."""
        catalog, taken = load_catalog(self.turn.cluster), slots_being_taken(self.turn.cluster)
        if not taken:
            return catalog
        offerings = tuple(
            replace(each, available=max(0, (each.available or 0) - taken[each.reservation_id]))
            if each.reservation_id in taken
            else each
            for each in catalog.offerings
        )
        return replace(catalog, offerings=offerings)

    def describe(self, node_name: str) -> dict[str, Any]:
        node = self.snapshot.nodes[node_name]
        return {
            "instance_type": node.instance_type,
            "capacity_type": node.capacity_type,
            "zone": node.zone,
            "usd_per_hour": self.catalog.saving_of(node),
            "pod_uids": [pod.uid for pod in self.snapshot.pods_on(node_name) if pod.needs_moving],
        }


def received_pods(run: Run, snapshot: Snapshot, node_name: str) -> list[Pod]:
    """The pods that came to a planned node after the plan was made."""
    known = set(run.planned_nodes[node_name]["pod_uids"])
    return [pod for pod in snapshot.pods_on(node_name) if pod.needs_moving and pod.uid not in known]


def fresh_situation(turn: Turn) -> Situation:
    snapshot = turn.gateway.snapshot()
    check_identity(turn.cluster, snapshot)
    return Situation(turn, snapshot)


def observed_snapshot(turn: Turn) -> Snapshot:
    snapshot = load_snapshot(turn.cluster)
    if snapshot is None or turn.now - snapshot.taken_at > MAX_SNAPSHOT_AGE_SECONDS:
        raise ClusterUnavailable("the observer has no recent picture of the cluster")
    return snapshot


def with_fresh_nodes(turn: Turn, snapshot: Snapshot, names: Iterable[str]) -> Snapshot:
    """The snapshot with these nodes and their pods as the API server has them now.

    Listing a whole cluster before each eviction would weigh on its API server, so only what the
    run acts on is read afresh.
    """
    changes = []
    for name in names:
        node, known = turn.gateway.get_node(name), snapshot.nodes.get(name)
        if node or known:
            changes.append(Change(known, node))
        changes += _replacing(snapshot.pods_on(name), turn.gateway.list_pods(node_name=name))
    # Removals go first: a StatefulSet's pod may have left one of the nodes for another.
    return snapshot.changed(sorted(changes, key=lambda change: change.new is not None))


def with_fresh_workloads(turn: Turn, snapshot: Snapshot, keys: Collection[str]) -> Snapshot:
    changes = []
    for key in keys:
        namespace, kind, _ = key.split("/", 2)
        known = snapshot.workloads.get(key)
        workload = turn.gateway.get_workload(key) if kind in WORKLOAD_KINDS else None
        if workload or known:
            changes.append(Change(known, workload))
        selector = workload.selector if workload else None
        pods = turn.gateway.list_pods(namespace=namespace, selector=selector)
        ours = [pod for pod in pods if snapshot.workload_key(pod) == key]
        changes += _replacing(snapshot.pods_of(key), ours)
    return snapshot.changed(changes)


def _replacing(known: Iterable[Pod], fresh: Iterable[Pod]) -> list[Change]:
    return [*(Change(pod, None) for pod in known), *(Change(None, pod) for pod in fresh)]
