"""Findings about NodePools, their nodes and their prices."""

from collections.abc import Iterator

from karpweb.core import eligibility
from karpweb.core.disruption.holds import consolidates
from karpweb.core.doctor.blocked_pools import BlockedPool, blocked_pool
from karpweb.core.doctor.facts import Finding, Severity
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.protection import template_protects
from karpweb.core.model import keys
from karpweb.core.model.objects import NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policies
from karpweb.core.pricing.catalog import Catalog, kind_of
from karpweb.core.pricing.notes import TRY_LIST_PRICES, region_mismatch
from karpweb.core.scheduling.offerings.support import launch_limitation

STALLED_LAUNCH_SECONDS = 90


def check_pools(snapshot: Snapshot, policies: Policies) -> Iterator[Finding]:
    lasting = PlanInputs(now=snapshot.taken_at, hypothetical=True)
    ours = [name for name, policy in policies.items() if policy.mode != Mode.OBSERVE]
    blockers = eligibility.find_candidates(snapshot, policies, lasting, nodepools=ours).blockers
    for name, pool in sorted(snapshot.nodepools.items()):
        policy = policies.get(name, DEFAULT_POLICY)
        blocked = blocked_pool(name, policy, snapshot, blockers)
        finding = _who_consolidates(pool, policy.mode)
        if policy.fault:
            message = f"The pool is closed, since its policy cannot be used: {policy.fault}."
            yield Finding(Severity.PROBLEM, "bad-policy", message, name)
        elif blocked:
            yield _policy_blocks(pool, blocked)
        # Handing a blocked pool over to karpweb would leave nobody consolidating it.
        if not (blocked and finding.code in ("both-consolidate", "consolidator")):
            yield finding
        if limitation := launch_limitation(pool, snapshot):
            yield Finding(Severity.WARNING, "launches-limited", limitation, name)
        if not pool.ready:
            message = "The NodePool is not Ready, so nothing is launched for it. See its NodeClass."
            command = f"kubectl describe nodepool {name}"
            yield Finding(Severity.WARNING, "pool-not-ready", message, name, command)
    if "NodePool" not in snapshot.unreadable:
        for name in sorted(policies.keys() - snapshot.nodepools.keys()):
            message = "There is a policy of this name but no NodePool, so it does nothing."
            yield Finding(Severity.WARNING, "policy-without-pool", message, name)


def _policy_blocks(pool: NodePool, blocked: BlockedPool) -> Finding:
    message = (
        f"The policy blocks {blocked.blocked_nodes} of the {blocked.nodes} nodes that could be "
        f"drained, most often with {blocked.commonest_code}, so neither karpweb nor Karpenter "
        "consolidates them. See the advice on the overview or in `karpweb plan`, or return the "
        "pool to observe mode."
    )
    return Finding(Severity.WARNING, "policy-blocks-pool", message, pool.name)


def _who_consolidates(pool: NodePool, mode: Mode) -> Finding:
    unless_observed = Severity.NOTE if mode == Mode.OBSERVE else Severity.WARNING
    if pool.replicas is not None:
        message = "The NodePool is static (spec.replicas), so nothing consolidates it."
        return Finding(unless_observed, "static-pool", message, pool.name)
    if template_protects(pool):
        message = f"The NodePool's template sets {keys.DO_NOT_DISRUPT}, so all its nodes stay."
        return Finding(unless_observed, "pool-protected", message, pool.name)
    if mode == Mode.DRIVE and consolidates(pool):
        message = (
            "Both Karpenter and karpweb would consolidate this NodePool. karpweb holds its nodes "
            "against Karpenter, but cannot hold new ones while it is down. Set consolidateAfter: "
            "Never where you keep the NodePool; that replaces no node, and drift still works."
        )
        command = _set_consolidate_after(pool, "Never")
        return Finding(Severity.WARNING, "both-consolidate", message, pool.name, command)
    if mode != Mode.DRIVE and not consolidates(pool):
        message = (
            f"Nothing consolidates this NodePool: {mode} mode leaves that to Karpenter, and "
            "consolidateAfter is Never. Use drive mode, or turn Karpenter's consolidation on."
        )
        command = _set_consolidate_after(pool, "1m")
        return Finding(unless_observed, "nobody-consolidates", message, pool.name, command)
    message = {
        Mode.OBSERVE: "Karpenter consolidates this NodePool, and karpweb watches.",
        Mode.GATE: "Karpenter consolidates the nodes that the policy lets go.",
        Mode.DRIVE: "karpweb alone consolidates this NodePool.",
    }[mode]
    return Finding(Severity.OK, "consolidator", message, pool.name)


def _set_consolidate_after(pool: NodePool, value: str) -> str:
    patch = '{"spec":{"disruption":{"consolidateAfter":"' + value + '"}}}'
    return f"kubectl patch nodepool {pool.name} --type merge -p '{patch}'"


def check_prices(snapshot: Snapshot, catalog: Catalog) -> Iterator[Finding]:
    unpriced = [node for node in snapshot.nodes.values() if catalog.price_of(node) is None]
    if not catalog.offerings:
        message = "No prices are loaded, so karpweb can remove nodes but not replace them."
        unknown = " Costs are unknown." if unpriced else ""
        yield Finding(Severity.WARNING, "no-prices", f"{message}{unknown} {TRY_LIST_PRICES}")
    elif unpriced:
        kinds = set(map(kind_of, unpriced))
        message = (
            f"No price is known for {len(unpriced)} of {len(snapshot.nodes)} nodes "
            f"({listed(sorted(kinds))}), so totals that include them are unknown."
        )
        yield Finding(Severity.WARNING, "missing-prices", message)
    else:
        yield Finding(Severity.OK, "prices", "Every node has a price.")
    if catalog.list_prices:
        yield Finding(Severity.NOTE, "list-prices", str(catalog.list_prices))
    if mismatch := region_mismatch(catalog, snapshot):
        yield Finding(Severity.WARNING, "prices-of-another-region", mismatch)


def check_stalls(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.is_stopped:
        message = "The emergency stop is set on kube-system, so karpweb evicts nothing."
        is_label = keys.PAUSED in snapshot.namespaces["kube-system"].labels
        command = (
            f"kubectl {'label' if is_label else 'annotate'} namespace kube-system {keys.PAUSED}-"
        )
        yield Finding(Severity.WARNING, "stopped", message, command=command)
    for name, claim in sorted(snapshot.claims.items()):
        if not claim.provider_id and snapshot.taken_at - claim.created_at > STALLED_LAUNCH_SECONDS:
            message = (
                "This NodeClaim has not launched. Until it does or is deleted, Karpenter "
                "provisions and disrupts nothing in the whole cluster."
            )
            command = f"kubectl describe nodeclaim {name}"
            yield Finding(Severity.PROBLEM, "stalled-launch", message, name, command)
