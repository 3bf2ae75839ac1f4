import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from django.db import DatabaseError

from apps.insights import tasks
from apps.insights.measures import DAY
from apps.insights.models import Bucket, Disruption, NodeLife, ReplicaDay, TrackedWorkload
from apps.insights.periods import period_of
from apps.insights.recording.metric_buffer import MetricBuffer
from apps.insights.recording.session import RecorderSuperseded
from apps.insights.reports.churn import churn_report
from apps.insights.reports.cost import cost_report
from apps.insights.reports.spot import spot_report
from apps.insights.reports.workloads import workload_report
from apps.policies.models import Pause, PolicyRevision
from apps.policies.services import save_policy
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import Catalog
from tests.builders import ZONES, deployment, node, offering, pod, spec
from tests.insights.script import START, Script, prices, spot_node

pytestmark = pytest.mark.django_db


def moment(minute):
    return datetime.fromtimestamp(START + 60 * minute, UTC)


@pytest.mark.parametrize("seed", range(3))
def test_costs_kept_up_by_changes_equal_costs_worked_out_afresh(seed):
    rng, script, expected = random.Random(seed), Script(node("n0")), Counter()
    for turn in range(1, 120):
        minutes, snapshot = rng.uniform(0.01, 3), script.snapshot
        for host in snapshot.nodes.values():
            price = 0.06 if host.capacity_type == keys.SPOT else 0.192
            expected[host.capacity_type] += price * minutes / 60
            for each in snapshot.pods_on(host.name):
                expected[each.namespace] += price / 100 * minutes / 60
        script.at((script.now - START) / 60 + minutes)
        hosts, choice = list(snapshot.nodes), rng.random()
        if choice < 0.15 or not hosts:
            script.launch(rng.choice([node, spot_node])(f"n{turn}"))
        elif choice < 0.25:
            for each in list(snapshot.pods_on(name := rng.choice(hosts))):
                script.change(each, None)
            script.remove(name)
        elif choice < 0.4 and snapshot.pods:
            script.edit(rng.choice(list(snapshot.pods.values())), phase="Succeeded")
        else:
            hundredth = spec(cpu=40, memory_mib=163.84)
            script.change(
                None, pod(f"p{turn}", rng.choice(hosts), namespace=rng.choice("xy"), spec=hundredth)
            )
        if rng.random() < 0.2:
            script.stop()
    script.stop()
    report = cost_report(script.history(0, 400), "nodepool")
    lines = {line.name: line.spent.usd for line in report.by_namespace + report.by_capacity_type}
    assert {name: lines[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_an_unknown_price_is_never_zero():
    script = Script(node("a"), node("odd", "m5.4xlarge", pool="big"))
    script.at(60).stop()
    report = cost_report(script.history(0, 60, step="1h"), "nodepool")
    assert (report.total.spent.usd, report.total.spent.known_usd) == (None, 0.192)
    assert report.usd_per_hour == {"default": [0.192], "big": [None]}
    assert spot_report(script.history(0, 60)).mean.cost is None
    assert cost_report(script.history(0, 60, "default"), "nodepool").total.spent.usd == 0.192


def test_reservations_and_spot_shares():
    slots = {"reservation_id": "cr-1", "available": 2, "zone": ZONES[0]}
    catalog = Catalog(offerings=(*prices().offerings, offering(capacity_type="reserved", **slots)))
    reserved = node("r", labels={keys.CAPACITY_TYPE: "reserved", keys.RESERVATION_ID: "cr-1"})
    web = deployment("web", ["s", "r", "r", "r"], annotations={keys.SPOT_PERCENTAGE: "50"})
    script = Script(reserved, spot_node("s"), web, catalog=catalog)
    script.at(60).stop()
    history = script.history(0, 60, step="1h")
    report = spot_report(history)
    assert (report.used_reserved_slots, report.idle_reserved_slots) == ([1], [2])
    assert [(each.target_share, each.actual_share) for each in report.workloads] == [(0.5, 0.25)]
    assert cost_report(history, "nodepool").idle_reservations.spent.usd == pytest.approx(0.384)


def test_replicas_carry_across_days_and_keep_a_brief_dip():
    script = Script(node("a"), deployment("web", ["a"] * 3))
    script.at(1500).edit(script.workload(), ready_replicas=1)
    script.at(1500.2).edit(script.workload(), ready_replicas=3)
    script.at(3000).change(script.workload(), None)
    script.at(4 * 1440).stop()
    series = workload_report(script.history(0, 4 * 1440, step="1d"), TrackedWorkload.objects.get())
    assert series.replicas.wanted == series.replicas.ready == [3, 3, 0, None]
    assert series.replicas.fewest_ready == [3, 1, 0, None]


def test_pauses_and_the_windows_then_in_force_are_on_the_time_axis():
    script = Script(node("a"))
    window = {"action": "allow", "schedule": "0 1 * * *", "duration": "1h"}
    for minute, windows in ((30, [window]), (150, [])):
        revision = save_policy(script.cluster, "default", {"windows": windows}, actor="test")
        PolicyRevision.objects.filter(pk=revision.pk).update(created_at=moment(minute))
    times = {"created_at": moment(10), "ended_at": moment(20), "expires_at": moment(70)}
    Pause.objects.create(cluster=script.cluster, owner="ci", reason="release", **times)
    script.at(240).stop()
    report = churn_report(script.history(0, 240))
    assert [(span.start, span.end) for span in report.pauses] == [(moment(10), moment(20))]
    assert [(span.start, span.end) for span in report.closed] == [
        (moment(30), moment(60)),
        (moment(120), moment(150)),
    ]


def test_a_recorder_that_lost_the_lead_cannot_count_the_same_time_again():
    script = Script(node("a"))
    script.at(10).stop()
    stale = script.recorder
    script.restart()
    script.at(20).stop()
    script.recorder = stale
    with pytest.raises(RecorderSuperseded):
        script.stop()
    assert script.history(0, 60).watched.sum() == 20 * 60


def test_what_a_failed_save_loses_becomes_a_gap(monkeypatch):
    script = Script(node("a"))
    script.at(10).stop()

    def fail(*_):
        raise DatabaseError

    with monkeypatch.context() as patch:
        patch.setattr(MetricBuffer, "save", fail)
        with pytest.raises(DatabaseError):
            script.at(20).stop()
    script.observe(gap=True)
    script.at(30).stop()
    report = cost_report(script.history(0, 30), "nodepool")
    assert [(gap.start, gap.end) for gap in report.gaps] == [(moment(10), moment(20))]
    assert report.total.spent.usd == pytest.approx(0.192 / 3)


def test_pruning_keeps_coarse_totals_after_the_detail_has_gone():
    script = Script(node("a"), node("b"), deployment("web", ["b"]), start=START + DAY)
    script.at(30).remove("b")
    script.at(60).stop()
    script.now += 100 * DAY
    tasks.prune(script.cluster, script.now)
    assert set(Bucket.objects.values_list("seconds", flat=True)) == {21600}
    assert not Disruption.objects.exists() and not ReplicaDay.objects.exists()
    assert [life.name for life in NodeLife.objects.all()] == ["a"]
    assert cost_report(script.history(0, 60), "nodepool").total.spent.usd == pytest.approx(0.288)
    assert churn_report(script.history(0, 60)).summary.evictions == 1


@pytest.mark.parametrize(
    ("text", "step", "points"),
    [("1h", 60, 60), ("6h", 300, 72), ("24h", 900, 96), ("7d", 3600, 168), ("30d", 21600, 120)],
)
def test_a_range_ends_with_the_step_that_holds_the_present(text, step, points):
    period = period_of({"range": text}, START + 7)
    assert (period.step, period.points, period.end) == (step, points, START + step)


def test_a_step_finer_than_what_is_kept_is_refused():
    with pytest.raises(InputError, match="step: for this range it must be one of 1h, 6h, 1d"):
        period_of({"range": "30d", "step": "1m"}, START)
