"""Replays a cluster in which every node drifts, under `drift: managed` and under Karpenter.

The cluster is a dump, or without one that of the scenario `upgrade` with no change in demand.
"""

import argparse
import json
from collections import Counter
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DEFAULT_POLICY, HOUR, Drift, Mode, SingleReplica
from karpweb.files.catalogs import read_catalog
from karpweb.files.dumps import read_dump
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import stage
from karpweb.simulation.scenarios.demand import Scenario
from karpweb.simulation.scenarios.library import build_scenario

MANAGED = replace(
    DEFAULT_POLICY, mode=Mode.DRIVE, drift=Drift.MANAGED, single_replica=SingleReplica.SURGE
)
RIVALS = ("karpenter-default", "karpenter-balanced", "karpenter-balanced:5m")


def all_drifting(snapshot: Any, catalog: Any, seed: int = 1, hours: float = 12) -> Scenario:
    start = snapshot.taken_at
    claims = {
        name: replace(claim, conditions=claim.conditions | {"Drifted"}, drifted_at=start)
        for name, claim in snapshot.claims.items()
    }
    return Scenario(
        name="all-drifting",
        snapshot=replace(snapshot, claims=claims),
        catalog=catalog,
        demand=[],
        end=start + hours * HOUR,
        seed=seed,
        timings=Timings(interruption_factor=0),
    )


def measure(scenario: Scenario, contender: str) -> dict[str, Any]:
    """A pod and its replacements count as one pod."""
    variant = variants.named(contender) or variants.of_policy(contender, MANAGED)
    cluster, _ = stage(scenario, variant)
    evict, evicted, last_at = cluster.workloads.evict, Counter[str](), [scenario.start]

    def counting(member: Any, cause: Any) -> None:
        # The second pod of a surge has no origin to inherit.
        is_alone = len(scenario.snapshot.pods_of(member.group.workload_key)) == 1
        evicted[member.group.workload_key if is_alone else member.origin] += 1
        last_at[0] = cluster.now
        evict(member, cause)

    with patch.object(cluster.workloads, "evict", counting):
        cluster.advance(scenario.end)
    snapshot, meter = cluster.snapshot(), cluster.world.meter
    policies = dict.fromkeys(snapshot.nodepools, MANAGED)
    plan = decide(snapshot, scenario.catalog, policies, PlanInputs(now=cluster.now))
    kept = {node.name: node.blockers[0].code for node in plan.nodes}
    left = [claim.node_name for claim in snapshot.claims.values() if claim.is_drifted]
    return {
        "contender": contender,
        "final_usd_per_hour": round(meter.usd_per_hour, 4),
        "evictions": evicted.total(),
        "pods_evicted_again": sum(count > 1 for count in evicted.values()),
        "launches": meter.launches,
        "pending_seconds": round(meter.pending_seconds(cluster.now)),
        "minutes_to_last_eviction": round((last_at[0] - scenario.start) / 60),
        "drifted_nodes_left": dict(Counter(kept.get(name, "no blocker") for name in left)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dump")
    parser.add_argument("--catalog", default="aws-list")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--contenders", nargs="+", default=["managed", *RIVALS])
    options = parser.parse_args()
    for seed in options.seeds:
        if options.dump:
            snapshot, catalog = read_dump([options.dump]).snapshot, read_catalog(options.catalog)
            newest = max(pod.created_at for pod in snapshot.pods.values())
            snapshot = replace(snapshot, taken_at=snapshot.taken_at or newest + HOUR)
        else:
            built = build_scenario("upgrade", seed)
            snapshot, catalog = built.snapshot, built.catalog
        for contender in options.contenders:
            found = measure(all_drifting(snapshot, catalog, seed), contender)
            print(json.dumps({"seed": seed} | found), flush=True)


if __name__ == "__main__":
    main()
