from datetime import timedelta

import msgspec
from django.utils import timezone

from apps.dashboard.models import PolicyPreview
from apps.dashboard.previews import preview_policy
from karpweb.celery import HEAVY_QUEUE, app, periodic
from karpweb.core.policy.documents import parse_spec

# If the worker dies, another may try after this long.
CLAIM = timedelta(minutes=5)
KEPT = timedelta(hours=1)


@app.task(on_queue=HEAVY_QUEUE, expires=30)
def plan_preview(key: str) -> None:
    now, waiting = timezone.now(), PolicyPreview.objects.filter(key=key, made_at=None)
    if waiting.filter(due_at__lte=now).update(due_at=now + CLAIM) and (row := waiting.first()):
        preview = preview_policy(row.cluster, row.nodepool, parse_spec(row.spec))
        waiting.update(result_json=msgspec.json.encode(preview).decode(), made_at=timezone.now())


@periodic(seconds=3600)
def forget_previews() -> None:
    PolicyPreview.objects.filter(asked_at__lt=timezone.now() - KEPT).delete()
