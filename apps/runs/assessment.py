"""Planning for a whole cluster in the background: what the pages show and the schedule acts on."""

import hashlib
import time
from collections.abc import Callable
from datetime import datetime, timedelta

import msgspec
from django.db.models import Q
from django.utils import timezone
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot, stored_versions
from apps.policies.services import policies_of
from apps.runs.assessment_store import store_assessment
from apps.runs.models import Assessment
from apps.runs.plan_inputs import current_plan_inputs
from karpweb.core import eligibility
from karpweb.core.eligibility.inputs import as_dry_run
from karpweb.core.model.errors import Refused
from karpweb.core.model.plan import Plan
from karpweb.core.planner.decide import decide
from karpweb.core.policy import Policy
from karpweb.waits import is_waiting

MIN_BACKOFF_SECONDS = 4.0
# A cluster that is slow to plan waits this many times as long, so that it cannot crowd out others.
BACKOFF_FACTOR = 5
# If the worker dies, another may try after this long.
CLAIM = timedelta(seconds=90)
LONGEST_BACKOFF = timedelta(minutes=15)


def is_backing_off(now: datetime) -> Q:
    return is_waiting("due_at", now, LONGEST_BACKOFF)


def load_assessment(cluster: Cluster) -> Assessment | None:
    return Assessment.objects.filter(cluster=cluster).exclude(made_at=None).first()


def preview(cluster: Cluster, nodepool: str, policy: Policy) -> Plan:
    """Plans what a trigger would do to the pool under this policy, pauses and windows aside."""
    snapshot = load_snapshot(cluster)
    if snapshot is None:
        raise Refused("not-observed", f"Cluster {cluster} has not been read yet.")
    policies = {**policies_of(cluster), nodepool: policy}
    plan_inputs = as_dry_run(current_plan_inputs(cluster, policies, timezone.now().timestamp()))
    return decide(snapshot, load_catalog(cluster), policies, plan_inputs, nodepool=nodepool)


def assess_if_due(cluster: Cluster, on_plan: Callable[[Cluster, Plan], None]) -> None:
    """Plans the cluster and stores the result. `on_plan` gets the plan for now once it is made."""
    now, started = timezone.now(), time.thread_time()
    previous, _ = Assessment.objects.get_or_create(cluster=cluster, defaults={"due_at": now})
    row = Assessment.objects.filter(cluster=cluster)
    if not row.exclude(is_backing_off(now)).update(due_at=now + CLAIM):
        return
    try:
        _assess(cluster, previous, on_plan)
    finally:
        backoff = max(MIN_BACKOFF_SECONDS, BACKOFF_FACTOR * (time.thread_time() - started))
        row.update(due_at=timezone.now() + min(timedelta(seconds=backoff), LONGEST_BACKOFF))


def _assess(
    cluster: Cluster, previous: Assessment, on_plan: Callable[[Cluster, Plan], None]
) -> None:
    now, versions = timezone.now(), stored_versions(cluster)
    snapshot, catalog = load_snapshot(cluster), load_catalog(cluster)
    if snapshot is None:
        return
    policies = policies_of(cluster)
    plan_inputs = current_plan_inputs(cluster, policies, now.timestamp())
    node_eligibility = eligibility.find_candidates(snapshot, policies, plan_inputs)
    inputs = digest(versions, policies, replace(node_eligibility, now=0.0))
    if inputs == previous.inputs:
        on_plan(cluster, previous.plan)
        Assessment.objects.filter(cluster=cluster).update(made_at=now)
        return
    plan = decide(snapshot, catalog, policies, plan_inputs)
    on_plan(cluster, plan)
    hypothetical = replace(plan_inputs, hypothetical=True)
    is_unhindered = (
        eligibility.find_candidates(snapshot, policies, hypothetical) == node_eligibility
    )
    potential = plan if is_unhindered else decide(snapshot, catalog, policies, hypothetical)
    store_assessment(cluster, snapshot, (plan, potential), made_at=now, inputs=inputs)


def digest(*parts: object) -> str:
    encoded = msgspec.msgpack.encode(parts, order="deterministic")
    # As long as a stored blob's version.
    return hashlib.sha256(encoded).hexdigest()[:32]
