"""Runs on the real control plane, PostgreSQL and Redis, while the parts around them fail."""

import os
import random

import pytest

from tests.live.faults import STATES, Echo, Trial, keep_new_pods_unready

FAULTS = (
    "kill_worker",
    "restart_redis",
    "restart_postgres",
    "restart_api_server",
    "restart_observer",
    "pause",
    "freeze_worker",
)
SCHEDULES = int(os.environ.get("KARPWEB_TEST_FAULT_SCHEDULES", "200"))
SCHEDULES_PER_STACK = 10


def test_a_run_survives_its_worker_being_killed_in_every_state(kube, stack):
    trial = Trial(kube, stack.start(), "killed")
    stack["worker"].freeze()
    trial.trigger()
    for state in STATES:
        trial.reach(state)
        trial.kill_worker()
    assert trial.assert_unharmed()["status"] == "succeeded"


def test_a_run_survives_doubled_tasks_and_a_frozen_worker(kube, stack):
    trial, echo = Trial(kube, stack.start(), "doubled"), Echo(stack.redis.url)
    echo.start()
    trial.trigger()
    trial.reach("evicting")
    trial.freeze_worker()
    assert trial.assert_unharmed()["status"] == "succeeded"
    assert echo.is_alive() and len(echo.copies) > 10


def test_a_run_and_a_pause_survive_restarts_of_redis_postgresql_and_the_api_server(kube, stack):
    trial = Trial(kube, stack.start(), "restarted")
    keep_new_pods_unready(kube)
    trial.trigger()
    trial.reach("launched")
    trial.restart_redis()
    trial.reach("tainted")
    trial.restart_api_server()
    trial.reach("evicting")
    trial.pause()
    trial.restart_postgres()
    kube.kubelet.keeps_unready = lambda pod: False
    assert trial.assert_unharmed()["code"] == "paused"


def schedule_of(seed):
    """Up to three faults, each at a state of the run."""
    rng, order = random.Random(seed), list(STATES)
    faults = rng.sample(FAULTS, rng.randint(1, 3))
    return sorted(((rng.choice(order), f) for f in faults), key=lambda at: order.index(at[0]))


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("first_seed", range(0, SCHEDULES, SCHEDULES_PER_STACK))
def test_seeded_schedules_of_faults(kube, stack, first_seed):
    stack.start()
    echo = None
    for seed in range(first_seed, min(first_seed + SCHEDULES_PER_STACK, SCHEDULES)):
        if first_seed % 20 and not (echo and echo.is_alive()):
            (echo := Echo(stack.redis.url)).start()
        trial = Trial(kube, stack, f"seed-{seed}")
        print(seed, schedule_of(seed))
        trial.trigger()
        for state, fault in schedule_of(seed):
            trial.reach(state)
            getattr(trial, fault)()
        run = trial.assert_unharmed()
        assert run["status"] == "succeeded" or run["code"] == "paused", (seed, run["message"])
        trial.clear()
