"""How much of a plan's saving one run realises on the real scheduler, for each headroomPercent.

karpweb's own processes run against a real control plane, with stand-ins for Karpenter and kubelets.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.head_to_head import make_scene, set_up, started_stack, wait_for_departures
from tests.harness.cluster import Kube
from tests.harness.control_plane import ControlPlane
from tests.harness.tools import MissingTool

MAX_SECONDS = 1800


class Outcome(NamedTuple):
    """Money is in USD an hour."""

    before: float
    planned: float
    realised: float
    evictions: int
    unschedulable_pods: int


def measure(plane: Any, percent: float, seed: int, node_count: int) -> Outcome:
    with Kube(plane) as kube:
        set_up(kube, make_scene(seed, node_count))
        # Neither a budget nor slow pods change where pods land, and they take most of the time.
        disruption = {"budgets": [{"nodes": "100%"}]}
        kube.api.patch("nodepools", "default", {"spec": {"disruption": disruption}})
        kube.kubelet.start_seconds = kube.kubelet.stop_seconds = 0
        with started_stack(kube) as stack:
            stack.apply_policy(mode="drive", interval=None, headroomPercent=percent)
            before = kube.cost_per_hour()
            kube.witness.reset()
            run = stack.wait_for_run(stack.trigger(), timeout=MAX_SECONDS)
            wait_for_departures(kube)
        cost, witness = run["plan"]["cost_per_hour"], kube.witness
        return Outcome(
            before=before,
            planned=cost["before"] - cost["after"],
            realised=before - kube.cost_per_hour(),
            evictions=len(witness.departures),
            unschedulable_pods=len(witness.unschedulable_pods),
        )


def line(percent: float, seed: object, it: Outcome) -> str:
    return (
        f"{percent:8g} {seed:>4} {it.before:7.3f} {it.planned:8.3f} {it.realised:9.3f} "
        f"{it.realised / it.planned:6.1%} {it.evictions:9} {it.unschedulable_pods:13}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--percents", type=float, nargs="+", default=[0, 2, 5, 10])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--nodes", type=int, default=16)
    options = parser.parse_args()
    outcomes = defaultdict(list)
    with ExitStack() as cleanup:
        try:
            plane = ControlPlane(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        except MissingTool as missing:
            print(f"Skipped. {missing}", file=sys.stderr)
            return
        cleanup.callback(plane.stop)
        plane.start()
        print("headroom seed  before  planned  realised  share evictions unschedulable")
        for seed in options.seeds:
            for percent in options.percents:
                outcomes[percent].append(measure(plane, percent, seed, options.nodes))
                print(line(percent, seed, outcomes[percent][-1]), flush=True)
    for percent, its in outcomes.items():
        print(line(percent, "all", Outcome(*map(sum, zip(*its, strict=True)))))


if __name__ == "__main__":
    main()
