"""Eligibility rules that block a whole NodePool."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import UNTIL_RESET, PlanInputs, PoolActivity
from karpweb.core.eligibility.rotation import Outgoing, as_due, outgoing_nodes
from karpweb.core.eligibility.timetable import Timetable
from karpweb.core.eligibility.waiting import clears_at, wait
from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import NodePool
from karpweb.core.model.plan import Blocker, Due, Reason
from karpweb.core.model.snapshot import ESSENTIAL_KINDS, Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import Policy, budgets
from karpweb.core.policy.windows import window_state


@dataclass
class PoolView:
    name: str
    snapshot: Snapshot
    policy: Policy
    plan_inputs: PlanInputs

    @property
    def now(self) -> float:
        return self.plan_inputs.now

    @property
    def pool(self) -> NodePool | None:
        return self.snapshot.nodepools.get(self.name)

    @cached_property
    def activity(self) -> PoolActivity:
        pools = self.plan_inputs.activity.pools if self.plan_inputs.activity else {}
        return pools.get(self.name) or PoolActivity()

    @cached_property
    def nodes_left_in_window(self) -> int | None:
        limit = self.policy.max_nodes_per_window
        if limit is None or self.plan_inputs.hypothetical:
            return None
        return max(0, limit - self.activity.nodes_removed_in_window)

    @cached_property
    def budget_blockers(self) -> dict[str, Blocker | None]:
        """The blocker of the NodePool's disruption budgets, for each of Karpenter's reasons."""
        return {reason: _budget(self, reason) for reason in budgets.REASONS}

    @cached_property
    def outgoing(self) -> list[Outgoing]:
        return outgoing_nodes(self.name, self.snapshot, self.policy, self.now)

    @cached_property
    def due(self) -> dict[str, Due]:
        """By name, the outgoing nodes whose turn it is. A trigger does not wait for turns."""
        now, inputs, later = self.now, self.plan_inputs, set()
        expiring = [node for node in self.outgoing if node.reason == Reason.EXPIRING]
        if expiring and not (inputs.triggered or inputs.hypothetical):
            past = self.activity.rotated_at
            slots = Timetable(self.name, self.snapshot, self.policy, now, past).slots(expiring)
            later = {it.node.name for it in slots if it.window and it.window.start > now}
        return {node.name: as_due(node, now) for node in self.outgoing if node.name not in later}


def stale(view: PoolView) -> Iterator[Blocker]:
    if view.plan_inputs.stale:
        message = "What we know of the cluster is too old to act on."
        yield Blocker(codes.STALE, message, view.name, remedy="Check the observer and its access.")


def stopped(view: PoolView) -> Iterator[Blocker]:
    if view.snapshot.is_stopped:
        message = f"The kube-system Namespace carries {keys.PAUSED}."
        remedy = f"Remove {keys.PAUSED} from the Namespace."
        yield Blocker(codes.STOPPED, message, "kube-system", remedy=remedy)


def paused(view: PoolView) -> Iterator[Blocker]:
    for lease in view.plan_inputs.pauses:
        if lease.nodepool in ("", view.name) and view.now < lease.expires_at:
            scope = f"NodePool {view.name}" if lease.nodepool else "The cluster"
            owner = f" by {lease.owner}" if lease.owner else ""
            message = f"{scope} is paused{owner}" + (f": {lease.reason}" if lease.reason else ".")
            until = clears_at(lease.expires_at)
            yield Blocker(codes.PAUSED, message, view.name, until, "End the pause.")


def window(view: PoolView) -> Iterator[Blocker]:
    state = window_state(view.policy.windows, view.now)
    if not (state.is_open or view.plan_inputs.ignore_windows):
        message = f"NodePool {view.name} is closed. {state.reason}"
        remedy = "Wait, change the windows, or trigger a run with ignore_windows."
        yield Blocker(codes.WINDOW, message, view.name, clears_at(state.changes_at), remedy)


def window_limit(view: PoolView) -> Iterator[Blocker]:
    if view.nodes_left_in_window == 0:
        message = (
            f"{view.activity.nodes_removed_in_window} of the pool's nodes have left in this "
            f"window, and maxNodesPerWindow is {view.policy.max_nodes_per_window}."
        )
        remedy = "Wait for the next window, or raise maxNodesPerWindow."
        yield Blocker(codes.WINDOW_LIMIT, message, view.name, remedy=remedy)


def breaker(view: PoolView) -> Iterator[Blocker]:
    until = view.activity.breaker_until
    if until is not None and view.now < until:
        message = f"The breaker of NodePool {view.name} has tripped."
        remedy = "See why its last runs went wrong, then reset the breaker."
        ends_at = None if until == UNTIL_RESET else clears_at(until)
        yield Blocker(codes.BREAKER, message, view.name, ends_at, remedy)


def sound_policy(view: PoolView) -> Iterator[Blocker]:
    if view.policy.fault:
        message = f"The policy cannot be used: {view.policy.fault}."
        yield Blocker(codes.BAD_POLICY, message, view.name, remedy="Correct it and save it again.")


def usable_pool(view: PoolView) -> Iterator[Blocker]:
    name, pool = view.name, view.pool
    if pool is None:
        message = f"NodePool {name} was not found, so its budgets are unknown."
        remedy = "If this is a dump, add the output of `kubectl get nodepools -o json`."
        yield Blocker(codes.NODEPOOL_MISSING, message, name, remedy=remedy)
        return
    if pool.replicas is not None:
        message = f"NodePool {name} is static: Karpenter keeps it at {pool.replicas} nodes."
        yield Blocker(codes.STATIC_NODEPOOL, message, name, remedy="Lower its spec.replicas.")
    if pool.deleted_at is not None:
        yield Blocker(codes.NODEPOOL_NOT_READY, f"NodePool {name} is being deleted.", name)
    elif not pool.ready:
        message = f"NodePool {name} is not Ready, so Karpenter could not add capacity if needed."
        remedy = "Check its conditions and its NodeClass."
        yield Blocker(codes.NODEPOOL_NOT_READY, message, name, remedy=remedy)


def readable(view: PoolView) -> Iterator[Blocker]:
    for kind in ESSENTIAL_KINDS:
        if kind in view.snapshot.unreadable:
            yield unreadable(kind, view.name)


def budget(view: PoolView) -> Iterator[Blocker]:
    """Blocks the pool if budgets stop all consolidation. The rest is left to node rules."""
    blocker = view.budget_blockers[budgets.UNDERUTILIZED]
    if blocker and view.budget_blockers[budgets.EMPTY]:
        yield blocker


def delays(view: PoolView) -> Iterator[Blocker]:
    if not view.plan_inputs.waits:
        return
    policy, past = view.policy, view.activity
    # fmt: off
    for code, what, setting, since, seconds in (
        (codes.DELAY_AFTER_ADD, "A node joined the pool at", "delayAfterAdd",
         past.node_added_at, policy.delay_after_add_seconds),
        (codes.DELAY_AFTER_POD_CHANGE, "The pool got a new pod at", "delayAfterPodChange",
         past.pod_added_at, policy.delay_after_pod_change_seconds),
        (codes.DELAY_AFTER_DELETE, "A node left the pool at", "delayAfterDelete",
         past.node_removed_at, policy.delay_after_delete_seconds),
        (codes.DELAY_AFTER_FAILURE, "A run of the pool failed at", "delayAfterFailure",
         past.run_failed_at, policy.delay_after_failure_seconds),
    ):
        if since is not None:
            yield from wait(code, what, view.name, setting, since, seconds, view.now)
    # fmt: on


POOL_RULES: tuple[Callable[[PoolView], Iterator[Blocker]], ...] = (
    stale,
    stopped,
    paused,
    window,
    window_limit,
    breaker,
    sound_policy,
    usable_pool,
    readable,
    budget,
    delays,
)


def higher_pools(nodepool: str, snapshot: Snapshot) -> list[str]:
    """The NodePools that Karpenter prefers to this one."""
    own, pools = snapshot.nodepools.get(nodepool), snapshot.nodepools.values()
    return sorted(each.name for each in pools if own and each.weight > own.weight)


def unreadable(kind: str, subject: str) -> Blocker:
    message = f"karpweb could not read every {kind}, so it cannot tell what is safe."
    remedy = "Grant what `karpweb doctor` says is missing, or make a complete dump."
    return Blocker(codes.UNREADABLE, message, subject, remedy=remedy)


def _budget(view: PoolView, reason: str) -> Blocker | None:
    name, pool, snapshot = view.name, view.pool, view.snapshot
    if pool is None or budgets.allowed_disruptions(pool, snapshot, view.now, reason) > 0:
        return None
    if fault := budgets.budget_fault(pool):
        message = f"A budget of NodePool {name} cannot be read, so it allows nothing: {fault}."
        return Blocker(codes.BUDGET, message, name, remedy="Correct spec.disruption.budgets.")
    ends_at = budgets.zero_budget_ends_at(pool, view.now, reason)
    if ends_at is None or ends_at > view.now:
        message = f"A budget of NodePool {name} allows 0 nodes, and it binds karpweb too."
        remedy = "Raise it. To stop only Karpenter's consolidation, use consolidateAfter: Never."
        return Blocker(codes.BUDGET, message, name, clears_at(ends_at), remedy)
    counted = budgets.counted_nodes(pool, snapshot)
    using = sorted(node.name for node in counted if budgets.is_disrupted(node, snapshot))
    if view.plan_inputs.hypothetical or not using:
        return None
    names = listed(using, 3)
    message = f"The budget of NodePool {name} is used up by nodes leaving or not Ready: {names}."
    return Blocker(codes.BUDGET, message, name, remedy="Wait for those nodes, or raise the budget.")
