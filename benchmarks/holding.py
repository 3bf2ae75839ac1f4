"""How long a pause takes to hold 1,000 nodes, against a bare script that sends the same patches.

Both run on one real API server. The script sends its patches from 8 threads. The pause is timed
from its making until its state is `holding`.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from benchmarks.installation import installation
from benchmarks.observer import add_node, add_pool, add_workload, observed, stop_controllers
from karpweb.core.model import keys
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import wait_until

NODES, PODS, ROUNDS = 1000, 2000, 7


def patch_all(plane: Any, value: str | None) -> float:
    from karpweb.kube.gateway import connect

    client, started = connect(str(plane.kubeconfig_of("karpweb"))).client, time.monotonic()
    patch = {"metadata": {"annotations": dict.fromkeys((keys.DO_NOT_DISRUPT, "bare/held"), value)}}

    def send(number: int) -> None:
        client.request("PATCH", f"/api/v1/nodes/node-{number}", body=patch, is_hold=True)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send, range(NODES)))
    return time.monotonic() - started


def compare(shell: Any, plane: Any) -> None:
    from apps.clusters.services import load_machines
    from apps.policies.pauses import create_pause, end_pause

    cluster, observer = observed(shell, plane)

    def is_free() -> bool:
        nodes = machines.nodes if (machines := load_machines(cluster)) else {}
        return sum(keys.DO_NOT_DISRUPT not in it.annotations for it in nodes.values()) == NODES

    ratios = []
    for _ in range(ROUNDS):
        observer.wait_for(is_free, timeout=600)
        bare = patch_all(plane, "true")
        patch_all(plane, None)
        time.sleep(3)
        observer.wait_for(is_free, timeout=600)
        started = time.monotonic()
        pause = create_pause(cluster, None, duration_seconds=3600, reason="benchmark", owner="me")
        holding = cluster.pauses.filter(pk=pause.pk, checked_state="holding")
        wait_until(holding.exists, 600, what=observer.log, interval=0.04)
        ratios.append((ours := time.monotonic() - started) / bare)
        print(f"bare script {bare:.1f} s, pause {ours:.1f} s", flush=True)
        end_pause(pause, "me")
    print(f"median ratio {median(ratios):.2f}")


def main() -> None:
    with installation() as shell, ThreadPoolExecutor(4) as threads:
        plane = ControlPlane(shell.folder)
        try:
            stop_controllers(plane.start())
            pool = add_pool(plane.api)
            list(threads.map(lambda number: add_node(plane.api, pool, number), range(NODES)))
            list(threads.map(lambda first: add_workload(plane.api, first), range(0, PODS, 10)))
            compare(shell, plane)
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
