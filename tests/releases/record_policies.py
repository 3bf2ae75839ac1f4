"""Records policy files, stored revisions, and the nodes that a release removes under each.

Run it once per release, in a checkout of that release: `python record_policies.py FOLDER`,
with that checkout on PYTHONPATH.
"""

import json
import sqlite3
import sys
from pathlib import Path

from benchmarks.installation import installation
from karpweb.files.snapshots import encode_snapshot
from tests import builders as build

HEAD = "apiVersion: karpweb.io/v1\nkind: ConsolidationPolicy\nmetadata: {name: default}\n"
# Applied in this order, they become revisions 1 to 4 of cluster `prod`.
FILES = {
    "left-out.yaml": "spec: {mode: drive, paybackTime: 24h}\n",
    "evict.yaml": "spec: {mode: drive, paybackTime: 24h, localStorage: evict}\n",
    "null.yaml": "spec: {mode: drive, paybackTime: 12h, localStorage: null}\n",
    "no-spec.yaml": "",
}


def snapshot():
    """Each small node is named after the volume of its pod, and could be emptied onto `large`."""
    volumes = {"none": (), "empty-dir": ("emptyDir",), "host-path": ("hostPath",)}
    large = build.node("large", "m5.2xlarge", annotations={"karpweb.io/keep": "true"})
    workloads = [
        build.deployment(name, [name, "large"], pod_spec=build.spec(local_storage=kinds))
        for name, kinds in volumes.items()
    ]
    return build.cluster(large, [build.node(name) for name in volumes], *workloads)


def removed_nodes(shell, folder, policy):
    plan = shell.run("plan", folder / "snapshot.json", "--policy", policy, "-o", "json").stdout
    return sorted(name for step in json.loads(plan)["steps"] for name in step["remove"])


def main(folder):
    folder.mkdir(exist_ok=True)
    (folder / "snapshot.json").write_bytes(encode_snapshot(snapshot(), build.CATALOG))
    with installation(embedded=True) as shell:
        # Django is set up only now.
        from apps.clusters.services import register_cluster

        register_cluster("prod", connection="simulated")
        removed = {}
        for name, spec in FILES.items():
            (folder / name).write_text(HEAD + spec)
            shell.run("apply", "--cluster", "prod", "-f", folder / name, LOGNAME="fixture")
            removed[name] = removed_nodes(shell, folder, folder / name)
        # There is no cluster `default`, so this one waits.
        shell.run("apply", "-f", folder / "left-out.yaml", LOGNAME="fixture")
        (folder / "removed.json").write_text(json.dumps(removed, indent=2) + "\n")
        database = sqlite3.connect(shell.data_dir / "karpweb.sqlite3")
        (folder / "database.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
