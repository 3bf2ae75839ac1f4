"""A fragmented cluster of about 30 pods a node.

Workloads grow in waves onto the cheapest types that fit, then shrink as after a day's peak.
"""

import random
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.planning.offers import Offer, general_purpose

ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]
DAEMONS = {"cni": (50, 64), "logs": (100, 256), "metrics": (50, 128)}
DAEMON_CPU, DAEMON_MEMORY = (sum(column) for column in zip(*DAEMONS.values(), strict=True))
TILE = 100  # nodes that share workloads; larger clusters are tiles side by side


@dataclass(eq=False)
class Workload:
    namespace: str
    name: str
    cpu: int
    memory: int
    rule: str  # none, apart (one a host), spread (zones, skew 1), zonal, protected
    zone: str
    zones: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Node:
    zone: str
    offer: Offer
    pods: list[Workload] = field(default_factory=list)
    cpu: int = DAEMON_CPU
    memory: int = DAEMON_MEMORY

    def holds(self, offer: Offer, cpu: int = 0, memory: int = 0, pods: int = 0) -> bool:
        return (
            self.cpu + cpu <= int(offer["alloc_cpu_milli"])
            and self.memory + memory <= int(offer["alloc_memory_mib"])
            and len(self.pods) + len(DAEMONS) + pods <= int(offer["max_pods"])
        )

    def admits(self, workload: Workload) -> bool:
        return self.zone in open_zones(workload) and not (
            workload.rule == "apart" and workload in self.pods
        )

    def add(self, workload: Workload) -> None:
        self.pods.append(workload)
        self.cpu += workload.cpu
        self.memory += workload.memory
        workload.zones[self.zone] += 1

    def remove(self, workload: Workload) -> None:
        self.pods.remove(workload)
        self.cpu -= workload.cpu
        self.memory -= workload.memory
        workload.zones[self.zone] -= 1


def open_zones(workload: Workload) -> list[str]:
    if workload.rule == "zonal":
        return [workload.zone]
    if workload.rule == "spread":
        fewest = min(workload.zones[zone] for zone in ZONES)
        return [zone for zone in ZONES if workload.zones[zone] == fewest]
    return ZONES


def new_workload(rng: random.Random, namespace: str, name: str) -> tuple[Workload, int]:
    cpu = rng.choices([50, 100, 250, 500, 1000, 2000, 4000], [14, 28, 27, 17, 9, 4, 1])[0]
    memory = cpu * rng.choices([1, 2, 4, 8], [15, 35, 35, 15])[0] * 1024 // 1000
    rule = rng.choices(["none", "apart", "spread", "zonal", "protected"], [64, 12, 14, 8, 2])[0]
    most = {"apart": 6, "protected": 2}.get(rule, 150)
    replicas = max(3, int(rng.lognormvariate(2.4, 1.0)))
    return Workload(namespace, name, cpu, memory, rule, rng.choice(ZONES)), min(replicas, most)


def grow_tile(rng: random.Random, namespace: str, size: int, offers: list[Offer]) -> list[Node]:
    nodes: list[Node] = []
    largest = general_purpose(offers)
    serial = 0
    while len(nodes) < size:
        pending: list[Workload] = []
        for _ in range(rng.randint(3, 12)):
            serial += 1
            workload, replicas = new_workload(rng, namespace, f"app-{serial}")
            pending += [workload] * replicas
        launched: list[Node] = []
        for pod in sorted(pending, key=lambda w: (-w.cpu, -w.memory)):
            fitting = [
                node
                for node in nodes + launched
                if node.admits(pod) and node.holds(node.offer, pod.cpu, pod.memory, 1)
            ]
            if not fitting and len(nodes) + len(launched) < size:
                fitting = [Node(rng.choice(open_zones(pod)), largest)]
                launched += fitting
            if fitting:
                min(fitting, key=lambda n: n.cpu / int(n.offer["alloc_cpu_milli"])).add(pod)
        for node in launched:
            node.offer = next(offer for offer in offers if node.holds(offer))
        nodes += launched
    return nodes


def shrink(rng: random.Random, nodes: list[Node]) -> None:
    """Scale each workload down as a ReplicaSet does: from its fullest zone, keeping two."""
    homes: dict[Workload, list[Node]] = {}
    for node in nodes:
        for pod in node.pods:
            homes.setdefault(pod, []).append(node)
    for workload, hosts in homes.items():
        keep = max(2, round(len(hosts) * rng.uniform(0.3, 1.0)))
        rng.shuffle(hosts)
        while len(hosts) > keep:
            host = max(hosts, key=lambda node: workload.zones[node.zone])
            hosts.remove(host)
            host.remove(workload)


def fragmented(size: int, seed: int, offers: list[Offer]) -> dict[str, Node]:
    rng = random.Random(seed)
    nodes: list[Node] = []
    while len(nodes) < size:
        tile = grow_tile(rng, f"team-{len(nodes) // TILE}", min(TILE, size - len(nodes)), offers)
        shrink(rng, tile)
        nodes += tile
    rng.shuffle(nodes)
    return {f"node-{index:04}": node for index, node in enumerate(nodes)}
