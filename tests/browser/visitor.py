"""Someone using the dashboard in Chromium, who notes every fault on the way."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe

PATIENCE_MS = 60_000
# It is about noon there, so a night-time window is closed. It is never UTC.
NOON_ZONE = f"Etc/GMT{(datetime.now(UTC).hour - 12) or 1:+d}"
WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 390, "height": 800}
LOOKS = {"wide-light": (WIDE, "light"), "narrow-dark": (NARROW, "dark")}
FURTHER_LOOKS = {"wide-dark": (WIDE, "dark"), "narrow-light": (NARROW, "light")}
# With a folder here, every page is saved in all four looks.
SCREENSHOTS = os.environ.get("KARPWEB_TEST_SCREENSHOTS")

# A request to another host is noted, and must not leave the machine.
CHROMIUM_FLAGS = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

CHARTS_SETTLED = """() => [...document.querySelectorAll('[data-chart-url]')].every((chart) =>
    chart.dataset.chartState && chart.dataset.chartState !== 'loading')"""
FITS = "() => document.documentElement.scrollWidth <= innerWidth"
READ_CHARTS = """() => [...document.querySelectorAll('[data-chart-url]')].map((chart) => ({
    title: chart.closest('section').querySelector('h2').textContent,
    state: chart.dataset.chartState,
    url: chart.dataset.chartUrl,
    marks: chart.querySelectorAll('.trace').length,
    sends_to_cloud: chart._context?.showSendToCloud,
    traces: (chart.data ?? []).map(({name, x, y}) => ({name, x, y})),
}))"""


class Visitor:
    def __init__(self, page, origin, time_zone):
        self.page, self.origin, self.time_zone, self.faults = page, origin, time_zone, []
        self._axe = Axe()
        page.on("request", self._check_host)
        page.on("pageerror", lambda error: self._note(f"script error: {error}"))
        page.on("console", lambda said: said.type == "error" and self._note(said.text))

    def go(self, label):
        self.page.get_by_role("navigation", name="Pages", exact=True).get_by_role(
            "link", name=label, exact=True
        ).click()
        self.page.wait_for_load_state()

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def tile(self, label):
        return self.page.locator(".stat", has_text=label).locator(".stat-value")

    def figure(self, label):
        return float(re.sub(r"[^\d.-]", "", self.tile(label).inner_text()))

    def api(self, path, **query):
        reply = self.page.request.get(f"/api/v1/{path}", params=query)
        assert reply.ok, reply.text()
        return reply.json()

    def charts(self):
        """By title: what Plotly holds, and how many traces it has drawn."""
        self.page.wait_for_function(CHARTS_SETTLED)
        return {chart["title"]: chart for chart in self.page.evaluate(READ_CHARTS)}

    def inspect(self, name):
        """Notes failed charts, sideways scrolling and serious axe findings."""
        self.page.wait_for_load_state()
        for title, chart in self.charts().items():
            if chart["state"] == "failed" or chart.get("sends_to_cloud"):
                self._note(f"chart {title} failed, or offers to send itself away")
        for look, (size, scheme) in (LOOKS | (FURTHER_LOOKS if SCREENSHOTS else {})).items():
            self._take_look(size, scheme)
            if not self.page.evaluate(FITS):
                self._note(f"{name} scrolls sideways ({look})")
            for found in self._axe.run(self.page).response["violations"] if look in LOOKS else ():
                if found["impact"] in ("serious", "critical"):
                    self._note(f"{name} ({look}): {found['id']} at {found['nodes'][0]['html']}")
            if SCREENSHOTS:
                path = Path(SCREENSHOTS, f"{name}-{look}.png")
                self.page.screenshot(path=path, full_page=not self.dialog.count())
        self._take_look(WIDE, "light")

    def _take_look(self, size, scheme):
        self.page.set_viewport_size(size)
        self.page.emulate_media(color_scheme=scheme)
        self.page.wait_for_function(
            """() => [...document.querySelectorAll('[data-chart-state=drawn]')].every((chart) =>
                Math.abs(chart._fullLayout.width - chart.clientWidth) < 2)"""
        )
        self.page.evaluate("() => new Promise((done) => requestAnimationFrame(done))")

    def _check_host(self, request):
        if not request.url.startswith((f"{self.origin}/", "data:", "blob:")):
            self._note(f"request to another host: {request.url}")

    def _note(self, fault):
        self.faults.append(f"{self.page.url}: {fault}")
