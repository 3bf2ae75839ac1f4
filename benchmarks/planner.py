"""The planner's cost against the lower bound and a model of Karpenter, and its speed at scale.

Every plan comes from the `karpweb plan` command and is replayed by an independent checker.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.planning.baseline import karpenter
from benchmarks.planning.checker import check
from benchmarks.planning.dumps import TAKEN, Json, dump
from benchmarks.planning.growth import fragmented
from benchmarks.planning.offers import read_offers, write_small_catalog

SHARED_CATALOG = Path(__file__).resolve().parents[2] / "shared/data/ec2/catalog.csv"
CLUSTERS = ("30:1", "30:2", "30:3", "100:1", "100:2", "100:3", "100:4")
MAX_NODES_PER_STEP = 10
# No timer and no price on churn.
UNHINDERED = {
    "waitForRollouts": False,
    "singleReplica": "evict",
    **dict.fromkeys(("emptyAfter", "underutilizedAfter", "minNodeAge", "minPodAge"), "0s"),
    **dict.fromkeys(("headroomPercent", "minSavingsPercent", "evictionCost", "launchCost"), 0),
}


class Usage(NamedTuple):
    cpu_seconds: float
    peak_gib: float


class Planned(NamedTuple):
    figures: Json
    lower_bound: float
    usage: Usage

    @property
    def ratio(self) -> float:
        return float(self.figures["after"]) / self.lower_bound


def run(command: list[str], output: Path) -> Usage:
    with output.open("wb") as file, subprocess.Popen(command, stdout=file) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(usage.ru_utime + usage.ru_stime, peak_bytes / 2**30)


class Bench:
    def __init__(self, folder: Path, catalog: Path) -> None:
        self.folder, self.catalog, self.offers = folder, catalog, read_offers(catalog)
        self.dump = folder / "cluster.json"

    def generate(self, size: int, seed: int) -> None:
        self.dump.write_text(json.dumps(dump(fragmented(size, seed, self.offers))))

    def plan(self, most_evictions: int | None = None, *, v2: bool = False) -> Planned:
        """Plans with nothing in the way, or under the `v2` default. Both include the advice."""
        policy, output = self.folder / "policy.json", self.folder / "plan.json"
        document = {
            "apiVersion": "karpweb.io/v1",
            "kind": "ConsolidationPolicy",
            "metadata": {"name": "default"},
            "spec": UNHINDERED | {"maxEvictionsPerRun": most_evictions},
        }
        policy.write_text(json.dumps(document))
        options = ["--catalog", self.catalog, "--now", TAKEN, "-o", "json"]
        options += [] if v2 else ["--policy", policy]
        command = [sys.executable, "-m", "karpweb", "plan", self.dump, *options]
        usage = run(list(map(str, command)), output)
        plan = json.loads(output.read_text())
        figures = check(json.loads(self.dump.read_text())["items"], plan, self.offers)
        is_over = most_evictions is not None and figures["evictions"] > most_evictions
        if is_over or figures["largest_step"] > MAX_NODES_PER_STEP:
            sys.exit(f"The plan breaks a limit: {figures}")
        return Planned(figures, plan["cost_per_hour"]["lower_bound"], usage)

    def load_seconds(self) -> float:
        """Of `json.load` alone, without the interpreter's start and end."""
        script = (
            "import json, os, sys, time; start = time.process_time(); "
            "data = json.load(open(sys.argv[1])); "
            "print(time.process_time() - start, flush=True); os._exit(0)"
        )
        run([sys.executable, "-c", script, str(self.dump)], self.folder / "seconds")
        return float((self.folder / "seconds").read_text())


def compare_costs(bench: Bench, clusters: list[str]) -> None:
    print("Cost ÷ lower bound. The capped plan may evict as many pods as Balanced did.")
    print("nodes seed | karpweb evictions | Karpenter evictions | capped Balanced evictions")
    rows = []
    for size, seed in (map(int, each.split(":")) for each in clusters):
        nodes = fragmented(size, seed, bench.offers)
        default, balanced = (karpenter(nodes, bench.offers, balanced=it) for it in (False, True))
        bench.generate(size, seed)
        free, capped = bench.plan(), bench.plan(balanced.evictions)
        row = (
            free.ratio,
            default.usd_per_hour / free.lower_bound,
            capped.ratio,
            balanced.usd_per_hour / capped.lower_bound,
        )
        rows.append(row)
        print(
            f"{size:5} {seed:4} | {row[0]:7.3f} {free.figures['evictions']:9} | {row[1]:9.3f} "
            f"{default.evictions:9} | {row[2]:6.3f} {row[3]:8.3f} {balanced.evictions:9}",
            flush=True,
        )
    for title, ours, target in (("Evictions unlimited", 0, 1.05), ("Evictions capped", 2, 1.03)):
        mean, theirs = (statistics.mean(row[n] for row in rows) for n in (ours, ours + 1))
        wins = sum(row[ours] < row[ours + 1] for row in rows)
        print(
            f"{title}: mean {mean:.3f} (target {target}) against {theirs:.3f}, "
            f"lower on {wins} of {len(rows)} clusters"
        )


def measure_scale(bench: Bench, size: int) -> None:
    bench.generate(size // 10, 1)
    tenth = bench.plan().usage.cpu_seconds
    bench.generate(size, 1)
    for title, v2 in (("the v2 default", True), ("no blockers", False)):
        before, planned, after = bench.load_seconds(), bench.plan(v2=v2), bench.load_seconds()
        seconds, left = planned.usage.cpu_seconds, planned.figures["after"]
        print(
            f"{size} nodes, {title}: {seconds:.1f} s of CPU, "
            f"{2 * seconds / (before + after):.1f} x json.load (target 5), "
            f"{planned.usage.peak_gib:.2f} GiB (target 2). "
            f"Leaves {left:.2f} of {planned.figures['before']:.2f} USD/h, "
            f"{planned.ratio:.3f} x the lower bound"
        )
    print(f"{seconds / tenth:.1f} x the time for {size // 10} nodes (target 15)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalog", type=Path, help="a catalog CSV with allocatable columns")
    parser.add_argument("--clusters", nargs="*", default=CLUSTERS, metavar="NODES:SEED")
    parser.add_argument("--scale", type=int, default=5000, help="nodes for the speed test, or 0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, catalog = Path(name), options.catalog or SHARED_CATALOG
        if not options.catalog and not catalog.exists():
            catalog = write_small_catalog(folder / "small.csv")
        bench = Bench(folder, catalog)
        print(f"{len(bench.offers)} instance types from {catalog.name}")
        if options.clusters:
            compare_costs(bench, options.clusters)
        if options.scale:
            measure_scale(bench, options.scale)


if __name__ == "__main__":
    main()
