"""Addresses and downloads mean the same to everyone."""

import re

import pytest

from tests.builders import node
from tests.dashboard.scenes import words
from tests.insights.test_pages import PAGES, last_hour

pytestmark = pytest.mark.django_db

EVENING = "start=2026-06-23T16:00:00Z&end=2026-06-23T20:00:00Z"


@pytest.fixture
def berliner(browser_as):
    last_hour(node("a"))
    browser = browser_as("viewer")
    browser.cookies["karpweb_zone"] = "Europe/Berlin"
    return browser


def custom_fields(reply):
    return re.findall(r'type="datetime-local" name="\w+" value="([^"]*)"', reply.text)


@pytest.mark.parametrize("page", PAGES)
def test_typed_times_become_instants_and_custom_shows_them_as_typed(berliner, page):
    reply = berliner.get(f"{page}?nodepool=default&start=2026-06-23T18:00&end=2026-06-23T22:00")
    assert (reply.status_code, reply["Location"]) == (302, f"{page}?nodepool=default&{EVENING}")
    assert custom_fields(berliner.get(reply.url)) == ["2026-06-23T18:00", "2026-06-23T22:00"]
    berliner.cookies["karpweb_zone"] = "America/New_York"
    assert custom_fields(berliner.get(reply.url)) == ["2026-06-23T12:00", "2026-06-23T16:00"]


@pytest.mark.parametrize("query", [EVENING, "range=7d"])
def test_the_range_carries_over_to_the_other_history_pages_only(berliner, query):
    sidebar = berliner.get(f"/cost/?{query}&by=namespace").text.partition("</nav>")[0]
    links = re.findall(r'href="([^"?]*)\?([^"]*)"', sidebar.replace("&amp;", "&"))
    assert [(path, it.replace("%3A", ":")) for path, it in links] == [(p, query) for p in PAGES]


@pytest.mark.parametrize("page", PAGES)
def test_until_before_from_keeps_the_input_and_marks_the_field(berliner, page):
    reply = berliner.get(f"{page}?name=web&start=2026-06-23T22:00&end=2026-06-23T18:00")
    assert reply.status_code == 400
    assert custom_fields(reply) == ["2026-06-23T22:00", "2026-06-23T18:00"]
    assert "Until Must be after the start" in words(reply)
    assert '<input type="hidden" name="name" value="web">' in reply.text


def test_a_downloads_name_tells_its_grouping_filter_and_period(berliner):
    def name(address):
        return berliner.get(address)["Content-Disposition"].removeprefix("attachment; filename=")

    period = "20260623T1600Z-to-20260623T2000Z"
    assert name(f"/cost/export/?{EVENING}") == f'"karpweb-cost-default-by-nodepool-{period}.csv"'
    assert (
        name(f'/cost/export/?{EVENING}&by=namespace&nodepool=a"/é')
        == f'"karpweb-cost-default-by-namespace-in-a_-{period}.csv"'
    )
    assert (
        name("/report/export/?month=2026-06&zone=Etc/GMT%2B5")
        == '"karpweb-report-2026-06-Etc_GMT+5-pools.csv"'
    )
