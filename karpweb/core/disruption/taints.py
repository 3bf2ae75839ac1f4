"""The taints that keep evicted pods off the nodes that go next."""

from collections.abc import Mapping, Sequence

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Taint

# How many of the nodes that go next get NoSchedule, and for how long.
MAX_NO_SCHEDULE_NODES = 10
MAX_NO_SCHEDULE_SECONDS = 30 * 60
# Long enough for a pod that the scheduler had already placed to show up on its node.
SETTLE_SECONDS = 3.0


def no_schedule(run_id: str, time_added: str = "") -> Taint:
    return Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", run_id, time_added)


def prefer_no_schedule(run_id: str) -> Taint:
    return Taint(keys.CONSOLIDATING_LATER_TAINT, "PreferNoSchedule", run_id)


def wanted_taints(
    run_id: str,
    draining: Sequence[str],
    upcoming: Sequence[str],
    tainted_at: Mapping[str, float],
    now: float,
    sparse: Sequence[str] = (),
    avoided: Sequence[str] = (),
) -> dict[str, Taint]:
    """A run's taints by node name. The scheduler would otherwise prefer the nodes that go later.

    All `avoided` nodes get PreferNoSchedule at least. The `sparse` nodes get it only if no other
    node has it, since the scheduler could not tell the two apart.
    """
    soft = prefer_no_schedule(run_id)
    later = [name for name in upcoming if name not in draining]
    wanted = dict.fromkeys([*later, *avoided], soft)
    if draining:
        in_time = [name for name in later if not has_expired(tainted_at.get(name, now), now)]
        wanted |= dict.fromkeys([*draining, *in_time[:MAX_NO_SCHEDULE_NODES]], no_schedule(run_id))
    return wanted if soft in wanted.values() else dict.fromkeys(sparse, soft) | wanted


def has_expired(tainted_at: float, now: float) -> bool:
    return now - tainted_at >= MAX_NO_SCHEDULE_SECONDS


def ours_on(node: Node) -> list[Taint]:
    """The taints that any run has put on the node."""
    return [taint for taint in node.taints if taint.key in keys.RUN_TAINTS]


def is_tainted_by(node: Node, run_id: str) -> bool:
    return any(taint.value == run_id for taint in ours_on(node))


def is_closed_by(node: Node, run_id: str) -> bool:
    """Whether the node has the run's NoSchedule taint."""
    return any((it.key, it.value) == (keys.CONSOLIDATING_TAINT, run_id) for it in node.taints)


def taints_with(node: Node, ours: Taint | None) -> tuple[Taint, ...]:
    """The node's taints, with `ours` in place of any that a run set."""
    others = tuple(taint for taint in node.taints if taint.key not in keys.RUN_TAINTS)
    return (*others, ours) if ours else others
