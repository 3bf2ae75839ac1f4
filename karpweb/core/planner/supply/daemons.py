"""The pods that every new node must carry."""

from collections.abc import Iterable

from msgspec.structs import replace

from karpweb.core.objects import NodeTerm, Owner, Pairs, Pod, PodSpec, Value, Workload
from karpweb.core.snapshot import Snapshot


class Daemon(Value, frozen=True, cache_hash=True):
    namespace: str
    name: str
    labels: Pairs
    spec: PodSpec
    is_mirror: bool = False

    def pod_on(self, node_name: str) -> Pod:
        return Pod(
            name=f"{self.name}-{node_name}",
            namespace=self.namespace,
            labels=dict(self.labels),
            owner=Owner("Node", node_name) if self.is_mirror else Owner("DaemonSet", self.name),
            spec=self.spec,
            node_name=node_name,
            is_mirror=self.is_mirror,
        )


def daemons_of(snapshot: Snapshot, nodepool: str) -> tuple[Daemon, ...]:
    """Every DaemonSet, and the static pods of the pool's nodes.

    Admission adds defaults and sidecars that a template does not show, and a template may be
    newer than its pods, so each request is the largest that either states.
    """
    running: dict[tuple[str, str, bool], dict[PodSpec, Pod]] = {}
    members = {node.name for node in snapshot.nodes_in(nodepool)}
    for pod in snapshot.pods.values():
        if pod.is_mirror and pod.node_name in members:
            name = pod.name.removesuffix(f"-{pod.node_name}")
            running.setdefault((pod.namespace, name, True), {})[pod.spec] = pod
        elif pod.owner is not None and pod.owner.kind == "DaemonSet":
            running.setdefault((pod.namespace, pod.owner.name, False), {})[pod.spec] = pod
    declared = {
        (each.namespace, each.name, False): each
        for each in snapshot.workloads.values()
        if each.kind == "DaemonSet" and each.template and each.deleted_at is None
    }
    return tuple(
        _daemon(key, declared.get(key), list(running.get(key, {}).values()))
        for key in sorted(running.keys() | declared.keys())
    )


def _daemon(key: tuple[str, str, bool], workload: Workload | None, pods: list[Pod]) -> Daemon:
    namespace, name, is_mirror = key
    if workload is not None and workload.template is not None:
        spec, labels = workload.template, workload.template_labels
    else:
        newest = max(pods, key=lambda pod: (pod.created_at, pod.name))
        spec = replace(newest.spec, node_terms=_unpinned(newest.spec.node_terms))
        labels = newest.labels
    requests = dict(spec.requests)
    for stated in {pod.spec.requests for pod in pods}:
        for resource, amount in stated:
            requests[resource] = max(amount, requests.get(resource, 0))
    ports = dict.fromkeys(port for pod in pods for port in pod.spec.host_ports)
    spec = replace(
        spec,
        requests=tuple(sorted(requests.items())),
        host_ports=tuple(dict.fromkeys((*spec.host_ports, *ports))),
    )
    return Daemon(namespace, name, tuple(sorted(labels.items())), spec, is_mirror)


def _unpinned(terms: Iterable[NodeTerm] | None) -> tuple[NodeTerm, ...] | None:
    """Without the node's name, which the DaemonSet controller writes into each pod."""
    stripped = tuple(NodeTerm(term.labels) for term in terms or ())
    return stripped if stripped and all(term.labels for term in stripped) else None
