import io
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster
from apps.operations.models import Notification
from apps.operations.tasks import notify
from apps.policies.models import Pause
from apps.policies.pauses import create_pause
from apps.runs.models import PoolState, Run


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_down = self.path in self.server.down
        if not is_down:
            self.server.received.append(message | {"path": self.path})
        self.send_response(500 if is_down else 200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def chat(settings):
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.down = [], set()
        server.url = settings.NOTIFY_URLS = f"json://127.0.0.1:{server.server_port}/hunter2"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def cluster(db):
    return register_cluster("prod", connection="simulated")


def run(cluster, status, **fields):
    fields = {"nodepool": "web", "finished_at": timezone.now()} | fields
    return Run.objects.create(cluster=cluster, status=status, **fields)


def titles(chat):
    return [message["title"] for message in chat.received]


def test_each_trouble_is_announced_once_with_a_link(chat, cluster, settings):
    settings.PUBLIC_URL = "https://karpweb.example.com"
    long_ago = timezone.now() - timedelta(hours=2)
    failed = run(cluster, "failed", message="A replacement never started.")
    run(cluster, "failed", finished_at=long_ago)
    run(cluster, "succeeded")
    run(cluster, "awaiting_approval", plan={"steps": [{"remove": ["a", "b"]}]})
    until = timezone.now() + timedelta(hours=1)
    PoolState.objects.create(cluster=cluster, nodepool="web", breaker_until=until)
    create_pause(cluster, None, duration_seconds=600, reason="deploy", owner="sam")
    Pause.objects.update(created_at=long_ago)
    Cluster.objects.update(observed_at=long_ago)
    notify(), notify()
    assert titles(chat) == [
        "prod is not being read",
        "A pause of prod is not holding",
        "A run in prod/web failed",
        "A run in prod/web awaits approval",
        "The breaker of prod/web tripped",
    ]
    assert f"https://karpweb.example.com/runs/{failed.pk}/" in chat.received[2]["message"]
    assert "remove: 2. Pods to evict: 0. Saving: unknown." in chat.received[3]["message"]


@pytest.mark.parametrize("due_in", [timedelta(0), timedelta(hours=2)], ids=["due", "clock-back"])
def test_only_the_destination_that_failed_is_tried_again(chat, cluster, settings, caplog, due_in):
    settings.NOTIFY_URLS = f"{chat.url} {chat.url}/other"
    chat.down.add("/hunter2")
    run(cluster, "failed")
    notify()
    chat.down.clear()
    notify()
    assert len(chat.received) == 1
    Notification.objects.update(due_at=timezone.now() + due_in)
    notify()
    assert [message["path"] for message in chat.received] == ["/hunter2/other", "/hunter2"]
    assert "Could not notify" in caplog.text
    assert "hunter2" not in caplog.text + str(list(Notification.objects.values()))


def test_chosen_events_replace_the_default_and_reasons_page_no_one(chat, cluster, settings):
    settings.NOTIFY_EVENTS = ["pause_created", "run_succeeded"]
    run(cluster, "failed")
    run(cluster, "succeeded", realised_savings_per_hour=0.192)
    create_pause(cluster, None, duration_seconds=600, reason="<!channel> @everyone", owner="sam")
    notify()
    assert titles(chat) == ["prod is paused", "A run in prod/web ended"]
    pause, ended = (message["message"] for message in chat.received)
    assert "channel" in pause and "<!channel" not in pause and "@everyone" not in pause
    assert "0.192 USD an hour" in ended


def test_the_test_command_reports_each_destination(chat):
    call_command("notify_test", stdout=io.StringIO())
    assert titles(chat) == ["karpweb: test"]
    chat.down.add("/hunter2")
    with pytest.raises(CommandError, match="1 of 1"):
        call_command("notify_test", stdout=io.StringIO())
