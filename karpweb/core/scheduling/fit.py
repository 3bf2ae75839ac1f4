"""A cluster as the scheduler sees it, kept up to date one change at a time."""

from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.filters import admitting
from karpweb.core.scheduling.model import NodeInfo, PodShape, bump
from karpweb.core.scheduling.scores import UNSTATED_CPU, UNSTATED_MEMORY, best_host
from karpweb.core.scheduling.shapes import ShapeIndex

# kube-scheduler's least. It looks for more in a large cluster, such as 420 of 1,000.
FEASIBLE_NODES_TO_FIND = 100


class ClusterFit:
    """Answers where a pod fits. It keeps the first snapshot's volumes and namespaces."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.hosts: dict[str, NodeInfo] = {}
        self._snapshot = snapshot
        self._homes: dict[str, NodeInfo] = {}
        self._turn = 0
        self._index = ShapeIndex(snapshot, self.hosts)
        self.shape_of = self._index.shape_of
        for name in sorted(snapshot.nodes):
            host = self.add_node(snapshot.nodes[name])
            for pod in snapshot.pods_on(name):
                self.bind(pod.key, self.shape_of(pod), host)

    def add_node(self, node: Node) -> NodeInfo:
        if node.name in self.hosts:
            return self.update_node(node)
        csi_node = self._snapshot.csi_nodes.get(node.name)
        host = NodeInfo(node, csi_node.attach_limits if csi_node else None)
        self.add_host(host)
        return host

    def add_host(self, host: NodeInfo) -> None:
        """Add a host that is new, or that `remove_node` took out, with the pods that it has."""
        self.hosts[host.name] = host
        for scope in self._index.scopes.values():
            scope.enter(host)
        for key, shape in host.pods.items():
            self._homes[key] = host
            _count(shape, host, 1)

    def remove_node(self, name: str) -> None:
        """Removes the node and its pods."""
        host = self.hosts.pop(name, None)
        if host is None:
            return
        for key, shape in host.pods.items():
            del self._homes[key]
            _count(shape, host, -1)
        for scope in self._index.scopes.values():
            scope.leave(host)

    def update_node(self, node: Node) -> NodeInfo:
        host = self.hosts.get(node.name)
        if host is None:
            return self.add_node(node)
        same_size = node.allocatable == host.node.allocatable
        if same_size and node.labels == host.labels and not self.spreads_honor_taints:
            # No count depends on what changed. It still goes last, as ties go by this order.
            self.hosts[node.name] = self.hosts.pop(node.name)
            host.take_state(node)
            return host
        self.remove_node(node.name)
        host.describe(node)
        self.add_host(host)
        return host

    def add_pod(self, pod: Pod, node_name: str) -> None:
        """Place the pod without checking that it fits. A pod that is placed already moves."""
        self.remove_pod(pod)
        self.bind(pod.key, self.shape_of(pod), self.hosts[node_name])

    def remove_pod(self, pod: Pod) -> None:
        if pod.key in self._homes:
            self.unbind(pod.key)

    def bind(self, key: str, shape: PodShape, host: NodeInfo) -> None:
        self._homes[key] = host
        host.pods[key] = shape
        _count(shape, host, 1)

    def unbind(self, key: str) -> tuple[PodShape, NodeInfo]:
        host = self._homes.pop(key)
        shape = host.pods.pop(key)
        _count(shape, host, -1)
        return shape, host

    def host_of(self, pod_key: str) -> NodeInfo | None:
        return self._homes.get(pod_key)

    def likely_node(self, pod: Pod) -> str | None:
        """Where the default scheduler would put the pod, which must be unbound.

        Like kube-scheduler, it scores only some of a large cluster's nodes, and others each time.
        """
        shape, everyone = self.shape_of(pod), list(self.hosts.values())
        stride, hosts = max(len(everyone) // FEASIBLE_NODES_TO_FIND, 1), []
        for _ in range(stride):
            self._turn += 1
            hosts += admitting(shape, everyone[self._turn % stride :: stride])
            if len(hosts) >= FEASIBLE_NODES_TO_FIND:
                break
        return best_host(shape, hosts).name if hosts else None

    @property
    def spreads_honor_taints(self) -> bool:
        """Whether tainting a node can change where pods may go among the others."""
        return any(scope.honors_taints for scope in self._index.scopes.values())


def _count(shape: PodShape, host: NodeInfo, change: int) -> None:
    free = host.free
    free["cpu"] -= change * shape.cpu
    free["memory"] -= change * shape.memory
    free["pods"] -= change
    bump(shape.hosts, host, change)
    bump(shape.zones, host.zone, change)
    for counter in shape.counted_in:
        counter.add(host, change)
    if shape.extras or shape.spec.host_ports or shape.attachments or shape.sole_claims:
        _count_extras(shape, host, change)
    if not shape.cpu:
        host.unstated[0] += change * UNSTATED_CPU
    if not shape.memory:
        host.unstated[1] += change * UNSTATED_MEMORY


def _count_extras(shape: PodShape, host: NodeInfo, change: int) -> None:
    for name, amount in shape.extras:
        host.free[name] = host.free.get(name, 0) - change * amount
    for port in shape.spec.host_ports:
        (host.ports.append if change > 0 else host.ports.remove)(port)
    for driver, volume in shape.attachments:
        bump(host.volumes.setdefault(driver, {}), volume, change)
    for users in shape.sole_claims:
        bump(users.counts, "", change)
