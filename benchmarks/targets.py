"""The default policy against Karpenter's settings, in replay, with the targets that it must meet.

python -m benchmarks.targets [--trace F]... [--results F] [--plot docs/images/week.svg]
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.plot import save_plot
from karpweb.core.scheduling.schedulers import Scoring
from karpweb.files.traces import TraceOptions, read_trace
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.scenarios.demand import with_scoring
from karpweb.simulation.scenarios.library import SCENARIOS, build_scenario
from karpweb.simulation.scenarios.traces import trace_scenario
from karpweb.terminal import table

# None of these played a part in choosing the defaults.
SEEDS = (611, 712, 813)
OURS, DEFAULT, BALANCED = "default", "karpenter-default", "karpenter-balanced"
MEASURES = ("compute_cost", "evictions", "launches", "pending_seconds")
# After a variant's name: with the scheduler set to MostAllocated.
PACKED = "+MostAllocated"
OTHERS = (
    *(BALANCED, f"{BALANCED}:5m", f"{BALANCED}:30m"),
    *(BALANCED + PACKED, f"{BALANCED}:5m{PACKED}", OURS + PACKED),
)


class Target(NamedTuple):
    """The most that each measure may be, in percent of the rival's."""

    demand: str
    rival: str
    limits: dict[str, float]


TARGETS = (
    Target("week", DEFAULT, dict(zip(MEASURES, (102, 7, 25, 50), strict=True))),
    Target("cron", BALANCED, {"launches": 5}),
    Target("cron", f"{BALANCED}:5m", {"compute_cost": 101}),
    Target("sawtooth", BALANCED, {"compute_cost": 102, "evictions": 25, "launches": 100}),
    Target("rollout", BALANCED, {"compute_cost": 103, "evictions": 50}),
    Target("ci", BALANCED, {"compute_cost": 105, "launches": 105}),
)
TRACE_LIMITS = {"compute_cost": 103.0, "evictions": 50.0}


class Case(NamedTuple):
    # A scenario's name, or the path of a trace.
    demand: str
    seed: int
    variant: str


Results = dict[Case, dict[str, float]]


def play(case: Case) -> dict[str, float]:
    """A trace is judged by its second half, since its first days were used in tuning."""
    if is_built_in := case.demand in SCENARIOS:
        scenario = build_scenario(case.demand, case.seed, days=None if case.demand == "week" else 3)
    else:
        series = read_trace(case.demand, TraceOptions()).series
        scenario = trace_scenario(case.demand, series, case.seed)
    if case.variant.endswith(PACKED):
        scenario = with_scoring(scenario, Scoring.MOST_ALLOCATED)
    variant = variants.named(case.variant.removesuffix(PACKED))
    assert variant is not None
    result = replay(scenario, variant)
    figures = result.whole if is_built_in else result.second_half
    return {name: getattr(figures, name) for name in MEASURES}


def seeds_of(demand: str, seeds: Sequence[int]) -> Sequence[int]:
    return seeds if demand in SCENARIOS else seeds[:1]


def play_all(targets: Sequence[Target], seeds: Sequence[int], kept: Path | None) -> Results:
    """Plays the cases that the file of results lacks, and adds each to it."""
    cases = [
        Case(target.demand, seed, variant)
        for target in targets
        for seed in seeds_of(target.demand, seeds)
        for variant in (OURS, target.rival)
    ]
    cases += (Case(target.demand, seeds[0], other) for target in targets for other in OTHERS)
    lines = map(json.loads, kept.read_text().splitlines() if kept and kept.exists() else ())
    results = {Case(*case): figures for case, figures in lines}
    missing = [case for case in dict.fromkeys(cases) if case not in results]
    with ProcessPoolExecutor() as pool:
        for case, figures in zip(missing, pool.map(play, missing), strict=True):
            results[case] = figures
            if kept:
                with kept.open("a") as file:
                    print(json.dumps([case, figures]), file=file)
    return results


def percents(results: Results, target: Target, variant: str, seeds: Sequence[int]) -> list[float]:
    """Each measure, summed over the seeds, in percent of the rival's. NaN where that has none."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for name in dict.fromkeys((variant, target.rival)):
        for seed in seeds:
            sums[name].update(results[Case(target.demand, seed, name)])
    ours, theirs = sums[variant], sums[target.rival]
    return [100 * ours[it] / theirs[it] if theirs[it] else float("nan") for it in MEASURES]


def rows_of(results: Results, target: Target, seeds: Sequence[int]) -> Iterator[list[object]]:
    """Ours on all seeds and on each, then the other settings on the first."""
    each_seed = [(OURS, [seed]) for seed in seeds if len(seeds) > 1]
    others = [(other, seeds[:1]) for other in OTHERS if other != target.rival]
    for variant, some in ((OURS, seeds), *each_seed, *others):
        found = dict(zip(MEASURES, percents(results, target, variant, some), strict=True))
        missed = [name for name, limit in target.limits.items() if found[name] > limit]
        verdict = f"misses {', '.join(missed)}" if missed else "meets"
        name, shown = Path(target.demand).name, (f"{each:.1f}%" for each in found.values())
        yield [name, target.rival, variant, ",".join(map(str, some)), *shown, verdict]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--trace", action="append", default=[], help="a CSV, as for replay")
    parser.add_argument("--results", type=Path, help="keeps the results, and skips those it has")
    parser.add_argument("--plot", type=Path, help="an SVG of the week; needs Chromium")
    options = parser.parse_args()
    targets = [*TARGETS, *(Target(path, BALANCED, TRACE_LIMITS) for path in options.trace)]
    results = play_all(targets, options.seeds, options.results)
    rows = [
        row for it in targets for row in rows_of(results, it, seeds_of(it.demand, options.seeds))
    ]
    print(table(("demand", "against", "variant", "seeds", *MEASURES, "target"), rows))
    if options.plot:
        first = options.seeds[:1]
        points = {it: percents(results, TARGETS[0], it, first) for it in (OURS, DEFAULT, *OTHERS)}
        save_plot({name: (each[1], each[0]) for name, each in points.items()}, options.plot)


if __name__ == "__main__":
    main()
