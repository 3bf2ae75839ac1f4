"""Rotation: replaces drifted and expiring nodes, and stops early if the new ones do not work."""

from collections.abc import Iterable, Iterator

from karpweb.core.disruption import tainting, taints
from karpweb.core.disruption.actions import Actions
from karpweb.core.disruption.breaker import REPLACEMENT_FAILED
from karpweb.core.disruption.drain import TIMEOUT, Drain, Waiting, no_room_for
from karpweb.core.disruption.methods.consolidation import Consolidation
from karpweb.core.disruption.state import REMOVED_STATES, NodeRecord, NodeState, StepRecord
from karpweb.core.disruption.targeting import Batch, Targeting
from karpweb.core.model.objects import Pod, Taint
from karpweb.core.model.plan import Blocker
from karpweb.core.policy import budgets
from karpweb.core.scheduling import can_receive_pods


class Rotation(Consolidation):
    """Its steps are planned with those of consolidation, so that one eviction serves both."""

    _batch: Batch | None = None

    def check_launches(self, step: StepRecord) -> None:
        """The step need not pay, and each NodeClaim allowed only the planned offerings."""

    def budget_reason(self, nodes: Iterable[NodeRecord]) -> str:
        return budgets.DRIFTED

    def blockers(self, drain: Drain, pods: list[Pod]) -> Iterator[tuple[str, Blocker]]:
        outgoing = self.view.outgoing(drain.snapshot)
        for record in drain.remaining_nodes:
            if record.node not in outgoing:
                yield record.node, Blocker("not-due", "It is no longer karpweb's to replace.")
        yield from super().blockers(drain, pods)

    def may_drain_another(self, drain: Drain) -> bool:
        """Only once a whole node's pods are Ready on nodes of the pool."""
        emptied = {each.node for each in self.run.removals if each.state in REMOVED_STATES}
        is_proven = any(pod.ready for source, pod in self._replacements(drain) if source in emptied)
        return is_proven or not drain.nodes_in(NodeState.DRAINING)

    def check_replacements(self, drain: Drain) -> None:
        if failing := next((pod for _, pod in self._replacements(drain) if not pod.ready), None):
            message = f"Waiting for {failing.key} to be Ready again on {failing.node_name}."
            raise Waiting(message, REPLACEMENT_FAILED)
        for record in self.run.launches:
            node = drain.snapshot.nodes.get(record.node)
            if node and not node.ready and not budgets.is_leaving(node, drain.snapshot):
                raise Waiting(f"Waiting for {node.name} to be Ready again.", REPLACEMENT_FAILED)

    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        """One pod at a time, until one is Ready on a node of the pool."""
        replacements = list(self._replacements(drain))
        may_go, snapshot = drain.first_of_each_workload(pods, free), drain.snapshot
        if not may_go or (self.run.open_evictions and not replacements):
            return []
        leaving = [*self.run.upcoming_nodes, *self.view.outgoing(snapshot)]
        targeting = Targeting(snapshot, leaving, self.view.scheduler(snapshot))
        planned = {it.pod: it.to for it in drain.step.with_node_names(drain.step.planned).moves}
        self._batch = targeting.batch_for_one_node(pods, planned, may_go, self._untainted(drain))
        if self._batch is None:
            if self.run.open_evictions:
                return []
            raise no_room_for(next(pod for pod in pods if pod.key in may_go))
        return self._batch.pods[: None if replacements else 1]

    def prepare_for_batch(self, drain: Drain) -> Actions[None]:
        """Leaves only the target without a taint. Then closes the nodes that would still win."""
        if (batch := self._batch) is None:
            return
        run, nodes, untainted = self.run, drain.snapshot.nodes, self._untainted(drain)
        wanted: dict[str, Taint | None] = dict.fromkeys(
            sorted(untainted - {batch.target}), taints.prefer_no_schedule(run.id)
        )
        if batch.target not in untainted and nodes[batch.target].nodepool == run.nodepool:
            wanted[batch.target] = None
        if not wanted:
            rivals = (
                nodes[it] for it in sorted(batch.rivals) if nodes[it].nodepool == run.nodepool
            )
            open_ones = (node.name for node in rivals if not taints.is_closed_by(node, run.id))
            wanted = dict.fromkeys(open_ones, taints.no_schedule(run.id))
            # They stay closed until the next step, however long ago they were first closed.
            run.tainted_at = {it: at for it, at in run.tainted_at.items() if it not in wanted}
        for name, taint in wanted.items():
            yield from tainting.set_taint(self.view, nodes[name], taint, steering_level=0)
        if wanted:
            raise Waiting(f"Sending pods to {batch.target}.")

    def failure_code(self, waiting: Waiting) -> str:
        is_starting = self.run.surged or any(each.landed_on for each in self.run.open_evictions)
        return REPLACEMENT_FAILED if waiting.code == TIMEOUT and is_starting else waiting.code

    def _untainted(self, drain: Drain) -> set[str]:
        snapshot, run = drain.snapshot, self.run
        nodes = (
            it for it in snapshot.nodes_in(run.nodepool) if not taints.is_tainted_by(it, run.id)
        )
        return {node.name for node in nodes if can_receive_pods(node, snapshot)}

    def _replacements(self, drain: Drain) -> Iterator[tuple[str, Pod]]:
        """Those of Ready pods that have been Ready in this pool, each with the node it is from."""
        snapshot = drain.snapshot
        for eviction in self.run.evictions:
            pod = snapshot.pods.get(eviction.replacement)
            if pod and pod.needs_moving and eviction.was_ready and eviction.settled_at is not None:
                node = snapshot.nodes.get(pod.node_name)
                if node and node.nodepool == self.run.nodepool:
                    yield eviction.node, pod
