"""A limit on file size stands in for a full disk, since mounting a small one needs privileges."""

import sqlite3
import sys
from contextlib import closing

import pytest
from django.db import connection

from apps.operations import health
from karpweb import database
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
