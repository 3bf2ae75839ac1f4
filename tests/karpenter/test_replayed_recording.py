"""A recording from a real API server, scheduler, Karpenter and executor, replayed under its policy.

The scheduler breaks ties at random, and one such choice changes all that follows. Only a recording
with some hundreds of evictions says more than chance does.
"""

import json
import math
import time
from datetime import UTC, datetime
from random import Random

import psycopg
import pytest

from tests.harness.waiting import wait_until

pytestmark = [pytest.mark.karpenter, pytest.mark.long, pytest.mark.timeout(2400)]

PHASES, PHASE_SECONDS = 32, 45
PHASES_A_WAVE = 8


@pytest.fixture
def kube(real_kube):
    return real_kube


def load_of(chance):
    """Replicas by phase: a wave that the Deployments roughly share, with noise."""
    mean, lag = chance.randint(5, 14), chance.uniform(-1, 1)
    waves = (math.sin(2 * math.pi * (phase + lag) / PHASES_A_WAVE) for phase in range(PHASES + 1))
    return [max(2, round(mean * (1 + 0.5 * wave + chance.gauss(0, 0.1)))) for wave in waves]


@pytest.mark.parametrize("seed", [1])
def test_it_gives_the_real_cost_and_evictions(kube, stack, seed):
    chance = Random(seed)
    loads = {f"app-{number}": load_of(chance) for number in range(14)}
    kube.add_pool()
    for name, load in loads.items():
        cpu = chance.choice((500, 1000, 1000, 1500, 2000))
        memory = cpu * chance.choice((1, 2, 4))
        kube.add_deployment(name, replicas=load[0], cpu=f"{cpu}m", memory=f"{memory}Mi")
    kube.kubelet.start_seconds = 2
    stack.start()
    stack.apply_policy(base={}, mode="drive", interval="15s", minNodeAge="20s")

    started, usd, before = time.time(), 0.0, len(kube.evictions())
    sampled_at = started
    for phase in range(1, PHASES + 1):
        for name, load in loads.items():
            kube.scale(name, load[phase])
        while sampled_at < started + phase * PHASE_SECONDS:
            time.sleep(1)
            earlier, sampled_at = sampled_at, time.time()
            usd += kube.cost_per_hour() * (sampled_at - earlier) / 3600
    evictions = len(kube.evictions()) - before
    with psycopg.connect(stack.database_url, autocommit=True) as database:
        query = "select max(ended_at) >= %s from replays_recordedstretch"
        wait_until(lambda: database.execute(query, [sampled_at]).fetchone()[0], what="the record")

    start, end = (datetime.fromtimestamp(each, UTC).isoformat() for each in (started, sampled_at))
    arguments = ["--history", "--policy=current", f"--start={start}", f"--end={end}", "-o", "json"]
    [replayed] = json.loads(stack.command("replay", *arguments).stdout)["results"]
    print(f"real: {usd:.4f} USD, {evictions} evictions; replayed: {replayed}")
    assert evictions >= 100
    assert replayed["compute_cost"] == pytest.approx(usd, rel=0.05)
    assert replayed["evictions"] == pytest.approx(evictions, rel=0.2)
