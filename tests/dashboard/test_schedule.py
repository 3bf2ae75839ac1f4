from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from apps.dashboard.week import week_of
from apps.policies.pauses import create_pause
from apps.runs.schedule import ScheduleEntry
from karpweb.core.model.objects import Budget
from karpweb.core.policy import Window
from tests import builders as make
from tests.dashboard.scenes import LONG_AGO, staged, words

BERLIN = ZoneInfo("Europe/Berlin")


def laid_out(first_day, *spans, kind="open"):
    entries = [
        ScheduleEntry(kind, *map(datetime.fromisoformat, span), "n expires") for span in spans
    ]
    with timezone.override(BERLIN):
        return week_of(entries, first_day, datetime(2020, 1, 1, tzinfo=BERLIN))


@pytest.mark.parametrize(
    ("saturday", "span"),
    [
        (date(2027, 3, 27), ("2027-03-27T22:00+01:00", "2027-03-28T06:00+02:00")),
        (date(2027, 10, 30), ("2027-10-30T22:00+02:00", "2027-10-31T06:00+01:00")),
    ],
)
def test_a_night_is_split_at_midnight_and_follows_the_clock_when_it_changes(saturday, span):
    hours = [[block.hours for block in day.blocks] for day in laid_out(saturday, span)]
    assert hours == [["22:00 to 24:00"], ["00:00 to 06:00"], [], [], [], [], []]


def test_expiries_that_would_overlap_share_a_mark():
    moments = ("2027-01-04T00:00+01:00", "2027-01-04T00:10+01:00", "2027-01-04T09:00+01:00")
    sunday, monday, *_ = laid_out(date(2027, 1, 3), *((at, at) for at in moments), kind="expiry")
    assert not sunday.blocks
    assert [block.description for block in monday.blocks] == ["2 nodes expire", "n expires"]


@pytest.mark.django_db
def test_the_calendar_merges_windows_pauses_budgets_and_expiries(browser_as):
    node, in_two_days = make.node("a"), timezone.now() + timedelta(days=2)
    claim = make.claim_for(node, expire_after_seconds=in_two_days.timestamp() - LONG_AGO)
    pool = make.nodepool(budgets=(Budget("10%"), Budget("0", "0 3 * * *", "1h")))
    nightly = Window(allow=True, schedule="0 20 * * *", duration_seconds=7200)
    cluster = staged(node, claim, pool, policy=make.policy(windows=(nightly,)), assessed=False)
    create_pause(cluster, None, duration_seconds=3600, reason="deploy", owner="ci")
    browser = browser_as("viewer")
    browser.cookies["karpweb_zone"] = "Asia%2FTokyo"
    days = browser.get("/schedule/").context["days"]
    blocks = {(block.kind, block.hours) for block in days[4].blocks}
    whole_day = ("budget", "00:00 to 24:00")
    assert blocks == {("open", "05:00 to 07:00"), ("zero-budget", "12:00 to 13:00"), whole_day}
    assert "pause" in {block.kind for block in days[0].blocks}
    assert "a expires" in {block.description for block in days[2].blocks}


def test_a_freeze_that_outlasts_the_week_says_when_it_ends(browser_as):
    freeze = Window(allow=False, start=1e9, end=timezone.now().timestamp() + 20.5 * 86400)
    staged(policy=make.policy(windows=(freeze,)))
    response = browser_as("viewer").get("/schedule/")
    assert "closed for all of these days. It next opens" in words(response)
    assert response.context["opens_at"] == pytest.approx(freeze.end, abs=1)
