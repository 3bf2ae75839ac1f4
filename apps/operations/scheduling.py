"""Beat: sending each periodic task when it is due, from one process at a time."""

import logging
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from celery.beat import Scheduler
from django.conf import settings
from redbeat.schedulers import RedBeatScheduler, get_redis
from redis import RedisError

from karpweb.celery import app
from karpweb.core.disruption.permission import MAX_CLOCK_SKEW_SECONDS
from karpweb.liveness import note_alive

MAX_SLEEP_SECONDS = 1
LEADER_LOCK_SECONDS = 10
LONG_AGO = datetime.fromtimestamp(0, UTC)
MAX_CLOCK_SKEW = timedelta(seconds=MAX_CLOCK_SKEW_SECONDS)

logger = logging.getLogger(__name__)


class ElectedScheduler(RedBeatScheduler):  # type: ignore[misc]
    """RedBeat exits on losing Redis or its lock. This one stands for election again."""

    lock: Any = None

    def tick(self, **kwargs: Any) -> float:
        try:
            if self.lock or self._take_lead():
                return float(super().tick(**kwargs))
        except RedisError as error:
            logger.warning("Beat is not leading: %s", error)
            self.lock = None
        return MAX_SLEEP_SECONDS

    def _take_lead(self) -> bool:
        lock = get_redis(self.app).lock(self.lock_key, timeout=self.lock_timeout)
        # RedBeat calls `extend` at each tick, which by itself would add to the time left.
        lock.extend = partial(lock.extend, replace_ttl=True)
        if not lock.acquire(blocking=False):
            return False
        self.lock = lock
        # Redis may have come back empty.
        self.setup_schedule()
        for name in self.app.conf.beat_schedule:
            entry = self.Entry.from_key(self.Entry.generate_key(self.app, name), app=self.app)
            if entry.last_run_at and _is_ahead_of_clock(entry.last_run_at):
                entry.reschedule(LONG_AGO)
        logger.info("Beat is leading")
        return True


def _is_ahead_of_clock(moment: datetime) -> bool:
    return bool(moment - app.now() > MAX_CLOCK_SKEW)


def make_scheduler() -> Any:
    app.loader.import_default_modules()
    if settings.REDIS_URL:
        app.conf.update(
            redbeat_redis_url=settings.REDIS_URL,
            redbeat_redis_options={"socket_connect_timeout": 2, "socket_timeout": 5},
            redbeat_key_prefix="karpweb:beat:",
            redbeat_lock_timeout=LEADER_LOCK_SECONDS,
        )
        return ElectedScheduler(app, lazy=True, max_interval=MAX_SLEEP_SECONDS)
    scheduler = Scheduler(app, max_interval=MAX_SLEEP_SECONDS)
    # This schedule is not stored, so a daily task would never run on a host restarted daily.
    for entry in scheduler.schedule.values():
        entry.last_run_at = LONG_AGO
    return scheduler


def run_beat(stop: threading.Event) -> None:
    scheduler, ticked_at = make_scheduler(), app.now()
    while not stop.wait(max(scheduler.tick() or 0, 0)):
        note_alive()
        # Celery would send nothing until the clock had caught up.
        if _is_ahead_of_clock(ticked_at):
            _close(scheduler)
            scheduler = make_scheduler()
        ticked_at = app.now()
    _close(scheduler)


def _close(scheduler: Any) -> None:
    try:
        scheduler.close()
    except RedisError:
        logger.warning("Could not hand over the lead; it lapses in %d s", LEADER_LOCK_SECONDS)
