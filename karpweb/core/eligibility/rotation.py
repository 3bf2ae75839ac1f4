"""Rotation: replacing drifted nodes, and nodes that will soon expire, while the pool is open."""

import math
from typing import NamedTuple

from karpweb.core.model.objects import Node, NodeClaim
from karpweb.core.model.plan import Due, Reason
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import HOUR, MINUTE, Drift, Mode, Policy, budgets
from karpweb.core.policy.durations import format_duration, format_time
from karpweb.core.policy.windows import window_state


class Outgoing(NamedTuple):
    """A node that has to be replaced."""

    name: str
    reason: Reason
    claim: NodeClaim
    # From when. None if the NodeClaim does not say.
    since: float | None


def outgoing_nodes(
    nodepool: str, snapshot: Snapshot, policy: Policy, now: float, until: float | None = None
) -> list[Outgoing]:
    """The nodes that our runs are to replace, and those whose turn comes by `until`."""
    if not policy.rotates or not runs_rotate(nodepool, snapshot, policy):
        return []
    found = []
    for node in snapshot.nodes_in(nodepool):
        if (claim := snapshot.claim_of(node)) is None or budgets.is_leaving(node, snapshot):
            continue
        if is_left_to_karpenter(node, snapshot, policy, now):
            continue
        if claim.is_drifted and policy.drift == Drift.MANAGED:
            found.append(Outgoing(node.name, Reason.DRIFTED, claim, claim.drifted_at))
        elif (since := _rotates_from(claim, policy)) <= (until or now):
            found.append(Outgoing(node.name, Reason.EXPIRING, claim, since))
    return found


def runs_rotate(nodepool: str, snapshot: Snapshot, policy: Policy) -> bool:
    """False where no run can replace a node: in `gate` mode, and in a static pool."""
    pool = snapshot.nodepools.get(nodepool)
    return policy.mode != Mode.GATE and (pool is None or pool.replicas is None)


def is_left_to_karpenter(node: Node, snapshot: Snapshot, policy: Policy, now: float) -> bool:
    """Whether the node has drifted, and both the policy and the budgets let Karpenter have it."""
    if not budgets.awaits_drift(node, snapshot, now):
        return False
    if policy.drift == Drift.KARPENTER:
        return True
    if policy.fault:
        return False
    return is_past_deadline(snapshot.claim_of(node), policy, now) or (
        not runs_rotate(node.nodepool, snapshot, policy)
        and window_state(policy.windows, now).is_open
    )


def is_past_deadline(claim: NodeClaim | None, policy: Policy, now: float) -> bool:
    deadline, since = policy.drift_deadline_seconds, claim.drifted_at if claim else None
    return deadline is not None and since is not None and now >= since + deadline


def as_due(node: Outgoing, now: float) -> Due:
    claim = node.claim
    if node.reason == Reason.DRIFTED:
        what = "The node has drifted" + (f" ({claim.drift_reason})" if claim.drift_reason else "")
    else:
        what = f"The node expires at {format_time(int(claim.expires_at or 0))}"
    if node.since is None:
        return Due(node.reason.value, None, f"{what} and waits to be replaced.")
    # Coarse, since a plan is made again whenever a message changes.
    seconds = max(now - node.since, 0)
    waited = format_duration(seconds - seconds % (HOUR if seconds >= HOUR else MINUTE))
    message = f"{what} and has waited {waited} to be replaced."
    return Due(node.reason.value, format_time(int(node.since)), message)


def _rotates_from(claim: NodeClaim, policy: Policy) -> float:
    """Never in the first half of its life, or each replacement would be due as it launched."""
    if claim.expires_at is None or not policy.rotate_before_seconds:
        return math.inf
    halfway = (claim.created_at + claim.expires_at) / 2
    return max(claim.expires_at - policy.rotate_before_seconds, halfway)
