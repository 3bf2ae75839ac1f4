"""The built-in, seeded scenarios. Each starts on a Monday at midnight UTC."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import ClusterObject
from karpweb.core.policy import DAY, HOUR, MINUTE
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.demand import (
    Demand,
    RollOut,
    Scale,
    Scenario,
    StartTasks,
    Upgrade,
)
from karpweb.simulation.scenarios.prices import BUILT_IN_CATALOG

MONDAY = 1_795_996_800.0
MAX_DAYS = 31
# An HPA ignores changes in load smaller than this.
HPA_TOLERANCE = 0.1


class Part(NamedTuple):
    """The objects and the demand of one group of workloads in a scenario."""

    objects: list[ClusterObject]
    # With times counted from the start.
    demand: list[Demand]


def _is_working_time(second: float) -> bool:
    return second // DAY % 7 < 5 and 8 * HOUR <= second % DAY < 18 * HOUR


def _base_nodes(rng: Random, seconds: float) -> Part:
    """About five full nodes that never change."""
    objects: list[ClusterObject] = []
    for index in range(12):
        app, cpu = f"base-{index}", rng.choice((500, 750, 1000))
        objects += make.deployment("base", app, make.sized(cpu, cpu * 3), 6000 // cpu)
    return Part(objects, [])


def _cron(rng: Random, seconds: float) -> Part:
    """Every five minutes, Jobs that need about a node for one to three minutes."""
    job = make.job_pod("cron", "report", make.sized(2000, 4096))
    starts = range(int(5 * MINUTE), int(seconds), int(5 * MINUTE))
    return Part([], [StartTasks(at, job, rng.randint(60, 180), rng.randint(4, 8)) for at in starts])


def _ci(rng: Random, seconds: float) -> Part:
    """About four pipelines an hour on working days, of Jobs that must not be disrupted."""
    job = make.job_pod("ci", "build", make.sized(2000, 6144), {keys.DO_NOT_DISRUPT: "true"})
    demand: list[Demand] = []
    at = 0.0
    while (at := at + round(rng.expovariate(4 / HOUR))) < seconds:
        if _is_working_time(at):
            lengths = (rng.randint(4, 20) * MINUTE for _ in range(rng.randint(1, 3)))
            demand += (StartTasks(at, job, length, rng.randint(2, 6)) for length in lengths)
    return Part([], demand)


def _rollout(rng: Random, seconds: float) -> Part:
    """A Deployment of 200 pods, released three times on each working day."""
    objects = make.deployment("shop", "storefront", make.sized(400, 1024), 200)
    times = (
        day * DAY + hour * HOUR + rng.randint(0, 90) * MINUTE
        for day in range(math.ceil(seconds / DAY))
        for hour in (9, 12, 15)
    )
    releases = [at for at in times if at < seconds and _is_working_time(at)]
    return Part(objects, [RollOut(at, "shop/Deployment/storefront") for at in releases])


def _sawtooth(rng: Random, seconds: float) -> Part:
    """An HPA that adds about five nodes two to four times an hour, and then drops them."""
    key, floor = "queue/Deployment/consumer", 6
    demand: list[Demand] = []
    at = 0.0
    while (at := at + rng.randint(15, 30) * MINUTE) < seconds - 15 * MINUTE:
        peak = floor + rng.randint(28, 42)
        demand += (
            Scale(at + step * MINUTE, key, floor + (peak - floor) * (step + 1) // 3)
            for step in range(3)
        )
        demand.append(Scale(at + rng.randint(8, 12) * MINUTE, key, floor))
    return Part(make.deployment("queue", "consumer", make.sized(2000, 4096), floor), demand)


def _services(rng: Random, seconds: float) -> Part:
    """About 1,300 pods of many sizes and rules, most of them under HPAs with a daily cycle."""
    part, pods = Part([], []), 0
    while pods < 1300:
        app = f"service-{len(part.objects)}"
        cpu = rng.choices((50, 100, 250, 500, 1000, 2000), (14, 28, 28, 17, 9, 4))[0]
        memory_mib = cpu * rng.choices((1, 2, 4, 8), (15, 35, 35, 15))[0]
        replicas = min(120, max(3, round(rng.lognormvariate(2.6, 0.9))))
        rule = rng.choices(("none", "apart", "spread"), (74, 12, 14))[0]
        spec = make.sized(
            cpu,
            memory_mib,
            anti_affinity=make.one_per_node(app) if rule == "apart" else (),
            spreads=make.across_zones(app) if rule == "spread" else (),
        )
        first = replicas = min(replicas, 6) if rule == "apart" else replicas
        if rule != "apart" and rng.random() < 0.75:
            # Its own generator, so that a shorter run is the start of a longer one.
            (_, first), *later = _daily_cycle(Random(rng.random()), replicas, seconds)
            part.demand.extend(Scale(at, f"apps/Deployment/{app}", count) for at, count in later)
        part.objects.extend(make.deployment("apps", app, spec, first))
        if rng.random() < 0.5:
            part.objects.append(make.budget("apps", app, first))
        pods += replicas
    return part


def _daily_cycle(rng: Random, mean: int, seconds: float) -> Iterator[tuple[float, int]]:
    swing, busiest = rng.uniform(0.2, 0.6), rng.gauss(14, 1.5) * HOUR
    offset, noise, replicas = rng.randrange(5) * MINUTE, 0.0, 0
    for tick in range(math.ceil(seconds / (5 * MINUTE))):
        at = tick * 5 * MINUTE + offset
        noise = 0.9 * noise + rng.gauss(0, 0.015)
        wave = math.cos(2 * math.pi * (at - busiest) / DAY)
        if at // DAY % 7 >= 5:
            wave = (wave - 1) * 0.7 + 0.4
        load = max(2.0, mean * (1 + swing * wave + noise))
        if abs(load - replicas) > HPA_TOLERANCE * replicas and math.ceil(load) != replicas:
            replicas = math.ceil(load)
            yield at, replicas


def _upgrade(rng: Random, seconds: float) -> Part:
    """A new image late on the first morning."""
    return Part([], [Upgrade(10 * HOUR + rng.randint(0, 120) * MINUTE, "default")])


class Recipe(NamedTuple):
    """A built-in scenario: its summary, its usual length and its parts."""

    summary: str
    days: int
    parts: tuple[Callable[[Random, float], Part], ...]


SCENARIOS = {
    "cron": Recipe("Jobs every 5 minutes over 5 base nodes", 1, (_base_nodes, _cron)),
    "ci": Recipe("Working-day bursts of CI jobs, from zero nodes", 1, (_ci,)),
    "rollout": Recipe("Three releases of a 200-pod Deployment", 1, (_rollout,)),
    "sawtooth": Recipe(
        "An HPA that adds about 5 nodes several times an hour", 1, (_base_nodes, _sawtooth)
    ),
    "upgrade": Recipe(
        "A new image at about 11:00, for about 1,300 pods with a daily cycle",
        2,
        (_services, _upgrade),
    ),
    "week": Recipe(
        "The first four, on top of about 1,500 pods with a daily cycle",
        7,
        (_services, _cron, _ci, _rollout, _sawtooth),
    ),
}


def build_scenario(
    name: str, seed: int = 1, catalog: Catalog | None = None, days: float | None = None
) -> Scenario:
    if name not in SCENARIOS:
        cause = f"there is no scenario {name!r}; choose one of {', '.join(SCENARIOS)}"
        raise InputError(cause, field="scenario")
    if days is not None and not 0 < days <= MAX_DAYS:
        raise InputError(f"must be above 0 and at most {MAX_DAYS}", field="days")
    seconds = (days or SCENARIOS[name].days) * DAY
    parts = [each(Random(f"{seed}{each.__name__}"), seconds) for each in SCENARIOS[name].parts]
    objects = [each for part in parts for each in part.objects]
    demand = [each for part in parts for each in part.demand]
    return assemble(name, Part(objects, demand), seconds, seed=seed, catalog=catalog)


def assemble(
    name: str,
    part: Part,
    seconds: float,
    *,
    start: float = MONDAY,
    seed: int = 1,
    catalog: Catalog | None = None,
) -> Scenario:
    """A scenario on one general NodePool, whose nodes Karpenter has just provisioned."""
    catalog = BUILT_IN_CATALOG if catalog is None else catalog
    snapshot = make.bring_up([make.general_pool(catalog), *part.objects], catalog, start, seed)
    if waiting := snapshot.pods_on(""):
        raise InputError(f"has no offering that can run pod {waiting[0].key}", field="catalog")
    demand = [replace(each, at=start + each.at) for each in part.demand if each.at < seconds]
    demand.sort(key=lambda each: each.at)
    return Scenario(
        name=name, snapshot=snapshot, catalog=catalog, demand=demand, end=start + seconds, seed=seed
    )
