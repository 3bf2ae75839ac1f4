"""Policies that a release wrote keep their meaning. `record_policies.py` records them."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from karpweb.simulation.replay.variants import PolicyVariant
from tests.releases.record_policies import FILES, removed_nodes

FIRST = Path(__file__).parent / "0.1.0"
FOLDER = FIRST / "policies"
REMOVED = json.loads((FOLDER / "removed.json").read_text())
EXPORT_REVISIONS = """
import django, pathlib
django.setup()
from apps.policies.models import PolicyRevision
from karpweb.core.policy.documents import PolicyDocument
from karpweb.files.policies import policies_as_yaml
for each in PolicyRevision.objects.all():
    text = policies_as_yaml([PolicyDocument("default", None, each.resolved)])
    pathlib.Path(f"{each.number}.yaml").write_text(text)
"""


@pytest.fixture
def upgraded(shell):
    shell.data_dir.mkdir()
    with closing(sqlite3.connect(shell.data_dir / "karpweb.sqlite3")) as database:
        database.executescript((FOLDER / "database.sql").read_text())
    shell.run("migrate")
    return shell


@pytest.mark.parametrize("name", FILES)
def test_a_file_removes_the_nodes_that_it_did(shell, name):
    assert removed_nodes(shell, FOLDER, FOLDER / name) == REMOVED[name]


def test_only_a_move_to_v2_lets_the_empty_dir_pod_go(shell):
    moved = shell.folder / "moved.yaml"
    moved.write_text((FOLDER / "left-out.yaml").read_text().replace("/v1", "/v2"))
    assert REMOVED["left-out.yaml"] == ["none"]
    assert removed_nodes(shell, FOLDER, moved) == ["empty-dir", "none"]


def test_each_stored_revision_removes_the_nodes_that_it_did(upgraded):
    env = upgraded.env | {"DJANGO_SETTINGS_MODULE": "karpweb.settings"}
    subprocess.run(
        [sys.executable, "-c", EXPORT_REVISIONS], env=env, cwd=upgraded.folder, check=True
    )
    for number, name in enumerate(FILES, 1):
        revision = upgraded.folder / f"{number}.yaml"
        assert "karpweb.io/v1" in revision.read_text()
        assert removed_nodes(upgraded, FOLDER, revision) == REMOVED[name]


def test_applying_the_same_files_again_changes_nothing(upgraded):
    again = upgraded.run("apply", "--cluster", "prod", "-f", FOLDER / "no-spec.yaml")
    assert again.stdout == "prod/default unchanged (revision 4)\n"
    waiting = upgraded.run("apply", "-f", FOLDER / "left-out.yaml")
    assert waiting.stdout == "default/default unchanged\n"


@pytest.mark.parametrize(("mode", "declined"), [("drive", 1), ("observe", 0)])
def test_an_upgrade_gives_no_prices_to_a_cluster_that_is_driven_without(shell, mode, declined):
    shell.data_dir.mkdir()
    with closing(sqlite3.connect(shell.data_dir / "karpweb.sqlite3")) as database:
        database.executescript((FOLDER / "database.sql").read_text())
        with database:
            database.execute("UPDATE clusters_cluster SET connection = 'in-cluster'")
            database.execute(
                "UPDATE policies_policyrevision SET spec = json_set(spec, '$.mode', ?)", [mode]
            )
        shell.run("migrate")
        states = database.execute("SELECT 1 FROM capacity_catalogstate WHERE NOT discovers_prices")
        assert len(states.fetchall()) == declined


def test_the_default_policy_of_a_stored_replay_is_still_v1():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((FIRST / "database.sql").read_text())
        rows = database.execute("SELECT entry FROM replays_trial").fetchall()
    stored = [msgspec.json.decode(entry, type=PolicyVariant) for (entry,) in rows]
    (policy,) = [policy for each in stored for policy in each.policies.values()]
    assert (policy.api_version, policy.local_storage) == ("karpweb.io/v1", "block")
