import socket
import sqlite3
from queue import Empty

import psycopg
import pytest
import redis
from celery import Celery
from django.db import transaction
from kombu import Connection

from karpweb import celery
from karpweb.broker import Channel, broker_file
from tests.harness.processes import free_port


def test_the_embedded_broker_delivers_in_order_and_keeps_nothing(settings, tmp_path, monkeypatch):
    settings.DATA_DIR = tmp_path / "odd ?#; name"
    monkeypatch.setattr(Channel, "_engines", {})
    with Connection("embedded://") as connection:
        queue = connection.SimpleQueue("default", no_ack=True)
        for number in range(20):
            queue.put(number)
        assert [queue.get(timeout=30).payload for _ in range(20)] == list(range(20))
        with pytest.raises(Empty):
            queue.get_nowait()
    assert not sqlite3.connect(broker_file()).execute("SELECT * FROM kombu_message").fetchall()


@pytest.fixture
def sender(monkeypatch):
    monkeypatch.setattr(celery, "_sender", celery._Sender())
    return celery._sender


def task_on(broker):
    options = {"socket_timeout": 5, "max_retries": 0}
    app = Celery(broker=broker, set_as_current=False, broker_transport_options=options)

    @app.task(shared=False)
    def nothing():
        pass

    return nothing


def test_a_task_is_sent_only_once_its_transaction_commits(
    transactional_db, sender, redis_url, wait_until
):
    task, server = task_on(redis_url), redis.Redis.from_url(redis_url)
    with transaction.atomic():
        celery.wake(task)
        transaction.set_rollback(True)
    with transaction.atomic():
        celery.wake(task)
        assert server.llen("celery") == 0
    assert wait_until(lambda: server.llen("celery")) == 1


@pytest.mark.parametrize("is_silent", [False, True])
def test_waking_returns_when_the_broker_is_gone(transactional_db, sender, monkeypatch, is_silent):
    monkeypatch.setattr(celery, "SEND_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        port = never_answers.getsockname()[1] if is_silent else free_port()
        celery.wake(task_on(f"redis://127.0.0.1:{port}"))
    assert sender.backoff_until > 0


def test_one_beat_leads_and_work_goes_on_after_losing_it_and_redis(
    shell, postgres_url, redis_url, redis_server, wait_until
):
    shell.env |= {"KARPWEB_DATABASE_URL": postgres_url, "KARPWEB_REDIS_URL": redis_url}
    shell.run("migrate")
    database = psycopg.connect(postgres_url, autocommit=True)

    def await_heartbeats():
        database.execute("DELETE FROM operations_heartbeat")
        worker.wait_for(lambda: database.execute("TABLE operations_heartbeat").rowcount == 2)

    leader = shell.start("beat")
    leader.wait_for(lambda: "Beat is leading" in leader.log())
    standby = shell.start("beat", KARPWEB_HEALTH_FILE="standby-alive")
    worker = shell.start("worker", KARPWEB_HEALTH_FILE="worker-alive")
    wait_until(lambda: len(list(shell.folder.glob("*-alive"))) == 2)
    await_heartbeats()
    assert "Beat is leading" not in standby.log()

    leader.kill()
    standby.wait_for(lambda: "Beat is leading" in standby.log())
    redis_server.restart()
    standby.wait_for(lambda: standby.log().count("Beat is leading") == 2)
    await_heartbeats()
    database.close()
