"""A recording from a real API server, scheduler and executor, replayed under its own policy."""

import json
import time
from datetime import UTC, datetime

import pytest

pytestmark = [pytest.mark.live, pytest.mark.long, pytest.mark.timeout(1200)]

SIZES = {"web": ("1", "2Gi"), "api": ("500m", "2Gi"), "worker": ("1500m", "3Gi")}
# Replicas of each, for a minute and a half at a time.
LOAD = [(6, 8, 3), (16, 10, 8), (7, 6, 4), (14, 16, 6), (5, 6, 2)]
PHASE_SECONDS = 90


def test_it_gives_the_real_cost_and_evictions(kube, stack):
    kube.add_pool()
    nodes = kube.add_nodes(10, "m5.xlarge")
    for index, (name, (cpu, memory)) in enumerate(SIZES.items()):
        kube.add_deployment(name, on=nodes[index:], cpu=cpu, memory=memory)
    kube.karpenter.provisions = True
    kube.kubelet.start_seconds = 2
    stack.start()
    stack.apply_policy(mode="drive", interval="15s", minNodeAge="20s")

    started, usd = time.time(), 0.0
    sampled_at = started
    for phase, counts in enumerate(LOAD, 1):
        for name, count in zip(SIZES, counts, strict=True):
            kube.scale(name, count)
        while sampled_at < started + phase * PHASE_SECONDS:
            time.sleep(1)
            earlier, sampled_at = sampled_at, time.time()
            usd += kube.cost_per_hour() * (sampled_at - earlier) / 3600
    evictions = len(kube.evictions())
    time.sleep(15)

    start, end = (datetime.fromtimestamp(each, UTC).isoformat() for each in (started, sampled_at))
    arguments = ["--history", "--policy=current", f"--start={start}", f"--end={end}", "-o", "json"]
    [replayed] = json.loads(stack.command("replay", *arguments).stdout)["results"]
    print(f"real: {usd:.4f} USD, {evictions} evictions; replayed: {replayed}")
    assert evictions >= 10
    assert replayed["compute_cost"] == pytest.approx(usd, rel=0.05)
    assert replayed["evictions"] == pytest.approx(evictions, rel=0.2)
