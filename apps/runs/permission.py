"""Whether a pool may be consolidated just now, by what the database says."""

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.policies.services import pauses_at
from apps.runs.models import PoolState
from karpweb.core.disruption import permission
from karpweb.core.model.errors import Refused
from karpweb.core.policy import Policy


def refusal(
    cluster: Cluster, nodepool: str, policy: Policy, *, ignore_windows: bool
) -> Refused | None:
    if other := Cluster.objects.values_list("other_installation", flat=True).get(pk=cluster.pk):
        return Refused("other-installation", other)
    now = timezone.now().timestamp()
    state = PoolState.objects.filter(cluster=cluster, nodepool=nodepool).first() or PoolState()
    return permission.refusal(
        nodepool, policy, pauses_at(cluster, now), state.breaker, now, ignore_windows=ignore_windows
    )
