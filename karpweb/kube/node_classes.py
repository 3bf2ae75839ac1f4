"""Which capacity reservations each EC2NodeClass selects."""

from collections import defaultdict

from karpweb.core.model.errors import ClusterForbidden
from karpweb.kube.client import KubeClient, NotFound

PATH = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"


def read_selections(client: KubeClient) -> dict[str, list[str]] | None:
    """By reservation id, the classes that may launch into it. None when we cannot tell."""
    try:
        classes = client.json("GET", PATH).get("items") or ()
    except (NotFound, ClusterForbidden):
        return None
    # Without conditions, Karpenter has not yet filled in the status.
    resolved = [each for each in classes if each.get("status", {}).get("conditions")]
    selections = defaultdict(list)
    for each in resolved:
        for reservation in each["status"].get("capacityReservations") or ():
            if reservation.get("state", "active") == "active":
                selections[reservation["id"]].append(each["metadata"]["name"])
    return dict(selections) if resolved else None
