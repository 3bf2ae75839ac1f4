"""Putting a run's taints on nodes as its steps go by."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from karpweb.core.disruption import taints
from karpweb.core.disruption.actions import Actions, UpdateNode
from karpweb.core.disruption.sparse import sparse_nodes
from karpweb.core.disruption.state import Phase, RunState
from karpweb.core.disruption.steering.levels import taint_count
from karpweb.core.disruption.steering.steerer import with_taints
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterConflict
from karpweb.core.model.objects import Node, Taint
from karpweb.core.model.plan import Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import budgets

MAX_CONFLICTS = 4


def taints_for(
    run: RunState, view: ClusterView, step: Step, later: Sequence[str], snapshot: Snapshot
) -> dict[str, Taint]:
    """By node name: the run's taints while it drains the step."""
    sparse = sparse_nodes(run.nodepool, snapshot, view.policy) if step.moves else []
    avoided = view.outgoing(snapshot) if step.moves else []
    if step.moves and step.is_rotation:
        # See `targeting`. The observer may not have seen the step's launches yet.
        avoided = [it.name for it in snapshot.nodes_in(run.nodepool)] + [
            it.node for it in run.launches
        ]
    return taints.wanted_taints(
        run.id, step.remove, later, run.tainted_at, view.now, sparse, avoided
    )


def nodes_to_change(
    run: RunState, wanted: Mapping[str, Taint], nodes: Sequence[Node], snapshot: Snapshot
) -> list[Node]:
    """Those whose taint is not the wanted one, but for nodes that are on their way out."""
    return [
        node
        for node in nodes
        if (
            wanted[node.name] not in node.taints
            if node.name in wanted
            else node.taints and taints.is_tainted_by(node, run.id)
        )
        and not budgets.is_leaving(node, snapshot)
    ]


def apply_taints(run: RunState, view: ClusterView, wanted: Mapping[str, Taint]) -> Actions[None]:
    """Makes `wanted` the run's only taints. The nodes of earlier steps keep theirs."""
    closed = [name for name, taint in wanted.items() if taint == taints.no_schedule(run.id)]
    run.tainted_at = dict.fromkeys(closed, view.now) | run.tainted_at
    removed = {node.node for step in run.steps[:-1] for node in step.removals}
    nodes = [node for node in view.reader.list_nodes(run.nodepool) if node.name not in removed]
    changing = nodes_to_change(run, wanted, nodes, Snapshot())
    levels: dict[str, int] = {}
    if run.step.planned.is_rotation:
        # Steering's taints would weaken the one by which a rotation chooses its pods' nodes.
        levels = {node.name: 0 for node in nodes}
    elif any(map(taint_count, nodes)):
        # A steered node that stays would otherwise be avoided more than one that goes later.
        going = (*run.upcoming_nodes, *view.outgoing(view.last_snapshot()))
        soft = (name for name in going if wanted.get(name) == taints.prefer_no_schedule(run.id))
        levels = dict.fromkeys(soft, len(keys.STEERING_TAINTS))
    # Lifting first, so that the pool never has more taints than either step wants.
    for node in sorted(changing, key=lambda node: node.name in wanted):
        yield from set_taint(view, node, wanted.get(node.name), levels.get(node.name))


def soften_expired_taints(run: RunState, view: ClusterView) -> Actions[None]:
    """Turns NoSchedule into PreferNoSchedule on the nodes that have waited too long for a drain."""
    expired = {name for name, at in run.tainted_at.items() if taints.has_expired(at, view.now)}
    if not expired:
        return
    begun = run.steps[:-1] if run.phase == Phase.LAUNCHING else run.steps
    nodes = view.last_snapshot().nodes
    for name in sorted(expired - {node.node for step in begun for node in step.removals}):
        if name in nodes and taints.is_closed_by(nodes[name], run.id):
            yield from set_taint(view, nodes[name], taints.prefer_no_schedule(run.id))


def set_taint(
    view: ClusterView, node: Node, taint: Taint | None, steering_level: int | None = None
) -> Actions[None]:
    """Also sets steering's taints, if given their number. Steering corrects them after the run."""

    def update(node: Node) -> UpdateNode:
        wanted = taints.taints_with(node, taint)
        if steering_level is not None:
            return with_taints(replace(node, taints=wanted), steering_level)
        return UpdateNode(node, taints=wanted)

    for _ in range(MAX_CONFLICTS):
        try:
            yield update(node)
            return
        except ClusterConflict:
            if (latest := view.reader.get_node(node.name)) is None:
                return
            node = latest
    yield update(node)
