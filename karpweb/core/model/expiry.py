"""When Karpenter will expire nodes, which no hold, budget or window stops."""

from karpweb.core.model.objects import Node
from karpweb.core.model.snapshot import Snapshot


def expiries_in(snapshot: Snapshot, start: float, end: float) -> list[tuple[Node, float]]:
    """The nodes that expire between `start` and `end`, with their times, soonest first."""
    expiries = [
        (node, claim.expires_at)
        for node in snapshot.nodes.values()
        if (claim := snapshot.claim_of(node)) and claim.expires_at is not None
    ]
    return sorted((each for each in expiries if start <= each[1] < end), key=lambda each: each[1])
