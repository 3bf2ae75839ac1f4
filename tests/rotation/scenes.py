"""Clusters whose nodes have drifted or will soon expire."""

from msgspec.structs import replace

from karpweb.core.policy import DAY, HOUR, Drift, Window
from tests import builders as b

MANAGED = {"drift": Drift.MANAGED}
# From 02:00 to 06:00 UTC. The builders' present is midnight.
NIGHTS = (Window(allow=True, schedule="0 2 * * *", duration_seconds=4 * HOUR),)


def drifted(node, since=b.NOW - DAY):
    claim = b.claim_for(node, drift_reason="AMIDrift", drifted_at=since)
    return [node, replace(claim, conditions=claim.conditions | {"Drifted"})]


def expiring(node, in_seconds, life_seconds=30 * DAY):
    born = b.NOW + in_seconds - life_seconds
    return [node, b.claim_for(node, created_at=born, expire_after_seconds=life_seconds)]


def full_nodes(count, *extras, mark=drifted):
    """m5.xlarge nodes with two pods each, which no plan could make cheaper."""
    names = [f"old-{number}" for number in range(count)]
    apps = [b.deployment(app, names, pod_spec=b.spec(1900)) for app in ("web", "api")]
    return b.cluster(*(mark(b.node(name)) for name in names), *apps, b.pdb("web"), *extras)


def old_nodes(nodes):
    return sorted(name for name in nodes if name.startswith("old-"))
