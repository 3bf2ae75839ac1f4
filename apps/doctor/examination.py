"""Gathers what the doctor needs, from a registered cluster or straight from a kubeconfig."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import gateway_for, load_catalog, load_snapshot
from apps.policies.services import hold_fault, policies_of
from karpweb.core.catalog import Catalog
from karpweb.core.doctor import Finding, Severity, check_rights, diagnose, gravest_first
from karpweb.core.errors import ClusterError, ClusterForbidden, InputError
from karpweb.core.gateway import ClusterGateway
from karpweb.core.policy import Policies
from karpweb.core.snapshot import Snapshot
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.inspection import inspect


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
    """With the stored prices and policies, unless others are given to try."""
    catalog = load_catalog(cluster) if catalog is None else catalog
    policies = policies_of(cluster) if policies is None else policies
    snapshot = None if cluster.is_stale else load_snapshot(cluster)
    try:
        findings = _examine(gateway_for(cluster), snapshot, catalog, policies)
    except (ClusterError, InputError) as error:
        # Not the whole message of an InputError, which would show a path on our host.
        findings = [_unreachable(error.cause if isinstance(error, InputError) else str(error))]
    else:
        findings = gravest_first([*_check_our_work(cluster), *findings])
    return Report(cluster.name, timezone.now(), findings)


def examine_directly(gateway: ClusterGateway, catalog: Catalog, policies: Policies) -> Report:
    try:
        findings = _examine(gateway, None, catalog, policies)
    except InputError:
        raise
    except ClusterError as error:
        findings = [_unreachable(str(error))]
    return Report(None, timezone.now(), findings)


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


def _check_our_work(cluster: Cluster) -> Iterator[Finding]:
    if cluster.is_stale:
        cause = cluster.error or "Start `karpweb up`, or `karpweb observer`."
        message = f"No observer is following this cluster, so nothing is held or run. {cause}"
        yield Finding(Severity.PROBLEM, "not-observed", message)
    elif fault := hold_fault(cluster):
        yield Finding(Severity.PROBLEM, "holds-failing", fault)
    for name, error in cluster.price_sources.exclude(error="").values_list("name", "error"):
        message = f"This source of prices could not be refreshed: {error}"
        yield Finding(Severity.WARNING, "price-source-failing", message, name)


def _unreachable(cause: str) -> Finding:
    return Finding(Severity.PROBLEM, "unreachable", f"The cluster cannot be read: {cause}")
