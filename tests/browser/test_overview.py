"""The overview in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests import builders as make
from tests.browser.visitor import NOON_ZONE
from tests.dashboard.scenes import staged

pytestmark = pytest.mark.browser


def test_the_pause_dialog_takes_the_focus_and_escape_closes_it(visitor_as):
    staged()
    visitor = visitor_as("operator")
    visitor.page.goto("/")
    visitor.press("Pause")
    expect(visitor.page.get_by_label("Reason")).to_be_focused()
    visitor.page.keyboard.press("Escape")
    expect(visitor.dialog).to_have_count(0)
    assert visitor.faults == []


def test_an_off_hours_window_closes_the_pool(visitor_as):
    staged(policy=make.policy())
    visitor = visitor_as("operator", NOON_ZONE)
    page = visitor.page
    page.goto("/policies/")
    page.get_by_role("link", name="Edit default").click()
    page.wait_for_load_state()
    visitor.press("Add a window: Weekday nights")
    expect(page.locator("#openings li")).to_have_count(5)
    page.get_by_label("Lasts").fill("9")
    page.get_by_label("maxEvictionsPerRun").fill("8")
    expect(page.locator("#window-1")).to_contain_text("9 needs a unit")
    visitor.inspect("policy-error")
    page.get_by_label("Lasts").fill("9h")
    page.get_by_label("Lasts").blur()
    expect(page.locator("#window-1")).to_contain_text("Open for 9h, starting at 22:00")
    visitor.press("Review changes")
    expect(page.locator("#preview")).to_contain_text("With your changes")
    visitor.inspect("policy-review")
    visitor.press("Save the policy")
    expect(page.get_by_text("Saved as revision")).to_be_visible()
    spec = visitor.api("policies/default/")["spec"]
    nights = {"action": "allow", "schedule": "0 22 * * 1-5", "duration": "9h"}
    assert spec["windows"] == [nights | {"timeZone": visitor.time_zone}]
    assert spec["maxEvictionsPerRun"] == 8
    page.goto("/schedule/?nodepool=default")
    expect(page.locator("#calendar .track .span-open[title^='22:00 to 24:00']")).to_have_count(5)
    visitor.go("Overview")
    expect(page.locator("#pool-default")).to_contain_text(
        re.compile(r"Closed.*Opens .* 22:00", re.S)
    )
    assert visitor.faults == []
