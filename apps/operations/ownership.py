"""Decides whether this installation, or another one, manages a cluster."""

import socket
import time
from urllib.parse import urlsplit

from django.conf import settings

from apps.clusters.controller import Controller, surviving
from apps.clusters.gateways import gateway_for
from apps.clusters.identity import duplicate_notice, duplicates_of
from apps.clusters.models import Cluster
from apps.policies.models import HoldRecord
from apps.policies.services import active_pauses, policies_of
from karpweb.core.model.gateway import Observation
from karpweb.core.policy import Mode
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.lease import Holder, LeaseElector

CHECK_SECONDS = 2.0


class OwnershipController(Controller):
    """Holds the cluster's Lease while we act on it, and keeps `other_installation` current."""

    runs_without_database = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        host = urlsplit(settings.PUBLIC_URL).hostname or socket.gethostname()
        us, gateway = Holder(cluster.installation_id, cluster.observer, host), gateway_for(cluster)
        self._elector = (
            LeaseElector(gateway.client, us) if isinstance(gateway, KubeGateway) else None
        )
        # The last that the database said.
        self._duplicate_notice, self._acts = "", False
        self._checked_as_leader, self._check_after = False, 0.0

    def reconcile(self, observation: Observation) -> None:
        is_leader = self.cluster.is_led_by_us
        is_due = time.monotonic() >= self._check_after or is_leader != self._checked_as_leader
        if self._elector is None or not is_due:
            return
        with surviving("Reading pauses and policies", self.cluster.name):
            self._duplicate_notice = _duplicate_notice(self.cluster)
            self._acts = _acts_on(self.cluster)
        with surviving("Checking for another installation", self.cluster.name):
            wanted = self._acts and not self._duplicate_notice
            other = self._elector.sync(wanted=wanted, is_leader=is_leader)
            self.cluster.other_installation = _lease_notice(other) if other else ""
        notice = self._duplicate_notice or self.cluster.other_installation
        self.cluster.other_installation = notice
        self._checked_as_leader, self._check_after = is_leader, time.monotonic() + CHECK_SECONDS
        outdated = Cluster.objects.filter(pk=self.cluster.pk).exclude(other_installation=notice)
        if is_leader and outdated.exists():
            outdated.update(other_installation=notice)

    def close(self) -> None:
        if self._elector is not None:
            self._elector.release()


def _acts_on(cluster: Cluster) -> bool:
    return (
        HoldRecord.objects.filter(cluster=cluster).exists()
        or active_pauses(cluster).exists()
        or any(policy.mode != Mode.OBSERVE for policy in policies_of(cluster).values())
    )


def _duplicate_notice(cluster: Cluster) -> str:
    """Why this registration must not act, if its cluster is also registered under another name.

    The name that manages the cluster already goes on doing so. Failing that, one that has held
    nodes is chosen, and then the oldest.
    """
    if not (duplicates := duplicates_of(cluster)):
        return ""
    rivals = [Cluster.objects.get(pk=cluster.pk), *duplicates]
    holding = set(HoldRecord.objects.values_list("cluster", flat=True))
    owner = min(rivals, key=lambda c: (bool(c.other_installation), c.pk not in holding, c.pk))
    return "" if owner == cluster else duplicate_notice(cluster, owner)


def _lease_notice(holder: Holder) -> str:
    return (
        f"Another installation of karpweb, at {holder.host}, manages this cluster, so this one "
        "holds and evicts nothing. Use that one, or stop it and this one takes over."
    )
