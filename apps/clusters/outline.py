"""The little of a snapshot that pages need, since pods are nearly all of its size."""

from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from karpweb.core import keys
from karpweb.core.catalog import PRICE_LABEL
from karpweb.core.gates.usage import requests_of
from karpweb.core.objects import Labels, Machine, Node, NodeClaim, Owner, Pod, Resources
from karpweb.core.snapshot import Snapshot

# What prices, budgets and the pages read. A real node has several times as many.
_KEPT_LABELS = (
    keys.NODEPOOL,
    keys.INSTANCE_TYPE,
    keys.ZONE,
    keys.CAPACITY_TYPE,
    keys.INITIALIZED,
    keys.RESERVATION_ID,
    PRICE_LABEL,
    "eks.amazonaws.com/capacityType",
)


class Load(Struct, array_like=True, gc=False):
    pods: int
    requested: Resources


class Outline(Struct):
    # Bare nodes and NodeClaims, NodePools and the emergency stop. Never plan on it.
    machines: Snapshot
    # By node.
    loads: dict[str, Load]


class ListedPod(Struct, array_like=True, gc=False):
    key: str
    workload: str
    cpu: int
    memory: int
    created_at: float
    ready: bool
    is_terminating: bool
    is_node_bound: bool


class _Tenants(NamedTuple):
    pods: list[Pod]
    owner_names: set[str]
    load: Load
    listed: Raw


class Outliner:
    """Works out again only the nodes whose pods changed, since the observer calls it often."""

    def __init__(self) -> None:
        self._tenants: dict[str, _Tenants] = {}
        self._owners: set[tuple[str, str, Owner | None]] = set()

    def outline(self, snapshot: Snapshot) -> tuple[Outline, dict[str, Raw]]:
        """Also each node's `ListedPod`s, encoded apart so that a reader decodes only its own."""
        owners = {(each.namespace, each.name, each.owner) for each in snapshot.workloads.values()}
        # A pod's workload is its owner's owner, which we may see later than the pod.
        reowned = {name for _, name, _ in owners ^ self._owners}
        tenants = {}
        for name in snapshot.nodes:
            pods, known = snapshot.pods_on(name), self._tenants.get(name)
            if known is None or known.pods != pods or not reowned.isdisjoint(known.owner_names):
                known = _tenants_of(pods, snapshot)
            tenants[name] = known
        self._tenants, self._owners = tenants, owners
        outline = Outline(_machines(snapshot), {name: each.load for name, each in tenants.items()})
        return outline, {name: each.listed for name, each in tenants.items()}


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
    """Enough to tell when its node goes, and which reserved slot it takes."""
    return NodeClaim(
        name=claim.name,
        labels=_labels(claim) if claim.capacity_type == keys.RESERVED else {},
        created_at=claim.created_at,
        deleted_at=claim.deleted_at,
        provider_id=claim.provider_id,
        node_name=claim.node_name,
        conditions=claim.conditions & {"InstanceTerminating"},
        expire_after_seconds=claim.expire_after_seconds,
    )


def _labels(machine: Machine) -> Labels:
    return {key: machine.labels[key] for key in _KEPT_LABELS if key in machine.labels}


def _tenants_of(pods: list[Pod], snapshot: Snapshot) -> _Tenants:
    listed = Raw(msgspec.msgpack.encode([_listed(pod, snapshot) for pod in pods]))
    owner_names = {pod.owner.name for pod in pods if pod.owner}
    return _Tenants(pods, owner_names, Load(len(pods), requests_of(pods)), listed)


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
