"""One run on 1,000 nodes of a real API server and scheduler, while a pod a second is replaced.

karpweb has the `v2` default and the chart's rights. It runs as the chart's five processes on
PostgreSQL and Redis, or with --single-pod as `karpweb up` on SQLite. Linux only.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import yaml

from benchmarks.installation import installation
from benchmarks.observer import REPLICAS, add_deployment, stop_controllers
from karpweb.core.model.snapshot import STALE_SECONDS
from tests.harness import manifests
from tests.harness.cluster import Kube
from tests.harness.control_plane import ControlPlane
from tests.harness.fields import has_condition, is_serving, name_of
from tests.harness.karpenter import SEEDED
from tests.harness.mirror import tolerating_faults
from tests.harness.offerings import ZONES
from tests.harness.processes import kib_of
from tests.harness.tools import REPOSITORY
from tests.harness.waiting import wait_until

CHART_VALUES = REPOSITORY / "deploy/helm/karpweb/values.yaml"
COMMANDS = {
    "worker": ("worker", "--queue=default"),
    "worker-heavy": ("worker", "--queue=heavy", "--concurrency=4"),
    "observer": ("observer",),
    "beat": ("beat",),
}
PAGES = ("/", "/nodes/", "/runs/", "/api/v1/nodes/", "/metrics")
POD_CPU, PODS_ON_FULL_NODE, PODS_ON_SPARSE_NODE = "500m", 15, 5
# The warm-up outlasts the default minNodeAge.
WARM_UP_SECONDS, MOST_SECONDS = 120, 3600


def build_cluster(kube: Any, nodes: int, sparse: int, rng: Random) -> None:
    """Deployments of ten pods, half of them with a PDB."""
    api, plane = kube.api, kube.control_plane
    kube.kubelet.rest_seconds = kube.karpenter.rest_seconds = 0.5
    kube.add_pool(budgets=[{"nodes": "10%"}])
    names = [f"node-{number}" for number in range(nodes)]
    for number, name in enumerate(names):
        kube.add_claim(name + SEEDED, "m5.2xlarge", zone=ZONES[number % len(ZONES)])

    def are_initialized() -> bool:
        claims = kube.mirror.all("nodeclaims")
        return sum(has_condition(claim, "Initialized") for claim in claims) == nodes

    wait_until(are_initialized, 900, interval=1)
    hosts = names[:sparse] * PODS_ON_SPARSE_NODE + names[sparse:] * PODS_ON_FULL_NODE
    rng.shuffle(hosts)

    def add_app(first: int) -> None:
        add_deployment(api, first, hosts[first : first + REPLICAS], POD_CPU)
        if first // REPLICAS % 2:
            app = f"app-{first}"
            api.create(manifests.disruption_budget(app, "default", app, maxUnavailable=1))

    def are_available() -> bool:
        statuses = (each["status"] for each in api.list("deployments"))
        return sum(status.get("availableReplicas", 0) for status in statuses) == len(hosts)

    stop_controllers(plane)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_app, range(0, len(hosts), REPLICAS)))
    for name in ("kube-controller-manager", "kube-scheduler"):
        plane.processes[name].start()
    wait_until(are_available, 900, interval=5)
    kube.witness.reset()
    print(f"{nodes} nodes, {len(hosts)} pods, {kube.cost_per_hour():.2f} USD/h", flush=True)


def start_karpweb(shell: Any, kube: Any, single_pod: bool) -> tuple[Any, Any, dict[str, Any]]:
    """Returns the cluster's row, the site and the processes."""
    from apps.capacity.prices import load_catalog_file
    from apps.clusters.services import register_cluster

    cluster = register_cluster("default", connection="kubeconfig", kubeconfig=str(kube.kubeconfig))
    load_catalog_file(cluster, kube.catalog_path)
    spec = {"mode": "drive", "interval": "never"}
    policy = manifests.manifest("karpweb.io/v2", "ConsolidationPolicy", "default", spec=spec)
    (path := shell.folder / "policy.yaml").write_text(yaml.safe_dump(policy))
    shell.run("apply", "-f", path)
    if single_pod:
        site = shell.serve("up", f"--kubeconfig={kube.kubeconfig}")
        processes = {"embedded": site.process}
    else:
        processes = {name: shell.start(*command) for name, command in COMMANDS.items()}
        site = shell.serve("web")
        processes["web"] = site.process
    created = shell.run("user", "create", "benchmark", "--role=viewer").stdout
    site.log_in("benchmark", created.split()[-1])
    return cluster, site, processes


def peak_mib(process: Any) -> float:
    """The peaks of the process and its children, summed, with mapped files counted once."""
    pids, total, mapped = [process.pid], 0, list[int]()
    for pid in pids:
        with suppress(FileNotFoundError):
            mapped.append(kib_of(pid, "RssFile"))
            total += kib_of(pid, "VmHWM") - mapped[-1]
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids += children.read_text().split()
    return (total + max(mapped)) / 1024


class Load:
    """Replaces pods, visits pages and notes the oldest snapshot."""

    def __init__(self, kube: Any, cluster: Any, site: Any, rng: Random) -> None:
        self._kube, self._cluster, self._site, self._rng = kube, cluster, site, rng
        self._started_at, self._visits = time.monotonic(), 0
        self.replaced, self.oldest_snapshot_seconds = 0, 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started_at

    def go_on(self) -> None:
        time.sleep(0.5)
        while self.replaced < self.seconds:
            pod = self._rng.choice(self._kube.mirror.all("pods"))
            if is_serving(pod):
                with tolerating_faults():
                    self._kube.api.evict(name_of(pod), "default")
            self.replaced += 1
        self._cluster.refresh_from_db()
        age = time.time() - self._cluster.observed_at.timestamp()
        self.oldest_snapshot_seconds = max(self.oldest_snapshot_seconds, age)
        if self._visits < self.seconds / 5:
            self._site.get(PAGES[self._visits % len(PAGES)]).raise_for_status()
            self._visits += 1


def play(kube: Any, cluster: Any, site: Any, rng: Random) -> tuple[Any, Load]:
    from apps.runs.requesting import request_run

    site.process.wait_for(lambda: cluster.refresh_from_db() or cluster.observed_at)
    load = Load(kube, cluster, site, rng)
    while load.seconds < WARM_UP_SECONDS:
        load.go_on()
    run = request_run(cluster, "default", actor="benchmark")
    while not run.is_finished and load.seconds < MOST_SECONDS:
        load.go_on()
        run.refresh_from_db()
    return run, load


def report(kube: Any, run: Any, load: Load, processes: dict[str, Any]) -> None:
    print(f"The run {run.status} ({run.code}): {run.message}")
    steps, evictions = list(run.steps.exclude(finished_at=None)), run.evictions.count()
    seconds = (run.finished_at - run.created_at).total_seconds()
    in_steps = sum((step.finished_at - step.started_at).total_seconds() for step in steps)
    print(
        f"{len(steps)} steps in {seconds:.0f} s, {evictions / seconds * 60:.0f} evictions a minute,"
        f" {1 - in_steps / seconds:.0%} of the time between steps, reading and planning"
    )
    planned, realised = run.planned_savings_per_hour, run.realised_savings_per_hour
    print(f"Planned {planned:.2f} USD/h and realised {realised:.2f}")
    in_vain = run.evictions.filter(node__in=list(kube.nodes())).count()
    print(f"{evictions} evictions, {in_vain} of them from nodes that stayed")
    print(f"{load.replaced} other pods replaced")
    witness = kube.witness
    print(
        f"{len(witness.pdb_breaches)} PDB breaches, {len(witness.unschedulable_pods)} pods"
        f" Unschedulable, {len(witness.deleted_with_pods)} nodes deleted with pods"
    )
    print("Writes:", dict(Counter(write.resource for write in kube.writes())))
    print(f"Oldest snapshot: {load.oldest_snapshot_seconds:.1f} s (stale at {STALE_SECONDS:.0f})")
    values = yaml.safe_load(CHART_VALUES.read_text())
    for name, process in processes.items():
        request = (values | values["processes"])[name]["resources"]["requests"]["memory"]
        print(f"{name:<13} peak {peak_mib(process):4.0f} MiB (requests {request})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--sparse", type=int, default=60, help="nodes that are a third full")
    parser.add_argument("--single-pod", action="store_true")
    options, rng = parser.parse_args(), Random(1)
    with installation(embedded=options.single_pod) as shell:
        plane = ControlPlane(shell.folder)
        try:
            with Kube(plane.start()) as kube:
                build_cluster(kube, options.nodes, options.sparse, rng)
                cluster, site, processes = start_karpweb(shell, kube, options.single_pod)
                report(kube, *play(kube, cluster, site, rng), processes)
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
