"""Asking for a policy's preview: a small cluster is planned at once, a large one by a worker."""

import hashlib
import time
from datetime import timedelta

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import load_summary
from apps.dashboard.models import PolicyPreview
from apps.dashboard.previews import Preview, preview_policy
from apps.policies.services import policies_of
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake
from karpweb.core.policy import Policy
from karpweb.core.policy.documents import dump_spec, parse_spec
from karpweb.waits import is_waiting

MAX_NODES_AT_ONCE, MAX_PODS_AT_ONCE = 100, 3000
# Long enough for whoever asked to come back for it.
REUSED_FOR = timedelta(minutes=2)
POLL_SECONDS = 1.0
# If the worker dies, another may try after this long.
CLAIM = timedelta(minutes=5)
KEPT = timedelta(hours=1)


def request_preview(
    cluster: Cluster, nodepool: str, policy: Policy, *, wait_seconds: float = 0
) -> Preview | PolicyPreview:
    """Returns the preview, or the stored request while a worker has yet to plan it."""
    if _is_small(cluster):
        return preview_policy(cluster, nodepool, policy)
    subject = (cluster.pk, nodepool, policy, policies_of(cluster))
    key = hashlib.sha256(msgspec.msgpack.encode(subject, order="deterministic")).hexdigest()
    PolicyPreview.objects.filter(key=key, made_at__lt=timezone.now() - REUSED_FOR).delete()
    asked = {"cluster": cluster, "nodepool": nodepool, "spec": dump_spec(policy)}
    row, _ = PolicyPreview.objects.get_or_create(key=key, defaults=asked)
    answer, deadline = answer_of(row), time.monotonic() + wait_seconds
    while isinstance(answer, PolicyPreview) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        answer = answer_of(PolicyPreview.objects.filter(key=key).first() or row)
    return answer


def answer_of(row: PolicyPreview) -> Preview | PolicyPreview:
    """Each look wakes a worker until one takes it, so a lost message changes nothing."""
    if row.made_at is not None:
        return msgspec.json.decode(row.result_json, type=Preview)
    if _unclaimed(row.key).exists():
        wake(plan_preview, row.key)
    return row


def _unclaimed(key: str) -> QuerySet[PolicyPreview]:
    unmade = PolicyPreview.objects.filter(key=key, made_at=None)
    return unmade.exclude(is_waiting("due_at", timezone.now(), CLAIM))


def _is_small(cluster: Cluster) -> bool:
    summary = load_summary(cluster)
    pods = [load.pods for load in summary.loads.values()] if summary else []
    return len(pods) <= MAX_NODES_AT_ONCE and sum(pods) <= MAX_PODS_AT_ONCE


@app.task(on_queue=HEAVY_QUEUE, expires=30)
def plan_preview(key: str) -> None:
    waiting = PolicyPreview.objects.filter(key=key, made_at=None)
    if _unclaimed(key).update(due_at=timezone.now() + CLAIM) and (row := waiting.first()):
        preview = preview_policy(row.cluster, row.nodepool, parse_spec(row.spec))
        waiting.update(result_json=msgspec.json.encode(preview).decode(), made_at=timezone.now())


@periodic(seconds=3600)
def forget_previews() -> None:
    PolicyPreview.objects.filter(asked_at__lt=timezone.now() - KEPT).delete()
