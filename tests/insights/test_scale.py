from urllib.parse import urlsplit

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver, resolve

from apps.insights.charts import CHARTS
from apps.replays.charts import CHARTS as REPLAY_CHARTS
from karpweb.core.planner import Effort
from tests.insights.month import DAY, WORKLOAD, Month

APPS = ("dashboard", "insights", "capacity", "replays")

pytestmark = pytest.mark.django_db


def small_month():
    return Month(10, step_seconds=3 * DAY, busyness=0.1).record().assess(Effort.QUICK).replay()


def addresses(month):
    query = f"?range=30d&name={WORKLOAD}&cluster={month.cluster.name}"
    charts = {name: f"/charts/{name}/{query}" for name in CHARTS}
    replayed = f"/replays/{month.replayed.pk}/charts"
    return month.pages() | charts | {f"replay {c}": f"{replayed}/{c}/" for c in REPLAY_CHARTS}


def queries_of(browser, month):
    """By page: of the first visit since the cluster was stored, and of the next."""
    month.touch()
    found = {}
    for name, address in addresses(month).items():
        for visit in ("first", "next"):
            with CaptureQueriesContext(connection) as queries:
                reply = browser.get(address)
                reply.getvalue()
            assert reply.status_code == 200, address
            found[name, visit] = [query["sql"] for query in queries]
    return found


def test_no_page_makes_more_queries_with_1000_nodes_than_with_10(browser_as):
    browser = browser_as("admin")
    small = Month(10, name="small", step_seconds=DAY)
    large = Month(1000, name="large", step_seconds=3 * DAY, busyness=0.01)
    for month in (small, large):
        month.record().assess(Effort.QUICK).replay()
    few, many = queries_of(browser, small), queries_of(browser, large)
    counts = {page: (len(few[page]), len(many[page])) for page in many}
    assert {page: pair for page, pair in counts.items() if pair[1] > pair[0]} == {}


def test_no_page_reads_the_whole_snapshot_or_the_whole_plans(browser_as):
    """They take as long to decode as the cluster is large."""
    bulky = ('"clusters_storedsnapshot"."data"', '"runs_assessment"."potential_json"')
    queries = queries_of(browser_as("admin"), small_month())
    reading = {page for (page, _), its in queries.items() for b in bulky if b in "".join(its)}
    assert reading == set()


def test_the_pages_that_are_counted_are_all_that_there_are(rf):
    month = small_month()
    counted = {resolve(urlsplit(each).path).view_name for each in addresses(month).values()}
    for app in APPS:
        _, resolver = get_resolver().namespace_dict[app]
        for route in resolver.url_patterns:
            if f"{app}:{route.name}" not in counted:
                # Only a form's target may be left out.
                assert route.callback(rf.get("/")).status_code == 405, route
