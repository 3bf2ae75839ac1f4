"""`demo` and `up`, as whole programs."""

import os
import signal
import sqlite3
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import yaml
from django.core.management import CommandError, call_command

from apps.accounts import audit
from apps.accounts.models import AuditEntry, User
from apps.clusters.services import get_cluster, register_cluster
from apps.operations.installation import admin_login, demo_login
from apps.policies.services import policies_of, save_policy
from tests.harness.processes import free_port


def processes():
    listing = subprocess.check_output(["ps", "-ww", "-eo", "pid=,ppid=,stat=,args="], text=True)
    rows = (line.split(maxsplit=3) for line in listing.splitlines())
    return {int(pid): (int(parent), args) for pid, parent, state, args in rows if state[0] != "Z"}


def children_of(pid):
    return {child: args for child, (parent, args) in processes().items() if parent == pid}


def test_the_demo_replaces_dead_children_and_stops_them_all_on_sigterm(shell):
    shell.run("migrate")
    shell.run("shell", "-c", "from apps.replays.demo import prepare_demo; prepare_demo(3600)")
    site = shell.serve("demo")
    assert "another `karpweb up`" in shell.run("demo", "--port=0", expect=2).stderr

    first = children_of(site.process.pid)
    for pid, arguments in first.items():
        if " web " in arguments or "--queue=default" in arguments:
            os.kill(pid, signal.SIGKILL)
    site.process.wait_for(lambda: len(children_of(site.process.pid).keys() - first.keys()) == 2)
    with sqlite3.connect(shell.data_dir / "karpweb.sqlite3", timeout=60) as database:
        database.execute("DELETE FROM operations_heartbeat")
    site.process.wait_for(lambda: site.is_ready() and "+Inf" not in site.get("/metrics").text)

    last = children_of(site.process.pid)
    os.kill(site.process.pid, signal.SIGTERM)
    assert site.process._child.wait(60) == 0
    assert not last.keys() & processes().keys()
    assert "Traceback" not in site.process.log()


@pytest.mark.long
def test_up_reads_a_real_cluster_and_its_children_do_not_outlive_it(
    shell, kube, postgres_url, redis_url, wait_until
):
    kube.add_pool()
    kube.add_nodes(2)
    Path(shell.folder, "policy.yaml").write_text(
        "{apiVersion: karpweb.io/v1, kind: ConsolidationPolicy, metadata: {name: default},"
        " spec: {mode: gate}}"
    )
    shell.env |= {"KARPWEB_DATABASE_URL": postgres_url, "KARPWEB_REDIS_URL": redis_url}
    files = ("--kubeconfig", kube.kubeconfig, "--catalog", kube.catalog_path)
    site = shell.serve("up", *files, "--policy", "policy.yaml")
    assert "simulated" not in site.log_in().text.lower()
    assert site.get("/api/v1/nodes/").json()["count"] == 2
    wait_until(lambda: len(kube.held_nodes()) == 2)
    assert not list(shell.data_dir.glob("*.sqlite3"))

    children = children_of(site.process.pid)
    site.process.kill()
    wait_until(lambda: not children.keys() & processes().keys())


@pytest.fixture
def kubeconfig(tmp_path):
    def write(current):
        server = {"server": f"https://127.0.0.1:{free_port()}"}
        document = {
            "current-context": current,
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": n, "context": {"cluster": "c", "user": "u"}} for n in "ab"],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
        return f"--kubeconfig={tmp_path / 'kubeconfig'}"

    return write


@pytest.fixture
def setup(db, monkeypatch):
    # The lock would close the connection that holds this test's transaction.
    monkeypatch.setattr("apps.operations.management.commands.setup.migration_lock", nullcontext)
    return partial(call_command, "setup")


def test_a_real_cluster_inherits_nothing_from_the_demo(setup, kubeconfig):
    save_policy(
        register_cluster("default", connection="simulated"),
        "default",
        {"mode": "drive"},
        actor="demo",
    )
    audit.record("karpweb", "pod.evict", "invented", cluster="default")
    demo_login()
    setup(kubeconfig("a"))
    assert not get_cluster().is_simulated and policies_of(get_cluster()) == {}
    assert not AuditEntry.objects.filter(target="invented").exists() and not User.objects.exists()


def test_the_demo_refuses_a_database_that_manages_a_real_cluster(setup, kubeconfig):
    setup(kubeconfig("a"))
    with pytest.raises(CommandError, match="manages a real cluster"):
        setup("--simulated")


def test_switching_kubectl_to_another_context_does_not_take_our_policies_along(setup, kubeconfig):
    setup(kubeconfig("a"))
    with pytest.raises(CommandError, match="set up with context 'a'"):
        setup(kubeconfig("b"))
    setup(kubeconfig("b"), "--context=a")
    assert get_cluster().context == "a"


def test_up_makes_one_admin_and_never_changes_its_password(db):
    first, second = admin_login(), admin_login()
    assert (second.username, second.password) == ("admin", None)
    assert User.objects.get().check_password(first.password)
