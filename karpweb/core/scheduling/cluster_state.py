"""A cluster on which moves can be tried out and taken back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Taint
from karpweb.core.model.selectors import tolerates
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.budgets import awaits_drift, is_leaving
from karpweb.core.scheduling import bounds
from karpweb.core.scheduling.bounds import Flags, Floats, Slots
from karpweb.core.scheduling.filters import neighbor_refusal, node_refusal, room_refusal
from karpweb.core.scheduling.fit import ClusterFit
from karpweb.core.scheduling.model import NodeInfo, NodeRules, PodShape
from karpweb.core.scheduling.offerings.templates import NodeTemplate

REMOVAL_TAINT = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule")
_ARRAYS = ("cpu", "memory", "pods", "all_cpu", "all_memory", "is_open", "penalty")
_FEW_SLOTS, _PICKED_SINGLY = 200, 32


def can_receive_pods(node: Node, snapshot: Snapshot) -> bool:
    """Whether evicted pods may count on the node: it works, and is not about to go."""
    return (
        node.ready
        and not node.unschedulable
        and (node.is_initialized or not node.nodepool)
        and not is_leaving(node, snapshot)
        and not awaits_drift(node, snapshot, snapshot.taken_at)
    )


class UndoLog:
    """Records how to take back each change. Several states, and their user, can share one."""

    def __init__(self) -> None:
        self._undos: list[Callable[[], object]] = []
        self.on_undo = self._undos.append

    def fork(self) -> int:
        """Returns a point that `revert` can go back to."""
        return len(self._undos)

    def revert(self, fork: int) -> None:
        while len(self._undos) > fork:
            self._undos.pop()()

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Takes back all that the block does."""
        fork = self.fork()
        try:
            yield
        finally:
            self.revert(fork)

    def assign(self, owner: object, attribute: str, value: object) -> None:
        self.on_undo(partial(setattr, owner, attribute, getattr(owner, attribute)))
        setattr(owner, attribute, value)

    def put(self, mapping: dict[Any, Any], key: object, value: object) -> None:
        if key in mapping:
            self.on_undo(partial(mapping.__setitem__, key, mapping[key]))
        else:
            self.on_undo(partial(mapping.pop, key))
        mapping[key] = value


class ClusterState:
    """The scheduler's model with `fork` and `revert`, and each node's free room in NumPy arrays.

    While the state is in use, change the model only through it. A node keeps its slot in the
    arrays after its removal, so that cached filter results stay valid.
    """

    cpu: Floats
    memory: Floats
    pods: Floats
    all_cpu: Floats
    all_memory: Floats
    # Whether the host may receive pods.
    is_open: Flags
    # Added to a host's score, to keep pods off nodes that could themselves go.
    penalty: Floats

    def __init__(
        self, fit: ClusterFit, is_open: Callable[[NodeInfo], bool], undo_log: UndoLog | None = None
    ) -> None:
        self.fit, self.undo_log = fit, undo_log or UndoLog()
        self.fork, self.revert = self.undo_log.fork, self.undo_log.revert
        self.forked = self.undo_log.forked
        self._masks: dict[NodeRules, Flags] = {}
        self._headroom = 0.0
        self._launched = 0
        for name in _ARRAYS:
            kind = bool if name == "is_open" else float
            setattr(self, name, np.zeros(len(fit.hosts) + 8, dtype=kind))
        self.hosts = [fit.hosts[name] for name in sorted(fit.hosts)]
        self.slots = {host: slot for slot, host in enumerate(self.hosts)}
        taken = slice(len(self.hosts))
        self.is_open[taken] = [is_open(host) for host in self.hosts]
        for name in ("cpu", "memory", "pods"):
            getattr(self, name)[taken] = [host.free[name] for host in self.hosts]
        for name, sizes in (("cpu", self.all_cpu), ("memory", self.all_memory)):
            sizes[taken] = [host.node.allocatable.get(name, 0) for host in self.hosts]
        count = max(len(self.hosts), 1)
        self.mean_cpu = max(float(self.all_cpu.sum()) / count, 1.0)
        self.mean_memory = max(float(self.all_memory.sum()) / count, 1.0)

    def keep_headroom(self, share: float) -> None:
        """From now on `cpu` and `memory` leave out this share of each host's allocatable."""
        if share != self._headroom:
            self.cpu += (self._headroom - share) * self.all_cpu
            self.memory += (self._headroom - share) * self.all_memory
            self._headroom = share

    def size_of(self, shape: PodShape) -> float:
        """The pod's size as a share of the average node, by the resource that it needs most."""
        shares = (shape.cpu / self.mean_cpu, shape.memory / self.mean_memory)
        scarce = any(name != "ephemeral-storage" for name, _ in shape.extras)
        return max(shares) + min(shares) / 100 + scarce

    def unbind(self, key: str) -> None:
        shape, host = self._unbind(key)
        self.undo_log.on_undo(partial(self._bind, key, shape, host))

    def bind(self, key: str, shape: PodShape, host: NodeInfo) -> None:
        self._bind(key, shape, host)
        self.undo_log.on_undo(partial(self._unbind, key))

    def move(
        self,
        key: str,
        shape: PodShape,
        preferred: NodeInfo | None = None,
        objection: Callable[[NodeInfo], str | None] = lambda _: None,
    ) -> NodeInfo | None:
        """Moves a pod to `preferred` or else to the host that it fills best. None if none fits.

        It passes over the hosts to which there is an `objection`.
        """
        fork = self.fork()
        self.unbind(key)
        host = preferred
        if host is None or not self.admits(shape, host) or objection(host):
            host = next(filterfalse(objection, self.tightest(shape)), None)
        if host is None:
            self.revert(fork)
        else:
            self.bind(key, shape, host)
        return host

    def close(self, host: NodeInfo) -> None:
        self._set(host, "is_open", False)

    def reopen(self, host: NodeInfo) -> None:
        self._set(host, "is_open", True)

    def clear_penalty(self, host: NodeInfo) -> None:
        """Stops keeping pods off the host, now that it is going to stay."""
        if self.penalty[self.slots[host]]:
            self._set(host, "penalty", 0.0)

    def mark_for_removal(self, host: NodeInfo) -> None:
        """Closes the host. It is tainted too if that changes what a topology spread counts."""
        self.close(host)
        if self.fit.spreads_honor_taints:
            self.taint(host)

    def taint(self, host: NodeInfo) -> None:
        """Gives a closed host the taint that a run puts on a node before it drains it."""
        self.undo_log.on_undo(partial(self.fit.update_node, host.node))
        self.fit.update_node(replace(host.node, taints=(*host.node.taints, REMOVAL_TAINT)))

    def remove_node(self, host: NodeInfo) -> None:
        self.fit.remove_node(host.name)
        self.undo_log.on_undo(partial(self.fit.add_host, host))

    def launch(self, template: NodeTemplate) -> NodeInfo:
        self._launched += 1
        host = template.host(f"(new-{self._launched})")
        self.fit.add_host(host)
        for daemon in template.daemons:
            pod = daemon.pod_on(host.name)
            self.fit.bind(pod.key, self.fit.shape_of(pod), host)
        self.undo_log.on_undo(partial(self.fit.remove_node, host.name))
        self._add_slot(host)
        self._set(host, "is_open", True)
        return host

    def admits(self, shape: PodShape, host: NodeInfo) -> bool:
        slot = self.slots[host]
        return bool(
            self.is_open[slot]
            and self.cpu[slot] + 0.01 >= shape.cpu
            and self.memory[slot] + 0.01 >= shape.memory
            and not node_refusal(shape.node_rules, host)
            and not room_refusal(shape, host)
            and not neighbor_refusal(shape, host)
        )

    def with_room(self, shape: PodShape) -> Slots:
        """The slots of the open hosts that pass the filters which arrays can answer."""
        fits = self.cpu >= shape.cpu - 0.01
        fits &= self.memory >= shape.memory - 0.01
        fits &= self.is_open
        fits &= self.pods >= 1
        mask = self._mask(shape.node_rules)
        return (fits[: len(mask)] & mask).nonzero()[0]

    def passing(self, shape: PodShape, slots: Iterable[int]) -> Iterator[NodeInfo]:
        """Of slots from `with_room`, the hosts that pass the other filters too."""
        hosts: Iterator[NodeInfo] = map(self.hosts.__getitem__, slots)
        if shape.extras:
            hosts = (host for host in hosts if not room_refusal(shape, host))
        if shape.depends_on_other_pods:
            hosts = (host for host in hosts if not neighbor_refusal(shape, host))
        return hosts

    def tightest(self, shape: PodShape) -> Iterator[NodeInfo]:
        """The hosts that admit the pod, starting with the one that it fills best."""
        slots = self.with_room(shape)
        if len(slots) < 2:
            return self.passing(shape, slots.tolist())
        cpu = (self.cpu[slots] - shape.cpu) / self.mean_cpu
        memory = (self.memory[slots] - shape.memory) / self.mean_memory
        left = cpu + memory + np.maximum(cpu, memory)
        return self.passing(shape, lowest_first(slots, left + self.penalty[slots]))

    def overflow(
        self, sizes: Mapping[tuple[int, int], int], excluding: Iterable[NodeInfo]
    ) -> Floats:
        """The least CPU and memory that the open hosts cannot hold, of pods counted by size."""
        usable = self.is_open & (self.pods > 0)
        for host in excluding:
            usable[self.slots[host]] = False
        rooms = np.array((self.cpu[usable], self.memory[usable])).T
        table, counts = np.array(list(sizes), dtype=float), np.array([list(sizes.values())])
        return bounds.overflow(table.reshape(-1, 2), counts, rooms)

    def _mask(self, rules: NodeRules) -> Flags:
        mask = self._masks.get(rules)
        known = 0 if mask is None else len(mask)
        if mask is None or known < len(self.hosts):
            more = np.array([not node_refusal(rules, it) for it in self.hosts[known:]], dtype=bool)
            mask = self._masks[rules] = more if mask is None else np.concatenate((mask, more))
        return mask

    def _add_slot(self, host: NodeInfo) -> None:
        slot = self.slots[host] = len(self.hosts)
        self.hosts.append(host)
        if slot == len(self.cpu):
            for name in _ARRAYS:
                setattr(self, name, np.pad(getattr(self, name), (0, slot // 2 + 8)))
        self.all_cpu[slot] = host.node.allocatable.get("cpu", 0)
        self.all_memory[slot] = host.node.allocatable.get("memory", 0)
        self.cpu[slot] = host.free["cpu"] - self._headroom * self.all_cpu[slot]
        self.memory[slot] = host.free["memory"] - self._headroom * self.all_memory[slot]
        self.pods[slot] = host.free["pods"]

    def _set(self, host: NodeInfo, array: str, value: float) -> None:
        slot = self.slots[host]
        old = getattr(self, array)[slot]
        # By name, since the arrays are replaced as they grow.
        self.undo_log.on_undo(lambda: getattr(self, array).__setitem__(slot, old))
        getattr(self, array)[slot] = value

    def _bind(self, key: str, shape: PodShape, host: NodeInfo) -> None:
        self.fit.bind(key, shape, host)
        slot = self.slots[host]
        self.cpu[slot] -= shape.cpu
        self.memory[slot] -= shape.memory
        self.pods[slot] -= 1

    def _unbind(self, key: str) -> tuple[PodShape, NodeInfo]:
        shape, host = self.fit.unbind(key)
        slot = self.slots[host]
        self.cpu[slot] += shape.cpu
        self.memory[slot] += shape.memory
        self.pods[slot] += 1
        return shape, host


def lowest_first(slots: Slots, ranks: Floats) -> Iterator[int]:
    """Yields the slots by rank. Few are ever asked for, so it sorts the rest only then."""
    if len(slots) > _FEW_SLOTS:
        for _ in range(_PICKED_SINGLY):
            yield slots[lowest := ranks.argmin()]
            ranks[lowest] = np.inf
        yield from slots[ranks.argsort(kind="stable")[:-_PICKED_SINGLY]].tolist()
    else:
        yield from slots[ranks.argsort(kind="stable")].tolist()


def tolerates_removal_taint(shape: PodShape) -> bool:
    """Whether the pod can be scheduled back onto the node that it was evicted from."""
    return tolerates(shape.spec.tolerations, REMOVAL_TAINT)
