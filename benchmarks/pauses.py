"""50 clients take and release pauses, in turn while karpweb idles and while it plans 500 nodes.

Reports the p99 of each, their ratio, and whether any acknowledged pause or release was lost.
"""

import argparse
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests

from benchmarks.installation import add_simulated_cluster, installation, percentile

CLIENTS = 50
ROUNDS = 4
ROUND_SECONDS = 10.0
# The mean wait between one client's requests: 50 requests a second in all.
THINK_SECONDS = 1.0


def take_and_release(site: Any, until: float, think_seconds: float) -> list[tuple[int, float]]:
    """The pause's id and the seconds taken, once for each request."""
    timings = []
    with requests.Session() as session:
        session.headers.update(site.session.headers)
        address = f"{site.url}/api/v1/pauses/"
        while time.monotonic() < until:
            time.sleep(random.uniform(0, 2 * think_seconds))
            taken = session.post(address, json={"duration": "30m", "reason": "deploy"}, timeout=60)
            taken.raise_for_status()
            pause = taken.json()["id"]
            time.sleep(random.uniform(0, 2 * think_seconds))
            released = session.delete(f"{address}{pause}/", timeout=60)
            released.raise_for_status()
            timings += [(pause, reply.elapsed.total_seconds()) for reply in (taken, released)]
    return timings


def keep_planning(site: Any, clients: list[Any]) -> int:
    """Keeps one dry run going until the clients finish. Returns how many it started."""
    started = 0
    while not all(client.done() for client in clients):
        body = {"cluster": "large", "nodepool": "default", "dry_run": True}
        address = f"/api/v1/runs/{site.post('/api/v1/runs/', json=body).json()['id']}/"
        started += 1
        site.process.wait_for(lambda at=address: site.get(at).json()["finished_at"])
        assert site.get(address).json()["plan"]["steps"], "the large plan should have had steps"
    return started


def count_lost(acknowledged: set[int], requests_made: int) -> int:
    from apps.policies.models import Pause

    ended = set(Pause.objects.exclude(ended_at=None).values_list("pk", flat=True))
    return len(acknowledged ^ ended) + requests_made // 2 - len(acknowledged)


def start(shell: Any) -> Any:
    from apps.runs.models import Assessment

    add_simulated_cluster("default", nodes=20, pods_per_node=10, mode="observe")
    add_simulated_cluster("large", nodes=500, pods_per_node=20, mode="observe")
    for process in (["observer"], ["beat"], ["worker", "--queue=default"]):
        shell.start(*process)
    heavy = shell.start("worker", "--queue=heavy")
    site = shell.serve("web")
    site.use_token("operator")
    heavy.wait_for(lambda: Assessment.objects.exclude(made_at=None).count() == 2)
    return site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true", help="SQLite, not PostgreSQL and Redis")
    parser.add_argument("--think", type=float, default=THINK_SECONDS, help="0 saturates the server")
    options = parser.parse_args()
    timings: dict[str, list[tuple[int, float]]] = defaultdict(list)
    with installation(embedded=options.embedded) as shell, ThreadPoolExecutor(CLIENTS) as pool:
        site, plans = start(shell), 0
        for phase in ("warm-up", *("idle", "planning") * ROUNDS):
            until = time.monotonic() + ROUND_SECONDS
            clients = [
                pool.submit(take_and_release, site, until, options.think) for _ in range(CLIENTS)
            ]
            plans += keep_planning(site, clients) if phase != "idle" else 0
            timings[phase] += [timing for client in clients for timing in client.result()]
        everything = [pause for phase in timings.values() for pause, _ in phase]
        lost = count_lost(set(everything), len(everything))
    p99 = {}
    for phase in ("idle", "planning"):
        millis = [1000 * seconds for _, seconds in timings[phase]]
        p50, p99[phase] = percentile(millis, 50), percentile(millis, 99)
        print(f"{phase:>8}: {len(millis)} requests, p50 {p50:.0f} ms, p99 {p99[phase]:.0f} ms")
    print(f"p99 ratio {p99['planning'] / p99['idle']:.2f} over {plans} plans")
    print(f"{lost} of {len(everything) // 2} pauses lost")


if __name__ == "__main__":
    main()
