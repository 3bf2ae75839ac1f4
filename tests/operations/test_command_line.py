import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.conf import settings
from django.core.management import get_commands

from karpweb.cli import COMMANDS, STANDALONE
from tests.harness.processes import free_port


def test_help_lists_exactly_our_commands():
    ours = {name for name, app in get_commands().items() if app in settings.KARPWEB_APPS}
    listed = {name.replace("-", "_") for group in COMMANDS.values() for name in group}
    assert listed - {"check"} == ours


def test_a_misspelt_command_exits_2_with_a_suggestion_and_leaves_no_trace(shell):
    assert "did you mean 'token'?" in shell.run("tokne", expect=2).stderr
    assert not shell.data_dir.exists()


def test_commands_racing_on_a_fresh_folder_all_succeed_and_keep_it_private(shell):
    def create(name):
        return shell.run("token", "create", name, "--role", "viewer").stdout

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(create, "abc"))) == 3
    for path in (shell.data_dir, shell.data_dir / "karpweb.sqlite3"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0

    shell.run("backup", "copy.sqlite3")
    copy = sqlite3.connect(shell.folder / "copy.sqlite3")
    assert copy.execute("SELECT count(*) FROM accounts_token").fetchone() == (3,)
    assert "exists" in shell.run("backup", "copy.sqlite3", expect=2).stderr


def test_a_data_folder_that_cannot_be_made_exits_2(shell):
    shell.data_dir.touch()
    assert "KARPWEB_DATA_DIR" in shell.run("token", "list", expect=2).stderr


def test_a_database_that_is_down_is_named_without_its_password(shell):
    address = f"postgres://karpweb:hunter2@127.0.0.1:{free_port()}/karpweb"
    error = shell.run("token", "list", expect=1, KARPWEB_DATABASE_URL=address).stderr
    assert "cannot use the database" in error and "hunter2" not in error


def test_postgresql_is_migrated_only_on_request_and_safely_from_two_places(shell, postgres_url):
    shell.env["KARPWEB_DATABASE_URL"] = postgres_url
    assert "run `karpweb migrate`" in shell.run("token", "list", expect=1).stderr
    with ThreadPoolExecutor() as pool:
        list(pool.map(shell.run, ["migrate"] * 2))
    assert shell.run("token", "list").stdout.startswith("ID")


def test_a_busy_port_exits_2_before_anything_is_stored(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = shell.run("demo", "--port", port, expect=2).stderr
    assert f"port {port}: Address already in use" in error
    assert not shell.data_dir.exists()


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--kubeconfig", "clusters: [", "not a valid kubeconfig"),
        ("--catalog", "instance_type,vcpu\nm5.large,2\n", "memory_mib"),
        ("--policy", "kind: Nonsense", "kind"),
    ],
)
def test_up_names_a_bad_file_before_anything_is_stored(shell, option, content, cause):
    (shell.folder / "given").write_text(content)
    error = shell.run("up", "--port=0", option, "given", expect=2).stderr
    assert "given" in error and cause in error
    assert not shell.data_dir.exists()


@pytest.mark.parametrize("name", STANDALONE)
def test_a_standalone_command_reads_no_setting(shell, name):
    assert f"karpweb {name}" in shell.run(name, "--help", KARPWEB_DATABASE_URL="nonsense").stdout
