"""One changing load, played in turn under Karpenter's `Balanced` policy and karpweb's default.

Both run on a real API server and scheduler beside Karpenter's own controller, which
KARPWEB_TEST_KARPENTER names. A replay from the same first snapshot is reported beside each.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchmarks.head_to_head import started_stack
from karpweb.core.model.objects import ClusterObject
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import HOUR, MINUTE
from karpweb.core.pricing.catalog import Catalog
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.pods import RUNS_FOR
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.demand import RollOut, Scale, Scenario, StartTasks
from karpweb.simulation.scenarios.library import HPA_TOLERANCE, MONDAY
from tests.harness import manifests
from tests.harness.fields import labels_of
from tests.harness.offerings import INSTANCE_TYPE, offer_for
from tests.harness.real_karpenter import real_cluster, real_control_plane
from tests.harness.tools import MissingTool

CONTENDERS = ("karpenter-balanced", "default")
MINUTES = 36
# The load rises and falls within this time, and then stays low.
WAVE_MINUTES = 30
JOB_CPU, JOB_MEMORY_MIB = 2000, 4096
TIMINGS = Timings(
    register_seconds=35,
    initialize_seconds=36,
    terminate_seconds=6,
    pod_start_seconds=10,
    pod_stop_seconds=2,
)
REPLAYS = 8


class Service(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    replicas: int
    has_pdb: bool


class Load(NamedTuple):
    services: list[Service]
    # With times counted from the start.
    demand: list[Scale | RollOut | StartTasks]


def make_load(seed: int) -> Load:
    """Sixteen Deployments under HPAs, Jobs every three minutes, and one rollout of 40 pods."""
    chance, load = Random(seed), Load([Service("shop", 500, 1024, 40, True)], [])
    for number in range(16):
        cpu, low = chance.choice((250, 500, 500, 1000, 1000, 2000)), chance.randint(4, 12)
        memory, replicas = cpu * chance.choice((1, 2, 4, 4)), low
        load.services.append(Service(f"app-{number}", cpu, memory, low, chance.random() < 0.5))
        swing, offset = chance.uniform(0.3, 1.0), chance.uniform(0, MINUTE)
        for minute in range(MINUTES):
            wave = math.sin(math.pi * min(minute / WAVE_MINUTES, 1)) ** 2
            wanted = low * (1 + swing * wave + chance.gauss(0, 0.03))
            if abs(wanted - replicas) > HPA_TOLERANCE * replicas and round(wanted) != replicas:
                replicas, key = round(wanted), f"default/Deployment/app-{number}"
                load.demand.append(Scale(minute * MINUTE + offset, key, replicas))
    for minute in range(1, MINUTES - 2, 3):
        job = make.job_pod("default", f"report-{minute}", make.sized(JOB_CPU, JOB_MEMORY_MIB))
        seconds, count = chance.randint(45, 90), chance.randint(3, 6)
        load.demand.append(StartTasks(minute * MINUTE, job, seconds, count))
    load.demand.append(RollOut(chance.randint(8, 20) * MINUTE, "default/Deployment/shop"))
    load.demand.sort(key=lambda event: event.at)
    return load


def first_cluster(load: Load, catalog: Catalog) -> Snapshot:
    """As the model of Karpenter packs it. The real one packs differently each time."""
    objects: list[ClusterObject] = [make.general_pool(catalog)]
    for each in load.services:
        spec = make.sized(each.cpu_milli, each.memory_mib)
        objects += make.deployment("default", each.name, spec, each.replicas)
    return make.bring_up(objects, catalog, MONDAY)


def set_up(kube: Any, load: Load) -> None:
    """Gives both contenders the same nodes, with the same pods on each."""
    first = first_cluster(load, read_catalog(kube.catalog_path))
    (pool,) = first.nodepools.values()
    requirements = [manifests.one_of(each.key, *each.values) for each in pool.requirements]
    kube.add_pool(budgets=[{"nodes": "10%"}], requirements=requirements)
    claims = {name: f"default-{number:02}" for number, name in enumerate(first.nodes)}
    for name, node in first.nodes.items():
        kube.add_claim(claims[name], node.instance_type, zone=node.zone)
    nodes = {name: kube.wait_for_node(claim) for name, claim in claims.items()}
    kube.add_daemonset("agent", spec={"tolerations": [{"operator": "Exists"}]})
    for each in load.services:
        kube.add_deployment(
            each.name,
            on=[nodes[pod.node_name] for pod in first.pods_of(f"default/Deployment/{each.name}")],
            cpu=f"{each.cpu_milli}m",
            memory=f"{each.memory_mib}Mi",
            pdb={"maxUnavailable": 1} if each.has_pdb else None,
        )
    kube.add_node_class(nodeRegistrationDelay=f"{TIMINGS.register_seconds:g}s")
    kube.kubelet.start_seconds = TIMINGS.pod_start_seconds
    kube.kubelet.stop_seconds = TIMINGS.pod_stop_seconds


def happen(kube: Any, event: Scale | RollOut | StartTasks) -> None:
    match event:
        case Scale():
            kube.scale(event.workload.rpartition("/")[2], event.replicas)
        case RollOut():
            template = {"metadata": {"annotations": {"release": "2"}}}
            name = event.deployment.rpartition("/")[2]
            kube.api.patch("deployments", name, {"spec": {"template": template}}, "default")
        case StartTasks():
            size = {"cpu": f"{JOB_CPU}m", "memory": f"{JOB_MEMORY_MIB}Mi"}
            runs_for = {RUNS_FOR: str(event.seconds)}
            kube.add_job(event.like.name, event.count, annotations=runs_for, **size)


def play(kube: Any, load: Load) -> dict[str, float]:
    """A node is paid for as long as its NodeClaim exists."""
    kube.witness.reset()
    upcoming, started, usd, elapsed = load.demand[::-1], time.monotonic(), 0.0, 0.0
    while elapsed < MINUTES * MINUTE:
        while upcoming and upcoming[-1].at <= elapsed:
            happen(kube, upcoming.pop())
        time.sleep(0.5)
        earlier, elapsed = elapsed, time.monotonic() - started
        launched = (
            it for it in map(labels_of, kube.mirror.all("nodeclaims")) if INSTANCE_TYPE in it
        )
        usd += sum(offer_for(it).usd_per_hour for it in launched) * (elapsed - earlier) / HOUR
    evicted = {it.name for it in kube.evictions(None) if not it.name.startswith("agent-")}
    return {
        "compute_cost": round(usd, 4),
        "evictions": len(evicted),
        "launches": len(kube.witness.claims_created),
        "pending_seconds": round(kube.witness.pending_seconds),
    }


def predict(first: Snapshot, catalog: Catalog, load: Load, contender: str) -> dict[str, float]:
    """The mean of several replays, since one chance choice changes all that follows."""
    start, variant = first.taken_at, variants.named(contender)
    assert variant is not None
    demand = [replace(event, at=start + event.at) for event in load.demand]
    scenario = Scenario(
        name="changing-load",
        snapshot=first,
        catalog=catalog,
        demand=demand,
        end=start + MINUTES * MINUTE,
        timings=TIMINGS,
    )
    results = [replay(replace(scenario, seed=seed), variant).whole for seed in range(REPLAYS)]
    names = ("compute_cost", "evictions", "launches", "pending_seconds")
    return {name: round(mean(getattr(each, name) for each in results), 4) for name in names}


def measure(control_plane: Any, contender: str, seed: int) -> dict[str, Any]:
    load = make_load(seed)
    with ExitStack() as cleanup:
        kube = cleanup.enter_context(real_cluster(control_plane))
        set_up(kube, load)
        if contender == "default":
            stack = cleanup.enter_context(started_stack(kube))
            stack.apply_policy(base={}, version="v2", mode="drive")
        else:
            disruption = {"consolidateAfter": "0s", "consolidationPolicy": "Balanced"}
            kube.api.patch("nodepools", "default", {"spec": {"disruption": disruption}})
        first = connect(str(kube.kubeconfig)).snapshot()
        real = play(kube, load)
        patches = [*kube.writes(resource="pods"), *kube.writes(resource="nodes")]
        replayed = predict(first, read_catalog(kube.catalog_path), load, contender)
    found = {"real": real, "replayed": replayed, "node_and_pod_writes": len(patches)}
    return {"contender": contender, "seed": seed, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder, real_control_plane(Path(folder)) as plane:
            for seed in options.seeds:
                for contender in options.contenders:
                    print(json.dumps(measure(plane, contender, seed)), flush=True)
    except MissingTool as missing:
        print(f"Skipped. {missing}", file=sys.stderr)


if __name__ == "__main__":
    main()
