"""Replays a plan for a generated dump, step by step, and recomputes its cost.

It shares no code with the product, and knows only the rules that the generator writes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchmarks.planning.dumps import ZONE, Json
from benchmarks.planning.growth import ZONES
from benchmarks.planning.offers import Offer


class InvalidPlan(Exception):
    pass


def require(holds: object, violation: str) -> None:
    if not holds:
        raise InvalidPlan(violation)


def requests(spec: Json) -> tuple[int, int]:
    wanted = spec["containers"][0]["resources"]["requests"]
    return int(wanted["cpu"].removesuffix("m")), int(wanted["memory"].removesuffix("Mi"))


def app(pod: Json) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["labels"]["app"]


@dataclass
class Node:
    zone: str
    offer: Offer
    pods: dict[str, Json] = field(default_factory=dict)


class Cluster:
    def __init__(self, items: list[Json], offers: list[Offer]) -> None:
        self.offers = {(row["instance_type"], row["capacity_type"]): row for row in offers}
        self.nodes: dict[str, Node] = {}
        self.daemons: list[Json] = []
        self.home: dict[str, str] = {}
        self.zones: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.moved: set[str] = set()
        for item in items:
            if item["kind"] == "Node":
                labels = item["metadata"]["labels"]
                offer = self.offers[labels["node.kubernetes.io/instance-type"], "on-demand"]
                self.nodes[item["metadata"]["name"]] = Node(labels[ZONE], offer)
            elif item["kind"] == "DaemonSet":
                self.daemons.append(item["spec"]["template"]["spec"])
        for item in items:
            if item["kind"] == "Pod" and "app" in item["metadata"]["labels"]:
                name = "{namespace}/{name}".format(**item["metadata"])
                self.place(name, item, item["spec"]["nodeName"])

    def cost(self) -> float:
        return sum(float(node.offer["usd_per_hour"]) for node in self.nodes.values())

    def place(self, name: str, pod: Json, node: str) -> None:
        self.nodes[node].pods[name] = pod
        self.home[name] = node
        self.zones[app(pod)][self.nodes[node].zone] += 1

    def launch(self, launch: Json) -> None:
        offer = self.offers.get((launch["instance_type"], launch["capacity_type"]))
        if offer is None or launch["zone"] not in ZONES:
            raise InvalidPlan(f"the NodePool does not allow {launch}")
        require(launch["name"] not in self.nodes, f"{launch['name']} exists already")
        self.nodes[launch["name"]] = Node(launch["zone"], offer)

    def move(self, name: str, to: str, leaving: list[str]) -> None:
        require(name in self.home, f"{name} is not a movable pod")
        require(name not in self.moved, f"{name} moves twice")
        require(self.home[name] in leaving, f"{name} leaves a node that its step keeps")
        require(to in self.nodes and to not in leaving, f"{name} goes to {to}, which is gone")
        source, target = self.nodes[self.home[name]], self.nodes[to]
        pod = source.pods.pop(name)
        spec, zones = pod["spec"], self.zones[app(pod)]
        zones[source.zone] -= 1
        require(not pod["metadata"]["annotations"], f"{name} is marked do-not-disrupt")
        wanted_zone = spec.get("nodeSelector", {}).get(ZONE, target.zone)
        require(wanted_zone == target.zone, f"{name} leaves its zone")
        if "affinity" in spec:
            require(app(pod) not in map(app, target.pods.values()), f"{name} joins a sibling")
        if "topologySpreadConstraints" in spec:
            fewest = min(zones[zone] for zone in ZONES)
            require(zones[target.zone] == fewest, f"{name} breaks its zone spread")
        self.place(name, pod, to)
        self.moved.add(name)
        used = [requests(s) for s in self.daemons + [p["spec"] for p in target.pods.values()]]
        require(
            sum(cpu for cpu, _ in used) <= int(target.offer["alloc_cpu_milli"])
            and sum(memory for _, memory in used) <= int(target.offer["alloc_memory_mib"])
            and len(used) <= int(target.offer["max_pods"]),
            f"{name} does not fit on {to}",
        )

    def apply(self, step: Json) -> None:
        before = self.cost()
        for launch in step["launch"]:
            self.launch(launch)
        for move in step["moves"]:
            self.move(move["pod"], move["to"], step["remove"])
        for name in step["remove"]:
            require(name in self.nodes, f"{name} is not a node")
            require(not self.nodes.pop(name).pods, f"{name} is removed with pods on it")
        require(self.cost() < before, f"the step that removes {step['remove']} saves nothing")


def check(items: list[Json], plan: Json, offers: list[Offer]) -> Json:
    """`offers` are those that the NodePool allows."""
    cluster = Cluster(items, offers)
    before = cluster.cost()
    for step in plan["steps"]:
        cluster.apply(step)
    costs = {"before": before, "after": cluster.cost()}
    for moment, cost in costs.items():
        claimed = plan["cost_per_hour"][moment]
        require(abs(claimed - cost) < 0.01, f"cost {moment} is {cost:.4f}, not {claimed}")
    largest = max((len(step["remove"]) for step in plan["steps"]), default=0)
    return {**costs, "evictions": len(cluster.moved), "largest_step": largest}
