"""What must still hold in every turn of a drain."""

from collections.abc import Iterable

from msgspec.structs import replace

from apps.runs.executor import removal
from apps.runs.executor.drain_state import Drain
from apps.runs.executor.situation import received_pods
from apps.runs.executor.turn import cancellation
from apps.runs.models import StepNode
from karpweb.core import budgets, gates, share_repair
from karpweb.core.drain import fences
from karpweb.core.gates import codes
from karpweb.core.gates.pods import blockers_in

State = StepNode.State

# Our own evictions and surges cause these for a while, so the drain waits them out pod by pod.
# It counts the budget itself, node by node.
PASSING_CODES = frozenset(
    {
        codes.PDB,
        codes.SINGLE_REPLICA,
        codes.SURGE_UNSAFE,
        codes.ROLLOUT,
        codes.EARLIER_POD_UNREADY,
        codes.BUDGET,
    }
)


def check_nodes(drain: Drain) -> None:
    for row in drain.standing:
        node = drain.view.nodes.get(row.node)
        if node is None or budgets.is_leaving(node, drain.view):
            drain.turn.move(row, State.LOST)
            raise cancellation("node-disrupted", f"Something else is removing {row.node}.")
        if node.nodepool != drain.run.nodepool:
            raise cancellation("node-disrupted", f"{row.node} was taken out of its NodePool.")
        if fences.fence(drain.turn.run_id) not in node.taints:
            raise cancellation("taint-removed", f"Our taint was taken off {row.node}.")
        if arrivals := received_pods(drain.run, drain.view, row.node):
            message = f"{row.node} received {arrivals[0].key} after the plan was made."
            raise cancellation("received-pod", message)


def check_gates(drain: Drain) -> None:
    situation, view, pool = drain.situation, drain.view, drain.run.nodepool
    # The timers were met when the run began, and its own work restarts them.
    circumstances = replace(situation.circumstances, triggered=True)
    if drain.is_share_repair:
        if closing := gates.pool_blockers(pool, view, situation.policies, circumstances):
            raise cancellation(closing[0].code, closing[0].message)
        context = drain.pod_context(view)
        found = [
            (pod.key, each)
            for pod in drain.pods
            for each in (*share_repair.protections(pod, view), *blockers_in(context, pod))
        ]
    else:
        policies, catalog = situation.policies, situation.catalog
        blockers = gates.clear(view, catalog, policies, circumstances, nodepools=[pool]).blockers
        found = [(row.node, each) for row in drain.standing for each in blockers.get(row.node, ())]
    for name, blocker in found:
        if blocker.code not in PASSING_CODES:
            raise cancellation(blocker.code, f"{name} stays: {blocker.message}")


def budget_left(drain: Drain, rows: Iterable[StepNode]) -> int:
    """How many more nodes like these may be drained now. Negative when we are over the budget."""
    view, turn = drain.view, drain.turn
    pool = view.nodepools.get(drain.run.nodepool)
    if pool is None:
        return -1
    is_empty = not any(drain.run.planned_nodes[row.node]["pod_uids"] for row in rows)
    reason = budgets.EMPTY if is_empty else budgets.UNDERUTILIZED
    busy = (State.DRAINING, State.CONDEMNED, State.DELETING)
    names = [row.node for row in (*drain.earlier_rows, *drain.rows) if row.state in busy]
    return removal.budget_beside(names, pool, view, turn, reason)
