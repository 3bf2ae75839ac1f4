"""Records this release's stored formats: `python -m tests.releases.record`, once per release.

A folder of an earlier release is never made again, since it stands for what users have stored.
"""

import json
import sqlite3
import time
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from django.core.files.uploadedfile import SimpleUploadedFile

from benchmarks.installation import installation
from tests import builders as build

# The digits of the fixture's token are all zeros.
TOKEN = f"kw_{'0' * 12}_{'0' * 48}"
PASSWORD = "only for this fixture"
CATALOG = (
    "instance_type,vcpu,memory_mib,usd_per_hour\nm5.large,2,8192,0.096\nm5.xlarge,4,16384,0.192\n"
)
POLICY = """\
apiVersion: karpweb.io/v1
kind: ConsolidationPolicy
metadata: {name: default}
spec:
  mode: drive
  interval: null
  windows:
    - {action: deny, from: "2026-01-01T00:00:00+01:00", until: "2026-01-02T00:00:00+01:00"}
  minNodeAge: 0s
  minPodAge: 0s
  paybackTime: 24h
"""


def fill_database(shell):
    from apps.accounts import tokens, users
    from apps.accounts.roles import Grant, Role
    from apps.capacity.prices import set_discount
    from apps.clusters.services import get_cluster, register_cluster
    from apps.clusters.simulated import store_simulation
    from apps.policies.pauses import create_pause
    from apps.policies.services import apply_file
    from apps.replays.services import ReplayRequest, start_replay
    from apps.runs.services import request_run

    by = {"actor": "fixture"}
    cluster = register_cluster("default", connection="simulated")
    upload_catalog(cluster)
    set_discount(cluster, 10, **by)
    nodes = [build.node(name) for name in "abc"]
    web = [*build.deployment("web", ["a", "b", "c"]), build.pdb("web")]
    store_simulation(cluster, build.cluster(nodes, web, taken_at=time.time()))
    (shell.folder / "policy.yaml").write_text(POLICY)
    apply_file(shell.folder / "policy.yaml", **by)
    users.create_user("admin", PASSWORD, [Grant(Role.ADMIN)], **by)
    with mock.patch("secrets.token_hex", lambda size: "00" * size):
        tokens.create_token("fixture", Grant(Role.VIEWER), lifetime=None, **by)

    observer, *_ = (shell.start(process) for process in ("observer", "worker", "beat"))
    observer.wait_for(lambda: not get_cluster().is_stale)
    shell.run("snapshot", "snapshot.json")
    run = request_run(get_cluster(), "default", **by)
    replay = ReplayRequest(source="scenario", scenario="sawtooth", days=0.01)
    for job in (run, start_replay(cluster, replay, **by)):
        observer.wait_for(lambda job=job: job.refresh_from_db() or job.is_finished, timeout=600)
        assert job.status == "succeeded", vars(job)
    create_pause(cluster, "default", duration_seconds=60, reason="deploy", owner="fixture")
    observer.wait_for(lambda: cluster.pauses.filter(checked_state="holding").exists())
    shell.close()


def upload_catalog(cluster):
    from apps.capacity.prices import upload_price_file

    upload_price_file(cluster, SimpleUploadedFile("catalog.csv", CATALOG.encode()), actor="fixture")


def main():
    folder = Path(__file__).parent / version("karpweb")
    folder.mkdir(exist_ok=True)
    with installation(embedded=True) as shell:
        fill_database(shell)
        database = sqlite3.connect(shell.data_dir / "karpweb.sqlite3")
        (folder / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
        (folder / "policy.yaml").write_text(shell.run("export").stdout)
        snapshot = json.loads((shell.folder / "snapshot.json").read_text())
        (folder / "snapshot.json").write_text(json.dumps(snapshot) + "\n")


if __name__ == "__main__":
    main()
