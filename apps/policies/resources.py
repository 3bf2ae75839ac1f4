"""Turns a cluster's ConsolidationPolicy resources into revisions, and writes their status."""

import json
import logging
import math

from django.db import transaction
from msgspec.structs import replace

from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.clusters.services import gateway_for
from apps.policies import revisions
from apps.policies.models import ConsolidationPolicy
from karpweb.core.model.errors import ClusterForbidden, InputError
from karpweb.core.model.gateway import Observation
from karpweb.core.model.policy_resource import PolicyResource, PolicyStatus
from karpweb.core.model.snapshot import POLICY_KIND, Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import ApiVersion, Mode
from karpweb.core.policy.documents import parse_spec
from karpweb.core.policy.selection import conflict_over, serving

# The author of a resource's revisions.
ACTOR = "resource"
# A status also depends on policies that were saved in other ways.
RECHECK_SECONDS = 5.0
# An API server that is starting may not know the kind for a while.
KIND_GONE_SECONDS = 60.0
REFUSED_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


class PolicyResourceController(Controller):
    """While a resource exists it owns the policy of its name."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._gateway = gateway_for(cluster)
        self._seen: object = None
        self._checked_at = self._refused_at = -math.inf
        self._kind_gone_since: float | None = None

    def reconcile(self, observation: Observation) -> None:
        snapshot, now = observation.snapshot, observation.snapshot.taken_at
        is_same = not observation.gap and snapshot.policy_resources is self._seen
        if POLICY_KIND in snapshot.unreadable or (
            is_same and now < self._checked_at + RECHECK_SECONDS
        ):
            return
        self._seen, self._checked_at = snapshot.policy_resources, now
        faults = {name: self._adopt(each) for name, each in snapshot.policy_resources.items()}
        self._disown_deleted(snapshot)
        may_write = now >= self._refused_at + REFUSED_RETRY_SECONDS
        if faults and may_write and not self.cluster.other_installation:
            self._write_statuses(snapshot, faults)

    @transaction.atomic
    def _adopt(self, resource: PolicyResource) -> str:
        """Returns why the resource cannot be used, if so. Its last good revision then stays."""
        row, fault = revisions.lock_policy(self.cluster, resource.name), ""
        try:
            policy = parse_spec(json.loads(resource.spec), ApiVersion.V2)
            revisions.save_policy(self.cluster, resource.name, policy, actor=ACTOR, source=resource)
        except InputError as error:
            fault = str(error)
        if (row.is_owned, row.resource_fault) != (True, fault):
            row.is_owned, row.resource_fault = True, fault
            row.save(update_fields=["is_owned", "resource_fault"])
        return fault

    def _disown_deleted(self, snapshot: Snapshot) -> None:
        owned = ConsolidationPolicy.objects.filter(cluster=self.cluster, is_owned=True)
        if not (missing := list(owned.exclude(nodepool__in=snapshot.policy_resources))):
            self._kind_gone_since = None
            return
        # The watch shows a kind that the server does not know as one without objects.
        if (listing := self._gateway.list_policy_resources()) is None:
            self._kind_gone_since = self._kind_gone_since or snapshot.taken_at
            if snapshot.taken_at < self._kind_gone_since + KIND_GONE_SECONDS:
                return
        for row in missing:
            if row.nodepool not in {each.name for each in listing or ()}:
                with transaction.atomic():
                    owned.filter(pk=row.pk).update(is_owned=False, resource_fault="")
                    revisions.delete_policy(self.cluster, row.nodepool, actor=ACTOR)

    def _write_statuses(self, snapshot: Snapshot, faults: dict[str, str]) -> None:
        current = {each.policy.nodepool: each for each in revisions.current_revisions(self.cluster)}
        served = serving(
            {name: each.resolved for name, each in current.items()}, snapshot.nodepools
        )
        for name, resource in snapshot.policy_resources.items():
            pools = {
                pool: served[pool] for pool in snapshot.nodepools if name in served.get(pool, ())
            }
            revision, before = current.get(name), resource.status
            reason, message = _readiness(faults[name], pools, is_saved=revision is not None)
            status = PolicyStatus(
                observed_generation=resource.generation,
                mode=(revision.resolved.mode if revision else Mode.OBSERVE).value,
                node_pools=listed(sorted(pools)) if pools else "",
                revision=revision.number if revision else None,
                is_ready=reason in ("Applied", "NoNodePool"),
                reason=reason,
                message=message,
                ready_changed_at=before.ready_changed_at,
            )
            if status.is_ready != before.is_ready:
                status = replace(status, ready_changed_at=float(int(snapshot.taken_at)))
            try:
                if status != before:
                    self._gateway.set_policy_status(name, status)
            except ClusterForbidden:
                logger.info(
                    "No right to write a policy's status", extra={"cluster": self.cluster.name}
                )
                self._refused_at = snapshot.taken_at
                return


def _readiness(fault: str, pools: dict[str, list[str]], *, is_saved: bool) -> tuple[str, str]:
    """The reason and the message of the condition Ready. `pools` has each one's policies."""
    if fault:
        meanwhile = (
            "The last good revision stays in force."
            if is_saved
            else "It has no effect, so a policy that selects its pool still applies."
        )
        return "Invalid", f"{fault.rstrip('.')}. {meanwhile}"
    for pool, names in sorted(pools.items()):
        if len(names) > 1:
            return "Conflict", f"A pool is closed, since {conflict_over(pool, names)}."
    if not pools:
        return "NoNodePool", "The policy is saved, but serves no NodePool."
    return "Applied", "The policy is in force."
