"""What each release stored must open in this one. `record.py` makes a release's folder."""

import json
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from karpweb.core.policy.documents import dump_spec
from karpweb.files.policies import read_policies
from tests.releases.record import PASSWORD, TOKEN

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/database.sql"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def stored_spec(release):
    return yaml.safe_load((release / "policy.yaml").read_text())["spec"]


def test_this_release_has_been_recorded():
    assert version("karpweb") in [folder.name for folder in RELEASES]


@each_release
def test_its_policy_keeps_every_value(release):
    policy = read_policies(release / "policy.yaml")["default"]
    assert dump_spec(policy).items() >= stored_spec(release).items()


@each_release
def test_its_snapshot_is_planned_with_its_prices(release, shell):
    arguments = (release / "snapshot.json", "--policy", release / "policy.yaml", "-o", "json")
    cost = json.loads(shell.run("plan", *arguments).stdout)["cost_per_hour"]
    assert cost["after"] < cost["before"] == pytest.approx(3 * 0.192 * 0.9)


@each_release
def test_its_database_is_migrated_and_served(release, shell):
    shell.data_dir.mkdir()
    with closing(sqlite3.connect(shell.data_dir / "karpweb.sqlite3")) as database:
        database.executescript((release / "database.sql").read_text())
    observer, site = shell.start("observer"), shell.serve("web")
    assert site.log_in("admin", PASSWORD).url == f"{site.url}/"
    site.session.headers["Authorization"] = f"Bearer {TOKEN}"

    def rows(path):
        reply = site.get(f"/api/v1/{path}")
        assert reply.ok, reply.text
        return reply.json()["results"]

    # Only an observer that has read the simulated cluster and its stored timers ends staleness.
    observer.wait_for(lambda: not rows("clusters/")[0]["stale"])
    assert rows("policies/")[0]["spec"].items() >= stored_spec(release).items()
    assert len(rows("evictions/")) >= 2 and rows("nodes/") and rows("pauses/?past=true")
    assert rows("price-sources/") and rows("audit/?action=pod.evict")
    (run,), (replay,) = rows("runs/"), rows("replays/")
    assert run["status"] == replay["status"] == "succeeded"
    for page in (f"/runs/{run['id']}/", f"/replays/{replay['id']}/", "/prices/", "/churn/"):
        assert site.get(page).ok, page
    assert "failed" not in observer.log()
