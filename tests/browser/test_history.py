"""The history pages in Chromium."""

import re
import time
from datetime import datetime
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from karpweb.core.model import keys
from tests.browser.visitor import FITS, NARROW
from tests.builders import deployment, node
from tests.insights.script import EVICTED, Script, between, spot_node

pytestmark = pytest.mark.browser

COVERED_LEGENDS = """() => [...document.querySelectorAll('[data-chart-state=drawn]')]
    .filter((chart) => {
        const box = (part) => chart.querySelector(part)?.getBoundingClientRect();
        const [a, b] = [box('.legend'), box('.modebar')];
        return a && a.right > b.left && a.top < b.bottom && a.bottom > b.top;
    }).map((chart) => chart.ariaLabel)"""
SCROLLING_TABLES = """() => [...document.querySelectorAll('.table-wrap')]
    .filter((wrap) => wrap.scrollWidth > wrap.clientWidth).map((wrap) => wrap.ariaLabel)"""


@pytest.fixture
def script(transactional_db):
    """Four hours up to now. `web` loses a pod in the first, and `api` two in the third."""
    pool = "general-purpose-with-a-name-as-wide-as-a-phone"
    nodes = node("a", pool=pool), node("ip-10-0-113-207.ec2.internal"), spot_node("s")
    web = deployment("web", "aaa", annotations={keys.SPOT_PERCENTAGE: "50"})
    api = deployment("api", [nodes[1].name] * 2)
    script = Script(*nodes, web, api, start=time.time() // 60 * 60 - 4 * 3600)
    script.at(30).delete("web-0", EVICTED)
    script.at(31).at(150).remove(nodes[1].name, run=script.run())
    script.at(155).launch(node("b", "m5.large"))
    script.at((time.time() - script.start) / 60).stop()
    return script


def test_dragging_over_a_chart_sets_the_range_of_every_history_page(script, visitor_as):
    visitor = visitor_as("viewer", "Asia/Kathmandu")
    page = visitor.page
    page.goto(f"/churn/?{urlencode(between(0, 240, script.start, step='5m'))}")
    visitor.charts()
    assert visitor.figure("Evictions") == 3
    plot = page.get_by_label("Chart: Evictions by cause").locator(".nsewdrag")
    plot.scroll_into_view_if_needed()
    box, scrolled = plot.bounding_box(), page.evaluate("scrollY")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 50, steps=3)
    with page.expect_navigation(timeout=20_000):
        page.mouse.up()

    query = dict(parse_qsl(urlsplit(page.url).query))
    minutes = [
        (datetime.fromisoformat(it).timestamp() - script.start) / 60 for it in query.values()
    ]
    assert minutes == pytest.approx([120, 180], abs=1)
    assert all(urlencode(query) in chart["url"] for chart in visitor.charts().values())
    assert visitor.figure("Evictions") == 2 and page.evaluate("scrollY") == scrolled > 0
    expect(page.get_by_label("Most disrupted workloads")).not_to_contain_text("web")
    visitor.go("Cost")
    assert dict(parse_qsl(urlsplit(page.url).query)) == query
    assert visitor.faults == []


def test_an_open_page_brings_its_tables_up_to_date(script, visitor_as):
    visitor = visitor_as("viewer")
    visitor.page.goto("/churn/")
    visitor.charts()
    for name in ("web-1", "web-2"):
        script.delete(name, EVICTED)
    script.stop()
    # As when the tab comes to the front.
    visitor.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(visitor.tile("Evictions")).to_have_text("5")
    first_row = visitor.page.get_by_label("Most disrupted workloads").locator("tbody tr").first
    assert first_row.inner_text().split() == ["shop/Deployment/web", "3", "3"]
    assert visitor.charts()["Evictions by cause"]["state"] == "drawn"


def test_until_before_from_is_said_beside_the_field_and_can_be_put_right(script, visitor_as):
    visitor = visitor_as("viewer", "Europe/Berlin")
    page, until = visitor.page, visitor.page.get_by_label("Until")
    page.set_viewport_size(NARROW)
    page.goto("/workload/")
    page.get_by_text("Custom").click()
    page.get_by_label("From").fill("2026-06-23T18:00")
    until.fill("2026-06-23T17:00")
    visitor.press("Show")
    expect(until).to_have_accessible_description(re.compile("after the start"), timeout=20_000)
    expect(page.locator(".field-error")).to_be_in_viewport(ratio=1)
    expect(until).to_have_value("2026-06-23T17:00")
    until.fill("2026-06-23T22:00")
    visitor.press("Show")
    expect(page).to_have_url("/workload/?start=2026-06-23T16:00:00Z&end=2026-06-23T20:00:00Z")


def test_on_a_phone_no_legend_is_covered_and_no_table_scrolls(script, visitor_as):
    visitor, found = visitor_as("viewer"), []
    visitor.page.set_viewport_size(NARROW)
    for path in ("/churn/?", "/spot/?", "/cost/?", "/workload/?name=api&"):
        visitor.page.goto(f"{path}range=4h&step=1h")
        assert "drawn" in {chart["state"] for chart in visitor.charts().values()}
        assert visitor.page.evaluate(FITS), path
        found += visitor.page.evaluate(COVERED_LEGENDS) + visitor.page.evaluate(SCROLLING_TABLES)
    assert found == []
