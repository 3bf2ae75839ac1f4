"""What the forecast expects, what is kept and launched for it, and what a wrong one costs."""

import math
from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.eligibility.inputs import Activity, PlanInputs
from karpweb.core.forecast.cycles import SLOT_SECONDS, DemandHistory, Slot
from karpweb.core.forecast.forecaster import Forecaster
from karpweb.core.model.provisioning import CronJob
from karpweb.core.planner.decide import decide
from karpweb.core.policy import DAY, DEFAULT_POLICY, HOUR, MINUTE, Mode
from karpweb.kube.decode import decode_object
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.playing import replay, stage
from karpweb.simulation.scenarios import builders as make
from karpweb.simulation.scenarios.demand import Scale, StartTasks
from karpweb.simulation.scenarios.library import MONDAY, Part, assemble, build_scenario
from tests import builders as b

DRIVEN = replace(DEFAULT_POLICY, mode=Mode.DRIVE)


def variant(**changes):
    return variants.of_policy("tried", replace(DRIVEN, **changes))


def plan_after(snapshots, policy=DRIVEN, **inputs):
    forecaster, policies = Forecaster(), {"default": policy}
    for snapshot in snapshots:
        forecaster.observe(snapshot)
    activity = Activity(forecast=forecaster.forecast(b.CATALOG, policies))
    plan_inputs = PlanInputs(now=snapshot.taken_at, activity=activity, **inputs)
    return decide(snapshot, b.CATALOG, policies, plan_inputs)


def test_jobs_every_five_minutes_keep_their_nodes_until_they_end():
    scenario = build_scenario("cron", days=0.15)
    last = scenario.start + 2 * HOUR
    scenario = replace(scenario, demand=[it for it in scenario.demand if it.at < last])
    kept, flapping = replay(scenario, variant()), replay(scenario, variant(forecast=False))
    assert kept.whole.launches < flapping.whole.launches / 3
    assert kept.whole.pending_seconds < flapping.whole.pending_seconds / 3
    assert kept.timeline[-1].usd_per_hour <= flapping.timeline[-1].usd_per_hour * 1.03


def test_rare_bursts_keep_no_node():
    job = make.job_pod("cron", "report", make.sized(2000, 4096))
    demand = [StartTasks(minute * MINUTE, job, 120, 6) for minute in range(5, 180, 30)]
    scenario = assemble("rare", Part([], demand), 3 * HOUR)
    assert replay(scenario, variant()).whole == replay(scenario, variant(forecast=False)).whole


@pytest.mark.parametrize(
    ("fields", "inputs", "is_kept"),
    [
        ({"schedule": "3 * * * *"}, {}, True),
        ({"schedule": "3 1 * * *", "time_zone": "Europe/Berlin"}, {}, True),
        ({"schedule": "40 * * * *"}, {}, False),
        ({"schedule": ""}, {}, False),
        ({"schedule": "3 * * * *", "time_zone": "Nowhere/../x"}, {}, False),
        ({"schedule": "3 * * * *"}, {"triggered": True}, False),
    ],
)
def test_an_empty_node_waits_for_a_cron_job_that_is_due_soon(fields, inputs, is_kept):
    job = CronJob(name="report", namespace="shop", parallelism=2, template=b.spec(1500), **fields)
    plan = plan_after([b.cluster(b.node("spare"), job)], **inputs)
    said = "The node is needed again at about 00:03 UTC, for 2 pods of CronJob shop/report."
    assert [it.message for node in plan.nodes for it in node.blockers] == [said] * is_kept


def test_a_cron_job_is_read_from_its_manifest():
    containers = [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]
    job = {"parallelism": 5, "completions": 3, "template": {"spec": {"containers": containers}}}
    spec = {"schedule": "@hourly", "timeZone": "Asia/Tokyo", "jobTemplate": {"spec": job}}
    found = decode_object("CronJob", {"metadata": {"name": "report"}, "spec": spec})
    assert (found.schedule, found.time_zone, found.parallelism) == ("@hourly", "Asia/Tokyo", 3)
    assert dict(found.template.requests)["cpu"] == 2000
    suspended = {"metadata": {"name": "report"}, "spec": spec | {"suspend": True}}
    assert decode_object("CronJob", suspended).schedule == ""


def test_auto_payback_grows_while_the_waste_lasts():
    def at(seconds):
        web = b.deployment("web", ["a", "b"] * 12, pod_spec=b.spec(150), started_at=b.NOW)
        return b.cluster(b.node("a"), b.node("b"), web, taken_at=b.NOW + seconds)

    early = plan_after([at(0), at(MINUTE)])
    assert not early.steps and "auto allows 20m" in early.nodes[0].blockers[0].message
    assert len(plan_after([at(0), at(2 * HOUR)]).removed_nodes) == 1


def history_of(cpu_at, days):
    history = DemandHistory()
    for moment in range(int(MONDAY), int(MONDAY + days * DAY), int(SLOT_SECONDS)):
        history.note(moment, Slot(round(cpu_at(moment - MONDAY)), 0, 0))
    return history


def test_a_daily_step_is_expected_and_a_single_one_is_not():
    daily = history_of(lambda at: 150 if 9 * HOUR <= at % DAY < 17 * HOUR else 100, 2.35)
    once = history_of(lambda at: 150 if at >= DAY + 9 * HOUR else 100, 2.35)
    now = MONDAY + 2 * DAY + 8.3 * HOUR
    assert (daily.change(now), once.change(now)) == (50, 0)


def test_monday_morning_is_expected_from_the_mondays_before():
    def working(at):
        return 150 if at // DAY % 7 < 5 and 9 * HOUR <= at % DAY < 17 * HOUR else 100

    assert history_of(working, 14.35).change(MONDAY + 14 * DAY + 8.3 * HOUR) == 50
    assert history_of(working, 12.35).change(MONDAY + 12 * DAY + 8.3 * HOUR) == 0


@pytest.mark.parametrize("seed", range(10))
def test_a_forecast_does_not_depend_on_what_came_after_it(seed):
    rng, now = Random(seed), MONDAY + 2.5 * DAY
    values = [rng.randint(50, 200) for _ in range(400)]
    so_far, whole = (history_of(lambda at: values[int(at // SLOT_SECONDS)], it) for it in (2.5, 4))
    assert so_far.change(now) == whole.change(now)


def service(replicas_at, hours):
    """One Deployment of pods that are small beside its pool."""
    key, ticks = "apps/Deployment/web", range(0, int(hours * HOUR), 120)
    demand = [Scale(at, key, round(replicas_at(at))) for at in ticks]
    objects = make.deployment("apps", "web", make.sized(1000, 3072), demand[0].replicas)
    return assemble("service", Part(objects, demand), hours * HOUR)


def test_a_steady_rise_gets_a_few_large_nodes_in_place_of_many_small_ones():
    scenario = service(lambda at: 400 + 20 * at / HOUR, hours=4)
    cluster, controller = stage(scenario, variant())
    runs = []
    controller.on_run_ended = runs.append
    cluster.advance(scenario.end)
    ahead = [run for run in runs if run.cause == "forecast"]
    assert {run.status for run in ahead} == {"succeeded"}
    assert {run.launches[0].instance_type.partition(".")[2] for run in ahead} <= {
        "2xlarge",
        "4xlarge",
    }
    without = replay(scenario, variant(launch_ahead_percent=0)).whole
    assert cluster.world.meter.launches < 0.6 * without.launches


WRONG = {
    "noise": lambda now: Random(now // SLOT_SECONDS).gauss(0, 100_000),
    "a shifted cycle": lambda now: -100_000 * math.cos(2 * math.pi * (now - MONDAY) / (4 * HOUR)),
    "a rise that never comes": lambda now: 500_000,
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_wrong_forecast_costs_at_most_five_percent(monkeypatch, wrong):
    scenario = service(lambda at: 200 + 30 * math.sin(2 * math.pi * at / (4 * HOUR)), hours=4)
    without = min(
        replay(scenario, variant(forecast=False, steering=steering)).whole.compute_cost
        for steering in (False, True)
    )
    monkeypatch.setattr(DemandHistory, "change", lambda _, now: WRONG[wrong](now))
    misled = replay(scenario, variant()).whole
    print(f"{wrong}: {misled.compute_cost / without:.3f}")
    assert misled.compute_cost <= 1.05 * without
