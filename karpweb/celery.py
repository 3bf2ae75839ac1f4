"""Celery. The database is the truth; a message only wakes a worker, so losing one is harmless."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from celery import Celery
from django.conf import settings
from django.db import transaction
from kombu.transport import TRANSPORT_ALIASES

if TYPE_CHECKING:
    from celery import Task

DEFAULT_QUEUE = "default"
# Assessments, price refreshes and replays go here, so that they never starve runs.
HEAVY_QUEUE = "heavy"
SEND_TIMEOUT_SECONDS = 2.0
BROKER_BACKOFF_SECONDS = 5.0

logger = logging.getLogger(__name__)

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "karpweb.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
TRANSPORT_ALIASES["embedded"] = "karpweb.broker:Transport"


def _broker_configuration() -> dict[str, Any]:
    if not settings.REDIS_URL:
        return {
            "broker_url": getattr(settings, "EMBEDDED_BROKER_URL", "embedded://"),
            "worker_prefetch_multiplier": 0,
        }
    timeouts = {"socket_connect_timeout": 2, "socket_timeout": 10, "socket_keepalive": True}
    return {
        "broker_url": settings.REDIS_URL,
        "broker_transport_options": timeouts | {"global_keyprefix": "karpweb:"},
        "worker_prefetch_multiplier": 2,
    }


def _route(*_args: Any, task: Any = None, **_options: Any) -> dict[str, str]:
    """Routes a task by its `on_queue` option, since Celery deprecates `queue` on a task."""
    return {"queue": getattr(task, "on_queue", DEFAULT_QUEUE)}


app = Celery("karpweb")
app.conf.update(
    task_routes=[_route],
    task_default_queue=DEFAULT_QUEUE,
    task_ignore_result=True,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    beat_schedule={},
    **_broker_configuration(),
)
app.autodiscover_tasks(lambda: settings.KARPWEB_APPS)


def periodic(
    *, seconds: float, queue: str = DEFAULT_QUEUE
) -> Callable[[Callable[[], Any]], "Task[[], Any]"]:
    """Makes a task that beat sends every `seconds`. Ticks expire, so they never pile up."""

    def register(function: Callable[[], Any]) -> "Task[[], Any]":
        name = f"{function.__module__}.{function.__name__}"
        app.conf.beat_schedule[name] = {
            "task": name,
            "schedule": seconds,
            "options": {"expires": max(seconds, 5)},
        }
        return app.task(name=name, on_queue=queue)(function)

    return register


class _Sender:
    """Gives up on a broker that hangs, and then leaves it alone for a while."""

    def __init__(self) -> None:
        self.backoff_until = 0.0

    def send(self, task: "Task[..., Any]", args: tuple[Any, ...], countdown: float) -> None:
        if time.monotonic() < self.backoff_until:
            return
        sent = threading.Event()
        delay: dict[str, Any] = {"countdown": countdown} if countdown else {}

        def publish() -> None:
            try:
                task.apply_async(args, retry=False, **delay)
                sent.set()
                self.backoff_until = 0.0  # It was slow, not down.
            except Exception as error:
                logger.warning("Could not send %s: %s", task.name, type(error).__name__)

        # Socket timeouts do not cover name lookups or kombu's own reconnection.
        thread = threading.Thread(target=publish, daemon=True)
        thread.start()
        thread.join(SEND_TIMEOUT_SECONDS)
        if not sent.is_set():
            self.backoff_until = time.monotonic() + BROKER_BACKOFF_SECONDS


_sender = _Sender()


def wake(task: "Task[..., Any]", *args: Any, countdown: float = 0) -> None:
    """Sends the task once the transaction commits. Never raises; a sweep makes up for a loss."""
    if app.conf.task_always_eager:
        transaction.on_commit(lambda: task.apply(args))
    else:
        transaction.on_commit(lambda: _sender.send(task, args, countdown))
