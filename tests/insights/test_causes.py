import pytest
from msgspec.structs import replace

from apps.insights.charts.churn import consolidations
from apps.insights.models import Disruption, NodeLife
from apps.insights.reports.churn import churn_report
from karpweb.core.model.objects import Owner
from tests.builders import BORN, claim_for, deployment, node, pod, spec
from tests.insights.script import EVICTED, START, Script, spot_node

pytestmark = pytest.mark.django_db


@pytest.fixture
def script():
    old = node("old")
    expiring = claim_for(old, expire_after_seconds=START + 60 - BORN)
    hosts = ["a", "s", "old", "b"]
    return Script(node("a"), node("b"), spot_node("s"), old, expiring, deployment("web", hosts))


def causes(script):
    script.at(40).stop()
    return dict(Disruption.objects.values_list("pod", "cause"))


@pytest.mark.parametrize(
    ("host", "reason", "cause"),
    [
        ("a", "Underutilized", "consolidation"),
        ("s", "Underutilized", "consolidation"),
        ("s", "Drifted", "drift"),
        ("old", "", "expiry"),
        ("s", "", "interruption"),
        ("a", "", "unknown"),
    ],
)
def test_a_node_and_its_pods_go_for_the_same_cause(script, host, reason, cause):
    script.at(1).remove(host, reason)
    assert list(causes(script).values()) == [cause]
    assert NodeLife.objects.get(name=host).cause == cause


def test_consolidated_nodes_are_charted_by_whether_pods_were_evicted(script):
    script.at(1).remove("a", "Underutilized")
    script.remove("b", "Empty")
    script.remove("s", "Drifted")
    script.at(40).stop()
    traces = consolidations(script.history(0, 40))["data"]
    totals = {trace["name"]: sum(filter(None, trace["y"])) for trace in traces}
    assert totals == {"With no eviction": 1, "After evictions": 1}


def test_a_spot_node_that_someone_cordoned_or_that_we_removed_was_not_interrupted(script):
    script.at(1).edit(script.snapshot.nodes["s"], unschedulable=True)
    script.remove("s")
    script.launch(spot_node("t"))
    script.at(2).remove("t", run=script.run())
    assert causes(script) == {"web-1": "unknown"}
    assert NodeLife.objects.get(name="t").cause == "karpweb"


def test_only_the_evictions_that_a_run_made_are_ours(script):
    script.at(1).delete("web-0", EVICTED, script.run())
    script.delete("web-1", EVICTED)
    assert causes(script) == {"web-0": "karpweb", "web-1": "unknown"}


def test_scaling_explains_no_more_deletions_than_it_asked_for(script):
    script.at(1).edit(script.workload(), replicas=3, rolling_out=True)
    script.edit(script.workload(), rolling_out=False)
    script.delete("web-2", EVICTED)
    script.delete("web-0")
    script.delete("web-1")
    assert causes(script) == {"web-0": "scaling", "web-1": "unknown", "web-2": "unknown"}


def test_a_cause_that_arrives_just_after_the_deletion_still_counts(script):
    script.at(1).delete("web-0")
    script.at(1.02).edit(script.workload(), replicas=3)
    assert causes(script) == {"web-0": "scaling"}


def test_a_rollout_explains_deletions_while_it_lasts(script):
    script.at(1).edit(script.workload(), rolling_out=True, template=spec(cpu=100))
    script.at(10).delete("web-0")
    script.at(11).edit(script.workload(), rolling_out=False)
    script.delete("web-1")
    script.at(20).delete("web-2")
    assert causes(script) == {"web-0": "rollout", "web-1": "rollout", "web-2": "unknown"}


def test_daemons_and_tasks_that_end_are_no_disruptions():
    job = Owner("Job", "report-29934720")
    tasks = [pod(name, "a", owner=job) for name in ("done", "cleared", "evicted")]
    script = Script(node("a"), tasks, pod("logs", "a", owner=Owner("DaemonSet", "logs")))
    script.at(1).edit(tasks[0], phase="Succeeded")
    script.delete("done")
    script.delete("cleared")
    script.at(2).remove("a", "Drifted")
    assert causes(script) == {"evicted": "drift"}
    assert Disruption.objects.get().workload.key == "shop/CronJob/report"


def test_a_short_break_is_bridged_even_for_a_pod_whose_name_came_back(script):
    script.at(1).observe()
    first = script.snapshot.pods["shop/web-0"]
    script.change(first, replace(first, uid="second", started_at=None))
    script.now += 10
    script.observe(gap=True)
    assert causes(script) == {"web-0": "unknown"}
    report = churn_report(script.history(0, 40))
    assert (report.gaps, report.summary.pod_starts) == ([], 1)


@pytest.mark.parametrize(
    ("pool", "minute", "expected"), [("default", 9, 1), ("default", 17, 0), ("gpu", 9, 0)]
)
def test_a_launch_soon_after_a_consolidation_means_the_node_was_needed(
    script, pool, minute, expected
):
    script.at(1).remove("a", "Underutilized")
    script.at(minute).launch(node("new", pool=pool))
    script.launch(node("newer", pool=pool))
    script.at(40).stop()
    report = churn_report(script.history(0, 40))
    assert report.summary.needed_again == expected
    assert [(each.node, each.after_seconds) for each in report.needed_again] == [
        ("a", 480)
    ] * expected


def test_a_replacement_is_no_sign_of_need(script):
    script.at(1).remove("a", "Underutilized")
    script.at(2).edit(script.claim("b"), disruption_reason="Drifted")
    script.at(3).launch(node("for-b"))
    script.at(4).remove("s")
    script.at(5).launch(spot_node("for-s"))
    script.at(40).stop()
    assert churn_report(script.history(0, 40)).summary.needed_again == 0
