"""How fast a replay is, and how near its model of Karpenter comes to the real controller.

python -m benchmarks.replay [speed [--days N] [--policy P]]
python -m benchmarks.replay growth
python -m benchmarks.replay head-to-head [SEED...]
python -m benchmarks.replay vm-trace AZURE_VM_ARRIVALS.csv.gz > trace.csv
"""

import argparse
import csv
import gzip
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from statistics import mean, stdev

from benchmarks import head_to_head
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Requirement, Toleration, Workload
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DAY, HOUR, MINUTE
from karpweb.files.catalogs import read_catalog
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.provisioning.packing import Purchase
from karpweb.simulation.karpenter import Karpenter
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import replay, stage
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.library import MONDAY, build_scenario
from karpweb.simulation.scenarios.prices import ZONES
from karpweb.simulation.scenarios.traces import Series, trace_scenario
from tests.harness.offerings import write_catalog

# One batch of VMs in this many, at a quarter of its size, gives a cluster of some tens of nodes.
VM_SAMPLE, VM_SHRINK = 25, 4
VM_TICK_SECONDS = 300
DRAWS = 20


def speed(days: int, policy: str, seed: int) -> None:
    scenario, variant = build_scenario("week", seed, days=days), variants.named(policy)
    assert variant is not None
    started = time.process_time()
    cluster, _ = stage(scenario, variant)
    meter = cluster.world.meter
    print("days  cpu_seconds  times_real_time  compute_usd  evictions  pending_seconds")
    for day in range(1, days + 1):
        cluster.advance(scenario.start + day * DAY)
        seconds, now = time.process_time() - started, cluster.now
        print(
            f"{day:4}  {seconds:11.1f}  {day * DAY / seconds:15,.0f}  "
            f"{meter.compute_usd(now):11.2f}  {meter.evictions.total():9}  "
            f"{meter.pending_seconds(now):15.0f}",
            flush=True,
        )


def seconds_to_replay(replicas: list[int], seconds_apart: float) -> float:
    """One Deployment under the default policy, with these counts one after the other."""
    points = [(MONDAY + index * seconds_apart, count) for index, count in enumerate(replicas)]
    variant, started = variants.named("default"), time.process_time()
    assert variant is not None
    replay(trace_scenario("growth", [Series("web", 500, 1024, points)]), variant)
    return time.process_time() - started


def growth() -> None:
    few, many = (seconds_to_replay([n, n // 2, n, n], 10 * MINUTE) for n in (5_000, 20_000))
    print(f"5,000 pods: {few:.1f} s. 20,000: {many:.1f} s, or {many / few:.1f} x (target 6)")
    day, month = (seconds_to_replay([2, 2], days * DAY) for days in (1, 31))
    print(f"Two idle pods: {day:.1f} s for a day, and {month:.1f} s for 31 days")


def mean_in_the_model(seed: int, consolidation_policy: str) -> dict[str, float]:
    """The names of the nodes decide their order, and so move one result's cost by some percent."""
    results = [scene_in_the_model(seed, consolidation_policy, draw) for draw in range(DRAWS)]
    means = {name: round(mean(each[name] for each in results), 3) for name in results[0]}
    return means | {"cost_deviation": round(stdev(each["cost_after"] for each in results), 3)}


def scene_in_the_model(seed: int, consolidation_policy: str, draw: int) -> dict[str, float]:
    """The scene that `benchmarks.head_to_head` gives the real controller."""
    scene = head_to_head.make_scene(seed, 30)
    with tempfile.TemporaryDirectory() as folder:
        catalog = read_catalog(write_catalog(Path(folder) / "catalog.csv"))
    pool = make.nodepool(
        "default",
        [
            Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND,)),
            Requirement(keys.ZONE, "In", ZONES),
        ],
        budgets=(Budget("10%"),),
        consolidation_policy=consolidation_policy,
    )
    agent = make.sized(100, 64, tolerations=(Toleration(operator="Exists"),))
    first = Snapshot.of([pool, Workload(kind="DaemonSet", name="agent", template=agent)], MONDAY)
    timings = Timings(
        register_seconds=1,
        initialize_seconds=2,
        terminate_seconds=2,
        pod_start_seconds=head_to_head.POD_START_SECONDS,
        pod_stop_seconds=head_to_head.POD_STOP_SECONDS,
    )
    cluster = SimulatedCluster(first, catalog, seed=draw, timings=timings)
    _set_up(cluster, scene)
    meter, before = cluster.world.meter, cluster.world.meter.usd_per_hour
    Karpenter(cluster)
    cluster.advance(cluster.now + HOUR)
    return {
        "cost_before": round(before, 3),
        "cost_after": round(meter.usd_per_hour, 3),
        "nodes_after": len(cluster.list_nodes()),
        "launches": meter.launches - len(scene.node_types),
        "evictions": meter.evictions.total(),
    }


def _set_up(cluster: SimulatedCluster, scene: head_to_head.Scene) -> None:
    market = cluster.machines.supply.market("default")
    assert market is not None
    names = []
    for number, instance_type in enumerate(scene.node_types):
        shapes = market.domains(keys.INSTANCE_TYPE)[instance_type]
        shapes &= market.domains(keys.ZONE)[ZONES[number % len(ZONES)]]
        host = cluster.provisioner.buy(Purchase("", market, shapes))
        assert host is not None
        names.append(host.name)
    cluster.advance(cluster.now + 60)
    for number, each in enumerate(scene.deployments):
        app, count = f"app-{number}", len(each.node_numbers)
        places = iter(each.node_numbers)
        cluster.pods.choose_node = lambda pod, places=places: names[next(places)]  # type: ignore[misc]
        objects = make.deployment(
            "default", app, make.sized(each.cpu_milli, each.memory_mib), count
        )
        for subject in (*objects, *([make.budget("default", app, count)] if each.has_pdb else [])):
            cluster.put(subject)
    cluster.pods.choose_node = cluster.world.fit.likely_node
    cluster.advance(cluster.now + 60)


def vm_trace(path: Path) -> None:
    """Azure's VM arrivals as replicas over time, with a Deployment for each size of VM."""
    changes: dict[tuple[float, float], Counter[int]] = defaultdict(Counter)
    rng, last = Random(1), 0
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            last = max(last, start := int(row["start_s"]))
            if int(row["batch"]) % VM_SAMPLE == 0:
                counts = changes[float(row["vcpu"]), float(row["memory_gb"])]
                counts[start // VM_TICK_SECONDS] += 1
                if row["censored"] != "1":
                    life = rng.uniform(float(row["lifetime_min_s"]), float(row["lifetime_max_s"]))
                    counts[int(start + max(life, VM_TICK_SECONDS)) // VM_TICK_SECONDS] -= 1
    writer = csv.writer(sys.stdout)
    writer.writerow(["timestamp", "workload", "replicas", "cpu", "memory"])
    for (vcpu, memory_gb), counts in sorted(changes.items()):
        replicas, size = 0, [vcpu / VM_SHRINK, f"{memory_gb * 1024 / VM_SHRINK:.0f}Mi"]
        for tick in sorted(each for each in counts if each * VM_TICK_SECONDS <= last):
            replicas += counts[tick]
            writer.writerow([tick * VM_TICK_SECONDS, f"vm-{vcpu:g}-{memory_gb:g}", replicas, *size])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", nargs="?", choices=("speed", "growth", "head-to-head", "vm-trace"))
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--seed", type=int, default=101)
    arguments = parser.parse_args()
    if arguments.what == "vm-trace":
        vm_trace(Path(*arguments.inputs))
    elif arguments.what == "growth":
        growth()
    elif arguments.what == "head-to-head":
        for seed in map(int, arguments.inputs or "123"):
            for name, policy in head_to_head.KARPENTER_POLICIES.items():
                print(
                    json.dumps({"contender": name, "seed": seed} | mean_in_the_model(seed, policy))
                )
    else:
        speed(arguments.days, arguments.policy, arguments.seed)


if __name__ == "__main__":
    main()
