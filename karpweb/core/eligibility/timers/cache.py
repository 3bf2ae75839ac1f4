"""The scheduler's model of a cluster, kept up to date one watch event at a time."""

from msgspec.structs import replace

from karpweb.core.eligibility.pods import pins_node
from karpweb.core.eligibility.timers.node import TOPOLOGY, TimedNode
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, MINUTE, Policies
from karpweb.core.scheduling import ClusterFit, can_receive_pods
from karpweb.core.scheduling.following import REBUILD_AFTER_CHANGES

# The scheduler's model never rereads a volume, so it is rebuilt this long after one changes.
VOLUME_LAG_SECONDS = MINUTE


class ClusterCache:
    """Applies events to the model, and works out which nodes' timers they may have broken."""

    def __init__(self, snapshot: Snapshot, policies: Policies, now: float) -> None:
        self.fit = ClusterFit(replace(snapshot, nodes={}))
        self.snapshot, self.policies, self.now = snapshot, dict(policies), now
        self.changes_seen = 0
        self.nodes: dict[str, TimedNode] = {}
        self._built_from, self._built_at = snapshot, now
        self._pods: dict[str, tuple[TimedNode, Pod]] = {}
        # What has changed since the last `take_touched`, in the terms of a node's `depends_on`.
        self._changed: set[object] = set()
        for name in sorted(snapshot.nodes):
            self._put_node(snapshot.nodes[name])

    def apply(self, old: object, new: object) -> None:
        if isinstance(new, Pod):
            self._put_pod(new)
        elif isinstance(old, Pod):
            self._drop_pod(old.key)
        elif isinstance(new, Node):
            self._put_node(new)
        elif isinstance(old, Node):
            self._drop_node(old.name)

    def is_outdated(self, policies: Policies) -> bool:
        if policies != self.policies or self.changes_seen > REBUILD_AFTER_CHANGES:
            return True
        return self.now >= self._built_at + VOLUME_LAG_SECONDS and any(
            getattr(self.snapshot, kind) is not getattr(self._built_from, kind)
            and getattr(self.snapshot, kind) != getattr(self._built_from, kind)
            for kind in ("volumes", "volume_claims", "namespaces")
        )

    def has_pod(self, pod: Pod) -> bool:
        """Whether the model already has this pod, as far as it matters to the timers."""
        known = self._pods.get(pod.key)
        return known is not None and _pod_state(known[1]) == _pod_state(pod)

    def take_touched(self) -> list[TimedNode]:
        """The nodes that have changed since the last call, or whose pods' places may have."""
        changed, self._changed = self._changed, set()
        return [node for node in self.nodes.values() if not changed.isdisjoint(node.depends_on)]

    def _put_node(self, node: Node) -> None:
        # A run's own taints must not stop the timers that let it start.
        node = replace(node, taints=tuple(t for t in node.taints if t.key not in keys.OUR_TAINTS))
        known, receives = self.nodes.get(node.name), can_receive_pods(node, self.snapshot)
        if known is not None and known.host.node.uid != node.uid:
            self._drop_node(node.name)
            known = None
        is_same = known is not None and _node_state(known.host.node) == _node_state(node)
        if known is not None and is_same and known.can_receive_pods == receives:
            return
        policy, host = self.policies.get(node.nodepool, DEFAULT_POLICY), self.fit.update_node(node)
        timed = self.nodes[node.name] = known or TimedNode(host, policy)
        timed.policy, timed.can_receive_pods = policy, receives
        timed.drop_estimate()
        for pod in self.snapshot.pods_on(node.name) if known is None else ():
            self._put_pod(pod)
        self._changed.update((timed, host, TOPOLOGY))

    def _drop_node(self, name: str) -> None:
        if (timed := self.nodes.pop(name, None)) is not None:
            for key in timed.host.pods:
                del self._pods[key]
            self.fit.remove_node(name)
            self._changed.update((timed.host, TOPOLOGY))

    def _put_pod(self, pod: Pod) -> None:
        key, timed = pod.key, self.nodes.get(pod.node_name)
        self._drop_pod(key)
        if timed is None or pod.is_finished:
            return
        shape = self.fit.shape_of(pod)
        self.fit.bind(key, shape, timed.host)
        self._pods[key] = timed, pod
        self._changed.update((timed, timed.host), shape.counted_in)
        if pod.needs_moving:
            timed.add_pod(key, shape)

    def _drop_pod(self, key: str) -> None:
        if key not in self._pods:
            return
        timed, pod = self._pods.pop(key)
        self._changed.update((timed,), self.fit.unbind(key)[0].counted_in)
        if key in timed.pods:
            timed.remove_pod(key)
            if not timed.is_destination:
                self._changed.add(timed.host)
        if timed.since and pins_node(pod, timed.policy):
            # The node was needed until now.
            timed.since = [self.now] * len(timed.since)


def _node_state(node: Node) -> tuple[object, ...]:
    return node.labels, node.taints, node.allocatable, node.ready, node.unschedulable


def _pod_state(pod: Pod) -> tuple[object, ...]:
    state = pod.is_finished, pod.deleted_at is None
    annotations = keys.without_steering_cost(pod.annotations)
    return pod.uid, pod.node_name, state, pod.spec, pod.labels, annotations, pod.owner
