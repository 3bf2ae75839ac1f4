"""The scheduler's model of a cluster, kept up to date one watch event at a time."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec.structs import replace

from karpweb.core.eligibility.pods import pins_node
from karpweb.core.eligibility.timers.node import TimedNode
from karpweb.core.eligibility.timers.placement import PartialPlacement
from karpweb.core.eligibility.timers.replacement import NOTHING, ReplacementEstimate
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodeClaim, Pod
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Policies
from karpweb.core.policy.budgets import DRIFTED
from karpweb.core.scheduling import ClusterFit, can_receive_pods
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter


class _Change(IntEnum):
    """What has happened to a node that other nodes' pods may have places on, mildest first."""

    FILLED = 0
    # A new pod may be in the way by more than its size.
    CONSTRAINED = 1
    # It has gone, changed or stopped being a destination.
    LOST = 2


class ClusterCache:
    """Applies events to the model, and works out which nodes' timers they may have broken."""

    def __init__(self, snapshot: Snapshot, policies: Policies, now: float) -> None:
        self.fit = ClusterFit(replace(snapshot, nodes={}))
        self.policies, self.now = policies, now
        self.nodes: dict[str, TimedNode] = {}
        self._pods: dict[str, tuple[TimedNode, Pod]] = {}
        # What has changed since the last `take_touched`. A dict keeps the order reproducible.
        self._touched: dict[TimedNode, None] = {}
        self._changed_hosts: dict[NodeInfo, _Change] = {}
        self._counters: set[TopologyCounter] = set()
        self._domains_changed = False
        for name in sorted(snapshot.nodes):
            self._put_node(snapshot.nodes[name], snapshot)
        self._changed_hosts = {}

    def apply(self, old: object, new: object, snapshot: Snapshot) -> None:
        if isinstance(new, Pod):
            self._put_pod(new)
        elif isinstance(old, Pod):
            self._drop_pod(old.key)
        elif isinstance(new, Node):
            self._put_node(new, snapshot)
        elif isinstance(old, Node):
            self._drop_node(old.name)
        elif isinstance(new, NodeClaim) and new.node_name in self.nodes:
            self._put_node(self.nodes[new.node_name].host.node, snapshot)

    def drift_changes(self, snapshot: Snapshot) -> list[Change]:
        """Stand-in events for drifted nodes that a budget has begun or ceased to keep."""
        return [
            Change(claim, claim)
            for claim in snapshot.claims.values()
            if DRIFTED in claim.conditions
            and (timed := self.nodes.get(claim.node_name))
            and timed.can_receive_pods != can_receive_pods(timed.host.node, snapshot)
        ]

    def has_pod(self, pod: Pod) -> bool:
        """Whether the model already has this pod, as far as it matters to the timers."""
        known = self._pods.get(pod.key)
        return known is not None and _pod_state(known[1]) == _pod_state(pod)

    def take_touched(self, *, with_counters: bool) -> Iterable[TimedNode]:
        """The nodes that changed since the last call, or whose placements must be completed.

        Without `with_counters`, those touched only through a spread or the like wait for later.
        """
        for node in self.nodes.values():
            if node.placement and self._check(node.placement, with_counters):
                self._touched[node] = None
        touched = self._touched
        self._touched, self._changed_hosts = {}, {}
        if with_counters:
            self._counters, self._domains_changed = set(), False
        return touched

    def _check(self, placement: PartialPlacement, with_counters: bool) -> bool:
        """Takes from the placement what the changes broke. Whether it needs completing."""
        is_broken = False
        for host in placement.needs.keys() & self._changed_hosts.keys():
            change = self._changed_hosts[host]
            if change == _Change.LOST or not placement.fits(host):
                placement.vacate(host)
                is_broken = True
            elif change == _Change.CONSTRAINED and placement.has_rules_on(host):
                placement.is_stale = True
        for counter in placement.counters if with_counters else ():
            if counter in self._counters or (counter.scope and self._domains_changed):
                placement.is_stale = True
        return is_broken or (placement.is_stale and placement.bound is NOTHING)

    def _put_node(self, node: Node, snapshot: Snapshot) -> None:
        # A run's own taints must not stop the timers that let it start.
        node = replace(node, taints=tuple(t for t in node.taints if t.key not in keys.OUR_TAINTS))
        known, receives = self.nodes.get(node.name), can_receive_pods(node, snapshot)
        if known is not None and known.host.node.uid != node.uid:
            self._drop_node(node.name)
            known = None
        is_same = known is not None and _node_state(known.host.node) == _node_state(node)
        if known is not None and is_same and known.can_receive_pods == receives:
            return
        policy, host = self.policies.get(node.nodepool, DEFAULT_POLICY), self.fit.add_node(node)
        timed = self.nodes[node.name] = known or TimedNode(host, policy)
        timed.policy, timed.can_receive_pods = policy, receives
        timed.estimate, timed.is_estimate_stale = ReplacementEstimate(), True
        for pod in snapshot.pods_on(node.name) if known is None else ():
            self._put_pod(pod)
        self._touched[timed], self._domains_changed = None, True
        self._changed_hosts[host] = _Change.LOST

    def _drop_node(self, name: str) -> None:
        if (timed := self.nodes.pop(name, None)) is not None:
            for key, shape in timed.host.pods.items():
                del self._pods[key]
                self._counters.update(shape.counted_in)
            self.fit.remove_node(name)
            self._touched.pop(timed, None)
            self._changed_hosts[timed.host] = _Change.LOST
            self._domains_changed = True

    def _put_pod(self, pod: Pod) -> None:
        key, timed = pod.key, self.nodes.get(pod.node_name)
        self._drop_pod(key)
        if timed is None or pod.is_finished:
            return
        shape, host = self.fit.shape_of(pod), timed.host
        self.fit.bind(key, shape, host)
        self._pods[key], self._touched[timed] = (timed, pod), None
        change = _Change.CONSTRAINED if _constrains_others(shape) else _Change.FILLED
        self._changed_hosts[host] = max(change, self._changed_hosts.get(host, change))
        self._counters.update(shape.counted_in)
        if pod.needs_moving:
            timed.add_pod(key, shape)
        if pins_node(pod, timed.policy):
            timed.pinning.add(key)

    def _drop_pod(self, key: str) -> None:
        if key not in self._pods:
            return
        timed, _ = self._pods.pop(key)
        self._counters.update(self.fit.unbind(key)[0].counted_in)
        self._touched[timed] = None
        if key in timed.pods:
            timed.remove_pod(key)
            if not timed.is_destination:
                self._changed_hosts[timed.host] = _Change.LOST
        if key in timed.pinning:
            # The node was needed until now.
            timed.pinning.remove(key)
            timed.since = [self.now] * len(timed.since)


def _constrains_others(shape: PodShape) -> bool:
    """Whether the pod can keep others off its node by more than its size. Spreads aside."""
    takes_more = shape.extras or shape.attachments or shape.spec.host_ports
    return bool(takes_more) or any(counter.scope is None for counter in shape.counted_in)


def _node_state(node: Node) -> tuple[object, ...]:
    return node.labels, node.taints, node.allocatable, node.ready, node.unschedulable


def _pod_state(pod: Pod) -> tuple[object, ...]:
    state = pod.is_finished, pod.deleted_at is None
    return pod.uid, pod.node_name, state, pod.spec, pod.labels, pod.annotations, pod.owner
