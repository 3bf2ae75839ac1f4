"""Whether a cluster, its Karpenter and our policies suit one another."""

from karpweb.core.doctor.facts import Finding, Installation, Severity
from karpweb.core.doctor.installation import check_karpenter, check_neighbours, check_rights
from karpweb.core.doctor.pools import check_pools, check_prices, check_stalls
from karpweb.core.doctor.scheduler import check_scheduler
from karpweb.core.eligibility.annotations import annotation_warnings
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Policies
from karpweb.core.policy.selection import by_nodepool
from karpweb.core.pricing.catalog import Catalog


def diagnose(
    snapshot: Snapshot, catalog: Catalog, policies: Policies, installation: Installation | None
) -> list[Finding]:
    """Run every check, and return the most severe findings first. `policies` are by name."""
    findings: list[Finding] = []
    policies = by_nodepool(policies, snapshot.nodepools)
    if installation is not None:
        findings += check_karpenter(snapshot, installation)
        findings += check_rights(installation, policies)
    findings += check_stalls(snapshot)
    findings += check_pools(snapshot, policies)
    findings += (
        Finding(Severity.WARNING, "bad-annotation", text) for text in annotation_warnings(snapshot)
    )
    findings += check_prices(snapshot, catalog)
    findings += check_scheduler(snapshot)
    findings += check_neighbours(snapshot)
    return by_severity(findings)


def by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))
