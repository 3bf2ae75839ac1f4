"""Karpenter's NodeClaim lifecycle: launch, registration, initialization, drain and termination."""

import math
from typing import Any

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, Node, NodeClaim, NodePool, Owner, Taint
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import budgets
from karpweb.core.policy.durations import parse_go_duration
from karpweb.core.pricing.catalog import MONTHLY_INTERRUPTIONS
from karpweb.core.scheduling.model import NOT_READY
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.pods import Pods
from karpweb.simulation.cluster.provisioning.instance_types import SimInstanceTypes, SimOffering
from karpweb.simulation.cluster.provisioning.supply import Supply
from karpweb.simulation.cluster.workloads import Workloads
from karpweb.simulation.cluster.world import SimNode, World

DISRUPTED = Taint(keys.DISRUPTED_TAINT, "NoSchedule")
TERMINATING = "InstanceTerminating"
LAUNCH_TIMEOUT_SECONDS = 5 * 60.0
DRAIN_POLL_SECONDS = 5.0
SPOT_NOTICE_SECONDS = 120.0
MONTH_SECONDS = 30 * 86400


def new_claim(pool: NodePool, name: str, labels: Labels, annotations: Labels) -> NodeClaim:
    return NodeClaim(
        name=name,
        labels=labels | {keys.NODEPOOL: pool.name},
        annotations=annotations,
        owner=Owner("NodePool", pool.name, pool.uid),
        expire_after_seconds=parse_go_duration(pool.expire_after) or None,
    )


class Machines:
    """Launches, registers, drains and terminates the simulated nodes."""

    def __init__(self, world: World, pods: Pods, workloads: Workloads) -> None:
        self._world, self._pods, self._workloads = world, pods, workloads
        self.supply = Supply(world)
        # The names of the claims that were deleted for lack of capacity.
        self.without_capacity: set[str] = set()

    def adopt(self, snapshot: Snapshot) -> None:
        world = self._world
        for node in snapshot.nodes.values():
            host = self._add_host(node, snapshot.claim_of(node))
            host.is_registered, host.is_initialized = True, node.is_initialized or not node.nodepool
            if node.deleted_at is not None or (host.claim and host.claim.deleted_at is not None):
                host.leaving = TerminationCause.CONSOLIDATION
                world.event_queue.after(0, self._drain, host)
            elif host.claim and not host.is_initialized:
                self._book_initialization(host, host.claim)
        housed = {host.claim.name for host in world.hosts.values() if host.claim}
        for claim in snapshot.claims.values():
            if claim.name not in housed:
                self._adopt_unregistered(claim)

    def launch(
        self, claim: NodeClaim, market: SimInstanceTypes | None, shapes: int
    ) -> SimNode | None:
        """Creates the claim, and launches the likeliest of the shapes for it."""
        world = self._world
        claim = world.store.put(claim, uid=world.new_uid(), created_at=world.event_queue.now)
        shapes = market.preferred(shapes & self.supply.in_stock(market)) if market else 0
        if market is None or not shapes:
            self.without_capacity.add(claim.name)
            world.store.delete(claim)
            return None
        shape = self._choose(market, shapes, claim)
        node = self._node_of(shape, claim)
        claim = world.store.put(
            claim,
            labels={key: value for key, value in node.labels.items() if key != keys.HOSTNAME},
            provider_id=node.provider_id,
            capacity=node.capacity,
            allocatable=node.allocatable,
            conditions=frozenset(
                {"Launched", *(["Drifted"] if self._drifts(claim, market) else [])}
            ),
        )
        world.meter.launches += 1
        self.supply.count(node, 1)
        return self._start_host(node, claim, shape)

    def delete_claim(self, claim: NodeClaim) -> None:
        for host in self._world.hosts.values():
            if host.claim is not None and host.claim.uid == claim.uid:
                is_unused = keys.RUN in host.claim.annotations and not host.movable
                cause = TerminationCause.ABANDONED if is_unused else TerminationCause.CONSOLIDATION
                self.delete(host, cause)
                return
        stored = self._world.live.claims.get(claim.key)
        if stored is not None and stored.uid == claim.uid:
            self._world.store.delete(stored)

    def delete(self, host: SimNode, cause: TerminationCause) -> None:
        """Drains the node and ends its instance. It cannot be undone."""
        world = self._world
        if host.leaving is not None:
            return
        host.leaving = cause
        if cause is TerminationCause.CONSOLIDATION and not (host.claim and host.claim.is_drifted):
            world.meter.count_removal(host.nodepool, world.event_queue.now)
        if host.claim is not None:
            host.claim = world.store.put(host.claim, deleted_at=world.event_queue.now)
        if host.is_registered:
            taints = (*(each for each in host.node.taints if each != DISRUPTED), DISRUPTED)
            self.write_node(host, deleted_at=world.event_queue.now, taints=taints)
        if host.movable:
            world.room_wanted.send()
        self._drain(host)

    def drift(self, nodepool: str, reason: str) -> None:
        """Marks every NodeClaim of the pool as Drifted, as a new image does."""
        world = self._world
        for host in world.hosts.values():
            if host.nodepool == nodepool and host.claim and not host.claim.is_drifted:
                host.claim = world.store.put(
                    host.claim,
                    conditions=host.claim.conditions | {"Drifted"},
                    drift_reason=reason,
                    drifted_at=world.event_queue.now,
                )
        world.room_freed.send()

    def interrupt(self, host: SimNode) -> None:
        """A spot interruption, with its two minutes' notice."""
        if not host.is_gone:
            self._world.meter.interruptions += 1
            self.delete(host, TerminationCause.INTERRUPTION)
            self._world.event_queue.after(SPOT_NOTICE_SECONDS, self._terminate, host)

    def disruptions_left(self, nodepool: str, reason: str) -> int:
        """What the pool's budgets allow beyond the nodes that are already on their way out."""
        world, pool = self._world, self._world.live.nodepools.get(nodepool)
        if pool is None:
            return 0
        hosts = world.hosts.values()
        counted = [
            h for h in hosts if h.nodepool == nodepool and h.is_initialized and not h.is_drained
        ]
        busy = [host for host in counted if host.leaving or host.is_marked or not host.node.ready]
        return budgets.budget_limit(pool, len(counted), world.event_queue.now, reason) - len(busy)

    def write_node(self, host: SimNode, **fields: Any) -> Node:
        world, old = self._world, host.node
        node = host.node = world.store.put(old, **fields)
        if (node.taints, node.ready, node.labels) != (old.taints, old.ready, old.labels):
            if host.is_initialized:
                host.lasting_taints, host.meets = node.taints, {}
            world.fit.update_node(host.node)
            if not set(old.taints) <= set(node.taints):
                world.room_freed.send()
        return host.node

    def mark(self, host: SimNode, reason: str) -> None:
        """Sets Karpenter's disruption taint and reason, or removes them if `reason` is empty."""
        host.is_marked = bool(reason)
        if host.leaving is None and host.claim is not None:
            host.claim = self._world.store.put(host.claim, disruption_reason=reason)
            others = tuple(each for each in host.node.taints if each != DISRUPTED)
            self.write_node(host, taints=others + (DISRUPTED,) * bool(reason))

    def has_unlaunched_claim(self) -> bool:
        """Whether a NodeClaim has no instance yet, which stops provisioning and disruption."""
        claims = self._world.live.claims.values()
        return any(not (claim.provider_id or claim.node_name) for claim in claims)

    def _drifts(self, claim: NodeClaim, market: SimInstanceTypes) -> bool:
        pool = self._world.live.nodepools[claim.nodepool]
        hashes = {each.annotations.get(keys.NODEPOOL_HASH) for each in (claim, pool)}
        return market.pool is not pool or len(hashes - {None}) > 1

    def _choose(self, market: SimInstanceTypes, shapes: int, claim: NodeClaim) -> SimOffering:
        price = next(market.each(shapes)).price
        tied = list(market.each(shapes & market.cheaper_than(price + 1e-6)))
        return tied[int(self._world.draw("zone", claim.name) * len(tied))]

    def _node_of(self, shape: SimOffering, claim: NodeClaim) -> Node:
        address = int(self._world.draw("address", claim.name) * 2**22)
        while (name := _host_name(address)) in self._world.hosts:
            address += 1
        labels = shape.node.labels | claim.labels | {keys.HOSTNAME: name}
        for key in (keys.INITIALIZED, keys.REGISTERED):
            labels.pop(key, None)
        return replace(
            shape.node,
            name=name,
            uid=f"{claim.uid}-node",
            labels=labels,
            owner=Owner("NodeClaim", claim.name, claim.uid),
            provider_id=f"simulated:///{shape.node.zone}/{claim.name}",
            created_at=claim.created_at,
            ready=False,
        )

    def _add_host(self, node: Node, claim: NodeClaim | None) -> SimNode:
        world = self._world
        host = world.hosts[node.name] = SimNode(node, claim, world.catalog.saving_of(node))
        if node.nodepool:
            world.meter.bill(host.price or 0.0, world.event_queue.now)
        if claim is not None and node.capacity_type == keys.SPOT:
            self._book_interruption(host, claim)
        if claim is not None and claim.expires_at is not None:
            world.event_queue.at(claim.expires_at, self.delete, host, TerminationCause.ROTATION)
        return host

    def _book_interruption(self, host: SimNode, claim: NodeClaim) -> None:
        world, offering = self._world, self._world.catalog.offering_of(host.node)
        band = offering.interruption_band if offering else None
        rate = MONTHLY_INTERRUPTIONS[1 if band is None else band] / MONTH_SECONDS
        if rate := rate * world.timings.interruption_factor:
            # A Poisson process from the launch on, so that a restart finds the same moment.
            when, turn = claim.created_at or world.event_queue.now, 0
            while when <= world.event_queue.now:
                when -= math.log(1 - world.draw("interruption", claim.name, turn)) / rate
                turn += 1
            world.event_queue.at(when, self.interrupt, host)

    def _adopt_unregistered(self, claim: NodeClaim) -> None:
        market = self.supply.market(claim.nodepool)
        shape = market and market.shape_at(claim.instance_type, claim.zone, claim.capacity_type)
        if shape and claim.deleted_at is None:
            node = replace(self._node_of(shape, claim), provider_id=claim.provider_id)
            self._start_host(node, claim, shape)
        else:
            when = claim.created_at + LAUNCH_TIMEOUT_SECONDS
            self._world.event_queue.at(when, self.delete_claim, claim)

    def _start_host(self, node: Node, claim: NodeClaim, shape: SimOffering) -> SimNode:
        host = self._add_host(node, claim)
        host.lasting_taints = self._world.live.nodepools[claim.nodepool].taints
        host.cpu, host.memory = shape.room.get("cpu", 0), shape.room.get("memory", 0)
        host.slots = shape.room.get("pods", 0)
        when = claim.created_at + self._world.timings.register_seconds
        self._world.event_queue.at(when, self._register, host, shape)
        return host

    def _register(self, host: SimNode, shape: SimOffering) -> None:
        world, claim = self._world, host.claim
        if host.leaving is not None or claim is None:
            return
        host.node = world.store.put(
            host.node,
            labels=host.node.labels | {keys.REGISTERED: "true"},
            annotations=dict(claim.annotations),
            taints=(*host.lasting_taints, NOT_READY),
            created_at=world.event_queue.now,
        )
        host.is_registered = True
        conditions = claim.conditions | {"Registered"}
        host.claim = world.store.put(claim, node_name=host.name, conditions=conditions)
        world.fit.add_node(host.node)
        host.clear_room()
        for daemon in shape.daemons:
            self._pods.create_daemon(daemon.pod_on(host.name), host)
        self._book_initialization(host, claim)

    def _book_initialization(self, host: SimNode, claim: NodeClaim) -> None:
        host.lasting_taints = tuple(each for each in host.node.taints if each != NOT_READY)
        when = claim.created_at + self._world.timings.initialize_seconds
        self._world.event_queue.at(when, self._initialize, host)

    def _initialize(self, host: SimNode) -> None:
        world = self._world
        if host.leaving is not None or host.claim is None:
            return
        host.is_initialized, host.last_pod_event_at = True, world.event_queue.now
        conditions = host.claim.conditions | {"Initialized", "Ready"}
        host.claim = world.store.put(host.claim, conditions=conditions)
        taints = tuple(each for each in host.node.taints if each != NOT_READY)
        labels = host.node.labels | {keys.INITIALIZED: "true"}
        self.write_node(host, ready=True, taints=taints, labels=labels)

    def _drain(self, host: SimNode) -> None:
        world, now = self._world, self._world.event_queue.now
        if host.is_gone or host.leaving is None:
            return
        for member in list(host.movable):
            if self._workloads.pdbs.let_go(member) and not member.is_protected(now):
                self._workloads.evict(member, host.leaving)
        if any(member.group for member in host.members):
            world.event_queue.after(DRAIN_POLL_SECONDS, self._drain, host)
            return
        host.is_drained = True
        if host.claim is not None and TERMINATING not in host.claim.conditions:
            conditions = host.claim.conditions | {TERMINATING}
            host.claim = world.store.put(host.claim, conditions=conditions)
        # Counted from stored times, so that a cluster rebuilt from its snapshot keeps the pace.
        began_at = max(host.last_pod_event_at, (host.claim or host.node).deleted_at or 0.0)
        world.event_queue.at(began_at + world.timings.terminate_seconds, self._terminate, host)

    def _terminate(self, host: SimNode) -> None:
        world = self._world
        if host.is_gone:
            return
        host.is_gone = True
        for member in list(host.members):
            if member in host.movable:
                self._workloads.evict(member, TerminationCause.INTERRUPTION)
            self._pods.remove(member)
        del world.hosts[host.name]
        if host.is_registered:
            world.fit.remove_node(host.name)
            world.store.delete(host.node)
        if host.claim is not None:
            world.store.delete(host.claim)
        if host.nodepool:
            world.meter.bill(-(host.price or 0.0), world.event_queue.now)
        self.supply.count(host.node, -1)
        world.room_freed.send()


def _host_name(address: int) -> str:
    return f"ip-10-{address >> 16}-{address >> 8 & 255}-{address & 255}.ec2.internal"
