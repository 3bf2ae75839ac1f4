"""Detects a pool that karpweb is in charge of, but whose policy lets almost no node go."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from karpweb.core.eligibility import codes
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Mode, Policy

NEARLY_ALL = 0.9
MIN_NODES = 3
# Under a higher utilizationThreshold, blocked nodes are busy ones. 0 asks for empty nodes only.
LOW_THRESHOLD_PERCENT = 25
_POLICY_CODES = frozenset(
    {
        codes.LOCAL_STORAGE,
        codes.SINGLE_REPLICA,
        codes.SURGE_UNSAFE,
        codes.JOB_POD,
        codes.BARE_POD,
        codes.BAD_POLICY,
    }
)
# These keep a node whatever the policy says.
_OWNER_CODES = frozenset(
    {codes.PDB, codes.MULTIPLE_PDBS, codes.DO_NOT_DISRUPT, codes.NOT_SAFE_TO_EVICT, codes.KEEP}
)


class BlockedPool(NamedTuple):
    blocked_nodes: int
    # The nodes with pods to move that no PDB or annotation keeps.
    nodes: int
    commonest_code: str


def blocked_pool(
    nodepool: str, policy: Policy, snapshot: Snapshot, blockers: Mapping[str, Sequence[Blocker]]
) -> BlockedPool | None:
    """Reports the pool if it is in gate or drive mode and its policy blocks nearly every node.

    `blockers` holds, by node, those that waiting will not clear.
    """
    if policy.mode == Mode.OBSERVE:
        return None
    is_low = 0 < (policy.utilization_threshold_percent or 0) < LOW_THRESHOLD_PERCENT
    policy_codes = _POLICY_CODES | {codes.UTILIZATION} if is_low else _POLICY_CODES
    found = (
        {blocker.code for blocker in blockers.get(node.name, ())}
        for node in snapshot.nodes_in(nodepool)
        if any(pod.needs_moving for pod in snapshot.pods_on(node.name))
    )
    by_node = [its & policy_codes for its in found if its.isdisjoint(_OWNER_CODES)]
    blocked = sum(map(bool, by_node))
    if blocked < max(MIN_NODES, NEARLY_ALL * len(by_node)):
        return None
    counts = Counter(code for its in by_node for code in sorted(its))
    return BlockedPool(blocked, len(by_node), counts.most_common(1)[0][0])
