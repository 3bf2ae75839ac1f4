"""The state of one plan in the making. Every change to it goes through the undo log."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.candidates import Candidate, MovablePod, demand_of
from karpweb.core.planner.economics import (
    CHURN_WEIGHT,
    CHURN_WEIGHT_IF_ESTIMATED,
    ROTATION_PAYBACK_SECONDS,
    eviction_usd,
    payback_seconds,
    per_hour,
    removal_usd,
)
from karpweb.core.planner.limits import remaining_limits
from karpweb.core.planner.options import LaunchRequest, price_of_breadth
from karpweb.core.planner.outcomes import NewNode, ProposedLaunch, ValidatedStep
from karpweb.core.planner.packing import BinPackingProblem
from karpweb.core.planner.preferences import preferences_of
from karpweb.core.planner.rates import marginal_rates, typical_rates
from karpweb.core.policy import DEFAULT_POLICY, Policies, Policy, SoftRules
from karpweb.core.policy.budgets import is_leaving
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import OfferingIndex, can_receive_pods, unmodelled
from karpweb.core.scheduling.buffers import virtual_pods
from karpweb.core.scheduling.cluster_state import ClusterState, UndoLog
from karpweb.core.scheduling.following import FitFollower
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.offerings.templates import NodeTemplate
from karpweb.core.scheduling.shares import ordinal_slot

# Larger than any score of how well a pod fills a node.
_PENALTY_PER_RANK = 100.0
_NEARLY_FULL = 0.9
_WAITS, SOON_SECONDS = (codes.EMPTY_AFTER, codes.MIN_NODE_AGE), 15 * 60


class Models:
    """The scheduler's models that a plan works on. Kept for the next plan, they save building."""

    def __init__(self) -> None:
        self.for_search, self.for_scheduler_check = FitFollower(), FitFollower()


class Pool:
    """One NodePool's policy, remaining limits and offerings, for one plan."""

    def __init__(self, name: str, context: "PlanningContext") -> None:
        self.name = name
        self.policy = context.policies.get(name, DEFAULT_POLICY)
        self.headroom = self.policy.headroom_percent / 100
        self.remaining = remaining_limits(name, context.snapshot, context.node_eligibility)
        self.price_of_breadth = cache(self._price_of_breadth)
        self._context = context

    @cached_property
    def launchable(self) -> dict[str, OfferingIndex]:
        """By NodePool: its own offerings, and those of the open pools of higher weight."""
        found = {self.name: self.offerings}
        for name, refusal in self.remaining.higher_pools.items():
            if not refusal:
                policy = self._context.policies.get(name, DEFAULT_POLICY)
                headroom = max(policy.headroom_percent, self.policy.headroom_percent)
                found[name] = self._offerings_of(name, replace(policy, headroom_percent=headroom))
        return {name: offerings for name, offerings in found.items() if offerings}

    @cached_property
    def offerings(self) -> OfferingIndex | None:
        return self._offerings_of(self.name, self.policy)

    @cached_property
    def churn_weight(self) -> float:
        own = [it for it in self._context.candidates if it.nodepool == self.name]
        estimates = self._context.node_eligibility.forecast.payback_seconds
        is_estimated = any(it.name in estimates for it in own) and not any(it.due_for for it in own)
        return CHURN_WEIGHT_IF_ESTIMATED if is_estimated else CHURN_WEIGHT

    @cached_property
    def launch_per_hour(self) -> float:
        """The saving that repays one launch, for the nodes whose savings should last longest."""
        own = (it.payback_seconds for it in self._context.candidates if it.nodepool == self.name)
        return per_hour(self.policy.launch_cost_usd, max(own, default=payback_seconds(self.policy)))

    def request_for(self, launch: ProposedLaunch, sources: Iterable[Candidate]) -> LaunchRequest:
        """The request for a launch that replaces the sources, at any price."""
        replacing = tuple(source.offering for source in sources if source.offering)
        offerings = self.launchable[launch.template.pool.name]
        return LaunchRequest(offerings, launch.template, launch.movables, replacing)

    def worth_of(self, demand: Mapping[str, int]) -> float:
        """About the least that the demand costs an hour on new nodes, reservations aside."""
        return sum(self.rates.get(name, 0.0) * amount for name, amount in demand.items())

    @cached_property
    def rates(self) -> dict[str, float]:
        """USD an hour for a unit of each resource."""
        own = [source for source in self._context.candidates if source.nodepool == self.name]
        demand = demand_of([movable for source in own for movable in source.movables])
        tables = [marginal_rates(each, demand) for each in self.launchable.values()]
        rates = sorted((pair for table in tables for pair in table.items()), key=itemgetter(1))
        return dict(reversed(rates)) or typical_rates()

    def _offerings_of(self, name: str, policy: Policy) -> OfferingIndex | None:
        context = self._context
        now = context.node_eligibility.now
        return OfferingIndex.of(name, context.snapshot, context.catalog, policy, now)

    def _price_of_breadth(self, template: NodeTemplate) -> float:
        room = {name: int(template.room[name] * _NEARLY_FULL) for name in ("cpu", "memory")}
        request = self.request_for(ProposedLaunch(template, []), ())
        return price_of_breadth(request._replace(demand=room))


class PlanningContext:
    """The cluster state, the candidates and the steps taken so far."""

    def __init__(
        self,
        snapshot: Snapshot,
        catalog: Catalog,
        policies: Policies,
        node_eligibility: NodeEligibility,
        candidates: Sequence[Node],
        models: Models | None = None,
    ) -> None:
        self.models = models or Models()
        self.snapshot, self.catalog = snapshot, catalog
        self.policies, self.node_eligibility = policies, node_eligibility
        self.undo_log = UndoLog()
        self.steps: list[ValidatedStep] = []
        self.new_nodes: dict[ProposedLaunch | NodeInfo, NewNode] = {}
        # Hosts that have received a pod, and so must stay.
        self.receivers: dict[NodeInfo, MovablePod] = {}
        self.removed: dict[NodeInfo, Candidate] = {}
        self.reservation_slots = {
            name: each.available or 0 for name, each in catalog.reservations.items()
        }
        self.pool = cache(lambda name: Pool(name, self))
        self._launch_only_problems: dict[Hashable, BinPackingProblem] = {}
        self._planned_pools = {node.nodepool for node in candidates}
        self.state = self.new_state(self.models.for_search)
        sources = [self.source_of(self.state.fit.hosts[node.name]) for node in candidates]
        # The best to remove comes first, and is the last to be given pods.
        self.candidates = sorted(sources, key=self._rank)
        for rank, source in enumerate(reversed(self.candidates), start=1):
            self.state.penalty[self.state.slots[source.host]] = rank * _PENALTY_PER_RANK
        self.waiting: list[tuple[Pod, str]] = []
        # Hosts whose room a pod needs that is pending, restarting, or on a node that is leaving.
        self.awaited = self._restarting_pods() | self._bind_waiting_pods()
        self._bind_buffers()
        self._bind_expected_pods()

    def is_free(self, source: Candidate) -> bool:
        """Whether a step could still remove it."""
        host = source.host
        return not (host in self.removed or host in self.receivers or host in self.awaited)

    def new_state(self, model: FitFollower) -> ClusterState:
        """A state on the model, without our own taints. Its last state must have been reverted."""
        fit = model.fit_of(self.snapshot)
        for node in self.snapshot.nodes.values():
            ours = keys.OUR_TAINTS if node.nodepool in self._planned_pools else keys.STEERING_TAINTS
            if any(taint.key in ours for taint in node.taints):
                others = tuple(taint for taint in node.taints if taint.key not in ours)
                fit.update_node(replace(node, taints=others))
        return ClusterState(fit, lambda host: host.name in self._destinations, self.undo_log)

    def problem(
        self,
        pool: Pool,
        sources: Sequence[Candidate],
        movables: Iterable[MovablePod],
        hosts: Sequence[NodeInfo],
        *,
        own_pool_only: bool = False,
    ) -> BinPackingProblem:
        """Sets up the packing of the sources' pods onto the hosts and onto new nodes."""
        templates: list[NodeTemplate] = []
        replacing = [source.offering for source in sources if source.offering]
        distinct = {movable.shape: movable for movable in movables}
        domain_keys = {key for movable in distinct.values() for key in movable.wide_keys()}
        for name, offerings in pool.launchable.items():
            if name == pool.name or not own_pool_only:
                limits = self.pool(name).remaining.below_limits
                among = offerings.eligible(replacing) & offerings.within(limits)
                if any(it.min_values != 1 for it in offerings.min_values):
                    # A claim for one reservation has no variety.
                    among &= ~offerings.reservations
                templates += offerings.front_for(distinct, among, domain_keys)
        key = (pool, *templates)
        problem = None if hosts else self._launch_only_problems.get(key)
        if problem is None:
            problem = BinPackingProblem(
                self.state, hosts, pool.launchable, templates, pool.launch_per_hour
            )
            if not hosts:
                self._launch_only_problems[key] = problem
        return problem

    def source_of(self, host: NodeInfo) -> Candidate:
        """Describes the node as a candidate. Its pods must still be bound to it."""
        node, pool = host.node, self.pool(host.node.nodepool)
        respects = pool.policy.soft_rules == SoftRules.RESPECT
        movables, traits = [], {}
        for pod in self.snapshot.movable_on(host.name):
            key = pod.key
            if (shape := host.pods[key]) not in traits:
                preferences = preferences_of(shape, host) if respects else None
                traits[shape] = self.state.size_of(shape), preferences
            size, preferences = traits[shape]
            price = eviction_usd(pod, pool.policy)
            movables.append(MovablePod(pod, key, shape, host, size, price, preferences))
        movables.sort(key=attrgetter("key"))
        limits = pool.remaining.workload_evictions
        workloads = (self.snapshot.workload_key(movable.pod) for movable in movables if limits)
        estimate = self.node_eligibility.forecast.payback_seconds.get(node.name)
        payback = payback_seconds(pool.policy, estimate)
        due, saving = self.node_eligibility.due.get(node.name), self.catalog.saving_of(node)
        return Candidate(
            host=host,
            nodepool=pool.name,
            offering=self.catalog.offering_of(node),
            # A rotation weighs no saving, so it can do without the price.
            usd_per_hour=0.0 if due and saving is None else saving,
            movables=movables,
            drain_usd=removal_usd(node) + sum(movable.eviction_usd for movable in movables),
            payback_seconds=max(payback, ROTATION_PAYBACK_SECONDS) if due else payback,
            limited=Counter(workload for workload in workloads if workload in limits),
            due_for=due.reason if due else "",
        )

    def _rank(self, source: Candidate) -> tuple[bool, float, float, str]:
        """Sorts due nodes first, then by what each eviction saves. Size stands in for a price."""
        price = source.usd_per_hour
        if price is None:
            allocatable = source.host.node.allocatable
            price = sum(rate * allocatable.get(name, 0) for name, rate in typical_rates().items())
        gain = price - per_hour(source.drain_usd, source.payback_seconds)
        load = sum(movable.size for movable in source.movables)
        return not source.due_for, -gain / (len(source.movables) + 0.01), load, source.name

    @cached_property
    def _destinations(self) -> set[str]:
        snapshot, bursts = self.snapshot, self.node_eligibility.forecast.burst_nodes
        usable = {
            name
            for name, node in snapshot.nodes.items()
            if can_receive_pods(node, snapshot)
            # A run's own launches are meant for its later steps too.
            and (
                keys.RUN in node.annotations
                or not (name in bursts or self._is_empty_and_waiting(node))
            )
        }
        blockers = self.node_eligibility.blockers.items()
        later = {name for name, its in blockers if its and its[-1].code == codes.LATER_IN_RUN}
        return usable - later - self.node_eligibility.outgoing

    def _is_empty_and_waiting(self, node: Node) -> bool:
        """Whether it is empty and will soon go, so that filling it would gain nothing."""
        blockers = self.node_eligibility.blockers.get(node.name)
        if not blockers or any(each.code not in _WAITS for each in blockers):
            return False
        soon = format_time(self.node_eligibility.now + SOON_SECONDS)
        return (
            all(each.clears_at is not None and each.clears_at <= soon for each in blockers)
            and not (self.snapshot.pods_on("") or self.snapshot.capacity_buffers)
            and not self.snapshot.movable_on(node.name)
        )

    def _restarting_pods(self) -> dict[NodeInfo, Pod]:
        """Finds terminating StatefulSet pods, whose successors will need their room."""
        return {
            source.host: pod
            for source in self.candidates
            for pod in self.snapshot.pods_on(source.name)
            if pod.deleted_at is not None and _comes_back(pod, self.snapshot)
        }

    def _bind_waiting_pods(self) -> dict[NodeInfo, Pod]:
        state, snapshot = self.state, self.snapshot
        waiting = [
            pod
            for pod in snapshot.movable_on("")
            if not (pod.unschedulable_since and unmodelled(pod, snapshot))
        ]
        for node in snapshot.nodes.values():
            if is_leaving(node, snapshot):
                waiting += (it for it in snapshot.pods_on(node.name) if _comes_back(it, snapshot))
        shapes = {pod.key: state.fit.shape_of(pod) for pod in waiting}
        waiting.sort(key=lambda it: (not it.nominated_node, -state.size_of(shapes[it.key]), it.key))
        awaited: dict[NodeInfo, Pod] = {}
        unschedulable: set[PodShape] = set()
        for pod in waiting:
            shape, fork = shapes[pod.key], state.fork()
            if pod.node_name:
                state.unbind(pod.key)
            host = state.fit.hosts.get(pod.nominated_node)
            if host is None and shape not in unschedulable:
                host = next(state.tightest(shape), None)
            if host is None:
                # Karpenter will launch a node for it.
                unschedulable.add(shape)
                state.revert(fork)
                continue
            state.bind(pod.key, shape, host)
            state.clear_penalty(host)
            awaited.setdefault(host, pod)
            self.waiting.append((pod, host.name))
        return awaited

    def _bind_buffers(self) -> None:
        """Their pods take up room, but are not among `waiting`: kube-scheduler never sees them."""
        state = self.state
        for pod, count in virtual_pods(self.snapshot):
            shape = state.fit.shape_of(pod)
            for number in range(count):
                if (host := next(state.tightest(shape), None)) is None:
                    break  # Karpenter will launch a node for the rest.
                state.bind(f"{pod.key}:{number}", shape, host)
                state.clear_penalty(host)
                self.awaited.setdefault(host, pod)

    def _bind_expected_pods(self) -> None:
        """Keeps moved pods out of the room that the forecast wants."""
        state = self.state
        for name, placed in self.node_eligibility.expected.items():
            for index, pods in enumerate(placed):
                shape = state.fit.shape_of(Pod(name="expected", spec=pods.spec))
                for number in range(pods.count):
                    state.bind(f"{name}:{index}:{number}", shape, state.fit.hosts[name])


def _comes_back(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod still needs a successor. A StatefulSet makes one only once it is gone."""
    if pod.needs_moving or not pod.in_stateful_set:
        return pod.needs_moving
    owner = snapshot.workload_of(pod)
    return owner is None or (ordinal_slot(pod.name, owner) or 0) < owner.replicas
