"""Gathers what the doctor needs, from a registered cluster or straight from a kubeconfig."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import duplicates_of, gateway_for, load_catalog, load_snapshot
from apps.policies.models import ConsolidationPolicy, HoldRecord
from apps.policies.services import hold_fault, stored_policies
from karpweb.core.disruption.release import releasing_changes
from karpweb.core.doctor import by_severity, diagnose
from karpweb.core.doctor.facts import Finding, Severity
from karpweb.core.doctor.installation import check_rights
from karpweb.core.model.errors import ClusterError, ClusterForbidden, InputError
from karpweb.core.model.gateway import ClusterGateway
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.database import write_failure
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.inspection import inspect
from karpweb.kube.lease import Holder, live_holder


@dataclass(frozen=True)
class Report:
    # None when the cluster was reached by a kubeconfig alone.
    cluster: str | None
    checked_at: datetime
    findings: list[Finding]

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(finding.severity for finding in self.findings)
        return {severity.value: found[severity] for severity in Severity}

    @property
    def healthy(self) -> bool:
        return not self.counts[Severity.PROBLEM]


def examine_cluster(
    cluster: Cluster, catalog: Catalog | None = None, policies: Policies | None = None
) -> Report:
    """Check a registered cluster, with the stored prices and policies unless others are given."""
    catalog = load_catalog(cluster) if catalog is None else catalog
    policies = stored_policies(cluster) if policies is None else policies
    snapshot = None if cluster.is_stale else load_snapshot(cluster)
    try:
        findings = _examine(gateway_for(cluster), snapshot, catalog, policies)
    except (ClusterError, InputError) as error:
        # Not the whole message of an InputError, which would show a path on our host.
        findings = [_unreachable(error.cause if isinstance(error, InputError) else str(error))]
    else:
        findings = [*_check_other_installation(cluster), *_check_our_work(cluster), *findings]
    findings = by_severity([*_check_database(), *_check_duplicates(cluster), *findings])
    return Report(cluster.name, timezone.now(), findings)


def examine_directly(gateway: ClusterGateway, catalog: Catalog, policies: Policies) -> Report:
    try:
        findings = _examine(gateway, None, catalog, policies)
    except InputError:
        raise  # Unusable credentials are a ClusterError too, but here the caller gave them.
    except ClusterError as error:
        findings = [_unreachable(str(error))]
    else:
        if holder := live_holder(gateway):
            findings.append(_managed_by(holder, Severity.NOTE))
    return Report(None, timezone.now(), by_severity(findings))


def _examine(
    gateway: ClusterGateway, snapshot: Snapshot | None, catalog: Catalog, policies: Policies
) -> list[Finding]:
    if not isinstance(gateway, KubeGateway):
        return diagnose(snapshot or gateway.snapshot(), catalog, policies, None)
    try:
        snapshot = snapshot or gateway.snapshot()
    except ClusterForbidden:
        return list(check_rights(inspect(gateway.client, Snapshot()), policies))
    return diagnose(snapshot, catalog, policies, inspect(gateway.client, snapshot))


def _check_database() -> Iterator[Finding]:
    if failure := write_failure():
        message = f"{failure} Meanwhile no pause is taken, no run goes on and no hold is lifted."
        yield Finding(Severity.PROBLEM, "database-unwritable", message)


def _check_duplicates(cluster: Cluster) -> Iterator[Finding]:
    if duplicates := duplicates_of(cluster):
        names = [cluster, *duplicates]
        spare = max(names, key=lambda each: (bool(each.other_installation), each.pk))
        message = (
            f"This cluster is also registered as {', '.join(map(str, duplicates))}. Only one name "
            "can hold and evict. Move any policies to that name, and remove the others."
        )
        command = f"karpweb cluster remove {spare}"
        yield Finding(Severity.PROBLEM, "duplicate-cluster", message, command=command)


def _check_other_installation(cluster: Cluster) -> Iterator[Finding]:
    """Read the Lease itself, since our observer may not be running."""
    ours = {each.installation_id for each in (cluster, *duplicates_of(cluster))}
    holder = live_holder(gateway_for(cluster))
    # A running copy of our database has our id, and only the observer can tell it from us.
    is_copy = len(ours) == 1 and cluster.other_installation and not cluster.is_stale
    if holder and (holder.installation not in ours or is_copy):
        yield _managed_by(holder, Severity.PROBLEM)


def _check_our_work(cluster: Cluster) -> Iterator[Finding]:
    # The observer cannot record that it runs while the database cannot be written.
    if cluster.is_stale and not write_failure():
        cause = cluster.error or "Start `karpweb up`, or `karpweb observer`."
        message = f"No observer is following this cluster, so nothing is held or run. {cause}"
        yield Finding(Severity.PROBLEM, "not-observed", message)
    elif fault := hold_fault(cluster):
        yield Finding(Severity.PROBLEM, "holds-failing", fault)
    elif marked := _ownerless_marks(cluster):
        message = (
            f"Marks of another installation or an earlier database remain on {listed(marked)}. "
            "This installation only observes, so it leaves them."
        )
        command = f"karpweb release --cluster {cluster}"
        yield Finding(Severity.WARNING, "marks-left", message, command=command)
    invalid = ConsolidationPolicy.objects.filter(cluster=cluster).exclude(resource_fault="")
    for name, fault in invalid.values_list("nodepool", "resource_fault"):
        message = f"The latest change to this ConsolidationPolicy is not in force: {fault}"
        yield Finding(Severity.PROBLEM, "bad-resource", message, name)
    for name, error in cluster.price_sources.exclude(error="").values_list("name", "error"):
        message = f"This source of prices could not be refreshed: {error}"
        yield Finding(Severity.WARNING, "price-source-failing", message, name)


def _ownerless_marks(cluster: Cluster) -> list[str]:
    """The objects with marks that no running installation is known to manage."""
    is_managed = cluster.other_installation or HoldRecord.objects.filter(cluster=cluster).exists()
    if is_managed or (snapshot := load_snapshot(cluster)) is None:
        return []
    return sorted({each.subject.key for each in releasing_changes(snapshot, snapshot.taken_at)})


def _managed_by(holder: Holder, severity: Severity) -> Finding:
    message = (
        f"An installation of karpweb at {holder.host} manages this cluster. Any other installation "
        "holds and evicts nothing until that one stops."
    )
    return Finding(severity, "other-installation", message)


def _unreachable(cause: str) -> Finding:
    return Finding(Severity.PROBLEM, "unreachable", f"The cluster cannot be read: {cause}")
