"""Reading a dump of 5,000 nodes and 140,000 pods, against the standard library's `json.load`.

Give the path of a dump, or none for a generated one. Each reader runs in a fresh process.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

NODES, PODS_A_NODE, REPLICAS = 5000, 28, 14


def write_dump(path: Path) -> None:
    from tests.decode.manifests import as_list, container, small_cluster

    pool, node, claim, pod, replica_set = small_cluster(["HOST"])
    items = [pool]
    for number in range(NODES):
        items += json.loads(json.dumps([node, claim]).replace("HOST", f"node-{number}"))
    for number in range(NODES * PODS_A_NODE):
        app, host = f"app-{number // REPLICAS}", f"node-{number % NODES}"
        if number % REPLICAS == 0:
            items.append(json.loads(json.dumps(replica_set).replace("web", app)))
        items.append(json.loads(json.dumps(pod).replace("web", app).replace("HOST", host)))
        items[-1]["spec"]["containers"].append(container("log", cpu=f"{number // REPLICAS}m"))
    path.write_text(json.dumps(as_list(items)))


def measure(reader: str, path: Path) -> tuple[float, float]:
    """CPU seconds, and the process's peak in MiB."""
    from karpweb.files.dumps import read_dump

    started = time.process_time()
    if reader == "json.load":
        with path.open("rb") as file:
            json.load(file)
    else:
        read_dump([path])
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        path = Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "dump.json")
        if not sys.argv[1:]:
            pool.submit(write_dump, path).result()
        print(f"{path.stat().st_size / 2**20:,.0f} MiB of JSON")
        results = {
            name: pool.submit(measure, name, path).result() for name in ("json.load", "karpweb")
        }
    for name, (seconds, peak) in results.items():
        ratio = seconds / results["json.load"][0]
        print(f"{name:10}{seconds:6.1f} s{ratio:6.2f}x{peak:8,.0f} MiB at peak")


if __name__ == "__main__":
    main()
