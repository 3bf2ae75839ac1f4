"""A model of Karpenter 1.14's disruption: emptiness, drift, multi-node, then single-node."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import NodePool
from karpweb.core.policy.durations import parse_go_duration
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.provisioning.packing import (
    Outlook,
    Purchase,
    SchedulingSimulation,
    batch_of,
    batch_on,
)
from karpweb.simulation.cluster.world import SimNode

POLL_SECONDS = 10.0
VALIDATION_SECONDS = 15.0
DRIFT_COMMAND_SECONDS = 1.0
RECHECK_SECONDS = 5 * 60.0
REPLACEMENT_POLL_SECONDS = 2.0
REPLACEMENT_TIMEOUT_SECONDS = 10 * 60.0
MAX_NODES_AT_ONCE = 100
BALANCED_THRESHOLD = 0.5


class Command(NamedTuple):
    sources: list[SimNode]
    # None for emptiness, which simulates nothing.
    trial: SchedulingSimulation | None = None
    is_drift: bool = False

    @property
    def purchase(self) -> Purchase | None:
        return self.trial.purchases[0] if self.trial and self.trial.purchases else None


def consolidate_after(pool: NodePool) -> float:
    seconds = parse_go_duration(pool.consolidate_after)
    return math.inf if seconds is None or pool.replicas is not None else seconds


class Survey:
    """One consolidation pass: the candidates, and what removing some of them would take."""

    def __init__(self, cluster: SimulatedCluster, pools: Mapping[str, NodePool]) -> None:
        self._cluster, self._world, self._pools = cluster, cluster.world, pools
        now, staying = cluster.now, cluster.provisioner.staying()
        waits = {name: consolidate_after(pool) for name, pool in self._pools.items()}
        settles_at = {
            host: host.last_pod_event_at + waits[host.nodepool]
            for host in staying
            if host.is_initialized and waits.get(host.nodepool, math.inf) < math.inf
        }
        ripens_at = {host: max(at, host.nominated_until) for host, at in settles_at.items()}
        # When a node next becomes a candidate by the passing of time alone.
        self.changes_at = min((at for at in ripens_at.values() if at > now), default=math.inf)
        self._destinations = [host for host in staying if settles_at.get(host, now) <= now]
        exhausted = cluster.workloads.pdbs.exhausted()
        self._blocked = {member.host for group in exhausted for member in group.members}
        self._costs = {
            host: host.disruption_cost
            for host, at in ripens_at.items()
            if at <= now and self._may_disrupt(host)
        }
        self.candidates = sorted(
            self._costs, key=lambda host: (-(host.price or 0.0) / self._costs[host], host.name)
        )
        drifted = [it for it in staying if it.is_initialized and it.claim and it.claim.is_drifted]
        # Drift does not back off as consolidation does.
        self.has_drifted = bool(drifted)
        self._drifted = [it for it in drifted if self._may_disrupt(it)]
        nominations = (it.nominated_until for it in self._drifted if it.nominated_until > now)
        self.changes_at = min([self.changes_at, *nominations])

    def replace_drifted(self) -> Command | None:
        """The command for one drifted node, at any price: an empty one, or else the oldest."""
        ready = [host for host in self._drifted if host.nominated_until <= self._cluster.now]
        ready.sort(key=lambda it: (bool(it.movable), (it.claim and it.claim.drifted_at) or 0.0))
        for host in ready:
            if self.within_budgets([host], "Drifted"):
                trial = self._place_waiting(without=[host])
                if all(trial.place(kind, count) for kind, count in batch_on([host])):
                    return Command([host], trial, is_drift=True)
        return None

    def empty(self) -> list[SimNode]:
        return [host for host in self.candidates if self._costs[host] <= 1]

    def underutilized(self) -> list[SimNode]:
        return [
            host
            for host in self.candidates
            if self._costs[host] > 1
            and host.price is not None
            and self._pools[host.nodepool].consolidation_policy != "WhenEmpty"
        ]

    def within_budgets(self, hosts: list[SimNode], reason: str) -> list[SimNode]:
        disruptions_left = self._cluster.machines.disruptions_left
        left = {name: disruptions_left(name, reason) for name in {each.nodepool for each in hosts}}
        kept = []
        for host in hosts:
            if left[host.nodepool] > 0:
                left[host.nodepool] -= 1
                kept.append(host)
        return kept

    def simulate(self, sources: list[SimNode]) -> Command | None:
        """The command that removes these nodes, if their pods need at most one cheaper node."""
        background = self._background
        if background.purchases:
            return None
        price = sum([host.price or 0.0 for host in sources])
        is_spot = all(host.node.capacity_type == keys.SPOT for host in sources)
        trial = SchedulingSimulation(self._outlook, without=sources, replacing_usd=price)
        trial.follow(background)
        for kind, count in batch_on(sources):
            if not trial.place(kind, count):
                return None
        if not all(host.is_initialized for host in trial.hosts(len(background.placed))):
            return None
        command = Command(sources, trial)
        if (purchase := command.purchase) is not None:
            market = purchase.market
            # Spot to spot is behind a feature gate that is off by default.
            if is_spot and market.of_capacity_type(keys.SPOT) & purchase.shapes:
                return None
            if len(sources) > 1 and not _drop_own_types(purchase, sources):
                return None
        return command

    def is_balanced(self, command: Command) -> bool:
        """Whether its share of the pool's cost is worth its share of the pool's disruption."""
        price = sum(host.price or 0.0 for host in command.sources)
        purchase = command.purchase
        saved = price - (next(purchase.market.each(purchase.shapes)).price if purchase else 0.0)
        for name in {host.nodepool for host in command.sources}:
            if self._pools[name].consolidation_policy == "Balanced":
                sources = [host for host in command.sources if host.nodepool == name]
                pool_price, pool_cost = self._totals(name)
                own_saved = saved * sum(host.price or 0.0 for host in sources) / (price or 1.0)
                moved = sum(self._costs[host] for host in sources)
                if own_saved * pool_cost < BALANCED_THRESHOLD * moved * pool_price:
                    return False
        return True

    def _totals(self, nodepool: str) -> tuple[float, float]:
        hosts = [host for host in self._world.hosts.values() if host.nodepool == nodepool]
        return sum(host.price or 0.0 for host in hosts), sum(each.disruption_cost for each in hosts)

    @cached_property
    def _outlook(self) -> Outlook:
        return self._cluster.provisioner.outlook(self._destinations)

    @cached_property
    def _background(self) -> SchedulingSimulation:
        return self._place_waiting()

    def _place_waiting(self, without: Collection[SimNode] = ()) -> SchedulingSimulation:
        """Places pending pods and those of deleting nodes first. They may go on any node."""
        provisioner = self._cluster.provisioner
        waiting = batch_of([*self._world.unbound, *provisioner.displaced()])
        outlook = provisioner.outlook() if waiting or without else self._outlook
        trial = SchedulingSimulation(outlook, without=without)
        for kind, count in waiting:
            trial.place(kind, count)
        return trial

    def _may_disrupt(self, host: SimNode) -> bool:
        if host.claim is None or host.node.annotations.get(keys.DO_NOT_DISRUPT) == "true":
            return False
        now = self._cluster.now
        is_protecting = host.protected and any(m.is_protected(now) for m in host.protected)
        return not is_protecting and host not in self._blocked


def _drop_own_types(purchase: Purchase, sources: list[SimNode]) -> bool:
    """Keeps a replacement cheaper than any removed node of a type that it allows."""
    types = purchase.market.domains(keys.INSTANCE_TYPE)
    for host in sources:
        if types.get(host.node.instance_type, 0) & purchase.shapes:
            purchase.shapes &= purchase.market.cheaper_than(host.price or 0.0)
    return bool(purchase.shapes)


def _interleaved(hosts: list[SimNode]) -> Iterator[SimNode]:
    by_pool: Mapping[str, list[SimNode]] = defaultdict(list)
    for host in hosts:
        by_pool[host.nodepool].append(host)
    rounds = itertools.zip_longest(*by_pool.values())
    return (host for hosts in rounds for host in hosts if host is not None)


def choose(survey: Survey) -> Command | None:
    if empty := survey.within_budgets(survey.empty(), "Empty"):
        return Command(empty)
    if drifted := survey.replace_drifted():
        return drifted
    candidates = survey.underutilized()
    budgeted = survey.within_budgets(candidates, "Underutilized")
    if best := _longest_prefix(survey, budgeted[: MAX_NODES_AT_ONCE + 1]):
        return best
    open_pools = {host.nodepool for host in budgeted}
    for host in _interleaved([each for each in candidates if each.nodepool in open_pools]):
        if (command := survey.simulate([host])) and survey.is_balanced(command):
            return command
    return None


def _longest_prefix(survey: Survey, hosts: list[SimNode]) -> Command | None:
    best, low, high = None, 1, len(hosts) - 1
    while low <= high:
        middle = (low + high) // 2
        if (command := survey.simulate(hosts[: middle + 1])) and survey.is_balanced(command):
            best, low = command, middle + 1
        else:
            high = middle - 1
    return best


class Karpenter:
    """The disruption loop. It follows each NodePool's settings, as `adjust` leaves them."""

    def __init__(
        self, cluster: SimulatedCluster, adjust: Callable[[NodePool], NodePool] = lambda pool: pool
    ) -> None:
        self._adjust = adjust
        self._cluster, self._event_queue = cluster, cluster.world.event_queue
        self._look_at = cluster.now
        self._had_candidates = False
        cluster.world.room_freed.connect(self.wake)
        cluster.world.budget_reopened.connect(self.wake)
        cluster.world.node_edited.connect(self._notice_edit)
        self._event_queue.after(0, self._loop)

    def wake(self) -> None:
        self._look_at = self._event_queue.now

    def _notice_edit(self) -> None:
        """Wakes the loop after an edit, unless it is backing off from a fruitless pass."""
        if not self._had_candidates:
            self.wake()
        self._event_queue.after(POLL_SECONDS, self._strip_foreign_taints)

    def _strip_foreign_taints(self) -> None:
        for host in self._cluster.provisioner.staying():
            if host.node.has_taint(keys.DISRUPTED_TAINT):
                self._cluster.machines.mark(host, "")

    def _is_active(self) -> bool:
        is_on = any(consolidate_after(pool) < math.inf for pool in self._pools().values())
        is_on = is_on or any(it.is_drifted for it in self._cluster.world.live.claims.values())
        return is_on and not self._cluster.machines.has_unlaunched_claim()

    def _pools(self) -> dict[str, NodePool]:
        pools = self._cluster.world.live.nodepools
        return {name: self._adjust(pool) for name, pool in pools.items()}

    def _loop(self) -> None:
        now = self._event_queue.now
        if now >= self._look_at and self._is_active():
            survey = Survey(self._cluster, self._pools())
            if (command := choose(survey)) and command.is_drift:
                # Only consolidation is validated.
                self._start(command)
                self._event_queue.after(DRIFT_COMMAND_SECONDS, self._loop)
                return
            if command:
                self._event_queue.after(VALIDATION_SECONDS, self._validate, command)
                return
            self._had_candidates = bool(survey.candidates) and not survey.has_drifted
            self._look_at = min(now + RECHECK_SECONDS, survey.changes_at)
        self._event_queue.after(POLL_SECONDS, self._loop)

    def _validate(self, command: Command) -> None:
        survey = Survey(self._cluster, self._pools())
        if command.trial is None:
            still = [host for host in survey.empty() if host in command.sources]
            valid = Command(survey.within_budgets(still, "Empty")) if still else None
        else:
            valid = self._revalidated(survey, command)
        if valid is not None:
            self._start(valid)
        self.wake()
        self._event_queue.after(0 if valid and valid.sources else POLL_SECONDS, self._loop)

    @staticmethod
    def _revalidated(survey: Survey, command: Command) -> Command | None:
        still = [host for host in survey.underutilized() if host in command.sources]
        if len(survey.within_budgets(still, "Underutilized")) < len(command.sources):
            return None
        again = survey.simulate(command.sources)
        if again is None or (again.purchase is None) != (command.purchase is None):
            return None
        if command.purchase and again.purchase and command.purchase.shapes & ~again.purchase.shapes:
            return None
        return command

    def _start(self, command: Command) -> None:
        cluster, purchases = self._cluster, command.trial.purchases if command.trial else ()
        replacements = list(filter(None, map(cluster.provisioner.buy, purchases)))
        if len(replacements) < len(purchases):
            return
        reason = "Drifted" if command.is_drift else "Underutilized" if command.trial else "Empty"
        for host in command.sources:
            cluster.machines.mark(host, reason)
        cluster.provisioner.nominate(command.trial.hosts() if command.trial else ())
        self._await(command, replacements, cluster.now + REPLACEMENT_TIMEOUT_SECONDS)

    def _await(self, command: Command, replacements: list[SimNode], deadline: float) -> None:
        machines = self._cluster.machines
        if all(each.is_initialized for each in replacements):
            self._cluster.provisioner.nominate(replacements)
            cause = (
                TerminationCause.ROTATION if command.is_drift else TerminationCause.CONSOLIDATION
            )
            for host in command.sources:
                machines.delete(host, cause)
        elif any(each.leaving for each in replacements) or self._event_queue.now > deadline:
            for host in command.sources:
                machines.mark(host, "")
        else:
            self._event_queue.after(
                REPLACEMENT_POLL_SECONDS, self._await, command, replacements, deadline
            )
