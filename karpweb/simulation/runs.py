"""A run in simulated time, by the executor's rules.

Steps go one at a time: capacity first, then fences, then one pod a workload at a time, and the
NodeClaim last. The executor plans each step afresh; this checks the planned one and skips it if
it no longer holds, which is far cheaper and never saves more.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple
from uuid import UUID

from msgspec.structs import replace

from karpweb.core import budgets, claims, keys
from karpweb.core.drain import fences
from karpweb.core.drain.rehearsal import Rehearsal
from karpweb.core.drain.sparse import sparse_nodes
from karpweb.core.objects import Pod, Taint
from karpweb.core.plan import Launch, Plan, Step
from karpweb.core.policy import Policy
from karpweb.core.snapshot import Snapshot
from karpweb.simulation.cluster import SimulatedCluster
from karpweb.simulation.meter import Cause
from karpweb.simulation.world import Host, Member

POLL_SECONDS = 2.0
# How long a drain waits for room that has vanished.
ROOM_PATIENCE_SECONDS = 15.0
PRICE_TOLERANCE_USD = 1e-6

Sleeps = Generator[float, None, None]


class Outcome(Enum):
    SUCCEEDED = auto()
    CANCELLED = auto()
    FAILED = auto()


class Ended(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class StepDone(NamedTuple):
    """As far as it went."""

    planned: Step
    started_at: float
    ended_at: float
    # With the names that the plan gave them.
    launched: dict[Host, str]
    removed: list[Host]

    @property
    def is_whole(self) -> bool:
        return len(self.removed) == len(self.planned.remove)


class Run:
    def __init__(
        self,
        cluster: SimulatedCluster,
        may_continue: Callable[["Run"], bool],
        plan: Plan,
        policy: Policy,
        *,
        ignore_windows: bool = False,
    ) -> None:
        self._cluster, self._world, self._may_continue = cluster, cluster.world, may_continue
        self.plan, self._policy = plan, policy
        self.nodepool, self.ignore_windows = plan.steps[0].nodepool, ignore_windows
        self.id = str(
            UUID(int=int(cluster.world.draw(self.nodepool, cluster.now) * 2**128), version=4)
        )
        self.started_at = self.ended_at = cluster.now
        self.outcome = Outcome.CANCELLED
        self.launched: list[Host] = []
        self.steps_done: list[StepDone] = []
        self.evictions: list[tuple[float, Member]] = []
        hosts = self._world.hosts
        # The nodes still to go, with the pods that they had when the plan was made.
        self._upcoming = {hosts[name]: set(hosts[name].movable) for name in plan.removed_nodes}
        self.planned_hosts = list(self._upcoming)
        self._fenced_at: dict[str, float] = {}
        self._tainted: list[Host] = []
        self._removed: set[Host] = set()
        # Launched, and deleted again unused.
        self.abandoned: list[Host] = []

    def play(self) -> Sleeps:
        try:
            for step in self.plan.steps:
                sources = [host for host in self._upcoming if host.name in step.remove]
                order = self._rehearse(step, sources) if self._is_intact(sources) else None
                if order is not None:
                    yield from self._do(step, sources, order)
                    self.outcome = Outcome.SUCCEEDED
                for host in sources:
                    del self._upcoming[host]
        except Ended as ended:
            self.outcome = ended.outcome
        self.ended_at = self._cluster.now
        self._clean_up()

    def _do(self, step: Step, sources: list[Host], order: list[Member] | None) -> Sleeps:
        started_at, earlier = self._cluster.now, len(self.launched)
        try:
            yield from self._carry_out(step, sources, order)
        finally:
            names = (launch.name for launch in step.launch)
            launched = dict(zip(self.launched[earlier:], names, strict=False))
            removed = [host for host in sources if host in self._removed]
            self.steps_done.append(StepDone(step, started_at, self._cluster.now, launched, removed))

    def _carry_out(self, step: Step, sources: list[Host], order: list[Member] | None) -> Sleeps:
        started_at = self._cluster.now
        if step.launch:
            if not self._tainted:
                self._set_taints([])
            yield from self._launch(step, sources)
        self._set_taints(sources)
        yield POLL_SECONDS
        self._check(sources)
        if step.launch or self._world.last_bound_at >= started_at:
            order = self._rehearse(replace(step, launch=()), sources)
        if order is None:
            raise Ended(Outcome.CANCELLED)
        yield from self._drain(sources, order)

    def _launch(self, step: Step, sources: list[Host]) -> Sleeps:
        cluster, live = self._cluster, self._world.live
        pool = live.nodepools[self.nodepool]
        others = cluster.list_claims(pool.name)
        if claims.exceeded_limit(pool, others, step.launch, self._world.catalog):
            raise Ended(Outcome.CANCELLED)
        hosts = []
        for launch in step.launch:
            name = f"{pool.name}-{self._world.new_suffix()}"
            if (host := cluster.launch(claims.claim_request(pool, launch, name, self.id))) is None:
                raise Ended(Outcome.FAILED)
            hosts.append(host)
            self.launched.append(host)
        deadline = cluster.now + self._policy.launch_timeout_seconds
        while not all(host.is_initialized for host in hosts):
            yield POLL_SECONDS
            self._check([])
            if cluster.now > deadline or any(host.leaving for host in hosts):
                raise Ended(Outcome.FAILED)
        limit = step.launch_limit_per_hour
        most = min(price_of(sources), math.inf if limit is None else limit)
        if price_of(hosts) > most + PRICE_TOLERANCE_USD:
            raise Ended(Outcome.FAILED)

    def _drain(self, sources: list[Host], order: list[Member]) -> Sleeps:
        waiting, draining = list(sources), list[Host]()
        evicted: list[Member] = []
        progressed_at = self._cluster.now
        while waiting or draining:
            self._check([*waiting, *draining])
            before = len(waiting), len(draining), len(order), len(evicted)
            evicted = [member for member in evicted if not _is_replaced(member)]
            while waiting and self._budget_left(waiting[0]) > len(draining):
                draining.append(waiting.pop(0))
            is_stuck = self._evict_next(order, draining, evicted)
            for host in [each for each in draining if _is_clear(each, evicted)]:
                draining.remove(host)
                self._removed.add(host)
                self._cluster.machines.delete(host, Cause.CONSOLIDATION)
            if before != (len(waiting), len(draining), len(order), len(evicted)):
                progressed_at = self._cluster.now
            patience = ROOM_PATIENCE_SECONDS if is_stuck else self._policy.drain_timeout_seconds
            if self._cluster.now - progressed_at > patience:
                raise Ended(Outcome.CANCELLED if is_stuck else Outcome.FAILED)
            yield POLL_SECONDS

    def _evict_next(self, order: list[Member], draining: list[Host], evicted: list[Member]) -> bool:
        """Evicts from the front of the order. True when the next pod would find no room."""
        workloads = self._cluster.workloads
        busy = {member.group.workload_key for member in evicted if member.group}
        while order:
            member = order[0]
            assert member.group is not None
            if member.host is not None and member in member.host.movable:
                is_held = member.group.workload_key in busy or not workloads.guards.let_go(member)
                if is_held or member.host not in draining:
                    return False
                if not self._world.fit.has_room_for(member.pod):
                    return not evicted
                workloads.evict(member, Cause.CONSOLIDATION)
                evicted.append(member)
                self.evictions.append((self._cluster.now, member))
                busy.add(member.group.workload_key)
            order.pop(0)
        return False

    def _budget_left(self, host: Host) -> int:
        reason = budgets.UNDERUTILIZED if host.movable else budgets.EMPTY
        left = self._cluster.machines.disruptions_left(self.nodepool, reason)
        return min(left, self._policy.max_concurrent_nodes or left)

    def _check(self, sources: list[Host]) -> None:
        if not (self._is_intact(sources) and self._may_continue(self)):
            raise Ended(Outcome.CANCELLED)

    def _is_intact(self, sources: list[Host]) -> bool:
        return all(
            not (host.leaving or host.is_marked) and self._upcoming[host].issuperset(host.movable)
            for host in sources
        )

    def _rehearse(self, step: Step, sources: list[Host]) -> list[Member] | None:
        """An order of evictions in which the scheduler would place every pod, if there is one."""
        members = {member.pod.key: member for host in sources for member in host.movable}
        pods = [members[move.pod].pod for move in step.moves if move.pod in members]
        if not pods:
            return []
        first = step.remove[: max(1, self._budget_left(sources[0]))]
        with self._on_paper(step, sources):
            moving = Snapshot(pods={pod.key: pod for pod in pods})
            rehearsal = Rehearsal(moving, {host.name for host in self._upcoming}, self._world.fit)
            # Pods of other workloads overtake those that must wait, as long as that strands none.
            brisk = sorted(_in_rounds(pods, members), key=lambda pod: pod.node_name not in first)
            if rehearsal.first_stranded(brisk) is not None:
                brisk, stranded = rehearsal.find_order(pods, first)
                if stranded is not None:
                    return None
        return [members[pod.key] for pod in brisk]

    @contextmanager
    def _on_paper(self, step: Step, sources: list[Host]) -> Iterator[None]:
        """Shows the scheduler's model the step's taints and new nodes for a moment."""
        fit, wanted = self._world.fit, self._wanted_taints(sources)
        changed = [host for host in self._touched_by(wanted) if not _bears(host, wanted)]
        for host in changed:
            taints = fences.taints_with(host.node, wanted.get(host.name))
            fit.update_node(replace(host.node, taints=taints))
        for launch in step.launch:
            self._add_on_paper(launch)
        try:
            yield
        finally:
            for launch in step.launch:
                fit.remove_node(launch.name)
            for host in changed:
                fit.update_node(host.node)

    def _add_on_paper(self, launch: Launch) -> None:
        market = self._cluster.machines.supply.market(self.nodepool)
        place = (launch.instance_type, launch.zone, launch.capacity_type)
        if market is None or (shape := market.shape_at(*place)) is None:
            return
        chosen = {each.key: each.values[0] for each in launch.requirements if len(each.values) == 1}
        labels = shape.node.labels | chosen | {keys.HOSTNAME: launch.name}
        self._world.fit.add_node(replace(shape.node, name=launch.name, labels=labels))
        for daemon in shape.daemons:
            self._world.fit.add_pod(
                replace(daemon, name=f"{daemon.name}-{launch.name}"), launch.name
            )

    def _wanted_taints(self, sources: list[Host]) -> dict[str, Taint]:
        draining, upcoming = [h.name for h in sources], [h.name for h in self._upcoming]
        sparse = self._sparse_nodes() if any(host.movable for host in sources) else []
        now = self._cluster.now
        return fences.wanted_taints(self.id, draining, upcoming, self._fenced_at, now, sparse)

    def _sparse_nodes(self) -> list[str]:
        hosts = self._world.hosts
        counts = ((h.node, len(h.movable)) for h in hosts.values() if h.nodepool == self.nodepool)
        return sparse_nodes(counts, lambda n: [it.pod for it in hosts[n].members], self._policy)

    def _touched_by(self, wanted: Mapping[str, Taint]) -> list[Host]:
        hosts = self._world.hosts
        touched = dict.fromkeys([*self._tainted, *(hosts[n] for n in wanted if n in hosts)])
        return [host for host in touched if not host.leaving]

    def _set_taints(self, sources: list[Host]) -> None:
        wanted = self._wanted_taints(sources)
        touched = self._touched_by(wanted)
        for host in touched:
            self._set_taint(host, wanted.get(host.name))
            if wanted.get(host.name) == fences.fence(self.id):
                self._fenced_at.setdefault(host.name, self._cluster.now)
        self._tainted = [host for host in touched if host.name in wanted]

    def _set_taint(self, host: Host, taint: Taint | None) -> None:
        if (
            not host.leaving
            and (taints := fences.taints_with(host.node, taint)) != host.node.taints
        ):
            self._cluster.machines.write_node(host, replace(host.node, taints=taints))

    def _clean_up(self) -> None:
        for host in self._tainted:
            self._set_taint(host, None)
        ours = dict.fromkeys((keys.RUN, keys.HELD, keys.DO_NOT_DISRUPT))
        for host in self.launched:
            if not host.movable:
                self.abandoned.append(host)
                self._cluster.machines.delete(host, Cause.ABANDONED)
            elif not host.leaving and host.claim is not None:
                patch = ours if keys.HELD in host.node.annotations else {keys.RUN: None}
                self._cluster.update_node(host.node, annotations=patch)
                self._cluster.annotate_claim(host.claim, patch)


def price_of(hosts: Sequence[Host]) -> float:
    return sum(host.price or 0.0 for host in hosts)


def _bears(host: Host, wanted: Mapping[str, Taint]) -> bool:
    return fences.taints_with(host.node, wanted.get(host.name)) == host.node.taints


def _in_rounds(pods: list[Pod], members: dict[str, Member]) -> list[Pod]:
    """Each workload's first pod, then each one's second, and so on."""
    seen: Counter[object] = Counter()

    def round_of(pod: Pod) -> int:
        group = members[pod.key].group
        seen[group] += 1
        return seen[group]

    return sorted(pods, key=round_of)


def _is_replaced(member: Member) -> bool:
    successor = member.successor
    if successor is None:
        return member.is_gone
    if successor.host is None and not successor.is_gone:
        raise Ended(Outcome.FAILED)
    return successor.pod.ready or successor.is_gone


def _is_clear(host: Host, evicted: list[Member]) -> bool:
    """A node stays until its pods' replacements are Ready, so that they can still come back."""
    if host.movable or any(member.host is host for member in evicted):
        return False
    return not any(member.group for member in host.members)
