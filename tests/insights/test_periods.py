"""Totals cover the period that was asked for, at any age, and adjacent periods add up."""

import csv
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from apps.clusters.services import remove_cluster
from apps.insights.controllers import HistoryController
from apps.insights.measures import DAY, HOUR
from apps.insights.models import Bucket
from apps.insights.tasks import prune
from apps.replays.monthly.days import store_days
from karpweb.core.policy.durations import format_time
from tests.builders import deployment, node
from tests.dashboard.scenes import XLARGE, words
from tests.insights.script import EVICTED, Script, between

pytestmark = pytest.mark.django_db

MIDNIGHT = time.time() // DAY * DAY
# So long ago that only 6-hour buckets are kept of an ordinary day.
OLD_MONTH = (datetime.fromtimestamp(MIDNIGHT, UTC) - timedelta(days=150)).replace(day=1)
MONTH_BEFORE = (OLD_MONTH - timedelta(days=1)).replace(day=1)
ZONES = ["Asia/Kolkata", "Asia/Kathmandu", "Pacific/Kiritimati", "Pacific/Marquesas", "Etc/GMT+12"]


@pytest.fixture
def rest(api_as):
    client = api_as("viewer")

    def get(path, start, end):
        query = {"start": format_time(start), "end": format_time(end)}
        return client.get(f"/api/v1/history/{path}/", query).json()

    return get


def hours_paid(report):
    return report["total"]["spent"]["usd"] / XLARGE


def one_node(start, days):
    script = Script(node("a"), start=start)
    script.stop()
    script.recorder = HistoryController(script.cluster, present=time.time())
    script.at(days * 1440).stop()
    prune(script.cluster, time.time())
    return script


def around_the_old_month():
    return one_node(OLD_MONTH.timestamp() - 2 * DAY, days=4)


def test_a_long_range_ends_where_it_was_asked_to(rest):
    first = MIDNIGHT - 11 * DAY
    one_node(first, days=10)
    end = first + 4 * DAY - 1.25 * HOUR
    long, short = rest("cost", first - 10 * DAY - HOUR, end), rest("cost", first - HOUR, end)
    assert hours_paid(long) == hours_paid(short) == pytest.approx(4 * 24 - 1.25)
    assert (long["step_seconds"], long["end"]) == (6 * HOUR, format_time(end))
    assert long["times"][0] == long["start"] == format_time(first - 10 * DAY - HOUR)


@pytest.mark.parametrize("age_days", [1, 10, 50, 200])
def test_adjacent_periods_add_up_at_any_age(rest, age_days):
    first = MIDNIGHT - age_days * DAY
    one_node(first, days=1)
    cuts = [first - 9 * DAY, first + 7.12 * HOUR, first + 16.81 * HOUR, first + 10 * DAY]
    parts = [rest("cost", start, end) for start, end in pairwise(cuts)]
    assert sum(map(hours_paid, parts)) == pytest.approx(24)
    assert [each["end"] for each in parts[:-1]] == [each["start"] for each in parts[1:]]
    assert [sum(line["spent"]["usd"] for line in each["by_namespace"]) for each in parts] == [
        each["total"]["spent"]["usd"] for each in parts
    ]


def test_counts_and_single_pods_stop_at_the_same_minute(rest):
    first = MIDNIGHT - DAY
    script = Script(node("a"), deployment("web", "aaa"), start=first)
    for number, minute in enumerate((66.5, 67.2, 67.8)):
        script.at(minute).delete(f"web-{number}", EVICTED)
        script.stop()
    span = first - 20 * DAY, first + 67 * 60
    assert rest("churn", *span)["summary"]["evictions"] == rest("pod-removals", *span)["count"] == 1
    assert rest("pod-removals", first + 67.6 * 60, first + 68.2 * 60)["count"] == 1


def test_an_old_month_begins_at_midnight_in_any_zone(rest):
    script = around_the_old_month()
    for zone in ZONES:
        turn = OLD_MONTH.replace(tzinfo=ZoneInfo(zone)).timestamp()
        before, after = rest("cost", turn - 30 * DAY, turn), rest("cost", turn, turn + 30 * DAY)
        assert hours_paid(before) == pytest.approx((turn - script.start) / HOUR), zone
        assert hours_paid(after) == pytest.approx((script.now - turn) / HOUR), zone


def test_where_an_earlier_release_pruned_the_detail_the_page_says_so(rest, browser_as):
    around_the_old_month()
    turn = OLD_MONTH.timestamp() - 5.5 * HOUR
    Bucket.objects.filter(seconds__lt=6 * HOUR, start__lt=turn + HOUR).delete()
    after = rest("cost", turn, turn + 30 * DAY)
    assert (after["start"], hours_paid(after)) == (format_time(turn - HOUR / 2), pytest.approx(54))
    browser, note = browser_as("viewer"), "the nearest that is still kept"
    assert note in words(browser.get("/cost/", between(0, 1440, turn)))
    assert note not in words(browser.get("/cost/", between(0, 1440, OLD_MONTH.timestamp())))


def test_the_rows_of_the_export_begin_and_end_with_the_range(browser_as):
    script = one_node(MIDNIGHT - 11 * DAY, days=10)
    query = between(75, 9 * 1440 + 30, script.start)
    rows = list(csv.DictReader(browser_as("viewer").get("/cost/export/", query).text.splitlines()))
    assert (rows[0]["start"], rows[-1]["end"]) == (query["start"], query["end"])
    assert sum(float(row["usd"]) for row in rows) == pytest.approx((9 * 24 - 0.75) * XLARGE)


def reported(browser, month, zone):
    reply = browser.get("/report/export/", {"month": f"{month:%Y-%m}", "zone": zone})
    (row,) = csv.DictReader(reply.text.splitlines())
    return row


def test_the_monthly_report_gives_the_months_of_any_zone(browser_as):
    script, browser = around_the_old_month(), browser_as("viewer")
    store_days(script.cluster, script.now)
    for zone in ZONES:
        turn = OLD_MONTH.replace(tzinfo=ZoneInfo(zone)).timestamp()
        before, after = (reported(browser, month, zone) for month in (MONTH_BEFORE, OLD_MONTH))
        assert before["end"] == after["start"] == format_time(turn)
        hours = [float(row["spend_usd"]) / XLARGE for row in (before, after)]
        assert hours == pytest.approx([(turn - script.start) / HOUR, (script.now - turn) / HOUR])
    assert browser.get("/report/", {"zone": "../Mars"}).status_code == 400


def test_without_history_the_part_of_a_day_in_a_zones_month_is_missing(browser_as):
    script, browser = around_the_old_month(), browser_as("viewer")
    store_days(script.cluster, script.now)
    query = {"month": f"{OLD_MONTH:%Y-%m}", "zone": "Asia/Kolkata"}
    page = browser.get("/report/", query)
    assert "05:30 Asia/Kolkata" in words(page) and "Recorded throughout" in words(page)
    assert page.text.count("zone=Asia%2FKolkata") == 2
    remove_cluster(script.cluster, "test", force=True)
    assert "5h 30m missing" in words(browser.get("/report/", query))
