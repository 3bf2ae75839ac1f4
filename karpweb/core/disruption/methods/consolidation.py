"""Consolidation: removes nodes, or replaces them by cheaper ones, to save money."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from karpweb.core import eligibility, planner
from karpweb.core.disruption import tainting, taints
from karpweb.core.disruption.drain import Drain, no_room_for, received_pods
from karpweb.core.disruption.joining import choices_of_step
from karpweb.core.disruption.methods.base import (
    Method,
    NoStep,
    commonest_blocker,
    unrecovered_workloads,
)
from karpweb.core.disruption.ordering import EvictionOrder
from karpweb.core.disruption.state import Cause, NodeState
from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import PlanInputs, as_dry_run
from karpweb.core.eligibility.usage import requests_of
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.plan import Blocker, Launch, Plan, Step
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy import Policy, budgets

# Added to the policy's headroom when the scheduler would not follow any step of a tighter plan.
EXTRA_HEADROOM_PERCENT = (0, 5, 15)
# Before each step. Otherwise the time for a run would grow with the square of its steps.
STEPS_PLANNED_AGAIN = 30

# The planner's reasons for keeping a node that can pass as the scheduler places other pods.
_LACK_OF_ROOM = frozenset(BlockerCode) - {
    BlockerCode.SPARE_CAPACITY,
    BlockerCode.EVICTION_LIMIT,
    BlockerCode.WORKLOAD_LIMIT,
    BlockerCode.NODE_LIMIT,
}
_NOT_IN_RUN = Blocker("not-in-run", "It is not part of this run.")
_LATER_IN_RUN = Blocker(codes.LATER_IN_RUN, "A later step of this run removes it.")


class Consolidation(Method):
    """A run only ever removes nodes of its first plan, with the pods that they had then."""

    _fresh_plan: Plan | None = None

    def first_plan(self) -> Plan:
        run, view, snapshot = self.run, self.view, self.snapshot
        plan_inputs = replace(view.plan_inputs, triggered=run.cause == Cause.TRIGGER)
        notes: tuple[str, ...] = ()
        if run.dry_run:
            plan_inputs = as_dry_run(plan_inputs)
            if refused := view.read_refusal():
                notes = (f"A real run would be refused now. {refused}",)
        plan = view.plan(snapshot, plan_inputs, self._unrecovered_nodes())
        kept = (it for it in plan.nodes if snapshot.nodes[it.name].nodepool == run.nodepool)
        self._fresh_plan = replace(plan, nodes=tuple(kept), notes=(*notes, *plan.notes))
        return self._fresh_plan

    def has_work_left(self) -> bool:
        return bool(self._remaining_nodes())

    def next_step(self) -> Step:
        if distant := self._distant_steps():
            with suppress(NoStep):
                return self._next_step_before(distant)
        return self._next_step_before(())

    def _distant_steps(self) -> Sequence[Step]:
        """Those of a long plan that need no checking yet. A rotation is packed as a whole."""
        steps = self.run.upcoming_steps
        is_whole = self._fresh_plan or any(step.is_rotation for step in steps)
        return () if is_whole else steps[STEPS_PLANNED_AGAIN:]

    def _next_step_before(self, distant: Sequence[Step]) -> Step:
        why, fresh = "", self._fresh_plan
        for extra in EXTRA_HEADROOM_PERCENT:
            plan = fresh if fresh and not extra else self._plan_again(extra, distant)
            if not plan.steps:
                raise NoStep(why or commonest_blocker(plan, self._remaining_nodes()))
            for step, rest in choices_of_step(plan.steps, self.snapshot):
                others = [*rest, *distant]
                postponed = self._postponed_steps(plan, step)
                for later in ([*others, *postponed], others) if postponed else (others,):
                    names = [name for each in later for name in each.remove]
                    if (pod := self._unschedulable_pod(step, names)) is None:
                        self.run.upcoming_steps = (step, *later)
                        return step
                    why = why or str(no_room_for(pod))
        raise NoStep(why)

    def pods_to_move(self, drain: Drain) -> list[Pod]:
        return [pod for each in drain.remaining_nodes for pod in drain.snapshot.pods_on(each.node)]

    def blockers(self, drain: Drain, pods: list[Pod]) -> Iterator[tuple[str, Blocker]]:
        view, names = self.view, [each.node for each in drain.remaining_nodes]
        found = eligibility.find_candidates(
            drain.snapshot,
            view.policies,
            drain.plan_inputs,
            nodepools=[self.run.nodepool],
            passing_over=drain.snapshot.nodes.keys() - names,
        )
        return ((name, blocker) for name in names for blocker in found.blockers.get(name, ()))

    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        snapshot = drain.snapshot
        draining = {each.node for each in drain.nodes_in(NodeState.DRAINING)}
        ordering = EvictionOrder(snapshot, self.run.upcoming_nodes, self.view.scheduler(snapshot))
        order, unschedulable = ordering.find_order(pods, draining)
        if unschedulable:
            raise no_room_for(unschedulable)
        return ordering.next_batch(order, drain.first_of_each_workload(order, free))

    def _remaining_nodes(self) -> set[str]:
        return self.run.planned_nodes.keys() - {each.node for each in self.run.removals}

    def _postponed_steps(self, plan: Plan, step: Step) -> list[Step]:
        """A step for each node that the new plan has dropped for lack of room, to keep its taint.

        Room may come free as the other steps go, and a node that has received a pod is lost to
        the run.
        """
        dropped = self._remaining_nodes().difference(
            plan.removed_nodes, (it.to for it in step.moves)
        )
        return [
            Step(nodepool=self.run.nodepool, remove=(node.name,))
            for node in plan.nodes
            if node.name in dropped and all(it.code in _LACK_OF_ROOM for it in node.blockers)
        ]

    def _unrecovered_nodes(self) -> dict[str, Blocker]:
        snapshot = self.snapshot
        return {
            pod.node_name: blocker
            for key, blocker in unrecovered_workloads(self.run, self.view, snapshot).items()
            for pod in snapshot.pods_of(key)
            if pod.needs_moving and pod.node_name in snapshot.nodes
        }

    def _plan_again(self, extra_headroom: float, distant: Sequence[Step]) -> Plan:
        run, snapshot, policy = self.run, self.snapshot, self.view.policy
        remaining = self._remaining_nodes()
        keep = dict.fromkeys(snapshot.nodes.keys() - remaining, _NOT_IN_RUN)
        keep |= self._unrecovered_nodes()
        for name in remaining:
            if arrivals := received_pods(run, snapshot, name):
                message = f"It received {arrivals[0].key} after the plan was made."
                keep[name] = Blocker("received-pod", message, arrivals[0].key)
        keep |= {name: _LATER_IN_RUN for step in distant for name in step.remove}
        limit = policy.max_evictions_per_run
        policy = replace(
            _without_timers(policy) if run.steps else policy,
            headroom_percent=min(policy.headroom_percent + extra_headroom, 100),
            max_evictions_per_run=None if limit is None else max(0, limit - len(run.evictions)),
        )
        plan_inputs = replace(self._without_moved_demand(), triggered=run.cause == Cause.TRIGGER)
        following = () if extra_headroom else run.upcoming_steps
        return self.view.plan(snapshot, plan_inputs, keep, policy=policy, following=following)

    def _without_moved_demand(self) -> PlanInputs:
        """Takes the pods that this run moved to other pools out of the pool's peak demand.

        Otherwise spare capacity would be kept for them.
        """
        name, snapshot, given = self.run.nodepool, self.snapshot, self.view.plan_inputs
        if given.activity is None or name not in given.activity.pools:
            return given
        in_pool = {node.name for node in snapshot.nodes_in(name)}
        replacements = (snapshot.pods.get(each.replacement) for each in self.run.evictions)
        gone = requests_of(pod for pod in replacements if pod and pod.node_name not in in_pool)
        pool = given.activity.pools[name]
        peak = {key: amount - gone.get(key, 0) for key, amount in pool.peak_demand.items()}
        pools = {**given.activity.pools, name: replace(pool, peak_demand=peak)}
        return replace(given, activity=replace(given.activity, pools=pools))

    def _unschedulable_pod(self, step: Step, later: Sequence[str]) -> Pod | None:
        """A pod that the scheduler would probably leave Pending, found before any launch."""
        run, view, snapshot = self.run, self.view, self.snapshot
        # A rotation sends its pods where they were planned.
        if not step.moves or step.is_rotation:
            return None
        wanted = tainting.taints_for(run, view, step, later, snapshot)
        changing = tainting.nodes_to_change(run, wanted, snapshot.nodes_in(run.nodepool), snapshot)
        at_once = budgets.allowed_disruptions(snapshot.nodepools[run.nodepool], snapshot, view.now)
        first = step.remove[: min(at_once, view.policy.max_concurrent_nodes or at_once)]
        fit = view.scheduler(snapshot)
        for node in changing:
            fit.update_node(replace(node, taints=taints.taints_with(node, wanted.get(node.name))))
        for launch in step.launch:
            node, daemons = self._node_for(launch)
            fit.add_node(node)
            for daemon in daemons:
                fit.add_pod(daemon, node.name)
        try:
            ordering = EvictionOrder(snapshot, [*step.remove, *later], fit)
            return ordering.find_order(
                [snapshot.pods[it.pod] for it in step.moves], first
            ).unschedulable
        finally:
            for launch in step.launch:
                fit.remove_node(launch.name)
            for node in changing:
                fit.update_node(node)

    def _node_for(self, launch: Launch) -> tuple[Node, Sequence[Pod]]:
        """The node that the launch would give, with its DaemonSet pods."""
        snapshot = self.snapshot
        offering = self.view.catalog.in_pool(launch.nodepool).find(
            launch.instance_type, launch.capacity_type, launch.zone, launch.os
        )
        assert offering is not None
        pool = snapshot.nodepools[launch.nodepool]
        place = launch.zone, launch.name
        node, daemons = planner.node_for(pool, offering, *place, snapshot, self.view.catalog)
        chosen = {each.key: each.values[0] for each in launch.requirements if len(each.values) == 1}
        return replace(node, labels=node.labels | chosen), daemons


def _without_timers(policy: Policy) -> Policy:
    """The timers were met when the run began, and its own launches and evictions restart them."""
    return replace(
        policy,
        empty_after_seconds=0,
        underutilized_after_seconds=0,
        delay_after_add_seconds=0,
        delay_after_pod_change_seconds=0,
        delay_after_delete_seconds=0,
    )
