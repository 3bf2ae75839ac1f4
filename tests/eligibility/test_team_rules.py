"""What a team writes on its Namespace, workloads and pods."""

import json
from random import Random

import pytest
from msgspec.structs import replace

from apps.accounts.access import Role
from apps.runs.tasks import assess_cluster
from karpweb.core import eligibility
from karpweb.core.disruption.holds import HoldRules, machines_to_hold, released_nodes
from karpweb.core.eligibility.annotations import annotation_warnings
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.objects import Namespace, Owner, Workload
from karpweb.core.model.provisioning import CronJob
from karpweb.core.policy import HOUR, Mode, PodHandling
from tests import builders as b
from tests.rotation.scenes import MANAGED, drifted
from tests.runs.bench import ONE_TYPE, thin_nodes

TONIGHT = "2026-12-01T22:00:00Z"
NIGHTS = {"action": "allow", "schedule": "0 22 * * *", "duration": "1h"}
PAUSED = {keys.PAUSED_UNTIL: TONIGHT}
PLACES = {"Namespace": "shop", "Deployment": "shop/web", "Pod": "shop/web-0"}


def annotated(place, annotations, node=None):
    deployment, replica_set, pod = b.deployment("web", ["a"])
    parts = {
        "Namespace": Namespace(name="shop"),
        "Deployment": deployment,
        "ReplicaSet": replica_set,
        "Pod": pod,
    }
    parts[place] = replace(parts[place], annotations=annotations)
    return b.cluster(node or b.node("a"), *parts.values())


def blockers(snapshot, policy=None, **inputs):
    policies, given = {"default": policy or b.policy()}, PlanInputs(**{"now": b.NOW} | inputs)
    return eligibility.find_candidates(snapshot, policies, given).blockers.get("a", [])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("key", "text", "code", "clears_at"),
    [
        (keys.KEEP, "true", "team-keep", None),
        (keys.KEEP, " True ", "team-keep", None),
        (keys.PAUSED_UNTIL, "2026-12-01t23:00:00+01:00", "team-pause", TONIGHT),
        (keys.WINDOWS, json.dumps([NIGHTS]), "team-window", TONIGHT),
        (
            keys.WINDOWS,
            "- action: Allow\r\n  schedule: 0 22 * * *\r\n  duration: 1h",
            "team-window",
            TONIGHT,
        ),
        (keys.KEEP, "ture", "bad-annotation", None),
        (keys.PAUSED_UNTIL, "2020-01-01", "bad-annotation", None),
        (keys.PAUSED_UNTIL, "", "bad-annotation", None),
        (keys.WINDOWS, "[{action: allow", "bad-annotation", None),
        (keys.WINDOWS, "nights", "bad-annotation", None),
        (keys.WINDOWS, "[" * 8000, "bad-annotation", None),
        (keys.WINDOWS, " " * 9000 + "[]", "bad-annotation", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_rule_keeps_the_pods_and_names_its_object(place, key, text, code, clears_at):
    (blocker,) = blockers(annotated(place, {key: text}), triggered=True, ignore_windows=True)
    assert (blocker.code, blocker.object, blocker.clears_at) == (code, PLACES[place], clears_at)
    assert blocker.message.startswith(f"{place} {PLACES[place]}")


def test_rules_that_allow_it_lift_nothing_and_the_strictest_wins():
    allowing = {keys.KEEP: "false", keys.WINDOWS: json.dumps([NIGHTS]), **PAUSED}
    snapshot, tonight = annotated("Pod", allowing), b.NOW + 22 * HOUR
    assert blockers(snapshot, now=tonight) == []
    strict = replace(
        snapshot, namespaces={"shop": Namespace(name="shop", annotations={keys.KEEP: "true"})}
    )
    assert [each.code for each in blockers(strict, now=tonight)] == ["team-keep"]


def test_rules_reach_neither_daemons_nor_pods_through_a_replica_sets_stale_copy():
    keep = {keys.KEEP: "true"}
    assert blockers(annotated("ReplicaSet", keep)) == []
    daemon = b.pod("agent", "a", owner=Owner("DaemonSet", "agent"), annotations=keep)
    assert blockers(b.cluster(b.node("a"), Namespace(name="shop", annotations=keep), daemon)) == []


def test_a_cron_jobs_rule_reaches_the_pods_of_its_jobs():
    job = b.pod("report-29-x", "a", owner=Owner("Job", "report-29"))
    snapshot = b.cluster(
        b.node("a"), job, CronJob(name="report", namespace="shop", annotations=PAUSED)
    )
    (blocker,) = blockers(snapshot, b.policy(job_pods=PodHandling.EVICT))
    assert blocker.message.startswith("CronJob shop/report is paused")


@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_annotation_never_raises(seed):
    rng, text = Random(seed), list(json.dumps([NIGHTS | {"timeZone": "Europe/Berlin"}]))
    for _ in range(rng.randint(1, 4)):
        text[rng.randrange(len(text))] = rng.choice('{}[]*&!:,"\x00é-?% \n')
    found = blockers(annotated("Namespace", {keys.WINDOWS: "".join(text)}))
    assert [each.code for each in found] in (["team-window"], ["bad-annotation"])


def test_gate_mode_holds_a_teams_nodes_and_neither_drift_nor_its_deadline_lifts_that():
    policies = {"default": b.policy(mode=Mode.GATE, drift_deadline_seconds=HOUR, **MANAGED)}
    for node in (b.node("a"), drifted(b.node("a"))):
        for rules, held in ((PAUSED, ["a"]), ({}, [])):
            snapshot = annotated("Namespace", rules, node)
            released = frozenset(released_nodes(snapshot, policies, PlanInputs(now=b.NOW)))
            found = machines_to_hold(
                snapshot, HoldRules(policies=policies, released=released, now=b.NOW)
            )
            assert [each.name for each in found] == held


@pytest.mark.parametrize("place", ["Namespace", "Deployment"])
def test_a_pause_in_mid_drain_stops_the_evictions_before_the_observer_has_seen_it(bench_of, place):
    bench = bench_of(thin_nodes(6, Namespace(name="shop")), ONE_TYPE)
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    live, bench.is_observing = bench.sim.world.live, False
    subject = (
        live.namespaces["shop"] if place == "Namespace" else live.workloads["shop/Deployment/web"]
    )
    bench.sim.world.store.put(subject, annotations=PAUSED)
    for _ in range(20):
        bench.tick()
    bench.is_observing = True
    assert len(bench.evicted) == 1
    bench.finish(run)
    assert len(bench.evicted) == 1 and not bench.leftovers()


def test_the_platform_team_sees_what_a_teams_pause_costs(bench_of, api_as):
    bench = bench_of(thin_nodes(6, Namespace(name="shop", annotations=PAUSED)), ONE_TYPE)
    assess_cluster(bench.cluster.pk)
    (found,) = api_as(Role.VIEWER).get("/api/v1/blockers/").json()["results"]
    assert (found["code"], found["namespace"]) == ("team-pause", "shop")
    assert found["cost_per_hour"] == pytest.approx(6 * 0.192) and found["savings_per_hour"] > 0


@pytest.mark.parametrize(
    ("place", "key", "warning"),
    [
        ("Namespace", "karpweb.io/pause-until", "did you mean karpweb.io/paused-until?"),
        ("Pod", "karpweb.com/Keep", "The pods of Deployment shop/web: karpweb.com/Keep is unknown"),
        ("Namespace", keys.PAUSED, "belongs on the Namespace kube-system"),
        ("Deployment", keys.SPOT_PERCENTAGE, "belongs on a pod or pod template"),
        ("Deployment", keys.PAUSED_UNTIL, "Its pods are kept until that is corrected"),
        ("ReplicaSet", "karpweb.io/kep", None),
        ("Pod", keys.STEERING_COST, None),
        ("Pod", keys.KEEP, None),
    ],
)
def test_an_annotation_that_does_not_work_gets_a_warning(place, key, warning):
    found = annotation_warnings(annotated(place, {key: "true"}))
    assert [warning in each for each in found] == [True] * bool(warning)


def test_a_rule_on_a_daemon_set_or_as_a_label_gets_a_warning():
    keep = {keys.KEEP: "true"}
    agent = Workload(kind="DaemonSet", name="agent", namespace="shop", annotations=keep)
    first, second = annotation_warnings(b.cluster(agent, Namespace(name="shop", labels=keep)))
    assert "does not reach a DaemonSet's pods" in first and "as a label" in second
