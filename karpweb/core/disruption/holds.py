"""Which nodes Karpenter must leave alone."""

from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.eligibility import spare
from karpweb.core.eligibility.candidates import find_candidates, staying_nodes
from karpweb.core.eligibility.inputs import NodeEligibility, PlanInputs
from karpweb.core.eligibility.protection import is_kept, stops_karpenter
from karpweb.core.eligibility.rotation import is_left_to_karpenter
from karpweb.core.eligibility.team_rules import is_kept_by_team
from karpweb.core.model import keys
from karpweb.core.model.objects import ClusterObject, Machine, Node, NodeClaim, NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import (
    DEFAULT_POLICY,
    Drift,
    Mode,
    Policies,
    Policy,
    SingleReplica,
    budgets,
)

DRIFT_TURN_SECONDS = 10 * 60


class HoldRules(Struct, frozen=True, kw_only=True):
    policies: Policies = {}
    # The pools under a pause. "" stands for all of them, as under the emergency stop.
    paused: frozenset[str] = frozenset()
    # What `released_nodes` gave.
    released: frozenset[str] = frozenset()
    # The pools whose rotation a bad image has stopped. No deadline hands their nodes back.
    halted: frozenset[str] = frozenset()
    now: float = 0.0


def machines_to_hold(snapshot: Snapshot, rules: HoldRules) -> Iterator[Machine]:
    """The Nodes and NodeClaims that a pause, the stop or their pool's policy wants held."""
    drifting = {name for pool in rules.policies for name in _drifting(pool, snapshot, rules)}
    is_unknown = "NodePool" in snapshot.unreadable
    for machine in holdable(snapshot):
        pool, node_name = machine.nodepool, machine.name if isinstance(machine, Node) else None
        policy = rules.policies.get(pool, DEFAULT_POLICY)
        if "" in rules.paused or pool in rules.paused:
            yield machine
        elif node_name in drifting:
            continue
        elif policy.mode == Mode.GATE:
            if node_name not in rules.released:
                yield machine
        elif policy.mode == Mode.DRIVE and (
            is_unknown
            or policy.drift == Drift.MANAGED
            or consolidates(snapshot.nodepools.get(pool))
        ):
            yield machine


def _drifting(nodepool: str, snapshot: Snapshot, rules: HoldRules) -> list[str]:
    """The drifted nodes that go without a hold, so that Karpenter can replace them.

    Karpenter may also consolidate a node that has no hold. So where its budget for that is larger
    than the one for drift, only as many go without as it may replace now. They take turns, or a
    node that a PDB keeps would keep all the others.
    """
    policy, now = rules.policies[nodepool], rules.now
    drifted = [
        node
        for node in snapshot.nodes_in(nodepool)
        if is_left_to_karpenter(node, snapshot, policy, now)
        and not (is_kept(node) or is_kept_by_team(node, snapshot, now))
    ]
    if not drifted or (nodepool in rules.halted and policy.drift == Drift.MANAGED):
        return []
    for_drift, *for_others = (
        budgets.allowed_disruptions(snapshot.nodepools[nodepool], snapshot, now, reason)
        for reason in (budgets.DRIFTED, budgets.EMPTY, budgets.UNDERUTILIZED)
    )
    if for_drift >= max(for_others):
        return [node.name for node in drifted]
    waiting = [node.name for node in drifted if not budgets.is_leaving(node, snapshot)]
    turn = now // DRIFT_TURN_SECONDS
    return sorted(waiting, key=lambda name: sha256(f"{turn}{name}".encode()).digest())[:for_drift]


def holdable(snapshot: Snapshot) -> Iterator[Machine]:
    """Karpenter's nodes, and its claims until it has copied their annotations to the Node."""
    yield from (node for node in snapshot.nodes.values() if node.nodepool)
    yield from (claim for claim in snapshot.claims.values() if _is_awaited(claim))


def urgency_of(subject: ClusterObject, snapshot: Snapshot) -> tuple[bool, int]:
    """Sorts first the nodes that Karpenter could take: drifted ones, then those with few pods."""
    if not isinstance(subject, Node):
        return True, 0
    if (claim := snapshot.claim_of(subject)) and claim.is_drifted:
        return False, -1
    pool = snapshot.nodepools.get(subject.nodepool)
    return not consolidates(pool), len(snapshot.movable_on(subject.name))


def consolidates(pool: NodePool | None) -> bool:
    """Whether Karpenter's own consolidation is on for the pool."""
    return pool is not None and pool.replicas is None and pool.consolidate_after != "Never"


def released_nodes(snapshot: Snapshot, policies: Policies, plan_inputs: PlanInputs) -> set[str]:
    """The nodes of the pools in `gate` mode that Karpenter may take, all at once if it likes."""
    gated = {name: _as_gate(each) for name, each in policies.items() if each.mode == Mode.GATE}
    node_eligibility = find_candidates(snapshot, gated, plan_inputs, nodepools=gated, explain=False)
    return {
        node.name
        for name, policy in gated.items()
        for node in _within_limits(name, policy, snapshot, node_eligibility)
    }


def _as_gate(policy: Policy) -> Policy:
    """The policy without surging: Karpenter would not start a second pod first."""
    if policy.single_replica == SingleReplica.SURGE:
        return replace(policy, single_replica=SingleReplica.BLOCK)
    return policy


def _within_limits(
    nodepool: str, policy: Policy, snapshot: Snapshot, node_eligibility: NodeEligibility
) -> Iterator[Node]:
    allowance = node_eligibility.allowances[nodepool]
    nodes = snapshot.nodes_in(nodepool)
    leaving = [node for node in nodes if budgets.is_leaving(node, snapshot)]
    places = len(nodes)
    if policy.max_concurrent_nodes is not None:
        places = policy.max_concurrent_nodes - len(leaving)
    if allowance.max_nodes is not None:
        # Those being deleted have been counted already.
        places = min(places, allowance.max_nodes - sum(n.deleted_at is None for n in leaving))
    surplus = spare.surplus_of(staying_nodes(nodepool, snapshot), allowance.keep_allocatable)
    evictions_left = dict(node_eligibility.evictions_left.get(nodepool, {}))
    loads = {
        node.name: snapshot.movable_on(node.name)
        for node in nodes
        if node.name not in node_eligibility.blockers
    }

    def order(name: str) -> tuple[bool, bool, int, str]:
        # Those already let go keep their place, or Karpenter would never finish validating one.
        return bool(loads[name]), stops_karpenter(snapshot.nodes[name]), len(loads[name]), name

    for name in sorted(loads, key=order):
        node = snapshot.nodes[name]
        needed = Counter(map(snapshot.workload_key, loads[name])) if evictions_left else Counter()
        affordable = all(count <= evictions_left[key] for key, count in needed.items())
        if places > 0 and affordable and spare.is_within(node, surplus):
            places -= 1
            surplus = {key: left - node.allocatable.get(key, 0) for key, left in surplus.items()}
            for key, count in needed.items():
                evictions_left[key] -= count
            yield node


def _is_awaited(claim: NodeClaim) -> bool:
    is_unregistered = "Registered" not in claim.conditions and claim.deleted_at is None
    return bool(claim.nodepool) and (is_unregistered or keys.RUN in claim.annotations)
