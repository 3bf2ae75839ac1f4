"""Plans the evictions that bring drifted spot shares back, a few pods at a time."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, islice

from msgspec.structs import replace

from karpweb.core import eligibility
from karpweb.core.eligibility import protection
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.nodes import evictions_today
from karpweb.core.eligibility.pods import PodContext, blockers_in
from karpweb.core.model import keys
from karpweb.core.model.objects import NodePool, Pod
from karpweb.core.model.plan import Blocker, Launch, Move, Plan, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.candidates import MovablePod, demand_of
from karpweb.core.planner.domains import allowed_domains, holding
from karpweb.core.planner.options import LaunchRequest, Shortage, options_for
from karpweb.core.planner.writing import write_launch
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import (
    ClusterFit,
    ClusterState,
    OfferingIndex,
    can_receive_pods,
    claims,
    shares,
    simulate_scheduling,
    unmodelled,
)
from karpweb.core.scheduling.model import NodeInfo
from karpweb.core.scheduling.offerings.labels import is_exotic
from karpweb.core.scheduling.shares import ShareGroup

# Of a workload's replicas in one run.
BATCH_FRACTION = 0.2
MAX_MOVES = 20
LAUNCH_NAME = "new-1"
# No saving bounds what a repair may launch, so the cheapest node that would do bounds it.
MAX_PRICE_RATIO = 1.5
MAX_TEMPLATES_TRIED = 200

OTHER_SIDE = {keys.SPOT: keys.ON_DEMAND, keys.ON_DEMAND: keys.SPOT}


@dataclass(frozen=True)
class RepairInputs:
    snapshot: Snapshot
    catalog: Catalog
    policies: Policies
    plan_inputs: PlanInputs

    def is_open(self, nodepool: str) -> bool:
        # The delays wait for a calm in which to consolidate, which a repair does not need.
        now = replace(self.plan_inputs, triggered=True)
        return self.policies.get(nodepool, DEFAULT_POLICY).mode == Mode.DRIVE and (
            not eligibility.pool_blockers(nodepool, self.snapshot, self.policies, now)
        )


def plan_repair(scene: RepairInputs, nodepool: str, *, skipped: Collection[str] = ()) -> Plan:
    """One step that evicts pods of that pool, but none of the workloads in `skipped`.

    A pod is evicted only if its replacement has room, on a node that the step launches if need be.
    """
    if not scene.is_open(nodepool):
        return Plan()
    repair = _Repair(scene, nodepool)
    for group in shares.groups_of(scene.snapshot):
        if is_repairable(group) and scene.snapshot.workload_key(group.pods[0]) not in skipped:
            repair.add(group)
    return repair.plan()


def is_repairable(group: ShareGroup) -> bool:
    """Whether an eviction can help: the webhook has ranked the pods, and all are bound."""
    return group.is_whole and group.is_ranked and all(pod.node_name for pod in group.pods)


def protections(pod: Pod, snapshot: Snapshot) -> list[Blocker]:
    """The annotations and labels by which someone has protected the pod's node."""
    node = snapshot.nodes.get(pod.node_name)
    return list(protection.protections(node, snapshot.nodepools.get(node.nodepool))) if node else []


def side_wanted(pod: Pod, snapshot: Snapshot) -> str | None:
    """Where the pod's replacement would start, if that would bring its share closer."""
    for group in shares.groups_of(snapshot):
        for side, other in OTHER_SIDE.items():
            if any(each.key == pod.key for each in group.sides[side]):
                return other if group.surplus(side)[0] > 0 else None
    return None


def has_room(pod: Pod, side: str, snapshot: Snapshot) -> bool:
    state = _state_of(snapshot)
    return not simulate_scheduling(state, [(pod.key, state.fit.shape_of(_successor(pod, side)))])


class _Repair:
    """Builds one step, a pod at a time."""

    def __init__(self, scene: RepairInputs, nodepool: str) -> None:
        self.scene, self.nodepool, self.snapshot = scene, nodepool, scene.snapshot
        self.policy = scene.policies[nodepool]
        self.context = PodContext(self.snapshot, self.policy, scene.plan_inputs.now)
        self.state = _state_of(self.snapshot)
        self.moves: list[Move] = []
        # Replacements that no node has room for, by their workload and side.
        self.unschedulable: dict[tuple[str, str], list[MovablePod]] = {}
        self.taken: Counter[str] = Counter()

    def add(self, group: ShareGroup) -> None:
        workload = self.snapshot.workload_key(group.pods[0])
        batch = self._batch_size(group, workload)
        for side, other in OTHER_SIDE.items():
            extra, candidates = group.surplus(side)
            for pod in sorted(candidates, key=lambda pod: -(shares.slot_of(pod) or 0)):
                if extra <= 0 or self.taken[workload] >= batch or self._is_full():
                    break
                if self._may_evict(pod):
                    self._move(pod, workload, other)
                    self.taken[workload] += 1
                    extra -= 1

    def plan(self) -> Plan:
        launches: tuple[Launch, ...] = ()
        for pods in self.unschedulable.values():
            # Spread rules may keep the pods apart, and one is then still progress.
            for some in (pods, pods[:1]) if len(pods) > 1 else (pods,):
                if not launches and (launch := self._launch_for(some)):
                    launches = (launch,)
                    self.moves += (Move(pod.key, LAUNCH_NAME, pod.home.name) for pod in some)
        if not self.moves:
            return Plan()
        highest = [max(option.usd_per_hour for option in each.options) for each in launches]
        step = Step(
            nodepool=self.nodepool,
            launch=launches,
            moves=tuple(self.moves),
            savings_per_hour=0.0 - sum(each.usd_per_hour for each in launches),
            churn_usd=len(self.moves) * self.policy.eviction_cost_usd
            + len(launches) * self.policy.launch_cost_usd,
            launch_limit_per_hour=sum(highest) if launches else None,
        )
        return Plan(steps=(step,))

    def _batch_size(self, group: ShareGroup, workload: str) -> int:
        newest = max(
            group.pods, key=lambda pod: (pod.created_at, shares.STEERED in pod.annotations)
        )
        # Until a replacement has shown that the API server calls the webhook, risk only one pod.
        is_proven = shares.STEERED in newest.annotations
        size = math.ceil(BATCH_FRACTION * len(group.pods)) if is_proven else 1
        limit, plan_inputs = self.policy.max_evictions_per_workload_per_day, self.scene.plan_inputs
        if limit is None or plan_inputs.activity is None:
            return size
        return min(size, limit - len(evictions_today(plan_inputs, workload)))

    def _is_full(self) -> bool:
        limit = self.policy.max_evictions_per_run
        return self.taken.total() >= (MAX_MOVES if limit is None else min(limit, MAX_MOVES))

    def _may_evict(self, pod: Pod) -> bool:
        host = self.state.fit.host_of(pod.key)
        return (
            host is not None
            and host.node.nodepool == self.nodepool
            and bool(self.state.is_open[self.state.slots[host]])
            and not protections(pod, self.snapshot)
            and not blockers_in(self.context, pod)
            and unmodelled(pod, self.snapshot) is None
        )

    def _move(self, pod: Pod, workload: str, side: str) -> None:
        fit = self.state.fit
        shape = fit.shape_of(_successor(pod, side))
        if simulate_scheduling(self.state, [(pod.key, shape)]):
            movable = MovablePod(pod, pod.key, shape, fit.hosts[pod.node_name])
            self.unschedulable.setdefault((workload, side), []).append(movable)
        elif target := fit.host_of(pod.key):
            self.moves.append(Move(pod.key, target.name, pod.node_name))

    def _launch_for(self, pods: list[MovablePod]) -> Launch | None:
        pools = sorted(self.snapshot.nodepools.values(), key=lambda pool: (-pool.weight, pool.name))
        for pool in pools:
            if self.scene.is_open(pool.name) and (launch := self._launch_in(pool, pods)):
                existing = [c for c in self.snapshot.claims.values() if c.nodepool == pool.name]
                if not claims.exceeded_limit(pool, existing, [launch], self.scene.catalog):
                    return launch
        return None

    def _launch_in(self, pool: NodePool, pods: list[MovablePod]) -> Launch | None:
        """A launch modelled on the cheapest node that the scheduler would give all the pods to."""
        scene, state, demand = self.scene, self.state, demand_of(pods)
        policy, now = scene.policies[pool.name], scene.plan_inputs.now
        offerings = OfferingIndex(pool, self.snapshot, scene.catalog, policy, now)
        # Karpenter drops GPU and metal types from a list that has others.
        needs_devices = any("/" in name for name in demand)
        large = compress(offerings.templates, offerings.eligible(()) & offerings.holding(demand))
        suitable = (
            each
            for each in large
            if (needs_devices or not is_exotic(each.offering))
            and all(pod.accepts(offerings, each) for pod in pods)
        )
        price_cap = None
        for model in islice(suitable, MAX_TEMPLATES_TRIED):
            with state.forked():
                host = state.launch(model)
                if any(state.move(pod.key, pod.shape, host) is not host for pod in pods):
                    continue
                allowed = holding(allowed_domains(pods), pods)
            # A reservation adds nothing to the bill, so it sets no limit for the others.
            price_cap = price_cap or model.usd_per_hour * MAX_PRICE_RATIO
            if model.usd_per_hour > price_cap:
                break
            options = options_for(LaunchRequest(offerings, model, pods, (), price_cap, {}, allowed))
            if not isinstance(options, Shortage):
                return write_launch(LAUNCH_NAME, options, pods)
        return None


def _successor(pod: Pod, side: str) -> Pod:
    spec = shares.steered_spec(pod.spec, side, was_steered=shares.STEERED in pod.annotations)
    return replace(pod, spec=spec)


def _state_of(snapshot: Snapshot) -> ClusterState:
    """The cluster, with the nodes that a run has tainted closed as well."""

    def is_open(host: NodeInfo) -> bool:
        is_tainted = any(map(host.node.has_taint, keys.RUN_TAINTS))
        return not is_tainted and can_receive_pods(host.node, snapshot)

    return ClusterState(ClusterFit(snapshot), is_open)
