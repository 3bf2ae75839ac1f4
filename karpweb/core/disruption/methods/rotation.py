"""Rotation: replaces drifted and expiring nodes, and stops early if the new ones do not work."""

from collections.abc import Iterable, Iterator

from karpweb.core.disruption.breaker import REPLACEMENT_FAILED
from karpweb.core.disruption.drain import TIMEOUT, Drain, Waiting
from karpweb.core.disruption.methods.consolidation import Consolidation
from karpweb.core.disruption.state import REMOVED_STATES, NodeRecord, NodeState, StepRecord
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.policy import budgets


class Rotation(Consolidation):
    """Its steps are planned with those of consolidation, so that one eviction serves both."""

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

    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        """One pod at a time, until one is Ready on a node of the pool."""
        replacements = [pod for _, pod in self._replacements(drain)]
        if failing := next((pod for pod in replacements if not pod.ready), None):
            message = f"Waiting for {failing.key} to be Ready again on {failing.node_name}."
            raise Waiting(message, REPLACEMENT_FAILED)
        for record in self.run.launches:
            node = drain.snapshot.nodes.get(record.node)
            if node and not node.ready and not budgets.is_leaving(node, drain.snapshot):
                raise Waiting(f"Waiting for {node.name} to be Ready again.", REPLACEMENT_FAILED)
        if replacements:
            return super().next_batch(drain, pods, free)
        return [] if self.run.open_evictions else super().next_batch(drain, pods, free)[:1]

    def failure_code(self, waiting: Waiting) -> str:
        is_starting = self.run.surged or any(each.landed_on for each in self.run.open_evictions)
        return REPLACEMENT_FAILED if waiting.code == TIMEOUT and is_starting else waiting.code

    def _replacements(self, drain: Drain) -> Iterator[tuple[str, Pod]]:
        """Those of Ready pods that have been Ready in this pool, each with the node it is from."""
        snapshot = drain.snapshot
        for eviction in self.run.evictions:
            pod = snapshot.pods.get(eviction.replacement)
            if pod and pod.needs_moving and eviction.was_ready and eviction.settled_at is not None:
                node = snapshot.nodes.get(pod.node_name)
                if node and node.nodepool == self.run.nodepool:
                    yield eviction.node, pod
