"""Measures a cluster's advice in the background, and stores it for the pages and REST.

It costs several plans, so it has a task of its own and is renewed far less often than the
assessment, which the schedule depends on.
"""

import time
from datetime import datetime, timedelta

import msgspec
from django.db.models import Q
from django.utils import timezone
from msgspec import Struct
from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot, stored_versions
from apps.policies.services import policies_of
from apps.runs.assessment import BACKOFF_FACTOR, digest
from apps.runs.models import StoredAdvice
from apps.runs.plan_inputs import current_plan_inputs
from karpweb.core.advice.blockers import UnblockedSavings, unblocked_savings
from karpweb.core.advice.measuring import Advice, advise
from karpweb.core.advice.trials import AdviceInputs
from karpweb.waits import is_waiting

# It is measured again at this age, or sooner if a policy or the prices change.
MAX_AGE = timedelta(minutes=10)
# If the worker dies, another may try after this long.
CLAIM = timedelta(minutes=5)
LONGEST_BACKOFF = timedelta(hours=1)


class AdviceReport(Struct, frozen=True):
    """What changes would add to the plan with timers, windows and pauses out of the way."""

    measured_at: datetime
    advice: list[Advice]
    unblocked: UnblockedSavings


def load_advice(cluster: Cluster) -> AdviceReport | None:
    """Returns None until advice has been measured under the policies now in force."""
    row = StoredAdvice.objects.filter(cluster=cluster).exclude(measured_at=None).first()
    if row is None or row.policies_digest != digest(policies_of(cluster)):
        return None
    return msgspec.json.decode(row.report_json, type=AdviceReport)


def _is_backing_off(now: datetime) -> Q:
    return is_waiting("not_before", now, LONGEST_BACKOFF)


def is_advice_due(cluster: Cluster) -> bool:
    now, rows = timezone.now(), StoredAdvice.objects.filter(cluster=cluster)
    if (row := rows.exclude(_is_backing_off(now)).defer("report_json").first()) is None:
        return not rows.exists()
    return (
        row.measured_at is None
        or abs(now - row.measured_at) > MAX_AGE
        or row.catalog_version != (stored_versions(cluster)[1] or "")
        or row.policies_digest != digest(policies_of(cluster))
    )


def advise_if_due(cluster: Cluster) -> None:
    if not is_advice_due(cluster):
        return
    now, started = timezone.now(), time.thread_time()
    StoredAdvice.objects.get_or_create(cluster=cluster, defaults={"not_before": now})
    row = StoredAdvice.objects.filter(cluster=cluster)
    if not row.exclude(_is_backing_off(now)).update(not_before=now + CLAIM):
        return
    catalog_version, policies = stored_versions(cluster)[1], policies_of(cluster)
    if (snapshot := load_snapshot(cluster)) is None:
        row.update(not_before=now)
        return
    plan_inputs = current_plan_inputs(cluster, policies, now.timestamp())
    scenario = AdviceInputs(
        snapshot, load_catalog(cluster), policies, replace(plan_inputs, hypothetical=True)
    )
    plan = scenario.plan(explain=True)
    report = AdviceReport(now, advise(scenario, plan), unblocked_savings(scenario, plan))
    backoff = timedelta(seconds=BACKOFF_FACTOR * (time.thread_time() - started))
    row.update(
        report_json=msgspec.json.encode(report).decode(),
        measured_at=now,
        policies_digest=digest(policies),
        catalog_version=catalog_version or "",
        not_before=timezone.now() + min(backoff, LONGEST_BACKOFF),
    )
