"""Plans the evictions that bring drifted spot shares back, a few pods at a time."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from karpweb.core import claims, gates, keys, shares, strategies
from karpweb.core.catalog import Catalog
from karpweb.core.clearance import Circumstances
from karpweb.core.gates.nodes import NodeView, protected
from karpweb.core.gates.pods import PodContext, blockers_in
from karpweb.core.gates.pools import PoolView
from karpweb.core.objects import Node, NodePool, Pod
from karpweb.core.plan import Blocker, Launch, Move, Option, Plan, Step
from karpweb.core.policy import DAY, DEFAULT_POLICY, Mode, Policies
from karpweb.core.reservations import serves
from karpweb.core.scheduling import ClusterFit, unmodelled
from karpweb.core.scheduling.offerings.instance_types import InstanceTypes, instance_types_of
from karpweb.core.scheduling.offerings.labels import is_custom, is_exotic
from karpweb.core.scheduling.offerings.templates import NodeTemplate
from karpweb.core.shares import Group
from karpweb.core.snapshot import Snapshot

# Of a workload's replicas in one run.
BATCH_FRACTION = 0.2
MAX_MOVES = 20
LAUNCH_NAME = "new-1"
# No saving bounds what a repair may launch, so the cheapest node that would do bounds it.
MAX_PRICE_RATIO = 1.5
MAX_BLUEPRINTS_TRIED = 200

OTHER_SIDE = {keys.SPOT: keys.ON_DEMAND, keys.ON_DEMAND: keys.SPOT}


@dataclass(frozen=True)
class Scene:
    snapshot: Snapshot
    catalog: Catalog
    policies: Policies
    circumstances: Circumstances

    def is_open(self, nodepool: str) -> bool:
        # The delays wait for a calm in which to consolidate, which a repair does not need.
        now = replace(self.circumstances, triggered=True)
        return self.policies.get(nodepool, DEFAULT_POLICY).mode == Mode.DRIVE and (
            not gates.pool_blockers(nodepool, self.snapshot, self.policies, now)
        )


def plan_repair(scene: Scene, nodepool: str, *, resting: Collection[str] = ()) -> Plan:
    """One step that evicts pods of that pool, but none of the workloads in `resting`.

    A pod is evicted only if its replacement has room, on a node that the step launches if need be.
    """
    if not scene.is_open(nodepool):
        return Plan()
    repair = _Repair(scene, nodepool)
    for group in shares.groups_of(scene.snapshot):
        if is_repairable(group) and scene.snapshot.workload_key(group.pods[0]) not in resting:
            repair.add(group)
    return repair.plan()


def is_repairable(group: Group) -> bool:
    """Without a running webhook, or while pods come and go, an eviction might change nothing."""
    return group.is_whole and group.is_ranked and all(pod.node_name for pod in group.pods)


def protections(pod: Pod, snapshot: Snapshot) -> list[Blocker]:
    """The marks by which someone has protected the pod's node."""
    node = snapshot.nodes.get(pod.node_name)
    if node is None:
        return []
    pool = PoolView(node.nodepool, snapshot, DEFAULT_POLICY, Circumstances(now=snapshot.taken_at))
    return list(protected(NodeView(node, pool, [pod])))


def side_wanted(pod: Pod, snapshot: Snapshot) -> str | None:
    """Where the pod's replacement would start, if that would bring its share closer."""
    for group in shares.groups_of(snapshot):
        for side, other in OTHER_SIDE.items():
            if any(each.key == pod.key for each in group.sides[side]):
                return other if group.surplus(side)[0] > 0 else None
    return None


def has_room(pod: Pod, side: str, snapshot: Snapshot) -> bool:
    fit = ClusterFit(snapshot)
    fit.remove_pod(pod)
    return fit.likely_node(_successor(pod, side), _unwelcoming(snapshot)) is not None


class _Repair:
    def __init__(self, scene: Scene, nodepool: str) -> None:
        self.scene, self.nodepool, self.snapshot = scene, nodepool, scene.snapshot
        self.policy = scene.policies[nodepool]
        self.context = PodContext(self.snapshot, self.policy, scene.circumstances.now)
        self.fit = ClusterFit(self.snapshot)
        self.unwelcoming = _unwelcoming(self.snapshot)
        self.moves: list[Move] = []
        # Replacements that no node has room for, by their workload and side.
        self.homeless: dict[tuple[str, str], list[Pod]] = {}
        self.taken: Counter[str] = Counter()

    def add(self, group: Group) -> None:
        workload = self.snapshot.workload_key(group.pods[0])
        batch = self._batch_size(group, workload)
        for side, other in OTHER_SIDE.items():
            extra, candidates = group.surplus(side)
            for pod in sorted(candidates, key=lambda pod: -(shares.slot_of(pod) or 0)):
                if extra <= 0 or self.taken[workload] >= batch or self._is_full():
                    break
                if self._may_evict(pod):
                    self._seat(pod, workload, other)
                    self.taken[workload] += 1
                    extra -= 1

    def plan(self) -> Plan:
        launches: tuple[Launch, ...] = ()
        for (_, side), pods in self.homeless.items():
            # Spread rules may keep the pods apart, and one is then still progress.
            for some in (pods, pods[:1]) if len(pods) > 1 else (pods,):
                if not launches and (launch := self._launch_for(some, side)):
                    launches = (launch,)
                    self.moves += (Move(pod.key, LAUNCH_NAME, pod.node_name) for pod in some)
        if not self.moves:
            return Plan()
        dearest = [max(option.usd_per_hour for option in each.options) for each in launches]
        step = Step(
            nodepool=self.nodepool,
            launch=launches,
            moves=tuple(self.moves),
            savings_per_hour=0.0 - sum(each.usd_per_hour for each in launches),
            churn_usd=len(self.moves) * self.policy.eviction_cost_usd
            + len(launches) * self.policy.launch_cost_usd,
            launch_limit_per_hour=sum(dearest) if launches else None,
        )
        return Plan(steps=(step,))

    def _batch_size(self, group: Group, workload: str) -> int:
        newest = max(
            group.pods, key=lambda pod: (pod.created_at, shares.STEERED in pod.annotations)
        )
        # Until a replacement has shown that the API server calls the webhook, risk only one pod.
        is_proven = shares.STEERED in newest.annotations
        size = math.ceil(BATCH_FRACTION * len(group.pods)) if is_proven else 1
        limit, circumstances = (
            self.policy.max_evictions_per_workload_per_day,
            self.scene.circumstances,
        )
        if limit is None or circumstances.activity is None:
            return size
        past = circumstances.activity.evictions.get(workload, ())
        return min(size, limit - sum(at > circumstances.now - DAY for at in past))

    def _is_full(self) -> bool:
        limit = self.policy.max_evictions_per_run
        return self.taken.total() >= (MAX_MOVES if limit is None else min(limit, MAX_MOVES))

    def _may_evict(self, pod: Pod) -> bool:
        node = self.snapshot.nodes.get(pod.node_name)
        return (
            node is not None
            and node.nodepool == self.nodepool
            and not _is_going(node)
            and not protections(pod, self.snapshot)
            and not blockers_in(self.context, pod)
            and unmodelled(pod, self.snapshot) is None
        )

    def _seat(self, pod: Pod, workload: str, side: str) -> None:
        successor = _successor(pod, side)
        self.fit.remove_pod(pod)
        if target := self.fit.likely_node(successor, self.unwelcoming):
            self.fit.add_pod(successor, target)
            self.moves.append(Move(pod.key, target, pod.node_name))
        else:
            self.fit.add_pod(pod, pod.node_name)
            self.homeless.setdefault((workload, side), []).append(successor)

    def _launch_for(self, pods: list[Pod], side: str) -> Launch | None:
        pools = sorted(self.snapshot.nodepools.values(), key=lambda pool: (-pool.weight, pool.name))
        for pool in pools:
            if self.scene.is_open(pool.name) and (launch := self._launch_in(pool, pods, side)):
                existing = [c for c in self.snapshot.claims.values() if c.nodepool == pool.name]
                if not claims.exceeded_limit(pool, existing, [launch], self.scene.catalog):
                    return launch
        return None

    def _launch_in(self, pool: NodePool, pods: list[Pod], side: str) -> Launch | None:
        policy, catalog = self.scene.policies[pool.name], self.scene.catalog
        fitting = {each.offering: each for each in self._templates_for(pool, pods, side)}
        shaped = strategies.shape_options(fitting, policy, catalog, self.scene.circumstances.now)
        if not shaped:
            return None
        likeliest, template = shaped[0], fitting[shaped[0]]
        # One zone, so that the NodeClaim allows no pair of type and zone that we have not tried.
        listed = [each for each in shaped if each.zone == likeliest.zone]
        types = instance_types_of(pool, self.snapshot, catalog)
        for each in fitting:
            # The pool's demand for variety outranks the strategy's taste.
            if _is_varied([fitting[offering] for offering in listed], types):
                break
            is_alike = (each.zone, each.capacity_type) == (likeliest.zone, likeliest.capacity_type)
            if is_alike and each not in listed:
                listed.append(each)
        if not _is_varied([fitting[offering] for offering in listed], types):
            return None
        requests = _requests_of(pods)
        for daemon in template.daemons:
            requests.update(dict(daemon.spec.requests) | {"pods": 1})
        options = tuple(
            Option(
                instance_type=each.instance_type,
                zone=each.zone,
                capacity_type=each.capacity_type,
                usd_per_hour=each.added_usd_per_hour,
                reservation_id=each.reservation_id or None,
            )
            for each in listed
        )
        return Launch(
            name=LAUNCH_NAME,
            nodepool=pool.name,
            **{name: getattr(options[0], name) for name in Option.__struct_fields__},
            options=options,
            requests=dict(requests),
        )

    def _templates_for(self, pool: NodePool, pods: list[Pod], side: str) -> Iterator[NodeTemplate]:
        """Cheapest first."""
        scene, needed = self.scene, _requests_of(pods)
        policy, now = scene.policies[pool.name], scene.circumstances.now
        types = instance_types_of(pool, self.snapshot, scene.catalog)
        # Karpenter drops GPU and metal types from a list that has others.
        needs_devices = any("/" in name for name in needed)
        ceiling, tried = math.inf, 0
        for each in types.templates:
            if each.usd_per_hour > ceiling or tried >= MAX_BLUEPRINTS_TRIED:
                return
            if (
                each.offering.capacity_type in shares.CAPACITY_TYPES_OF[side]
                and each.chosen_labels == types.pool.variants[0]
                and all(each.room.get(name, 0) >= amount for name, amount in needed.items())
                and each.suits(pods[0].spec, if_unknown=False)
                and (needs_devices or not is_exotic(each.offering))
                and serves(each.offering, pool)
                and strategies.eligible(each.offering, policy, scene.catalog, (), now)
            ):
                tried += 1
                if self._holds(each, pods):
                    ceiling = min(ceiling, each.usd_per_hour * MAX_PRICE_RATIO)
                    yield each

    def _holds(self, template: NodeTemplate, pods: list[Pod]) -> bool:
        self.fit.add_node(template.node(LAUNCH_NAME))
        for daemon in template.daemons:
            self.fit.add_pod(daemon.pod_on(LAUNCH_NAME), LAUNCH_NAME)
        seated = []
        for pod in pods:
            if self.fit.why_not(pod, LAUNCH_NAME):
                break
            self.fit.add_pod(pod, LAUNCH_NAME)
            seated.append(pod)
        for pod in seated:
            self.fit.add_pod(self.snapshot.pods[pod.key], pod.node_name)
        self.fit.remove_node(LAUNCH_NAME)
        return len(seated) == len(pods)


def _successor(pod: Pod, side: str) -> Pod:
    spec = shares.steered_spec(pod.spec, side, was_steered=shares.STEERED in pod.annotations)
    return replace(pod, spec=spec)


def _is_varied(templates: Collection[NodeTemplate], types: InstanceTypes) -> bool:
    """Whether they leave the choice that the pool's minValues ask for."""
    return all(
        len({each.labels.get(rule.key) for each in templates} - {None}) >= (rule.min_values or 0)
        for rule in types.min_values
        if not is_custom(rule.key)
    )


def _unwelcoming(snapshot: Snapshot) -> set[str]:
    return {name for name, node in snapshot.nodes.items() if _is_going(node)}


def _is_going(node: Node) -> bool:
    return node.is_leaving or not node.ready or any(map(node.has_taint, keys.OUR_TAINTS))


def _requests_of(pods: list[Pod]) -> Counter[str]:
    requests: Counter[str] = Counter(pods=len(pods))
    for pod in pods:
        requests.update(dict(pod.spec.requests))
    return requests
