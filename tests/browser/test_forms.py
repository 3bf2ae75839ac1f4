"""What every form does in Chromium, tried on the tokens, prices and runs pages."""

import pytest
from playwright.sync_api import expect

from apps.accounts import tokens
from apps.accounts.models import Token
from apps.accounts.roles import Grant, Role
from tests.browser.visitor import NARROW
from tests.dashboard.scenes import staged

pytestmark = pytest.mark.browser

REFRESH_NOW = """() => new Promise((done) => {
    document.addEventListener('karpweb:refreshed', () => done('refreshed'));
    new MutationObserver(() => done('not answering'))
        .observe(document.getElementById('offline'), {attributes: true});
    document.dispatchEvent(new Event('visibilitychange'));
})"""
# Stands for a second press five seconds later, while a slow reply is still awaited.
PRESS_AGAIN_LATER = """(button) => {
    const later = new SubmitEvent('submit', {bubbles: true, cancelable: true});
    Object.defineProperty(later, 'timeStamp', {value: performance.now() + 5000});
    button.click();
    return button.form.dispatchEvent(later);
}"""


def test_a_reload_after_making_a_token_sends_nothing_again(visitor_as):
    visitor = visitor_as("admin")
    page = visitor.page
    page.goto("/tokens/")
    page.get_by_label("Name").fill("ci")
    is_sent_again = page.get_by_role("button", name="Create token").evaluate(PRESS_AGAIN_LATER)
    expect(page.locator("#secret")).to_be_in_viewport()
    page.wait_for_load_state()
    reply = page.reload()
    assert reply.request.method == "GET" and reply.request.redirected_from is None
    assert not is_sent_again and Token.objects.count() == 1


def test_a_refused_form_shows_its_error_and_the_page_stays_live(visitor_as):
    staged(name="prod", assessed=False)
    visitor = visitor_as("admin")
    page = visitor.page
    page.set_viewport_size(NARROW)
    page.goto("/prices/?cluster=prod")
    field = page.locator("[name=percent]")
    field.evaluate("(input) => { input.form.noValidate = true; }")
    field.fill("250")
    visitor.press("Save discount")
    expect(page.locator(".field-error")).to_be_in_viewport()
    expect(field).to_be_focused()
    assert page.evaluate(REFRESH_NOW) == "refreshed"
    expect(field).to_have_value("250")
    expect(page.locator(".field-error")).to_be_visible()
    expect(page).to_have_url("/prices/?cluster=prod")


def test_back_shows_a_filter_as_the_list_is_filtered(visitor_as):
    staged()
    page = visitor_as("viewer").page
    page.goto("/runs/")
    page.locator("[name=status]").select_option("failed")
    page.wait_for_url("**status=failed*")
    page.go_back()
    expect(page.locator("[name=status]")).to_have_value("")


def test_revoking_on_a_phone_needs_no_sideways_scrolling(visitor_as):
    tokens.create_token("deploys-" * 12, Grant(Role.PAUSER, ("prod",)), actor="cli:someone")
    visitor = visitor_as("admin")
    visitor.page.set_viewport_size(NARROW)
    visitor.page.goto("/tokens/")
    revoke = visitor.page.get_by_role("button", name="Revoke deploys")
    expect(revoke).to_be_in_viewport(ratio=1)
    revoke.click()
    visitor.press("Revoke", visitor.dialog)
    expect(visitor.page.get_by_text("Revoked the token")).to_be_visible()
    assert visitor.faults == []
