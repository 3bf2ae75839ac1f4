"""20 simulated clusters on two workers, with and without one more cluster that never answers.

The silent cluster accepts connections and has runs under way in many pools, so every call to it
lasts until its timeout. Reports how long the others take to finish a dry run and hold a pause.
"""

import json
import socket
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from benchmarks.installation import add_simulated_cluster, installation
from tests import builders
from tests.harness.stack import IMPATIENT

NAMES = [f"cluster-{number}" for number in range(20)]
# More than the two workers have threads.
SILENT_POOLS = 20
ROUNDS = 3


@contextmanager
def silent_cluster(shell: Any) -> Iterator[None]:
    from apps.clusters.services import register_cluster, store_snapshot
    from apps.policies.services import save_policy
    from apps.runs.models import Run

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = {"server": f"https://127.0.0.1:{listener.getsockname()[1]}"}
        kubeconfig = shell.folder / f"silent-{listener.getsockname()[1]}.kubeconfig"
        contents = {
            "current-context": "silent",
            "clusters": [{"name": "silent", "cluster": server}],
            "users": [{"name": "silent", "user": {"token": "unused"}}],
            "contexts": [{"name": "silent", "context": {"cluster": "silent", "user": "silent"}}],
        }
        kubeconfig.write_text(json.dumps(contents))
        cluster = register_cluster("silent", connection="kubeconfig", kubeconfig=str(kubeconfig))
        pools = [f"pool-{number}" for number in range(SILENT_POOLS)]
        nodes = [builders.node(pool, pool=pool) for pool in pools]
        store_snapshot(cluster, builders.cluster(nodes, taken_at=time.time()))
        under_way = {"status": "running", "phase": "planning", "holds_pool": True}
        for pool in pools:
            save_policy(cluster, pool, IMPATIENT | {"mode": "drive"}, actor="benchmark")
            Run.objects.create(cluster=cluster, nodepool=pool, **under_way)
        runs = Run.objects.filter(cluster=cluster)
        shell.started[0].wait_for(lambda: runs.filter(turn__gt=0).exists())
        yield
        assert runs.filter(finished_at=None).exists(), "its runs should still have been trying"
    # Until its runs have ended, a worker may write to them.
    for pool in pools:
        save_policy(cluster, pool, {"mode": "observe"}, actor="benchmark")
    shell.started[0].wait_for(lambda: not runs.filter(finished_at=None).exists())
    runs.delete()
    cluster.delete()


def timed(site: Any, path: str, body: dict[str, Any], is_done: Callable[[Any], Any]) -> float:
    started = time.monotonic()
    address = f"{path}{site.post(path, json=body).json()['id']}/"
    while not is_done(site.get(address).json()):
        assert time.monotonic() - started < 240, f"{address} never finished"
        time.sleep(0.05)
    return time.monotonic() - started


def visit_all(site: Any) -> Iterator[tuple[str, float]]:
    for name in NAMES:
        run = {"cluster": name, "nodepool": "default", "dry_run": True}
        yield "dry run", timed(site, "/api/v1/runs/", run, lambda reply: reply["finished_at"])
        pause = {"cluster": name, "duration": "1h", "reason": "benchmark"}
        yield "pause", timed(site, "/api/v1/pauses/", pause, lambda r: r["state"] == "holding")


def main() -> None:
    seconds: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with installation() as shell:
        from apps.policies.models import Pause
        from apps.runs.models import Assessment

        for name in NAMES:
            add_simulated_cluster(name, nodes=6, pods_per_node=5, mode="observe")
        for process in ("worker", "worker", "observer", "beat"):
            shell.start(process)
        site = shell.serve("web")
        site.use_token("operator")
        assessed = Assessment.objects.exclude(made_at=None)
        site.process.wait_for(lambda: assessed.count() == len(NAMES))
        for has_silent in (False, True) * ROUNDS:
            with silent_cluster(shell) if has_silent else nullcontext():
                for task, taken in visit_all(site):
                    seconds[task, has_silent].append(taken)
            Pause.objects.all().delete()
    for task in ("dry run", "pause"):
        for statistic in (statistics.median, max):
            alone, beside = (statistic(seconds[task, each]) for each in (False, True))
            print(
                f"{task}, {statistic.__name__}: {alone:.2f} s, and {beside:.2f} s beside the "
                f"silent cluster ({beside / alone:.2f} times)"
            )


if __name__ == "__main__":
    main()
