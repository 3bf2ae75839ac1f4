"""The pods that every new node must carry."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import (
    REPLICATING_KINDS,
    NodeTerm,
    Owner,
    Pairs,
    Pod,
    PodSpec,
    Value,
    Workload,
)
from karpweb.core.model.snapshot import Snapshot


class Daemon(Value, frozen=True, cache_hash=True):
    """A pod that runs on every node that it suits."""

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
    """Every DaemonSet and other per-node daemon, and the static pods of the pool's nodes.

    Admission adds defaults and sidecars that a template does not show, and a template may be
    newer than its pods, so each request is the largest that either states.
    """
    running: dict[tuple[str, str, bool], dict[PodSpec, Pod]] = {}
    members = {node.name for node in snapshot.nodes_in(nodepool)}
    custom = []
    # Most pods are replicas, which is faster to ask first.
    pods = snapshot.pods.values()
    others = [pod for pod in pods if pod.owner is None or pod.owner.kind not in REPLICATING_KINDS]
    for pod in (pod for pod in others if pod.is_node_bound):
        if pod.is_mirror:
            if pod.node_name in members:
                name = pod.name.removesuffix(f"-{pod.node_name}")
                running.setdefault((pod.namespace, name, True), {})[pod.spec] = pod
        elif pod.owner is not None and pod.owner.kind == "DaemonSet":
            running.setdefault((pod.namespace, pod.owner.name, False), {})[pod.spec] = pod
        elif pod.node_name and pod.deleted_at is None and not pod.is_finished:
            custom.append(pod)
    for name, pod in _name_custom_daemons(custom):
        running.setdefault((pod.namespace, name, False), {})[pod.spec] = pod
    declared = {
        (each.namespace, each.name, False): each
        for each in snapshot.workloads.values()
        if each.kind == "DaemonSet" and each.template and each.deleted_at is None
    }
    return tuple(
        _daemon(key, declared.get(key), list(running.get(key, {}).values()))
        for key in sorted(running.keys() | declared.keys())
    )


def _name_custom_daemons(pods: Iterable[Pod]) -> Iterator[tuple[str, Pod]]:
    """Gives pods that do the same job on different nodes the same name.

    Their owner does not tell: it may be one object for each node, or one for all daemons. So pods
    with the same rules for nodes are matched up by their order of size on their node.
    """
    seen: Counter[tuple[object, ...]] = Counter()
    names: dict[tuple[object, ...], str] = {}
    for pod in sorted(pods, key=lambda pod: (pod.spec.requests, pod.key), reverse=True):
        spec = _unpinned(pod.spec)
        rules = pod.namespace, spec.node_selector, spec.node_terms, spec.tolerations
        seen[pod.node_name, rules] += 1
        yield names.setdefault((rules, seen[pod.node_name, rules]), f"(daemon-{len(names)})"), pod


def _daemon(key: tuple[str, str, bool], workload: Workload | None, pods: list[Pod]) -> Daemon:
    namespace, name, is_mirror = key
    if workload is not None and workload.template is not None:
        spec, labels = workload.template, workload.template_labels
    else:
        newest = max(pods, key=lambda pod: (pod.created_at, pod.name))
        spec = _unpinned(newest.spec)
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


def _unpinned(spec: PodSpec) -> PodSpec:
    """Without the node's name, which a daemon's controller writes into each pod."""
    terms = tuple(
        NodeTerm(tuple(it for it in term.labels if (it.key, it.operator) != (keys.HOSTNAME, "In")))
        for term in spec.node_terms or ()
    )
    return replace(
        spec,
        node_selector=tuple(pair for pair in spec.node_selector if pair[0] != keys.HOSTNAME),
        node_terms=terms if terms and all(term.labels for term in terms) else None,
    )
