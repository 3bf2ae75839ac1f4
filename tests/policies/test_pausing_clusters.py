"""`karpweb pause` and `resume` on several clusters, against a web server with no observer."""

import json
import os
import signal
import time
from io import StringIO
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.clusters.services import register_cluster
from apps.policies.client import lease
from apps.policies.models import Pause


@pytest.fixture
def karpweb(live_server, transactional_db, api_as, monkeypatch):
    for name in ("default", "eu", "us"):
        register_cluster(name, connection="simulated")
    monkeypatch.setenv("KARPWEB_URL", live_server.url)
    monkeypatch.setenv("NO_PROXY", "localhost")
    monkeypatch.setenv("KARPWEB_TOKEN", api_as("pauser").secret)

    def run(*arguments):
        printed, run.stderr = StringIO(), StringIO()
        call_command(*arguments, stdout=printed, stderr=run.stderr)
        return printed.getvalue()

    return run


def while_waiting(monkeypatch, happen):
    def sleep(seconds):
        happen()
        time.sleep(seconds / 10)

    monkeypatch.setattr(lease, "time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))


@pytest.fixture
def observer(monkeypatch):
    """`observer(eu="holding")` gives the pauses those states whenever the command waits."""

    def follow(**states):
        def check():
            for name, state in states.items():
                pauses = Pause.objects.filter(cluster__name=name)
                pauses.update(checked_state=state, checked_at=timezone.now())

        while_waiting(monkeypatch, check)

    return follow


def paused():
    return sorted(each.cluster.name for each in Pause.objects.all() if each.is_active)


def test_all_hold_and_one_resume_ends_them(karpweb, observer):
    observer(eu="holding", us="holding")
    ids = karpweb("pause", "--cluster", "eu, us,eu").split()
    assert paused() == ["eu", "us"] and len(ids) == 2
    assert f"us: pause {ids[1]} holds" in karpweb.stderr.getvalue()
    karpweb("resume", *ids)
    assert paused() == []


def test_every_cluster_means_those_that_the_token_sees(karpweb, api_as, monkeypatch):
    monkeypatch.setenv("KARPWEB_TOKEN", api_as("pauser", clusters=["eu"]).secret)
    (pause,) = json.loads(karpweb("pause", "--every-cluster", "--no-wait", "-o", "json"))
    assert [pause["cluster"]] == paused() == ["eu"]
    karpweb("resume", "--every-cluster")
    assert paused() == []


@pytest.mark.parametrize(
    ("arguments", "states", "cause"),
    [
        (["--cluster=eu,uk"], {}, "uk: cluster: there is no cluster named 'uk'"),
        (["--cluster=eu,"], {}, "--cluster: has an empty name"),
        (["--cluster=eu,us"], {"us": "unenforced"}, r"us: pause \d+ is unenforced"),
        (["--every-cluster", "--timeout=1s"], {"default": "holding"}, "eu: .* not holding after"),
    ],
)
@pytest.mark.parametrize("has_command", [False, True])
def test_one_that_fails_leaves_none_and_runs_nothing(
    karpweb, observer, tmp_path, arguments, states, cause, has_command
):
    observer(**states)
    command = ["--", "touch", str(tmp_path / "ran")] if has_command else []
    with pytest.raises(CommandError, match=cause):
        karpweb("pause", *arguments, *command)
    assert paused() == [] and not (tmp_path / "ran").exists()


def test_a_job_that_is_cancelled_while_it_waits_leaves_none(karpweb, monkeypatch):
    while_waiting(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        karpweb("pause", "--cluster=eu,us")
    assert Pause.objects.count() == 2 and paused() == []


def test_a_command_runs_under_all_and_gives_its_exit_code(karpweb, observer):
    observer(eu="holding", us="holding")
    with pytest.raises(SystemExit, match="7"):
        karpweb("pause", "--cluster=eu,us", "--", "sh", "-c", "exit 7")
    assert Pause.objects.count() == 2 and paused() == []


def test_one_cluster_means_what_it_always_has(karpweb, observer):
    pause = json.loads(karpweb("pause", "--cluster=eu", "--cluster=us", "--no-wait", "-o", "json"))
    assert pause["cluster"] == "us" and "only the last" in karpweb.stderr.getvalue()
    observer(default="unenforced")
    with pytest.raises(CommandError, match=r"^pause \d+ is unenforced"):
        karpweb("pause")
    assert paused() == ["default", "us"]
    karpweb("resume")
    assert paused() == ["us"]
