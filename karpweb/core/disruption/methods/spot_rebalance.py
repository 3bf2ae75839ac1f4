"""Spot rebalancing: moves pods to the capacity type that their workload's spot share asks for."""

from collections.abc import Iterator

from karpweb.core import eligibility
from karpweb.core.disruption.drain import Drain, no_room_for
from karpweb.core.disruption.methods.base import Method
from karpweb.core.disruption.state import cancellation
from karpweb.core.eligibility.pods import blockers_in
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker, Step
from karpweb.core.spot import share_repair


class SpotRebalance(Method):
    """Its run comes with a plan, which removes no node. Each pod is checked again as it goes."""

    def has_work_left(self) -> bool:
        return self.run.plan is not None and len(self.run.steps) < len(self.run.plan.steps)

    def next_step(self) -> Step:
        assert self.run.plan is not None
        return self.run.plan.steps[len(self.run.steps)]

    def pods_to_move(self, drain: Drain) -> Iterator[Pod]:
        for move in drain.step.planned.moves:
            pod = drain.snapshot.pods.get(move.pod)
            if pod is not None and move.source in ("", pod.node_name):
                yield pod

    def blockers(self, drain: Drain, pods: list[Pod]) -> Iterator[tuple[str, Blocker]]:
        snapshot, policies = drain.snapshot, self.view.policies
        plan_inputs = drain.plan_inputs
        if closing := eligibility.pool_blockers(self.run.nodepool, snapshot, policies, plan_inputs):
            raise cancellation(closing[0].code, closing[0].message)
        context = drain.pod_context(snapshot)
        for pod in pods:
            for blocker in (*share_repair.protections(pod, snapshot), *blockers_in(context, pod)):
                yield pod.key, blocker

    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        pod = free[0]
        if (side := share_repair.side_wanted(pod, drain.snapshot)) is None:
            message = f"{pod.key} no longer needs to move for its spot share."
            raise cancellation("share-met", message)
        if not share_repair.has_room(pod, side, drain.snapshot):
            raise no_room_for(pod)
        return [pod]
