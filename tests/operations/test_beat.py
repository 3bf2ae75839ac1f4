"""Beat goes on sending its tasks when the clock jumps back, with Redis and without."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery

from apps.operations import scheduling
from karpweb.core.policy import HOUR


class Beat:
    """Runs beat on a clock that moves only while it waits."""

    def __init__(self, monkeypatch):
        self.now, self.sent = datetime.now(UTC), []
        app = Celery(broker="memory://", set_as_current=False, fixups=[])
        app.conf.beat_schedule = {
            "often": {"task": "often", "schedule": 2},
            "daily": {"task": "daily", "schedule": 24 * HOUR},
        }
        app.now = lambda: self.now
        app.send_task = lambda name, *args, **options: self.sent.append(name)
        monkeypatch.setattr(scheduling, "app", app)

    def run(self, moves):
        """Ticks before each move of the clock. Returns what was sent since the last jump."""
        self._moves, self.sent = iter(moves), []
        scheduling.run_beat(self)
        return self.sent

    def wait(self, _seconds):
        seconds = next(self._moves, None)
        if seconds and seconds < 0:
            self.sent.clear()
        self.now += timedelta(seconds=seconds or 0)
        return seconds is None


@pytest.fixture(params=["embedded", "redis"])
def beat(request, monkeypatch, settings):
    settings.REDIS_URL = request.getfixturevalue("redis_url") if request.param == "redis" else ""
    return Beat(monkeypatch)


def test_each_task_is_sent_at_its_interval(beat):
    sent = beat.run([1] * 20)
    assert 8 <= sent.count("often") <= 11 and sent.count("daily") <= 1


def test_tasks_are_sent_after_a_jump_back(beat):
    assert 8 <= beat.run([1] * 5 + [-2 * HOUR] + [1] * 20).count("often") <= 11


def test_a_leader_whose_clock_was_ahead_does_not_stop_the_next(beat):
    beat.run([1] * 5)
    beat.now -= timedelta(hours=2)
    assert 8 <= beat.run([1] * 20).count("often") <= 11
