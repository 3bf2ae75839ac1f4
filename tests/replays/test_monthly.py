"""The monthly report, from what the recorders saw to the page and its CSV."""

import csv
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from apps.clusters.services import register_cluster, remove_cluster, store_catalog
from apps.insights.controllers import HistoryController
from apps.insights.models import Bucket
from apps.insights.tasks import prune
from apps.policies.models import PolicyRevision
from apps.policies.services import save_policy
from apps.replays import tasks
from apps.replays.controllers import DemandRecorder
from apps.replays.models import RecordedStretch, ReportDay
from apps.replays.monthly import comparison
from apps.replays.monthly.comparison import Comparison, Outcome, without_karpweb
from apps.replays.monthly.days import store_days
from karpweb.core.model.errors import KarpwebError
from karpweb.core.policy import DAY, HOUR
from karpweb.core.policy.documents import parse_spec
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.scenarios.demand import Scenario, SetPolicy
from tests import builders as b
from tests.dashboard.scenes import XLARGE, words
from tests.insights.script import EVICTED, Script
from tests.replays.playing import play_here
from tests.runs.bench import ONE_TYPE, thin_nodes

pytestmark = pytest.mark.django_db

DECEMBER = datetime(2026, 12, 1, tzinfo=UTC).timestamp()


@pytest.fixture
def viewer(browser_as):
    return browser_as("viewer")


@pytest.fixture(autouse=True)
def in_process(monkeypatch, request):
    if not request.node.get_closest_marker("long"):
        monkeypatch.setattr(comparison, "play_apart", play_here)


def rows(client, month="2026-12", **query):
    reply = client.get("/report/export/", {"month": month, **query})
    return list(csv.DictReader(reply.text.splitlines()))


def page(client, month="2026-12"):
    return words(client.get("/report/", {"month": month}))


def across_midnight(*more):
    """From 22:00 on 30 November to 03:00. A run removes one of two nodes at 23:00."""
    nodes = b.node("a"), b.node("b"), *more
    script = Script(*nodes, b.deployment("web", "bb"), start=DECEMBER - 2 * HOUR)
    first, second = (pod.name for pod in script.snapshot.pods_on("b"))
    run = script.run()
    script.at(60).remove("a", run=run)
    script.at(119.9).delete(first, EVICTED, run=run)
    script.at(120).delete(second, EVICTED)
    script.at(180).launch(b.node("c", "m5.large"))
    script.at(300).stop()
    store_days(script.cluster, script.now)
    return script


def figures(row):
    names = ("spend_usd", "realised_savings_usd", "evictions", "karpweb_evictions", "launches")
    return [float(row[name]) for name in (*names, "recorded_hours")]


def test_months_meet_at_midnight_in_utc_and_add_up_to_the_cost_page(viewer, api_as):
    script = across_midnight()
    viewer.cookies["karpweb_zone"] = "America/Los_Angeles"
    (november,), (december,) = rows(viewer, "2026-11"), rows(viewer)

    assert figures(november) == pytest.approx([3 * XLARGE, XLARGE, 1, 1, 0, 2])
    assert figures(december) == pytest.approx([4 * XLARGE, 2 * XLARGE, 1, 0, 1, 3])
    assert november["end"] == december["start"] == "2026-12-01T00:00:00Z"
    query = {"start": "2026-11-29T00:00:00Z", "end": "2026-12-02T00:00:00Z", "step": "1d"}
    whole = api_as("viewer").get("/api/v1/history/cost/", query).json()
    assert whole["total"]["spent"]["usd"] == pytest.approx(7 * XLARGE)
    assert "Recorded for 2h, on 30 Nov; 29d 22h missing" in page(viewer, "2026-11")
    for text in ("December 2026 1 Dec, 00:00 to 1 Dec, 03:00 UTC, which is not yet", "throughout"):
        assert text in page(viewer)

    script.at(360).stop()
    store_days(script.cluster, script.now)
    assert rows(viewer, "2026-11") == [november]
    assert float(rows(viewer)[0]["spend_usd"]) == pytest.approx(5.5 * XLARGE)


def test_a_month_outlives_its_history_and_its_cluster(viewer):
    cluster = across_midnight().cluster
    store_days(cluster, DECEMBER + 40 * DAY)
    before = rows(viewer)
    prune(cluster, DECEMBER + 500 * DAY)
    assert not Bucket.objects.exists()
    store_days(cluster, DECEMBER + 500 * DAY)
    remove_cluster(cluster, "test", force=True)
    tasks.compare_report_day()
    assert rows(viewer) == before and "default removed" in page(viewer)
    assert "the cluster was removed first" in page(viewer)


def test_what_is_unknown_is_empty_and_names_stay_text(viewer):
    across_midnight(b.node("x", "m5.4xlarge", pool="=1+1"), b.node("own", pool=""))
    unread = register_cluster("unread", connection="in-cluster")
    type(unread).objects.update(created_at=datetime.fromtimestamp(DECEMBER, UTC))
    spend = {(row["cluster"], row["nodepool"]): row["spend_usd"] for row in rows(viewer)}
    assert spend == {
        ("default", "default"): "0.768000",
        ("default", "(no NodePool)"): "0.576000",
        ("default", "'=1+1"): "",
        ("unread", ""): "",
    }
    for text in ("Spend over $1.34", "not recorded for unread", "Nothing was recorded"):
        assert text in page(viewer)


def test_a_limited_role_gets_only_its_clusters(browser_as):
    across_midnight()
    other = browser_as("admin", clusters=["other"])
    assert rows(other) == rows(other, table="model") == []
    assert "Nothing is stored" in page(other) and "November" not in page(other)


@pytest.mark.parametrize("month", ["2026-13", "2026-1", "December", "9999-12"])
def test_a_month_that_is_none_is_refused(viewer, month):
    reply = viewer.get("/report/", {"month": month})
    assert reply.status_code == 400 and "month: must be" in reply.text


def recorded(mode="drive", consolidate_after="Never", unwatched=(0, 0)):
    """From 22:00 to 06:00, four nodes stay although their pods fit on two from 03:00."""
    cluster, start = register_cluster("default", connection="simulated"), DECEMBER - 2 * HOUR
    store_catalog(cluster, b.CATALOG)
    save_policy(cluster, "default", {"mode": mode, "interval": None}, actor="test")
    PolicyRevision.objects.update(created_at=datetime.fromtimestamp(start - DAY, UTC))
    parts = *map(b.node, "abcd"), b.deployment("web", list("abcd") * 7)
    pool = b.nodepool(consolidate_after=consolidate_after)
    simulated = SimulatedCluster(b.cluster(*parts, pool, taken_at=start), b.CATALOG)
    watch, recorders = simulated.watch(), (HistoryController(cluster), DemandRecorder(cluster))
    for minute in range(-120, 361, 3):
        simulated.advance(DECEMBER + minute * 60)
        if minute == 180:
            simulated.workloads.scale("shop/Deployment/web", 12)
        if not unwatched[0] < minute < unwatched[1]:
            seen = watch.poll()
            for recorder in recorders:
                recorder.reconcile(seen._replace(gap=seen.gap or minute == unwatched[1] != 0))
    for recorder in recorders:
        recorder.flush()
    store_days(cluster, DECEMBER + 2 * DAY)
    return cluster


def modelled(client):
    tasks.compare_report_day()
    (row,) = rows(client, table="model")
    return {name: float(cell) for name, cell in list(row.items())[3:] if cell}


@pytest.mark.parametrize("where", ["here", pytest.param("in a process", marks=pytest.mark.long)])
def test_a_worker_models_karpenter_alone_and_measures_its_error(viewer, where):
    recorded()
    assert "1 day left out: not yet replayed" in page(viewer)
    row = modelled(viewer)

    assert row["compared_hours"] == 6
    assert row["recorded_usd"] == row["model_as_run_usd"] == pytest.approx(24 * XLARGE)
    # It buys just the 14 CPUs that are asked for, and from 03:00 the 6.
    assert row["model_karpenter_alone_usd"] == pytest.approx(3 * (3.5 + 1.5) * XLARGE, rel=0.01)
    assert row["model_karpenter_alone_evictions"] > 0 == row["model_as_run_evictions"]
    RecordedStretch.objects.all().delete()
    text = page(viewer)
    assert "Karpenter alone costs $1." in text and " less. Compared for 6h of the 6h" in text
    assert "error against the record $4.61 +0.0%" in text


def test_a_pool_that_is_only_observed_keeps_its_own_settings(viewer):
    recorded(mode="observe")
    row = modelled(viewer)
    assert row["model_karpenter_alone_usd"] == row["model_as_run_usd"] > 0
    assert "Karpenter alone costs the same" in page(viewer)


@pytest.mark.parametrize(("unwatched", "hours"), [((60, 63), 5.95), ((30, 60), 3)])
def test_the_model_counts_no_time_that_the_record_lacks(viewer, unwatched, hours):
    recorded(mode="observe", unwatched=unwatched)
    row = modelled(viewer)
    assert row["compared_hours"] == hours
    assert row["model_as_run_usd"] == row["recorded_usd"] == pytest.approx(hours * 4 * XLARGE)


def test_a_day_whose_replay_dies_is_tried_later_and_then_given_up(viewer, monkeypatch):
    def die(*_):
        attempts.append(1)
        raise KarpwebError("It ended early.")

    attempts = []
    monkeypatch.setattr(comparison, "play_apart", die)
    recorded()
    assert modelled(viewer) == modelled(viewer) == {"recorded_hours": 6, "compared_hours": 0}
    assert len(attempts) == 1
    for _ in range(4):
        ReportDay.objects.update(attempted_at=timezone.now() - timedelta(hours=3))
        tasks.compare_report_day()
    assert len(attempts) == 3 and "1 day left out: It ended early." in page(viewer)
    assert "no 3 hours in a row" in page(viewer, "2026-11")


@pytest.mark.parametrize(
    ("real", "alone", "is_within"), [(100, 102, 1), (100, 105, 0), (90, 105, 1)]
)
def test_a_difference_is_set_against_the_larger_of_two_errors(real, alone, is_within):
    found = Comparison(HOUR, Outcome(real), Outcome(100), Outcome(alone))
    assert found.is_within_error == is_within


def test_karpenter_alone_consolidates_a_pool_that_a_selector_drives():
    policy = parse_spec({"mode": "drive", "nodePoolSelector": {}})
    scene = {"name": "", "snapshot": thin_nodes(2), "catalog": ONE_TYPE, "demand": [], "end": 1}
    alone = without_karpweb(Scenario(**scene, controls=[SetPolicy(0, "everywhere", policy)]))
    assert alone.snapshot.nodepools["default"].consolidate_after == "0s"
