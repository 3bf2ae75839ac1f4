"""The observer's peak memory as it follows 500 nodes and 10,000 pods on a real API server.

It reads the cluster, holds every node for a pause, follows 2,000 pod replacements, and then
reads everything again after a restart of the API server. Linux only.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.installation import installation
from tests.harness import manifests
from tests.harness.control_plane import ControlPlane
from tests.harness.processes import kib_of

NODES, PODS, REPLICAS, REPLACED = 500, 10_000, 10, 2_000
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
REGISTERED = {"type": "Registered", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}


def template_of(app: str, cpu: str) -> Any:
    """About 5 kB a pod once the server has added its part, as real pods are."""
    labels = {f"app.kubernetes.io/{key}": app for key in ("name", "instance", "part-of")}
    annotations = {"prometheus.io/scrape": "true", "checksum/config": "0" * 64}
    template = manifests.pod_template(app, cpu=cpu, labels=labels, annotations=annotations)
    environment = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(25)]
    template["spec"]["containers"][0]["env"] = environment
    return template


def add_pool(api: Any) -> Any:
    pool = manifests.nodepool()
    pool["metadata"]["annotations"] = {manifests.POOL_HASH: "1", manifests.POOL_HASH_VERSION: "v3"}
    return api.create(pool)


def add_node(api: Any, pool: Any, number: int) -> None:
    name, room = f"node-{number}", {"cpu": "8", "memory": "32Gi", "pods": "110"}
    labels = {
        "karpenter.sh/nodepool": "default",
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/initialized": "true",
        "kubernetes.io/hostname": name,
        "node.kubernetes.io/instance-type": "m5.2xlarge",
        "topology.kubernetes.io/zone": f"us-east-1{'abc'[number % 3]}",
    }
    identity = {"providerID": f"kwok://{name}"}
    api.create(manifests.node_claim(pool, name, [], room, labels=labels))
    joined = identity | {"nodeName": name, "conditions": [REGISTERED]}
    api.patch("nodeclaims", name, {"status": joined}, subresource="status")
    status = READY | {"allocatable": room, "capacity": room}
    fields = {"metadata": {"labels": labels}, "spec": identity, "status": status}
    api.create(manifests.manifest("v1", "Node", name, **fields))


def add_workload(api: Any, first: int, revision: str = "a", nodes: int = NODES) -> None:
    numbers = range(first, first + REPLICAS)
    add_deployment(api, first, [f"node-{number % nodes}" for number in numbers], "100m", revision)
    if revision != "a":
        for number in numbers:
            api.delete("pods", f"app-{first}-a-{number}", "default", gracePeriodSeconds=0)


def add_deployment(api: Any, first: int, hosts: list[str], cpu: str, revision: str = "a") -> None:
    """With its ReplicaSet, and a running pod on each of `hosts`."""
    app = f"app-{first}"
    template = template_of(app, cpu)
    deployment = api.apply(
        manifests.workload("Deployment", app, "default", template, replicas=len(hosts))
    )
    replica_set = deployment | {"kind": "ReplicaSet", "status": {}}
    shared = ("selector", "template", "replicas")
    replica_set["spec"] = {key: deployment["spec"][key] for key in shared}
    labels = template["metadata"]["labels"]
    replica_set["metadata"] = {
        "name": f"{app}-{revision}",
        "namespace": "default",
        "labels": labels,
    }
    owner = api.create(_owned(replica_set, deployment, "Deployment"))
    for number, host in enumerate(hosts, first):
        name = f"{app}-{revision}-{number}"
        api.create(_owned(manifests.pod(name, "default", template, host), owner, "ReplicaSet"))
        running = {"status": READY | {"phase": "Running"}}
        api.patch("pods", name, running, "default", subresource="status")


def _owned(item: Any, owner: Any, kind: str) -> Any:
    reference = manifests.owner_reference(owner, "apps/v1", kind) | {"controller": True}
    item["metadata"]["ownerReferences"] = [reference]
    return item


def stop_controllers(plane: Any) -> None:
    """The benchmark makes every object itself."""
    for name in ("kube-controller-manager", "kube-scheduler"):
        plane.processes[name].kill()


def report(stage: str, observer: Any) -> None:
    now, peak = (kib_of(observer.pid, key) for key in ("VmRSS", "VmHWM"))
    print(f"{stage:<32} {now / 1024:4.0f} MiB, peak {peak / 1024:4.0f} MiB", flush=True)


def observed(shell: Any, plane: Any) -> tuple[Any, Any]:
    """Registers the cluster and starts an observer."""
    from apps.clusters.services import register_cluster, store_catalog
    from tests.builders import CATALOG

    kubeconfig = str(plane.kubeconfig_of("karpweb"))
    cluster = register_cluster("default", connection="kubeconfig", kubeconfig=kubeconfig)
    store_catalog(cluster, CATALOG)
    return cluster, shell.start("observer")


def follow(shell: Any, plane: Any, threads: ThreadPoolExecutor) -> None:
    from apps.clusters.services import load_snapshot
    from apps.policies.pauses import create_pause
    from apps.policies.services import save_policy

    cluster, observer = observed(shell, plane)
    save_policy(cluster, "default", {"mode": "gate"}, actor="benchmark")

    def await_pods(revision: str, count: int) -> None:
        def is_seen() -> bool:
            time.sleep(1)
            pods = snapshot.pods if (snapshot := load_snapshot(cluster)) else {}
            return len(pods) == PODS and sum(f"-{revision}-" in key for key in pods) == count

        observer.wait_for(is_seen, timeout=600)

    await_pods("a", PODS)
    report("read", observer)
    pause = create_pause(cluster, None, duration_seconds=3600, reason="benchmark", owner="me")
    observer.wait_for(lambda: type(pause).objects.get().state == "holding", timeout=600)
    report(f"{NODES} nodes held", observer)
    list(threads.map(lambda n: add_workload(plane.api, n, "b"), range(0, REPLACED, REPLICAS)))
    await_pods("b", REPLACED)
    report(f"{REPLACED} pods replaced", observer)
    observer.freeze()
    add_workload(plane.api, PODS - REPLICAS, "c")
    plane.processes["kube-apiserver"].restart()
    observer.thaw()
    await_pods("c", REPLICAS)
    report("API server restarted", observer)


def main() -> None:
    with installation() as shell, ThreadPoolExecutor(4) as threads:
        plane = ControlPlane(shell.folder)
        try:
            stop_controllers(plane.start())
            pool = add_pool(plane.api)
            list(threads.map(lambda number: add_node(plane.api, pool, number), range(NODES)))
            list(threads.map(lambda n: add_workload(plane.api, n), range(0, PODS, REPLICAS)))
            follow(shell, plane, threads)
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
