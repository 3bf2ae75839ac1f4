"""The number and cost of the nodes now, and the cost of each namespace's pods."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from apps.insights.measures import UNLABELLED, Measure, key_of
from apps.insights.packing import Sums
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, capacity_type_of

# Levels are kept in billionths, so that taking a node out again leaves exactly nothing.
_SCALE = 10**9
_GIB = 2**30
# A node's price is split by weight: a GiB of memory weighs 1, a CPU 9 and a GPU 90.
_WEIGHTS = {
    "memory": 1,
    "cpu": 9 * _GIB // 1000,
    "nvidia.com/gpu": 90 * _GIB,
    "amd.com/gpu": 90 * _GIB,
    "aws.amazon.com/neuron": 90 * _GIB,
}
# Namespaces' costs are keyed with an empty measure.
_NAMESPACE = ""


class NodeTotals:
    """Keeps those totals, recomputing only the nodes that a change touched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.levels: Sums = {}
        self.namespace_costs: Sums = {}
        self._requested: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._parts: dict[str, dict[str, int]] = {}
        self._sums: dict[str, int] = {}
        self._touched = set(snapshot.nodes)
        for pod in snapshot.pods.values():
            self.change_pod(None, pod)

    def change_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = _footprint(old), _footprint(new)
        if before == after:
            return
        for footprint, sign in ((before, -1), (after, 1)):
            if footprint is not None:
                node_name, namespace, weight = footprint
                requested = self._requested[node_name]
                requested[namespace] += sign * weight
                if not requested[namespace]:
                    del requested[namespace]
                self._touched.add(node_name)

    def touch(self, node_names: Iterable[str]) -> None:
        self._touched.update(node_names)

    def update(self, snapshot: Snapshot, catalog: Catalog) -> None:
        if not self._touched:
            return
        sums = self._sums
        for name in self._touched:
            for key, amount in self._parts.pop(name, {}).items():
                sums[key] -= amount
            if (node := snapshot.nodes.get(name)) is not None:
                self._parts[name] = _part_of(node, self._requested[name], catalog.price_of(node))
                for key, amount in self._parts[name].items():
                    sums[key] = sums.get(key, 0) + amount
            elif not self._requested[name]:
                del self._requested[name]
        self._touched.clear()
        self._sums = sums = {key: amount for key, amount in sums.items() if amount}
        self.levels = {key: n / _SCALE for key, n in sums.items() if key[0] != "|"}
        self.namespace_costs = {key: n / _SCALE for key, n in sums.items() if key[0] == "|"}


def _footprint(pod: Pod | None) -> tuple[str, str, int] | None:
    if pod is None or not pod.node_name or pod.is_finished:
        return None
    return pod.node_name, pod.namespace, _weight(pod.spec.requests)


@lru_cache(maxsize=8192)
def _weight(resources: tuple[tuple[str, int], ...]) -> int:
    return sum(_WEIGHTS.get(name, 0) * amount for name, amount in resources)


def _part_of(node: Node, requested: Counter[str], price: float | None) -> dict[str, int]:
    pool, kind = node.nodepool, capacity_type_of(node) or UNLABELLED
    cpu_milli = node.capacity.get("cpu") or node.allocatable.get("cpu", 0)
    part = {
        key_of(Measure.NODES, pool, kind): _SCALE,
        key_of(Measure.CPU_MILLI, pool, kind): cpu_milli * _SCALE,
    }
    if price is None:
        part[key_of(Measure.UNPRICED_NODES, pool, kind)] = _SCALE
    else:
        cost = idle = round(price * _SCALE)
        room = max(_weight(tuple(node.allocatable.items())), requested.total(), 1)
        for namespace, weight in requested.items():
            part[key_of(_NAMESPACE, pool, namespace)] = share = cost * weight // room
            idle -= share
        part[key_of(Measure.COST, pool, kind)] = cost
        part[key_of(Measure.IDLE_COST, pool, kind)] = idle
    return {key: amount for key, amount in part.items() if amount}
