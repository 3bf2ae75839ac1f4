"""What the observer writes to its embedded database while one pod a second is replaced.

The cluster has 1,000 nodes and 15,000 pods on a real API server. Linux only.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.installation import installation
from benchmarks.observer import (
    READY,
    REPLICAS,
    add_node,
    add_pool,
    add_workload,
    observed,
    stop_controllers,
)
from tests.harness.control_plane import ControlPlane

NODES, PODS, SECONDS = 1000, 15_000, 120


def replace_pod(api: Any, number: int) -> None:
    old = api.get("pods", f"app-{number}-a-{number}", "default")
    kept = {key: old["metadata"][key] for key in ("namespace", "labels", "ownerReferences")}
    name = f"app-{number}-b-{number}"
    api.delete("pods", old["metadata"]["name"], "default", gracePeriodSeconds=0)
    api.create(old | {"metadata": kept | {"name": name}})
    running = {"status": READY | {"phase": "Running"}}
    api.patch("pods", name, running, "default", subresource="status")


def bytes_written(process: Any) -> int:
    return int(re.findall(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[0])


def measure(shell: Any, plane: Any) -> None:
    from apps.clusters.services import load_snapshot
    from apps.clusters.snapshot_log import Encoder

    cluster, observer = observed(shell, plane)
    snapshot = observer.wait_for(lambda: load_snapshot(cluster), timeout=600)
    whole = sum(map(len, Encoder().encode(cluster, snapshot).data))
    time.sleep(20)
    before, started = bytes_written(observer), time.monotonic()
    for second in range(SECONDS):
        replace_pod(plane.api, second * REPLICAS)
        time.sleep(max(0.0, started + second + 1 - time.monotonic()))
    each_second = (bytes_written(observer) - before) / (time.monotonic() - started)
    print(f"{each_second * 3600 / 2**30:.3f} GiB an hour")
    print(f"{each_second / whole:.3f} of a whole snapshot ({whole / 1024:.0f} KiB) for each pod")


def main() -> None:
    with installation(embedded=True) as shell, ThreadPoolExecutor(4) as threads:
        plane = ControlPlane(shell.folder)
        try:
            stop_controllers(plane.start())
            api, pool, firsts = plane.api, add_pool(plane.api), range(0, PODS, REPLICAS)
            list(threads.map(lambda number: add_node(api, pool, number), range(NODES)))
            list(threads.map(lambda first: add_workload(api, first, nodes=NODES), firsts))
            measure(shell, plane)
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
