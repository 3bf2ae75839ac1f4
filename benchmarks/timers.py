"""What it costs the timers to follow a cluster's events, against starting afresh each time."""

import time

from karpweb.core.eligibility.timers import Timers
from karpweb.core.policy import HOUR, MINUTE, Policy
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import stage
from karpweb.simulation.scenarios import library as scenarios

SECONDS = HOUR
OBSERVE_SECONDS = 5


def main() -> None:
    scenario = scenarios.build_scenario("week", days=1)
    cluster, _ = stage(scenario, variants.of_karpenter("karpenter-when-empty"))
    waiting = Policy(underutilized_after_seconds=10 * MINUTE)
    policies = dict.fromkeys(scenario.snapshot.nodepools, waiting)
    watch, kept = cluster.watch(), Timers()
    cpu_seconds, events = {"following": 0.0, "afresh": 0.0}, 0
    for _ in range(int(SECONDS / OBSERVE_SECONDS)):
        snapshot, changes, gap = watch.poll(0)
        events += len(changes)
        for name, timers in (("following", kept), ("afresh", Timers())):
            if changes or timers is kept:
                started = time.process_time()
                timers.observe(snapshot, changes, scenario.catalog, policies, cluster.now, gap)
                cpu_seconds[name] += time.process_time() - started
        cluster.advance(cluster.now + OBSERVE_SECONDS)
    print(f"{len(snapshot.nodes)} nodes, {len(snapshot.pods)} pods, {events} events")
    for name, seconds in cpu_seconds.items():
        print(f"{name}: {seconds:.2f} CPU seconds")
    print(f"afresh / following: {cpu_seconds['afresh'] / cpu_seconds['following']:.1f}")


if __name__ == "__main__":
    main()
