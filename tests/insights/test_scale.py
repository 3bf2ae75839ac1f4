import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.insights.charts import CHARTS
from karpweb.core.planner import Effort
from tests.insights.month import DAY, WORKLOAD, Month


def count_queries(browser, month):
    month.touch()
    query = f"?range=30d&name={WORKLOAD}&cluster={month.cluster.name}"
    counts = {}
    for name, address in (month.pages() | {c: f"/charts/{c}/{query}" for c in CHARTS}).items():
        # The first visit fills the caches that every later one shares.
        assert browser.get(address).status_code == 200, address
        with CaptureQueriesContext(connection) as queries:
            browser.get(address)
        counts[name] = len(queries)
    return counts


@pytest.mark.django_db
def test_no_page_makes_more_queries_with_1000_nodes_than_with_10(browser_as):
    browser = browser_as("admin")
    small = Month(10, name="small", step_seconds=DAY).record().assess(Effort.QUICK)
    large = (
        Month(1000, name="large", step_seconds=3 * DAY, busyness=0.01).record().assess(Effort.QUICK)
    )
    few, many = count_queries(browser, small), count_queries(browser, large)
    assert {page: (few[page], count) for page, count in many.items() if count > few[page]} == {}
