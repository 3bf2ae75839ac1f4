"""One fragmented cluster, left in turn to Karpenter's two policies and to karpweb.

All run on a real API server and scheduler beside Karpenter's own controller, which
KARPWEB_TEST_KARPENTER names. Most of the time goes on Karpenter's fixed waits.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.harness.fields import is_deleting, labels_of, name_of
from tests.harness.offerings import OFFERS, ZONES
from tests.harness.real_karpenter import real_cluster, real_control_plane
from tests.harness.servers import Postgres, Redis
from tests.harness.stack import Stack, Template
from tests.harness.tools import MissingTool
from tests.harness.waiting import wait_until

KARPENTER_POLICIES = {
    "karpenter-default": "WhenEmptyOrUnderutilized",
    "karpenter-balanced": "Balanced",
}
# What each changes in the default policy.
KARPWEB_POLICIES: dict[str, dict[str, object]] = {
    "karpweb": {},
    "karpweb-thrifty": {
        "paybackTime": "4h",
        "evictionCost": 0.002,
        "launchCost": 0.02,
        "minSavingsPercent": 5,
    },
}
CONTENDERS = (*KARPENTER_POLICIES, *KARPWEB_POLICIES)
NODE_TYPES = ("m5.xlarge", "m5.2xlarge", "m5.4xlarge", "c5.2xlarge", "c5.4xlarge", "r5.2xlarge")
FILL = 0.4
POD_START_SECONDS, POD_STOP_SECONDS = 2, 1
# 10 s apart, so enough to outlast the 20 s for which a node that was sent a pod is left alone.
FRUITLESS_SEARCHES = 5
MAX_SECONDS = 2400
MAX_RUNS = 10


class Deployment(NamedTuple):
    cpu_milli: int
    memory_mib: int
    has_pdb: bool
    node_numbers: list[int]


class Scene(NamedTuple):
    node_types: list[str]
    deployments: list[Deployment]


def make_scene(seed: int, node_count: int) -> Scene:
    """Pods land on random nodes until 40% of the CPU is requested."""
    chance = random.Random(seed)
    types = [chance.choice(NODE_TYPES) for _ in range(node_count)]
    offers = [next(o for o in OFFERS if o.instance_type == name) for name in types]
    free = [[offer.alloc_cpu_milli - 100, offer.alloc_memory_mib - 64] for offer in offers]
    wanted = FILL * sum(cpu for cpu, _ in free)
    deployments = []
    while wanted > 0:
        cpu = chance.choice((250, 500, 500, 1000, 1000, 2000))
        memory = cpu * chance.choice((1, 2, 2, 4, 6))
        numbers = []
        for _ in range(chance.randint(2, 8)):
            fitting = [n for n, room in enumerate(free) if room[0] >= cpu and room[1] >= memory]
            number = chance.choice(fitting)
            free[number] = [free[number][0] - cpu, free[number][1] - memory]
            numbers.append(number)
        wanted -= cpu * len(numbers)
        deployments.append(Deployment(cpu, memory, chance.random() < 0.5, numbers))
    return Scene(types, deployments)


def set_up(kube: Any, scene: Scene) -> None:
    kube.add_pool(budgets=[{"nodes": "10%"}])  # Karpenter's default, which binds karpweb too
    for number, instance_type in enumerate(scene.node_types):
        kube.add_claim(f"default-{number:02}", instance_type, zone=ZONES[number % len(ZONES)])
    nodes = [kube.wait_for_node(f"default-{n:02}") for n in range(len(scene.node_types))]
    kube.add_daemonset("agent")
    for number, each in enumerate(scene.deployments):
        kube.add_deployment(
            f"app-{number}",
            on=[nodes[n] for n in each.node_numbers],
            cpu=f"{each.cpu_milli}m",
            memory=f"{each.memory_mib}Mi",
            pdb={"maxUnavailable": 1} if each.has_pdb else None,
        )
    kube.kubelet.start_seconds, kube.kubelet.stop_seconds = POD_START_SECONDS, POD_STOP_SECONDS


class Lineage:
    """Counts moves per replica: a Deployment's nth new pod succeeds the nth that left."""

    def __init__(self, kube: Any) -> None:
        self._witness = kube.witness
        self._arrivals: dict[str, list[str]] = defaultdict(list)
        kube.mirror.listeners.append(self._notice)

    def _notice(self, plural: str, before: Any, after: Any) -> None:
        if plural == "pods" and before is None:
            self._arrivals[labels_of(after)["app"]].append(name_of(after))

    def moved_more_than_once(self) -> int:
        first_of: dict[str, str] = {}
        moves: Counter[str] = Counter()
        successors = {app: iter(names) for app, names in self._arrivals.items()}
        for departure in self._witness.departures:
            first = first_of.get(departure.pod, departure.pod)
            first_of[next(successors[departure.app])] = first
            moves[first] += 1
        return sum(count > 1 for count in moves.values())


def wait_for_departures(kube: Any) -> None:
    def are_gone() -> bool:
        return not any(map(is_deleting, kube.claims().values()))

    wait_until(are_gone, MAX_SECONDS, what="nodes to terminate", interval=1)


def leave_to_karpenter(kube: Any, policy: str) -> dict[str, Any]:
    """Counts Karpenter's searches, since a busy machine stretches any fixed wait."""
    disruption = {"consolidateAfter": "0s", "consolidationPolicy": policy}
    kube.api.patch("nodepools", "default", {"spec": {"disruption": disruption}})
    deadline, weights = time.monotonic() + MAX_SECONDS, itertools.cycle(range(1, 101))
    changed_at = kube.witness.last_change_at
    searches_then = searches = kube.searches_made()
    while searches < searches_then + FRUITLESS_SEARCHES:
        if time.monotonic() > deadline:
            raise TimeoutError(f"Karpenter did not settle in {MAX_SECONDS} seconds")
        time.sleep(1)
        searches_before, searches = searches, kube.searches_made()
        is_busy = any(map(is_deleting, kube.mirror.all("nodeclaims")))
        if is_busy or kube.witness.last_change_at != changed_at:
            changed_at, searches_then = kube.witness.last_change_at, searches
        elif searches > searches_before:
            # After a fruitless search Karpenter waits for five minutes, unless a NodePool changes.
            kube.api.patch("nodepools", "default", {"spec": {"weight": next(weights)}})
    return {}


def leave_to_karpweb(kube: Any, stack: Any) -> dict[str, Any]:
    """Triggers runs until one finds nothing to do, or is refused."""
    runs: list[dict[str, Any]] = []
    for _ in range(MAX_RUNS):
        cost, departed = kube.cost_per_hour(), len(kube.witness.departures)
        known = {name_of(pod) for pod in kube.pods()}
        reply = stack.request("POST", "runs/", {"nodepool": "default"})
        if reply.status_code == 409:
            return {"runs": runs, "refused": reply.json()["detail"]}
        started = time.monotonic()
        run = stack.wait_for_run(reply.json()["id"], timeout=MAX_SECONDS)
        if run["status"] == "skipped":
            break
        wait_for_departures(kube)
        planned = run["plan"]["cost_per_hour"]
        runs.append(
            {
                "status": run["status"],
                "seconds": round(time.monotonic() - started),
                "evictions": len(kube.witness.departures) - departed,
                "planned_saving": round(planned["before"] - planned["after"], 4),
                "realised_saving": round(cost - kube.cost_per_hour(), 4),
                "evicted_twice": sum(
                    d.pod not in known for d in kube.witness.departures[departed:]
                ),
            }
        )
        print(runs[-1], run["message"], file=sys.stderr, flush=True)
    return {"runs": runs}


@contextmanager
def started_stack(kube: Any) -> Iterator[Any]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        postgres, redis = Postgres(), Redis(folder)
        cleanup.callback(postgres.destroy)
        cleanup.callback(redis.stop)
        stack = Stack(folder, Template(folder, postgres.start(), redis.start()), kube)
        cleanup.callback(stack.stop)
        yield stack.start()


def measure(control_plane: Any, contender: str, seed: int, node_count: int) -> dict[str, Any]:
    with ExitStack() as cleanup:
        kube = cleanup.enter_context(real_cluster(control_plane))
        set_up(kube, make_scene(seed, node_count))
        stack = None
        if contender in KARPWEB_POLICIES:
            stack = cleanup.enter_context(started_stack(kube))
            # Only triggers start runs, so that each one is measured.
            stack.apply_policy(mode="drive", interval=None, **KARPWEB_POLICIES[contender])
        before = {
            "cost_before": round(kube.cost_per_hour(), 4),
            "pods": len(kube.pods()) - node_count,
        }
        witness, lineage, started = kube.witness, Lineage(kube), time.monotonic()
        witness.reset()
        if stack:
            details = leave_to_karpweb(kube, stack)
        else:
            details = leave_to_karpenter(kube, KARPENTER_POLICIES[contender])
        return {
            "contender": contender,
            "seed": seed,
            **before,
            "cost_after": round(kube.cost_per_hour(), 4),
            "nodes_after": len(kube.nodes()),
            "launches": len(witness.claims_created),
            "evictions": len(witness.departures),
            "moved_more_than_once": lineage.moved_more_than_once(),
            "pending_pod_seconds": round(witness.pending_seconds, 1),
            "unschedulable_pods": len(witness.unschedulable_pods),
            "deployments_left_with_no_ready_pod": sum(
                n == 0 for n in witness.fewest_ready.values()
            ),
            "pdb_breaches": len(witness.pdb_breaches),
            "seconds_to_settle": round(witness.last_change_at - started),
            **details,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder, real_control_plane(Path(folder)) as plane:
            for seed in options.seeds:
                for contender in options.contenders:
                    print(json.dumps(measure(plane, contender, seed, options.nodes)), flush=True)
    except MissingTool as missing:
        print(f"Skipped. {missing}", file=sys.stderr)


if __name__ == "__main__":
    main()
