"""A limit on file size stands in for a full disk, since mounting a small one needs privileges."""

import resource
import sqlite3
import sys
from contextlib import ExitStack, closing
from subprocess import PIPE, Popen

import pytest
from django.db import connection

from apps.clusters.observer import LEASE_SECONDS
from apps.operations import health
from karpweb import database
from tests.harness.waiting import stays_true, wait_until
from tests.operations.fixtures import Site

PAUSE = {"duration": "5m", "reason": "deploy"}
# Room for a few lines of log, but not for a page of the database or the index of its log.
LIMIT = 4096
LIMITED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_FSIZE, ({LIMIT}, resource.RLIM_INFINITY))
runpy.run_module("karpweb", run_name="__main__")
"""
LIMITED_KARPWEB = [sys.executable, "-c", LIMITED]
READER = f"""
import resource, django
django.setup()
from django.db import connection
resource.setrlimit(resource.RLIMIT_FSIZE, ({LIMIT}, resource.RLIM_INFINITY))
print("ready", flush=True)
for _ in range(int(input())):
    connection.cursor().execute("SELECT count(*) FROM django_migrations")
    connection.close()
"""
needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prlimit")


def limit_files(process, size):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.fixture
def shell(shell):
    # Under the limit, Python would leave truncated bytecode files that break later imports.
    shell.env["PYTHONDONTWRITEBYTECODE"] = "1"
    return shell


@pytest.fixture
def embedded(transactional_db):
    if connection.vendor != "sqlite":
        pytest.skip("is about the embedded database")
    health._write_failure_at.cache_clear()
    yield
    health._write_failure_at.cache_clear()


def test_a_disk_with_no_room_is_named_though_a_small_write_would_fit(embedded, client, monkeypatch):
    monkeypatch.setattr(database, "MIN_FREE_BYTES", 2**80)
    reply = client.get("/readyz")
    assert reply.status_code == 503 and "disk is full" in reply.json()["detail"]


def test_a_busy_database_is_not_taken_for_a_full_one(embedded):
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert database.write_failure() == ""


def test_processes_that_read_a_full_disk_do_not_fail_each_other(shell):
    shell.run("migrate")
    env = shell.env | {"DJANGO_SETTINGS_MODULE": "karpweb.settings"}
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True}
    with ExitStack() as stack:
        command = [sys.executable, "-c", READER]
        first, *others = (stack.enter_context(Popen(command, env=env, **pipes)) for _ in range(4))
        assert first.communicate("1\n", timeout=60) == ("ready\n", "")
        for reader in others:
            reader.stdout.readline()
        for reader in others:
            print(300, file=reader.stdin, flush=True)
        assert [reader.communicate(timeout=60)[1] for reader in others] == [""] * 3


@pytest.mark.long
def test_started_on_a_full_disk_it_serves_reads_and_names_the_disk(kube, shell):
    kube.add_pool()
    shell.run("setup", "--kubeconfig", kube.kubeconfig)
    token = shell.run("token", "create", "tests", "--role", "admin").stdout.strip()
    shell.program = LIMITED_KARPWEB
    up = shell.start("up", "--port=0", "--kubeconfig", kube.kubeconfig)
    site = Site(shell, up, until="/healthz")
    site.session.headers["Authorization"] = f"Bearer {token}"

    for reply in (site.get("/readyz"), site.post("/api/v1/pauses/", json=PAUSE)):
        assert reply.status_code == 503 and "disk" in reply.json()["detail"]
    assert "disk" in site.get("/api/v1/clusters/default/").json()["error"]
    assert "karpweb_database_writable 0.0" in site.get("/metrics").text
    report = shell.run("doctor", expect=1).stdout
    assert "disk" in report and "No observer" not in report
    refusal = shell.run("pause", expect=1, KARPWEB_URL=site.url, KARPWEB_TOKEN=token)
    assert "disk" in refusal.stderr
    assert "disk" in shell.run("token", "create", "more", "--role", "admin", expect=1).stderr


@needs_prlimit
@pytest.mark.parametrize("full_at_start", [False, True])
def test_the_stop_holds_and_nothing_is_lifted_until_there_is_room(kube, shell, full_at_start):
    kube.add_pool()
    kube.add_nodes(["a", "b"])
    shell.run("setup", "--kubeconfig", kube.kubeconfig)
    if full_at_start:
        shell.program = LIMITED_KARPWEB
    observer = shell.start("observer")
    if not full_at_start:
        observer.wait_for(lambda: "never read" not in shell.run("cluster", "list").stdout)
        limit_files(observer, LIMIT)
        stays_true(lambda: not kube.held_nodes(), LEASE_SECONDS + 1)

    kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": "true"})
    wait_until(lambda: kube.held_nodes() == {"a", "b"}, 60, what=observer.log)
    kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": None})
    stays_true(lambda: kube.held_nodes() == {"a", "b"}, 3)

    limit_files(observer, resource.RLIM_INFINITY)
    wait_until(lambda: not kube.held_nodes(), 60, what=observer.log)


def test_the_stop_and_known_pauses_hold_while_postgresql_is_down(kube, stack):
    for pool in ("default", "batch"):
        kube.add_pool(pool)
    kube.add_node("a")
    stack.start(("web", "observer")).pause(nodepool="batch")
    stack.postgres.stop()
    stays_true(lambda: not kube.held_nodes(), LEASE_SECONDS + 1)

    kube.add_node("late", pool="batch")
    wait_until(lambda: kube.held_nodes() == {"late"}, 60, what=stack.logs)
    kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": "true"})
    wait_until(lambda: kube.held_nodes() == {"a", "late"}, 60, what=stack.logs)

    kube.annotate("namespaces", "kube-system", {"karpweb.io/paused": None})
    stack.postgres.start()
    wait_until(lambda: kube.held_nodes() == {"late"}, 60, what=stack.logs)
