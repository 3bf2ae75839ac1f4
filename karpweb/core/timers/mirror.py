"""The scheduler's model of the cluster, which notes the candidates that each change touches."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from karpweb.core import keys
from karpweb.core.gates.pods import pins_node
from karpweb.core.objects import Node, Pod
from karpweb.core.policy import DEFAULT_POLICY, Policies
from karpweb.core.scheduling import ClusterFit
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter
from karpweb.core.snapshot import Snapshot
from karpweb.core.timers.candidate import NO_QUOTE, Candidate


class Mirror:
    def __init__(self, snapshot: Snapshot, policies: Policies, now: float) -> None:
        self.fit = ClusterFit(replace(snapshot, nodes={}))
        self.policies = policies
        self.now = now
        # Every node has one, though only those of a NodePool are ever judged.
        self.candidates: dict[str, Candidate] = {}
        # Dicts serve as ordered sets, so that a replay gives the same result each time.
        self.receivers: dict[NodeInfo, None] = {}
        self._touched: dict[Candidate, None] = {}
        # With whether the new pods there may bother their neighbors.
        self._burdened: dict[NodeInfo, bool] = {}
        self._changed_counters: dict[TopologyCounter, None] = {}
        self._seated: dict[str, tuple[Candidate, Pod]] = {}
        # Whose placements rest on a host or a counter. Entries that no longer do go when next met.
        self._users: dict[NodeInfo, dict[Candidate, None]] = defaultdict(dict)
        self._readers: dict[TopologyCounter, dict[Candidate, None]] = defaultdict(dict)
        for name in sorted(snapshot.nodes):
            self.put_node(snapshot.nodes[name], snapshot)

    def apply(self, old: object, new: object, snapshot: Snapshot) -> None:
        if isinstance(new, Pod):
            self.put_pod(new)
        elif isinstance(old, Pod):
            self.drop_pod(old.key)
        elif isinstance(new, Node):
            self.put_node(new, snapshot)
        elif isinstance(old, Node):
            self.drop_node(old.name)

    def put_node(self, node: Node, snapshot: Snapshot) -> None:
        # A run's own fences must not stop the timers that let it start.
        node = replace(node, taints=tuple(t for t in node.taints if t.key not in keys.OUR_TAINTS))
        known = self.candidates.get(node.name)
        if known is not None and known.host.node.uid != node.uid:
            self.drop_node(node.name)
            known = None
        if known is not None and _looks(known.host.node) == _looks(node):
            return
        policy = self.policies.get(node.nodepool, DEFAULT_POLICY)
        host = self.fit.add_node(node)
        candidate = self.candidates[node.name] = known or Candidate(host, policy)
        candidate.policy, candidate.quote, candidate.has_changed = policy, NO_QUOTE, True
        if known is None:
            for pod in snapshot.pods_on(node.name):
                self.put_pod(pod)
        self._unsettle(host)
        self._review(candidate)

    def drop_node(self, name: str) -> None:
        if (candidate := self.candidates.pop(name, None)) is not None:
            host = candidate.host
            for key, shape in host.pods.items():
                del self._seated[key]
                self._note_counters(shape)
            self.fit.remove_node(name)
            self.receivers.pop(host, None)
            self._unsettle(host)
            candidate.placement = None
            self._touched.pop(candidate, None)

    def has_seated(self, key: str, pod: Pod) -> bool:
        """Whether the model already has this pod, as far as it matters to the timers."""
        bind = self._seated.get(key)
        return bind is not None and _bearing(bind[1]) == _bearing(pod)

    def put_pod(self, pod: Pod) -> None:
        key, candidate = pod.key, self.candidates.get(pod.node_name)
        self.drop_pod(key)
        if candidate is None or pod.is_finished:
            return
        shape, host = self.fit.shape_of(pod), candidate.host
        self.fit.bind(key, shape, host)
        self._seated[key] = candidate, pod
        bothers = _may_bother(shape)
        self._burdened[host] = bothers or self._burdened.get(host, False)
        self._note_counters(shape)
        if pod.needs_moving:
            candidate.add(key, shape)
        if pins_node(pod, candidate.policy):
            candidate.pins.add(key)
        self._review(candidate)

    def drop_pod(self, key: str) -> None:
        if (bind := self._seated.pop(key, None)) is None:
            return
        candidate = bind[0]
        self._note_counters(self.fit.unbind(key)[0])
        if key in candidate.pods:
            candidate.remove(key)
        if key in candidate.pins:
            # The node was needed until now.
            candidate.pins.remove(key)
            candidate.restart(self.now)
        self._review(candidate)

    def rely_on(self, candidate: Candidate) -> None:
        """Touch the candidate from now on when something that its placement rests on changes."""
        assert candidate.placement is not None
        for host in candidate.placement.needs:
            self._users[host][candidate] = None
        for counter in candidate.placement.distant_counters:
            self._readers[counter][candidate] = None

    def take_touched(self, *, distant: bool) -> Iterable[Candidate]:
        """The candidates whose timers the changes since the last call may have broken.

        Without `distant`, those touched only through a spread or the like wait for a later call.
        """
        for host, bothers in self._burdened.items():
            if host in self._users:
                self._check_users(host, bothers)
        while distant and self._changed_counters:
            self._doubt(self._readers.pop(self._changed_counters.popitem()[0], ()))
        touched = self._touched
        self._touched, self._burdened = {}, {}
        return touched

    def _check_users(self, host: NodeInfo, bothers: bool) -> None:
        users = self._users[host]
        for user in list(users):
            placement = user.placement
            if placement is None or host not in placement.needs:
                del users[user]
            elif not placement.still_fits(host):
                placement.vacate(host)
                self._touched[user] = None
            elif bothers and placement.may_be_bothered_on(host):
                self._doubt((user,))

    def _doubt(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate.placement is not None:
                candidate.placement.is_doubted = True
                self._touched[candidate] = None

    def _note_counters(self, shape: PodShape) -> None:
        for counter in shape.counted_in:
            self._changed_counters[counter] = None

    def _review(self, candidate: Candidate) -> None:
        """An empty node is about to go itself, so it is no home for another's pods."""
        self._touched[candidate] = None
        host = candidate.host
        is_home = bool(candidate.pods) and candidate.is_settled
        if is_home or not (candidate.nodepool or host.node.is_leaving):
            self.receivers[host] = None
        elif host in self.receivers:
            del self.receivers[host]
            self._evict_users(host)

    def _unsettle(self, host: NodeInfo) -> None:
        """A node that comes, goes or changes also changes the domains that spreads count."""
        self._evict_users(host)
        self._changed_counters.update((each, None) for each in self._readers if each.scope)

    def _evict_users(self, host: NodeInfo) -> None:
        for user in self._users.pop(host, ()):
            if user.placement is not None and host in user.placement.needs:
                user.placement.vacate(host)
                self._touched[user] = None


def _may_bother(shape: PodShape) -> bool:
    """Whether the pod can keep others off its node by more than its size. Spreads aside."""
    takes_more = shape.extras or shape.attachments or shape.spec.host_ports
    return bool(takes_more) or any(counter.scope is None for counter in shape.counted_in)


def _looks(node: Node) -> tuple[object, ...]:
    state = node.ready, node.unschedulable, node.deleted_at is None
    return node.labels, node.taints, node.allocatable, state


def _bearing(pod: Pod) -> tuple[object, ...]:
    state = pod.is_finished, pod.deleted_at is None
    return pod.uid, pod.node_name, state, pod.spec, pod.labels, pod.annotations, pod.owner
