"""The policy editor in Chromium: Back, leaving with edits, and double clicks."""

import pytest
from playwright.sync_api import expect

from apps.policies.services import revision_of, save_policy
from karpweb.core.policy import Mode
from karpweb.core.policy.documents import parse_spec
from tests import builders as make
from tests.dashboard.scenes import staged

pytestmark = pytest.mark.browser

EDITOR = "/policies/default/"


@pytest.fixture
def cluster(transactional_db):
    return staged(assessed=False)


@pytest.fixture
def visitor(cluster, visitor_as):
    """`asked` lists the browser's own questions, each of which is answered with "stay"."""
    visitor = visitor_as("operator")
    visitor.asked = []
    visitor.page.on("dialog", lambda it: (visitor.asked.append(it.type), it.dismiss()))
    visitor.page.goto(EDITOR)
    return visitor


def follow(page, name):
    page.locator("main").get_by_role("link", name=name).click(no_wait_after=True)


def test_back_shows_the_values_of_the_revision_that_it_names(visitor, cluster):
    page = visitor.page
    follow(page, "Schedule")
    page.wait_for_url("**/schedule/*")
    save_policy(cluster, "default", make.policy(mode=Mode.GATE, approval=True), actor="grace")
    page.go_back()
    expect(page.locator("#subheading")).to_contain_text("revision 2")
    expect(page.locator("#id_mode")).to_have_value("gate")
    expect(page.locator("#id_approval")).to_be_checked()
    assert visitor.asked == []


def test_leaving_with_unsaved_edits_asks_first_but_discarding_does_not(visitor, cluster):
    page = visitor.page
    save_policy(cluster, "default", make.policy(approval=True), actor="grace")
    page.reload()
    page.locator("#revisions summary").last.click()
    page.locator("#id_emptyAfter").fill("1h")
    for link in ("Schedule", "Fill the form with revision 1", "Fill the form for v2"):
        with page.expect_event("dialog"):
            follow(page, link)
        expect(page.locator("#save-bar")).to_contain_text("Not saved: emptyAfter")
    follow(page, "Discard")
    expect(page.locator("#save-bar")).to_contain_text("No changes")
    assert visitor.asked == ["beforeunload"] * 3


def test_a_double_click_adds_or_removes_one_window(visitor, cluster):
    page, windows = visitor.page, visitor.page.locator(".window")
    nightly = [{"action": "deny", "schedule": "@daily", "duration": f"{n}h"} for n in (1, 2)]
    save_policy(cluster, "default", parse_spec({"windows": nightly}), actor="grace")
    page.reload()
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    page.get_by_role("button", name="Add a window: Weekends").dblclick()
    expect(windows).to_have_count(3)
    windows.first.get_by_role("button", name="Remove").dblclick()
    visitor.press("Review changes")
    expect(page.locator("#review")).to_be_in_viewport()
    assert (windows.count(), len(sent)) == (2, 3)


def test_back_after_saving_shows_the_saved_policy(visitor, cluster):
    page = visitor.page
    page.goto(f"{EDITOR}?set=approval:true")
    page.locator("#id_emptyAfter").fill("5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Correct the marked fields")).to_be_attached()
    expect(page.locator("#id_emptyAfter_error")).to_be_in_viewport()
    page.locator("#id_emptyAfter").fill("1h")
    visitor.press("Review changes")
    visitor.press("Save the policy")
    expect(page.get_by_text("Saved as revision 2")).to_be_visible()
    page.go_back()
    expect(page.locator("#id_emptyAfter")).to_have_value("1h")
    expect(page.locator("#save-bar")).to_contain_text("No changes")
    assert revision_of(cluster, "default").number == 2
    assert visitor.asked == visitor.faults == []


def test_a_refused_edit_gives_its_cause_and_not_an_outage(visitor):
    visitor.user.grants = [{"role": "viewer"}]
    visitor.user.save()
    visitor.press("Review changes")
    expect(visitor.page.get_by_role("alert")).to_contain_text("This needs the operator role")
