"""A cluster at one moment, and the changes between moments."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Self, get_args

import msgspec
from msgspec import Struct

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.node_class import NodeClass
from karpweb.core.model.objects import (
    FINISHED_PHASES,
    Autoscaler,
    ClusterObject,
    CsiNode,
    DisruptionBudget,
    Namespace,
    Node,
    NodeClaim,
    NodePool,
    Pod,
    Volume,
    VolumeClaim,
    Workload,
)
from karpweb.core.model.policy_resource import PolicyResource
from karpweb.core.model.provisioning import CapacityBuffer, CronJob, NodeOverlay, PodTemplate

WORKLOAD_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Rollout")
POLICY_KIND = "ConsolidationPolicy"
# The AWS provider's, and EKS Auto Mode's.
NODE_CLASS_KINDS = ("EC2NodeClass", "NodeClass")
# Few clusters have all of these, and no node is kept because one cannot be read.
OPTIONAL_KINDS = (
    *NODE_CLASS_KINDS,
    "NodeOverlay",
    "CapacityBuffer",
    "PodTemplate",
    "CronJob",
    POLICY_KIND,
)
# Without one of these we can vouch for no node at all. The Namespace carries the stop.
ESSENTIAL_KINDS = ("Node", "Pod", "NodePool", "NodeClaim", "DaemonSet", "Namespace")
# A snapshot older than this is no ground for removing a node or lifting a hold.
STALE_SECONDS = 45.0
_TEMPLATE_HASH = "pod-template-hash"
_SHARE_KEYS = frozenset({keys.SPOT_PERCENTAGE, keys.ON_DEMAND_BASE})
# Gives a pod's entry in an index, or None to leave it out.
Grouping = Callable[[Pod], str | None]

# Each Kubernetes kind that we read, and the Snapshot field that holds it.
KINDS = {
    "Node": "nodes",
    "Pod": "pods",
    "NodePool": "nodepools",
    "NodeClaim": "claims",
    "PodDisruptionBudget": "disruption_budgets",
    "HorizontalPodAutoscaler": "autoscalers",
    "Namespace": "namespaces",
    "PersistentVolumeClaim": "volume_claims",
    "PersistentVolume": "volumes",
    "CSINode": "csi_nodes",
    **dict.fromkeys(WORKLOAD_KINDS, "workloads"),
    **dict.fromkeys(NODE_CLASS_KINDS, "node_classes"),
    "NodeOverlay": "node_overlays",
    "CapacityBuffer": "capacity_buffers",
    "PodTemplate": "pod_templates",
    "CronJob": "cron_jobs",
    POLICY_KIND: "policy_resources",
}


class Change(NamedTuple):
    """One watch event. `old` is None for a new object and `new` for one that is gone."""

    old: ClusterObject | None
    new: ClusterObject | None


class Snapshot(Struct, kw_only=True, omit_defaults=True, dict=True):
    """Objects by their `key`. Only `taken_at` may change later, since its indexes are cached."""

    taken_at: float = 0.0
    nodes: dict[str, Node] = {}
    pods: dict[str, Pod] = {}
    nodepools: dict[str, NodePool] = {}
    claims: dict[str, NodeClaim] = {}
    disruption_budgets: dict[str, DisruptionBudget] = {}
    workloads: dict[str, Workload] = {}
    autoscalers: dict[str, Autoscaler] = {}
    namespaces: dict[str, Namespace] = {}
    volume_claims: dict[str, VolumeClaim] = {}
    volumes: dict[str, Volume] = {}
    csi_nodes: dict[str, CsiNode] = {}
    node_classes: dict[str, NodeClass] = {}
    node_overlays: dict[str, NodeOverlay] = {}
    capacity_buffers: dict[str, CapacityBuffer] = {}
    pod_templates: dict[str, PodTemplate] = {}
    cron_jobs: dict[str, CronJob] = {}
    policy_resources: dict[str, PolicyResource] = {}
    # Kinds that we had no right to read. Whatever depends on them must fail closed.
    unreadable: frozenset[str] = frozenset()

    @classmethod
    def of(cls, objects: Iterable[ClusterObject], taken_at: float = 0.0) -> Self:
        return cls(taken_at=taken_at).changed(Change(None, each) for each in objects)

    def changed(self, changes: Iterable[Change], taken_at: float | None = None) -> Self:
        """A copy with the changes applied in order."""
        copies: dict[str, dict[str, Any]] = {}
        pod_keys: dict[str, None] = {}
        owners_changed = False
        for old, new in changes:
            subject = new or old
            assert subject is not None
            field = FIELD_OF_TYPE[type(subject)]
            if field not in copies:
                copies[field] = dict(getattr(self, field))
            if field == "pods":
                pod_keys[subject.key] = None
            elif field == "workloads":
                known = copies[field].get(subject.key)
                owners_changed |= known is None or new is None or known.owner != new.owner
            if new is None:
                copies[field].pop(subject.key, None)
            else:
                copies[field][new.key] = new
        when = self.taken_at if taken_at is None else taken_at
        later = msgspec.structs.replace(self, taken_at=when, **copies)
        if "nodes" not in copies and "claims" not in copies:
            built = vars(self).keys() & {"_nodes_by_pool", "_claims_by_machine", "budget_counts"}
            vars(later).update({name: vars(self)[name] for name in built})
        if len(pod_keys) < len(self.pods) // 4:
            later._inherit_pod_indexes(self, pod_keys, owners_changed=owners_changed)
        return later

    def objects(self) -> Iterator[ClusterObject]:
        for field in FIELD_OF_TYPE.values():
            yield from getattr(self, field).values()

    def changes_since(self, earlier: "Snapshot") -> list[Change]:
        changes: list[Change] = []
        for field in FIELD_OF_TYPE.values():
            before, after = getattr(earlier, field), getattr(self, field)
            if before is not after:
                changes += (
                    Change(before.get(k), v) for k, v in after.items() if before.get(k) != v
                )
                changes += (Change(v, None) for k, v in before.items() if k not in after)
        return changes

    @property
    def is_stopped(self) -> bool:
        """Whether the emergency stop is set on the kube-system Namespace."""
        return "kube-system" in self.namespaces and carries_stop(self.namespaces["kube-system"])

    def feature_gate(self, name: str) -> bool | None:
        """Whether a gate of Karpenter's that is off by default is on. None if we cannot tell."""
        stated = (each.enabled_gates for each in self.workloads.values())
        return max((name in gates for gates in stated if gates is not None), default=None)

    def nodes_in(self, nodepool: str) -> list[Node]:
        return self._nodes_by_pool.get(nodepool, [])

    def pods_on(self, node_name: str) -> list[Pod]:
        """The pods that take up room on a node: all but the finished. "" gives the unbound."""
        return self._pods_by_node.get(node_name, [])

    def movable_on(self, node_name: str) -> list[Pod]:
        """Those of `pods_on` that a drain would have to move."""
        return self._movable_by_node.get(node_name, [])

    def pods_with_spot_share(self) -> list[Pod]:
        """The unfinished pods that ask for a spot share or an on-demand base."""
        return self._pods_with_share.get("", [])

    def pods_of(self, workload_key: str) -> list[Pod]:
        """The unfinished pods whose `workload_key` this is."""
        return self._pods_by_workload.get(workload_key, [])

    def claim_of(self, node: Node) -> NodeClaim | None:
        return self._claims_by_machine.get(node.provider_id) or self._claims_by_machine.get(
            node.name
        )

    def node_class_of(self, pool: NodePool) -> NodeClass | None:
        return self.node_classes.get(f"{pool.node_class.kind}/{pool.node_class.name}")

    def workload_key(self, pod: Pod) -> str:
        """`namespace/Kind/name` of the pod's topmost known owner, or of the pod when it is bare."""
        if pod.owner is None:
            return f"{pod.namespace}/Pod/{pod.name}"
        key = f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}"
        if pod.owner.kind != "ReplicaSet":
            return key
        if (replica_set := self.workloads.get(key)) is not None:
            owner = replica_set.owner
            return f"{pod.namespace}/{owner.kind}/{owner.name}" if owner else key
        # The ReplicaSet is missing from a partial dump, or has just been deleted.
        suffix = f"-{pod.labels.get(_TEMPLATE_HASH)}"
        if pod.owner.name.endswith(suffix):
            return f"{pod.namespace}/Deployment/{pod.owner.name.removesuffix(suffix)}"
        return key

    def workload_of(self, pod: Pod) -> Workload | None:
        return self.workloads.get(self.workload_key(pod))

    def _inherit_pod_indexes(
        self, earlier: "Snapshot", pod_keys: Collection[str], *, owners_changed: bool
    ) -> None:
        """Updates the indexes of pods that `earlier` has built, which is faster than a rebuild."""
        groupings: dict[str, Grouping] = {
            "_pods_by_node": lambda pod: pod.node_name,
            "_movable_by_node": lambda pod: pod.node_name if pod.needs_moving else None,
            "_pods_with_share": lambda pod: "" if _asks_for_share(pod) else None,
        }
        if not owners_changed:
            groupings["_pods_by_workload"] = self.workload_key
        pairs = [(earlier.pods.get(key), self.pods.get(key)) for key in pod_keys]
        for name, group_of in groupings.items():
            if name in vars(earlier):
                vars(self)[name] = _reindexed(vars(earlier)[name], pairs, group_of)

    @cached_property
    def budget_counts(self) -> dict[str, tuple[int, int]]:
        """Filled in by `budgets`: for each pool, the nodes that count and the disrupted ones."""
        return {}

    @cached_property
    def _nodes_by_pool(self) -> dict[str, list[Node]]:
        index = defaultdict(list)
        for node in self.nodes.values():
            index[node.nodepool].append(node)
        return index

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        index = defaultdict(list)
        for pod in self.pods.values():
            if pod.phase not in FINISHED_PHASES:
                index[pod.node_name].append(pod)
        return index

    @cached_property
    def _movable_by_node(self) -> dict[str, list[Pod]]:
        by_node = self._pods_by_node.items()
        return {name: [pod for pod in pods if pod.needs_moving] for name, pods in by_node}

    @cached_property
    def _pods_with_share(self) -> dict[str, list[Pod]]:
        return {"": [it for it in self.pods.values() if _asks_for_share(it) and not it.is_finished]}

    @cached_property
    def _pods_by_workload(self) -> dict[str, list[Pod]]:
        index: dict[str, list[Pod]] = defaultdict(list)
        # A controller's pods share one list, so its key is worked out once.
        lists: dict[object, list[Pod]] = {}
        for pod in self.pods.values():
            if pod.phase not in FINISHED_PHASES:
                family = pod.namespace, pod.owner or pod.name, pod.labels.get(_TEMPLATE_HASH)
                if (pods := lists.get(family)) is None:
                    pods = lists[family] = index[self.workload_key(pod)]
                pods.append(pod)
        return index

    @cached_property
    def _claims_by_machine(self) -> dict[str, NodeClaim]:
        return {
            handle: claim
            for claim in self.claims.values()
            for handle in (claim.provider_id, claim.node_name)
            if handle
        }


# Each type of object, and the Snapshot field that holds it.
FIELD_OF_TYPE: dict[type[ClusterObject], str] = {
    get_args(Snapshot.__annotations__[field])[1]: field for field in KINDS.values()
}


def _asks_for_share(pod: Pod) -> bool:
    return not (_SHARE_KEYS.isdisjoint(pod.annotations) and _SHARE_KEYS.isdisjoint(pod.labels))


def _reindexed(
    index: dict[str, list[Pod]], pairs: Iterable[tuple[Pod | None, Pod | None]], group_of: Grouping
) -> dict[str, list[Pod]]:
    """A copy of the index with each old pod replaced by its new version."""
    copies: dict[str, list[Pod]] = {}
    for old, new in pairs:
        source = None if old is None or old.is_finished else group_of(old)
        target = None if new is None or new.is_finished else group_of(new)
        for group in (source, target):
            if group is not None and group not in copies:
                copies[group] = list(index.get(group, ()))
        if old is not None and source is not None:
            place = copies[source].index(old)
            if new is not None and target == source:
                copies[source][place] = new
                continue
            del copies[source][place]
        if new is not None and target is not None:
            copies[target].append(new)
    index = index | copies
    for group in [group for group, pods in copies.items() if not pods]:
        del index[group]
    return index


def carries_stop(namespace: Namespace) -> bool:
    """Whether the Namespace has the emergency stop, as an annotation or as a label."""
    marks = (namespace.annotations.get(keys.PAUSED), namespace.labels.get(keys.PAUSED))
    return any(mark is not None and mark.strip().lower() not in ("", "false") for mark in marks)
