"""Summarizes a snapshot for the pages, so that they need not decode all its pods."""

from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from karpweb.core.eligibility.usage import requests_of
from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, Machine, Node, NodeClaim, Owner, Pod, Resources
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import PRICE_LABEL

# What prices, budgets and the pages read. A real node has several times as many.
_KEPT_LABELS = (
    keys.NODEPOOL,
    keys.INSTANCE_TYPE,
    keys.ZONE,
    keys.REGION,
    keys.OS,
    keys.CAPACITY_TYPE,
    keys.INITIALIZED,
    keys.RESERVATION_ID,
    PRICE_LABEL,
    "eks.amazonaws.com/capacityType",
)


class NodeUsage(Struct, array_like=True, gc=False):
    pods: int
    requested: Resources


class SnapshotSummary(Struct):
    # Bare nodes and NodeClaims, NodePools and the emergency stop. Never plan on it.
    machines: Snapshot
    # By node.
    loads: dict[str, NodeUsage]


class ListedPod(Struct, array_like=True, gc=False):
    key: str
    workload: str
    cpu: int
    memory: int
    created_at: float
    ready: bool
    is_terminating: bool
    is_node_bound: bool


class _NodePods(NamedTuple):
    pods: list[Pod]
    owner_names: set[str]
    load: NodeUsage
    listed: Raw


class Summarizer:
    """Summarizes successive snapshots, redoing only the nodes whose pods changed."""

    def __init__(self) -> None:
        self._by_node: dict[str, _NodePods] = {}
        self._owners: set[tuple[str, str, Owner | None]] = set()

    def summarize(self, snapshot: Snapshot) -> tuple[SnapshotSummary, dict[str, Raw]]:
        """The summary, and each node's `ListedPod`s, encoded apart so a reader can decode one."""
        owners = {(each.namespace, each.name, each.owner) for each in snapshot.workloads.values()}
        # A pod's workload is its owner's owner, which we may see later than the pod.
        reowned = {name for _, name, _ in owners ^ self._owners}
        by_node = {}
        for name in snapshot.nodes:
            pods, known = snapshot.pods_on(name), self._by_node.get(name)
            if known is None or known.pods != pods or not reowned.isdisjoint(known.owner_names):
                known = _summarize_pods(pods, snapshot)
            by_node[name] = known
        self._by_node, self._owners = by_node, owners
        summary = SnapshotSummary(
            _machines(snapshot), {name: each.load for name, each in by_node.items()}
        )
        return summary, {name: each.listed for name, each in by_node.items()}


def _machines(snapshot: Snapshot) -> Snapshot:
    return Snapshot(
        nodes={name: _bare_node(node) for name, node in snapshot.nodes.items()},
        claims={name: _bare_claim(claim) for name, claim in snapshot.claims.items()},
        nodepools=snapshot.nodepools,
        namespaces={key: each for key, each in snapshot.namespaces.items() if key == "kube-system"},
        unreadable=snapshot.unreadable,
    )


def _bare_node(node: Node) -> Node:
    return replace(node, labels=_labels(node), capacity={}, uid="", resource_version="", owner=None)


def _bare_claim(claim: NodeClaim) -> NodeClaim:
    """A copy with only what tells when its node goes and which reserved slot it takes."""
    return NodeClaim(
        name=claim.name,
        labels=_labels(claim) if claim.capacity_type == keys.RESERVED else {},
        created_at=claim.created_at,
        deleted_at=claim.deleted_at,
        provider_id=claim.provider_id,
        node_name=claim.node_name,
        conditions=claim.conditions & {"InstanceTerminating", "Drifted"},
        drift_reason=claim.drift_reason,
        drifted_at=claim.drifted_at,
        expire_after_seconds=claim.expire_after_seconds,
    )


def _labels(machine: Machine) -> Labels:
    return {key: machine.labels[key] for key in _KEPT_LABELS if key in machine.labels}


def _summarize_pods(pods: list[Pod], snapshot: Snapshot) -> _NodePods:
    listed = Raw(msgspec.msgpack.encode([_listed(pod, snapshot) for pod in pods]))
    owner_names = {pod.owner.name for pod in pods if pod.owner}
    return _NodePods(pods, owner_names, NodeUsage(len(pods), requests_of(pods)), listed)


def _listed(pod: Pod, snapshot: Snapshot) -> ListedPod:
    requests = dict(pod.spec.requests)
    return ListedPod(
        pod.key,
        snapshot.workload_key(pod),
        requests.get("cpu", 0),
        requests.get("memory", 0),
        pod.created_at,
        pod.ready,
        pod.deleted_at is not None,
        pod.is_node_bound,
    )
