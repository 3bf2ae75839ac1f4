"""The overview in Chromium."""

import pytest
from playwright.sync_api import expect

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
