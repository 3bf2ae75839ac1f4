"""Planning under the costliest windows that are accepted, against planning under none."""

import json
import time

from msgspec.structs import replace

from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DAY, DEFAULT_POLICY, Window
from tests import builders as build

NODES, TEAMS, ZONE = 300, 3000, "Europe/Berlin"
# The day before the clocks change.
NOW = 1806148800.0


def every_minute(allow: bool, seconds: float, number: int) -> Window:
    """No two numbers give the same schedule, so that nothing is worked out only once."""
    schedule = f"0-{number},{number}-59 * * * *"
    return Window(allow=allow, schedule=schedule, duration_seconds=seconds, time_zone=ZONE)


CASES = {
    "50 allows of 1 to 50 s": [every_minute(True, n, n) for n in range(1, 51)],
    "25 allows and 25 denies of 1m": [every_minute(n % 2 == 0, 60, n) for n in range(50)],
    "25 allows and 25 denies of 366d": [every_minute(n % 2 == 0, 366 * DAY, n) for n in range(50)],
}


def team_windows(number: int) -> dict[str, str]:
    window = {"action": "allow", "schedule": "* * * * *", "duration": f"{60 + number}s"}
    return {keys.WINDOWS: json.dumps([window | {"timeZone": ZONE}])}


def seconds_to_plan(windows: list[Window], *, has_teams: bool = False) -> float:
    """Closed windows are ignored, as in a dry run, so every case plans the same nodes."""
    names = [f"node-{number}" for number in range(NODES)]
    workloads = [
        build.deployment(
            f"app-{number}",
            [names[(number + replica) % NODES] for replica in range(2)],
            pod_spec=build.spec(50 + number % 7 * 10),
            annotations=team_windows(number) if has_teams else {},
        )
        for number in range(TEAMS)
    ]
    snapshot = build.cluster([build.node(name) for name in names], *workloads)
    policies = {"default": replace(DEFAULT_POLICY, windows=tuple(windows))}
    started = time.process_time()
    decide(snapshot, build.CATALOG, policies, PlanInputs(now=NOW, ignore_windows=True))
    return time.process_time() - started


def main() -> None:
    seconds_to_plan([])
    print(f"no windows: {(plain := seconds_to_plan([])):.2f} s")
    for name, windows in CASES.items():
        print(f"{name}: {seconds_to_plan(windows) / plain:.2f} times")
    print(f"{TEAMS} teams' windows: {seconds_to_plan([], has_teams=True) / plain:.2f} times")


if __name__ == "__main__":
    main()
