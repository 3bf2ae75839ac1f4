"""Rotations by the real executor and database, and what the pages, metrics and notices say."""

from functools import partial

import pytest
from msgspec.structs import replace

from apps.accounts.access import Role
from apps.insights.controllers import HistoryController
from apps.insights.models import Disruption, NodeLife
from apps.operations.metrics import KarpwebCollector
from apps.operations.notices import current_notices
from apps.policies.services import preview_windows
from apps.runs.models import Run
from apps.runs.services import reset_breaker
from apps.runs.tasks import assess_cluster
from karpweb.core.disruption.holds import HoldRules, machines_to_hold
from karpweb.core.model import keys
from karpweb.core.model.errors import Refused
from karpweb.core.model.objects import Budget, Owner
from karpweb.core.policy import DAY, HOUR, Window
from tests import builders as b
from tests.rotation.scenes import MANAGED, NIGHTS, expiring, full_nodes, old_nodes

JOB = b.pod("report", "old-0", app="report", owner=Owner("Job", "report"), spec=b.spec(50))


def held(bench):
    return {name for name, node in bench.nodes.items() if keys.HELD in node.annotations}


def test_every_drifted_node_is_replaced_and_each_pod_moves_once(bench_of):
    bench = bench_of(full_nodes(6), **MANAGED)
    fewest, watch, history = [], bench.sim.watch(), HistoryController(bench.cluster)
    history.reconcile(watch.poll())
    bench.after_write = lambda *_: fewest.append(min(bench.ready("web"), bench.ready("api")))
    run = bench.run()
    assert run.status == "succeeded" and not bench.leftovers()
    assert not old_nodes(bench.nodes) and min(fewest) == 5
    assert sorted(bench.evicted) == sorted(f"{app}-{n}" for app in ("api", "web") for n in range(6))
    assert held(bench) == set(bench.nodes)
    for _ in range(4):
        history.reconcile(watch.poll())
        bench.tick(20)
    history.flush()
    assert [each.cause for each in Disruption.objects.all()] == ["rotation"] * 12
    assert NodeLife.objects.filter(cause="rotation").count() == 6


@pytest.mark.parametrize(
    ("fault", "code", "evictions"),
    [("pods_never_ready", "replacement-failed", 1), ("never_initialize", "launch-timeout", 0)],
)
def test_a_bad_image_stops_the_rotation_until_a_person_resets_it(bench_of, fault, code, evictions):
    rules = {"drain_timeout_seconds": 60, "launch_timeout_seconds": 60, **MANAGED}
    bench = bench_of(full_nodes(4), drift_deadline_seconds=DAY + HOUR, **rules)
    setattr(bench.sim.faults, fault, True)
    run = bench.run(seconds=3)
    assert (run.status, run.code, len(bench.evicted)) == ("failed", code, evictions)
    (notice,) = (each for each in current_notices() if each.event == "breaker_tripped")
    assert "bad image" in notice.body and "until it is reset" in notice.body
    bench.tick(2 * DAY)
    assert old_nodes(held(bench)) == old_nodes(full_nodes(4).nodes)
    with pytest.raises(Refused, match="until it is reset"):
        bench.trigger()
    reset_breaker(bench.cluster, "default", "ada")
    bench.tick(10)
    assert not old_nodes(held(bench))


def test_a_replacement_that_fails_after_it_was_ready_stops_the_rotation(bench_of):
    bench = bench_of(full_nodes(4), drain_timeout_seconds=60, **MANAGED)
    run = bench.trigger()
    bench.until(lambda: run.evictions.filter(state="settled").count() == 2)
    replacement = bench.sim.world.live.pods[run.evictions.first().replacement]
    bench.sim.put(replace(replacement, ready=False))
    assert bench.finish(run, seconds=3).code == "replacement-failed"
    assert len(bench.evicted) == 2 and len(old_nodes(bench.nodes)) == 3


def test_a_drift_that_is_undone_ends_the_run(bench_of):
    bench = bench_of(full_nodes(3), **MANAGED)
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    for claim in bench.sim.list_claims():
        bench.sim.put(replace(claim, conditions=claim.conditions - {"Drifted"}))
    assert bench.finish(run).code == "not-due" and len(bench.evicted) == 1


def test_a_run_yields_while_karpenter_uses_the_budget(bench_of):
    other = b.node("other", annotations={keys.KEEP: "true"})
    bench = bench_of(full_nodes(3, other, b.nodepool(budgets=(Budget("1"),))), **MANAGED)
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    machines, host = bench.sim.machines, bench.sim.world.hosts["other"]
    machines.mark(host, "Drifted")
    for _ in range(20):
        bench.tick()
    assert len(bench.evicted) == 1 and "budget" in Run.objects.get().message
    machines.mark(host, "")
    assert bench.finish(run).status == "succeeded" and len(bench.evicted) == 6


def test_expiring_nodes_go_by_themselves_a_share_in_each_window(bench_of):
    snapshot = full_nodes(4, mark=partial(expiring, in_seconds=2 * DAY))
    bench = bench_of(
        snapshot, windows=NIGHTS, rotate_before_seconds=2 * DAY, min_savings_percent=10
    )
    left = []
    for hours in (1, 2.5, 3, 26.5):
        bench.tick(b.NOW + hours * HOUR - bench.sim.now)
        assess_cluster(bench.cluster.pk)
        bench.until(lambda: not Run.objects.filter(status__in=Run.UNFINISHED), seconds=2)
        bench.tick(10)
        left.append(len(old_nodes(bench.nodes)))
    assert left == [4, 2, 2, 0]


def test_progress_and_a_stuck_node_show_on_pages_and_in_metrics_and_notices(bench_of, browser_as):
    bench = bench_of(full_nodes(3, JOB), windows=NIGHTS, **MANAGED)
    bench.tick(HOUR)
    assess_cluster(bench.cluster.pk)
    client = browser_as(Role.VIEWER)
    for page in ("/", "/nodes/?nodepool=default"):
        text = " ".join(client.get(page).text.split())
        assert "0 done, 3 left." in text and "3 drifted (AMIDrift)" in text
        assert "in the window from" in text and "has waited 1d1h to be replaced" in text
    assert "Replace 2 drifted nodes" in client.get("/schedule/").text
    families = {each.name: each for each in KarpwebCollector([bench.cluster]).collect()}
    assert families["karpweb_rotation_blocked_seconds"].samples[0].value == DAY + HOUR
    (notice,) = current_notices()
    assert notice.event == "rotation_blocked" and "old-0: Pod shop/report" in notice.body


@pytest.mark.parametrize(
    ("nodes", "outlook"), [(1, "It is blocked."), (2, "not blocked wait for a trigger.")]
)
def test_no_blocked_node_is_said_to_wait_for_a_trigger(bench_of, browser_as, nodes, outlook):
    bench = bench_of(full_nodes(nodes, JOB), interval_seconds=None, **MANAGED)
    assess_cluster(bench.cluster.pk)
    assert outlook in " ".join(browser_as(Role.VIEWER).get("/").text.split())


@pytest.mark.parametrize(
    ("windows", "warning"),
    [
        ((Window(allow=False, start=b.NOW, end=b.NOW + 20 * DAY),), "No window is open"),
        ((replace(NIGHTS[0], duration_seconds=600),), "probably too short"),
    ],
)
def test_windows_that_will_not_do_are_reported_days_ahead(bench_of, api_as, windows, warning):
    snapshot = full_nodes(4, mark=partial(expiring, in_seconds=10 * DAY))
    bench_of(snapshot, windows=windows, rotate_before_seconds=DAY, max_concurrent_nodes=1)
    (pool,) = api_as(Role.VIEWER).get("/api/v1/schedule/").json()["nodepools"]
    assert warning in next(
        it["message"] for it in pool["warnings"] if it["code"] == "rotation-late"
    )
    assert [each.event for each in current_notices()] == ["rotation_late"]


def test_a_deadline_warns_when_saved_and_notifies_when_passed(bench_of):
    rules = {"drift_deadline_seconds": HOUR, **MANAGED}
    (warning,) = preview_windows(b.policy(**rules), b.NOW).warnings
    assert "terminationGracePeriod" in warning and "by force" in warning
    bench_of(full_nodes(2), **rules)
    assert [each.event for each in current_notices()] == ["drift_deadline_passed"]


def test_a_new_node_that_fails_halts_the_rotation_though_it_uses_up_the_budget(bench_of):
    scene = full_nodes(4, b.nodepool(budgets=(Budget("10%"),)))
    bench = bench_of(scene, drain_timeout_seconds=60, **MANAGED)
    run = bench.trigger()
    bench.until(lambda: bench.evicted)
    for name in bench.nodes.keys() - scene.nodes.keys():
        bench.sim.put(replace(bench.nodes[name], ready=False))
    assert bench.finish(run, 3).code == "replacement-failed"
    assert bench.cluster.pool_states.get().breaker.is_halted


def test_a_node_that_karpenter_gives_up_on_halts_the_rotation(bench_of):
    bench = bench_of(scene := full_nodes(4), launch_timeout_seconds=1200, **MANAGED)
    bench.sim.faults.never_initialize = True
    run = bench.trigger()
    bench.until(lambda: len(bench.sim.list_claims()) > 4)
    bench.tick(900)
    for claim in (it for it in bench.sim.list_claims() if it.name not in scene.claims):
        bench.sim.delete_claim(claim)
    assert bench.finish(run, 3).code == "launch-failed"
    assert bench.cluster.pool_states.get().breaker.is_halted


def test_no_deadline_applies_while_a_rotated_pod_has_not_recovered(bench_of):
    short = (Window(allow=True, schedule="0 0 * * *", duration_seconds=120),)
    bench = bench_of(full_nodes(4), windows=short, drift_deadline_seconds=DAY + HOUR, **MANAGED)
    bench.sim.faults.pods_never_ready = True
    assert (bench.run(seconds=3).code, len(bench.evicted)) == ("window-closed", 1)
    bench.tick(2 * HOUR)
    assert len(old_nodes(held(bench))) == 4


def test_no_deadline_lifts_a_hold_while_a_teams_rule_cannot_be_read():
    snapshot = replace(full_nodes(2), unreadable=frozenset({"Deployment"}))
    rules = HoldRules(
        policies={"default": b.policy(drift_deadline_seconds=1, **MANAGED)}, now=b.NOW
    )
    assert len(list(machines_to_hold(snapshot, rules))) == 2
    assert list(machines_to_hold(full_nodes(2), rules)) == []
