"""Records node launches, removals with their causes, and nodes that were soon needed again."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime

from apps.clusters.models import Cluster
from apps.insights.causes import CONSOLIDATIONS, Cause
from apps.insights.measures import LIFETIME_BOUNDS, MINUTE, Measure
from apps.insights.models import NodeLife
from apps.insights.recording.departures import (
    RemovalCause,
    left_empty,
    removal_cause_of,
    was_launched_ahead,
)
from apps.insights.recording.metric_buffer import MetricBuffer
from apps.insights.recording.savings_recorder import SavingsRecorder, price_of
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodeClaim
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, capacity_type_of

NEEDED_AGAIN_SECONDS = 15 * MINUTE
# How long after a forced removal the next launch in its pool counts as its replacement.
_REPLACEMENT_SECONDS = 5 * MINUTE
# Karpenter gives up on a claim that takes longer to register.
_MAX_START_UP_SECONDS = 15 * MINUTE


@dataclass(eq=False)
class TrackedNode:
    """A node that is being followed, with its stored row."""

    node: Node
    life: NodeLife
    # Set once its deletion has begun.
    verdict: RemovalCause | None = None
    leaving_since: float = 0.0
    # A later launch has been put down to its going.
    is_answered: bool = False


class NodeRecorder:
    """Follows each node from its launch to its removal."""

    def __init__(
        self, cluster: Cluster, metrics: MetricBuffer, savings: SavingsRecorder, catalog: Catalog
    ) -> None:
        self.catalog = catalog
        self._cluster, self._metrics, self._savings = cluster, metrics, savings
        self._snapshot = Snapshot()
        self._present: dict[str, TrackedNode] = {}
        # By node name: those being deleted or lately gone, oldest first.
        self._leaving: dict[str, TrackedNode] = {}
        # By provider id and by node name. A claim stays until its node has gone.
        self._claims: dict[str, NodeClaim] = {}
        # By claim name: the pools where Karpenter waits for a replacement before it deletes.
        self._awaiting_replacement: dict[str, str] = {}
        self._unsaved: dict[TrackedNode, None] = {}

    def resume(self, snapshot: Snapshot, now: float, last_seen: float | None) -> None:
        """Match the stored lives with the cluster. What happened in between is not counted."""
        self._snapshot = snapshot
        stored = NodeLife.objects.filter(cluster=self._cluster, removed_at=None)
        lives = {(life.name, life.uid): life for life in stored}
        for claim in snapshot.claims.values():
            self._note_claim(claim)
        for node in snapshot.nodes.values():
            if life := lives.pop((node.name, node.uid), None):
                self._present[node.name] = TrackedNode(node, life)
            else:
                self._track(node, now)
                if last_seen is not None and not node.annotations.get(keys.RUN):
                    self._savings.relaunched(node, price_of(node, self.catalog), now)
            self._judge_if_deleted(self._present[node.name], now)
        for life in lives.values():
            life.removed_at, life.removed_in_gap = _time(last_seen or now), True
            life.cause = Cause.UNKNOWN
            self._savings.forget(life.name, now)
            self._unsaved[TrackedNode(Node(name=life.name), life)] = None
        self.reprice(self.catalog)

    def advance(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        for name, tracked in list(self._leaving.items()):
            removed_at = tracked.life.removed_at
            if removed_at and now - removed_at.timestamp() > 2 * NEEDED_AGAIN_SECONDS:
                del self._leaving[name]

    def reprice(self, catalog: Catalog) -> None:
        self.catalog = catalog
        for tracked in self._present.values():
            self._refresh(tracked)

    def find(self, name: str) -> TrackedNode | None:
        """Finds a node, even one that has just gone, since pods can outlast their node."""
        return self._present.get(name) or self._leaving.get(name)

    def change_claim(self, old: NodeClaim | None, new: NodeClaim | None, now: float) -> None:
        claim = new or old
        assert claim is not None
        tracked = self._present.get(claim.node_name)
        if new is not None:
            self._note_claim(new)
        else:
            self._awaiting_replacement.pop(claim.name, None)
            if tracked is None:
                self._forget_claim(claim)
        if tracked is not None and (new is None or new.deleted_at is not None):
            self._judge(tracked, claim.deleted_at, now)

    def change_node(self, old: Node | None, new: Node | None, since: float, now: float) -> None:
        """Records a change of a node that happened after `since`."""
        subject = new or old
        assert subject is not None
        tracked = self._present.get(subject.name)
        if tracked is not None and (new is None or new.uid != tracked.node.uid):
            self._remove(tracked, subject.deleted_at if new is None else None, since, now)
            tracked = None
        if new is None:
            return
        if tracked is None:
            tracked = self._launch(new, since, now)
        tracked.node = new
        self._refresh(tracked)
        self._judge_if_deleted(tracked, now)

    def save(self) -> None:
        lives = [tracked.life for tracked in self._unsaved]
        for life in lives:
            if life.pk is not None:
                life.save()
        NodeLife.objects.bulk_create([life for life in lives if life.pk is None], batch_size=500)
        self._unsaved.clear()

    def _note_claim(self, claim: NodeClaim) -> None:
        known = self._claims.get(claim.provider_id or claim.node_name)
        if claim.deleted_at is not None or not claim.disruption_reason:
            self._awaiting_replacement.pop(claim.name, None)
        elif claim.disruption_reason != "Empty" and not (known and known.disruption_reason):
            self._awaiting_replacement[claim.name] = claim.nodepool
        for handle in filter(None, (claim.provider_id, claim.node_name)):
            self._claims[handle] = claim

    def _forget_claim(self, claim: NodeClaim) -> None:
        for handle in (claim.provider_id, claim.node_name):
            if handle in self._claims and self._claims[handle].name == claim.name:
                del self._claims[handle]

    def _claim_of(self, node: Node) -> NodeClaim | None:
        return self._claims.get(node.provider_id) or self._claims.get(node.name)

    def _track(self, node: Node, now: float) -> TrackedNode:
        life = NodeLife(
            cluster=self._cluster,
            name=node.name,
            uid=node.uid,
            nodepool=node.nodepool,
            instance_type=node.instance_type,
            zone=node.zone,
            launched_at=_time(min(node.created_at or now, now)),
        )
        tracked = self._present[node.name] = TrackedNode(node, life)
        self._unsaved[tracked] = None
        return tracked

    def _refresh(self, tracked: TrackedNode) -> None:
        node, life = tracked.node, tracked.life
        facts = (self.catalog.price_of(node), capacity_type_of(node))
        if facts != (life.usd_per_hour, life.capacity_type):
            life.usd_per_hour, life.capacity_type = facts
            self._unsaved[tracked] = None

    def _launch(self, node: Node, since: float, now: float) -> TrackedNode:
        claim = self._claim_of(node) or self._snapshot.claim_of(node)
        tracked = self._track(node, now)
        self._metrics.count(_within(node.created_at, since, now), Measure.LAUNCHES, node.nodepool)
        ordered_at = (claim.created_at if claim else 0.0) or node.created_at or now
        billed_from = _within(ordered_at, now - _MAX_START_UP_SECONDS, now)
        price = price_of(node, self.catalog)
        run = node.annotations.get(keys.RUN) or (claim and claim.annotations.get(keys.RUN))
        # A node launched ahead replaces nothing: it stands in for Karpenter's own launches.
        if run and not was_launched_ahead(self._cluster, claim):
            self._savings.launched(run[:64], node, price, billed_from)
        elif node.nodepool and not self._is_replacement(node.nodepool, ordered_at):
            self._savings.relaunched(node, price, billed_from)
            self._note_need(node, ordered_at, now)
        return tracked

    def _is_replacement(self, nodepool: str, ordered_at: float) -> bool:
        """Whether a launch makes up for a node that Karpenter replaced or lost."""
        for claim_name, pool in self._awaiting_replacement.items():
            if pool == nodepool:
                del self._awaiting_replacement[claim_name]
                return True
        for tracked in self._unanswered(nodepool, Cause.EXPIRY, Cause.INTERRUPTION):
            if -MINUTE <= ordered_at - tracked.leaving_since <= _REPLACEMENT_SECONDS:
                tracked.is_answered = True
                return True
        return False

    def _note_need(self, node: Node, ordered_at: float, now: float) -> None:
        for tracked in reversed(self._unanswered(node.nodepool, *CONSOLIDATIONS)):
            if 0 <= ordered_at - tracked.leaving_since <= NEEDED_AGAIN_SECONDS:
                at = min(ordered_at, now)
                tracked.is_answered = True
                tracked.life.needed_again_at, tracked.life.needed_again_as = _time(at), node.name
                self._unsaved[tracked] = None
                self._metrics.count(at, Measure.NEEDED_AGAIN, node.nodepool)
                return

    def _unanswered(self, nodepool: str, *causes: Cause) -> list[TrackedNode]:
        return [
            tracked
            for tracked in self._leaving.values()
            if tracked.verdict and tracked.verdict.cause in causes
            if tracked.life.nodepool == nodepool and not tracked.is_answered
        ]

    def _judge_if_deleted(self, tracked: TrackedNode, now: float) -> None:
        claim = self._claim_of(tracked.node)
        if deleted_at := (claim and claim.deleted_at) or tracked.node.deleted_at:
            self._judge(tracked, deleted_at, now)

    def _judge(self, tracked: TrackedNode, deleted_at: float | None, now: float) -> RemovalCause:
        node, claim = tracked.node, self._claim_of(tracked.node)
        # Watches are not in step, so the claim's reason may reach us after the node's deletion.
        is_guess = tracked.verdict and tracked.verdict.cause in (Cause.INTERRUPTION, Cause.UNKNOWN)
        if tracked.verdict is None or (is_guess and claim and claim.disruption_reason):
            pool = self._snapshot.nodepools.get(node.nodepool)
            tracked.verdict = removal_cause_of(self._cluster, node, claim, pool, now)
            tracked.leaving_since = min(deleted_at or now, now)
            self._leaving[node.name] = tracked
        return tracked.verdict

    def _remove(
        self, tracked: TrackedNode, deleted_at: float | None, since: float, now: float
    ) -> None:
        node, life, claim = tracked.node, tracked.life, self._claim_of(tracked.node)
        cause, run = self._judge(tracked, deleted_at, now)
        # Within one live observation this is exact. Simulated ones are minutes apart.
        at = _within(deleted_at if deleted_at and deleted_at > since else now, since, now)
        life.removed_at, life.cause, life.run = _time(at), cause, run
        del self._present[node.name]
        self._unsaved[tracked] = None
        pool = life.nodepool
        lifetime_class = bisect_right(LIFETIME_BOUNDS, at - life.launched_at.timestamp())
        self._metrics.count(at, Measure.NODE_REMOVALS, pool, cause)
        self._metrics.count(at, Measure.LIFETIMES, pool, str(lifetime_class))
        if cause in CONSOLIDATIONS:
            how = "empty" if left_empty(self._cluster, node, claim) else "drained"
            self._metrics.count(at, Measure.CONSOLIDATIONS, pool, how)
        if cause == Cause.INTERRUPTION:
            self._metrics.count(
                at, Measure.INTERRUPTIONS, pool, f"{node.instance_type} {node.zone}"
            )
        expires_at = claim.expires_at if claim else None
        self._savings.removed(run, node, price_of(node, self.catalog), expires_at, at)
        if claim is not None:
            self._forget_claim(claim)


def _within(moment: float, since: float, now: float) -> float:
    return min(max(moment or now, since), now)


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
