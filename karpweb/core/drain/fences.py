"""The taints that keep evicted pods off the nodes that go next."""

from collections.abc import Mapping, Sequence

from karpweb.core import keys
from karpweb.core.objects import Node, Taint

MAX_FENCED_NODES = 10
MAX_FENCE_SECONDS = 30 * 60
MAX_AVOIDED_NODES = 200


def fence(run_id: str) -> Taint:
    return Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", run_id)


def avoidance(run_id: str) -> Taint:
    return Taint(keys.CONSOLIDATING_LATER_TAINT, "PreferNoSchedule", run_id)


def wanted_taints(
    run_id: str,
    draining: Sequence[str],
    upcoming: Sequence[str],
    fenced_at: Mapping[str, float],
    now: float,
    sparse: Sequence[str] = (),
) -> dict[str, Taint]:
    """By node name. The scheduler prefers thin nodes, which are just those that go later.

    The `sparse` nodes are avoided too, unless that would make them look like a node that must be.
    """
    later = [name for name in upcoming if name not in draining]
    wanted = dict.fromkeys(later[:MAX_AVOIDED_NODES], avoidance(run_id))
    if draining:
        in_time = [name for name in later if now - fenced_at.get(name, now) < MAX_FENCE_SECONDS]
        wanted |= dict.fromkeys([*draining, *in_time[:MAX_FENCED_NODES]], fence(run_id))
    if avoidance(run_id) not in wanted.values():
        return dict.fromkeys(sparse, avoidance(run_id)) | wanted
    return wanted


def is_tainted_by(node: Node, run_id: str) -> bool:
    return any(taint.key in keys.OUR_TAINTS and taint.value == run_id for taint in node.taints)


def taints_with(node: Node, ours: Taint | None) -> tuple[Taint, ...]:
    """The node's taints, with `ours` in place of any that karpweb set."""
    others = tuple(taint for taint in node.taints if taint.key not in keys.OUR_TAINTS)
    return (*others, ours) if ours else others
