"""What a pod's volumes ask of its node."""

from collections.abc import Iterator

from karpweb.core.model import keys
from karpweb.core.model.objects import NodeTerm, Pod, Requirement, Volume, VolumeClaim
from karpweb.core.model.snapshot import Snapshot

# Volumes older than CSI state their place in labels, under either name.
_PLACE_LABELS = {
    keys.ZONE: keys.ZONE,
    keys.REGION: keys.REGION,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}


def claims_of(
    pod: Pod, snapshot: Snapshot
) -> Iterator[tuple[str, VolumeClaim | None, Volume | None]]:
    """Each claim's key, with the claim and its bound volume where they are known."""
    for name in dict.fromkeys(pod.volume_claims):
        key = f"{pod.namespace}/{name}"
        claim = snapshot.volume_claims.get(key)
        yield key, claim, snapshot.volumes.get(claim.volume_name) if claim else None


def reach_of(volume: Volume) -> Iterator[tuple[NodeTerm, ...]]:
    """Sets of terms. A node can use the volume if it matches a term of every set."""
    if volume.node_terms is not None:
        yield volume.node_terms
    for label, successor in _PLACE_LABELS.items():
        if label in volume.labels:
            places = tuple(volume.labels[label].split("__"))
            yield tuple(
                NodeTerm((Requirement(key, "In", places),))
                for key in dict.fromkeys((label, successor))
            )
