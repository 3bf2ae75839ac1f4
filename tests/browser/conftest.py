"""Chromium, and people who use it on this test process's own web server."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from apps.dashboard.middleware import ZONE_COOKIE
from tests.browser.visitor import CHROMIUM_FLAGS, PATIENCE_MS, WIDE, Visitor


@pytest.fixture(scope="module")
def chromium(program):
    # Django takes Playwright's event loop for async code, so it must not outlive the module.
    path = program("chromium")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        expect.set_options(timeout=PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def visitor_as(live_server, transactional_db, chromium, browser_as):
    """Each is logged in as a user of their own. No worker or observer runs."""
    origin = live_server.url.replace("localhost", "127.0.0.1")

    def make(role, time_zone="UTC", **limits):
        client = browser_as(role, **limits)
        context = chromium.new_context(base_url=origin, timezone_id=time_zone, viewport=WIDE)
        contexts.enter_context(context).set_default_timeout(PATIENCE_MS)
        cookies = {name: it.value for name, it in client.cookies.items()} | {ZONE_COOKIE: time_zone}
        context.add_cookies([{"name": n, "value": v, "url": origin} for n, v in cookies.items()])
        visitor = Visitor(context.new_page(), origin, time_zone)
        visitor.user = client.user
        return visitor

    with ExitStack() as contexts:
        yield make
