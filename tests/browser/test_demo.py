"""Chromium against a real `karpweb demo`: its web server, observer, workers and beat."""

import csv
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from apps.dashboard.navigation import SECTIONS
from tests.browser.visitor import NARROW, NOON_ZONE, WIDE, Visitor
from tests.operations.fixtures import Shell
from tests.operations.journey import hold_the_load_steady

pytestmark = [pytest.mark.browser, pytest.mark.timeout(3000)]

PATIENCE_MS = 240_000
# The demo's maxEvictionsPerRun.
MAX_EVICTIONS = 10


@pytest.fixture(scope="module")
def demo(chromium, tmp_path_factory):
    expect.set_options(timeout=PATIENCE_MS)
    with closing(Shell(tmp_path_factory.mktemp("demo"))) as shell:
        yield shell.serve("demo")


@pytest.fixture(scope="module")
def logged_in(chromium, demo):
    """What a browser keeps once the printed login has been typed in."""
    with chromium.new_context(base_url=demo.url, timezone_id=NOON_ZONE) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.goto("/")
        page.locator("[name=login]").fill(demo.printed(r"Username: (\S+)"))
        page.locator("[name=password]").fill(demo.printed(r"Password: (\S+)"))
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_text("This cluster is simulated.")).to_be_visible()
        return context.storage_state()


@pytest.fixture
def visitor(chromium, demo, logged_in):
    options = {"timezone_id": NOON_ZONE, "viewport": WIDE, "storage_state": logged_in}
    with chromium.new_context(base_url=demo.url, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        visitor = Visitor(context.new_page(), demo.url, NOON_ZONE)
        yield visitor
        print(*visitor.faults, demo.process.log(4000), sep="\n")
        assert visitor.faults == []


def test_theme_keyboard_and_phone(visitor):
    page = visitor.page
    page.goto("/")
    visitor.charts()
    ink = "() => document.querySelector('[data-chart-state=drawn]')._fullLayout.font.color"
    light_ink = page.evaluate(ink)
    visitor.press("Switch between light and dark")
    page.wait_for_function(f"light => ({ink})() !== light", arg=light_ink)
    page.goto("/nodes/")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("orders-db\n")
    expect(page.locator("#node-list tbody tr")).to_have_count(2)
    link = page.locator("#node-list tbody a").first
    link.focus()
    page.evaluate(
        "() => new Promise((done) => document.addEventListener('karpweb:refreshed', done))"
    )
    expect(link).to_be_focused()

    page.set_viewport_size(NARROW)
    visitor.press("Pages")
    visitor.go("Overview")
    assert visitor.faults == []

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("karpweb is not answering")
    page.context.set_offline(False)
    page.context.clear_cookies(name="karpweb_session")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    visitor.faults.clear()
    visitor.inspect("login")


def test_the_overview_agrees_with_rest(visitor):
    visitor.page.goto("/")
    expect(visitor.page.locator("#verdict")).to_contain_text("Consolidation is allowed")
    expect(visitor.tile("Could be saved")).to_have_text(re.compile(r"\$.*[1-9]"))
    nodes = visitor.api("nodes/")["results"]
    expect(visitor.tile("Cost now")).to_have_text(f"${sum(n['usd_per_hour'] for n in nodes):.2f}/h")


def test_a_pause_holds_until_it_is_ended(visitor):
    page, verdict = visitor.page, visitor.page.locator("#verdict")
    page.goto("/")
    visitor.press("Pause")
    page.get_by_label("Reason").fill("Deploying <checkout>")
    visitor.inspect("pause-dialog")
    visitor.press("Pause", visitor.dialog)
    expect(verdict).to_contain_text("Consolidation is paused")
    expect(verdict).to_contain_text("Deploying <checkout>")
    expect(verdict).to_contain_text("Holding")
    (pause,) = visitor.api("pauses/")["results"]
    until = datetime.fromisoformat(pause["expires_at"]).astimezone(ZoneInfo(visitor.time_zone))
    expect(verdict).to_contain_text(f"{until:%b %H:%M}")
    expect(page.get_by_role("button", name="Consolidate default")).to_have_count(0)
    visitor.inspect("overview-paused")
    visitor.press("Resume")
    visitor.press("Resume", visitor.dialog)
    expect(verdict).to_contain_text("Consolidation is allowed")


def test_a_dry_run_evicts_nothing(visitor):
    visitor.page.goto("/")
    visitor.press("Consolidate default")
    visitor.inspect("start-dialog")
    visitor.press("Dry run", visitor.dialog)
    expect(visitor.page.locator("#progress")).to_contain_text("The plan removes")
    assert 0 < visitor.figure("Pods to evict") <= MAX_EVICTIONS
    expect(visitor.page.get_by_role("button", name="Carry out this plan")).to_be_visible()
    assert visitor.api("evictions/", run=run_on_show(visitor)["id"])["count"] == 0
    visitor.inspect("dry-run")


def test_a_run_is_followed_live_and_then_shows_in_the_charts(demo, visitor, wait_until):
    hold_the_load_steady(demo)
    page = visitor.page
    page.goto("/")
    visitor.press("Consolidate default")
    visitor.press("Consolidate now", visitor.dialog)
    expect(page.get_by_role("heading", name="Run of default", exact=True)).to_be_visible()
    page.evaluate("() => { window.neverReloaded = true; }")
    expect(page.locator("#progress progress")).to_be_visible()
    visitor.inspect("run-live")
    expect(page.locator("#progress")).to_contain_text(re.compile("Succeeded|Failed|Cancelled|Skip"))
    assert page.evaluate("() => window.neverReloaded")
    run = run_on_show(visitor)
    assert run["status"] == "succeeded", run["message"]
    run["evicted"] = visitor.api("evictions/", run=run["id"])["count"]
    rows = [node for step in run["steps"] for node in step["nodes"]]
    run["removed"] = [node["node"] for node in rows if node["action"] == "remove"]
    # The charts also count a launch that stayed empty, which the run deletes as it ends.
    run["deleted"] = [node for node in rows if node["state"] in ("deleting", "deleted")]
    assert visitor.figure("Pods evicted") == run["evicted"] > 0
    assert visitor.figure("Nodes removed") == len(run["removed"]) > 0
    saving = run["realised_savings_per_hour"]
    assert visitor.figure("Saving when it ended") == pytest.approx(saving, abs=0.005) and saving > 0
    visitor.inspect("run")
    visitor.go("Nodes")
    for name in run["removed"]:
        expect(page.get_by_role("link", name=name)).to_have_count(0)
    wait_until(lambda: charts_show_the_run(visitor, run), what="the run in the charts", interval=2)


def run_on_show(visitor):
    return visitor.api(f"runs/{visitor.page.url.split('/')[-2]}/")


def charts_show_the_run(visitor, run):
    """The executor's own records against what the observer saw and Plotly drew."""
    visitor.page.goto("/churn/?range=1h&nodepool=default")
    charts = visitor.charts()
    ours = [
        total(charts[title], "karpweb")
        for title in ("Evictions by cause", "Node removals by cause")
    ]
    if ours != [run["evicted"], len(run["deleted"])]:
        return False
    visitor.page.goto("/cost/?range=1h&nodepool=default")
    costs = [usd for usd in stacked(visitor.charts()["Cost an hour"]) if usd]
    # Other changes move the cost too, so only some minute since the run need show the fall.
    since_start = datetime.now(UTC) - datetime.fromisoformat(run["started_at"])
    recent = costs[-(since_start // timedelta(minutes=1) + 3) :]
    falls = [max(recent[: index + 1]) - usd for index, usd in enumerate(recent)]
    return max(falls) > run["realised_savings_per_hour"] / 4


def test_each_chart_draws_what_rest_and_the_csv_say(visitor):
    """Over a day that is past, so that the figures hold still."""
    end = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    day = {"start": f"{end - timedelta(days=1):%FT%TZ}", "end": f"{end:%FT%TZ}"}
    query, charts = "start={start}&end={end}".format(**day), {}
    for page in (
        "churn/?",
        "spot/?measure=cost&",
        "cost/?",
        "workload/?name=shop/Deployment/cart&",
    ):
        visitor.page.goto(f"/{page}{query}")
        charts |= visitor.charts()
    for title, chart in charts.items():
        served = visitor.page.request.get(chart["url"]).json()["data"]
        if chart["state"] == "drawn":
            assert [trace["y"] for trace in chart["traces"]] == [t["y"] for t in served], title
            assert chart["marks"] > 0, title
        else:
            assert not any(any(trace["y"]) for trace in served), title

    cost, by_type = charts["Cost an hour"], charts["Capacity by type"]
    local_start = datetime.fromisoformat(day["start"]).astimezone(ZoneInfo(visitor.time_zone))
    assert cost["traces"][0]["x"][0].startswith(f"{local_start:%FT%H:%M}")
    assert stacked(cost) == pytest.approx(stacked(by_type), abs=1e-4)
    spent = visitor.api("history/cost/", **day)["total"]["spent"]["usd"]
    assert 24 * sum(stacked(cost)) / len(stacked(cost)) == pytest.approx(spent, rel=1e-4)
    went = visitor.api("history/pod-removals/", **day)["count"]
    turnover = charts["All pod turnover"]
    assert sum(stacked(turnover)) - total(turnover, "Started") == went > 0
    assert sum(stacked(charts["Node lifetimes"])) == sum(stacked(charts["Node removals by cause"]))
    visitor.page.goto(f"/cost/?{query}")
    export_costs(visitor)


def export_costs(visitor):
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("link", name="Export CSV").click()
    with open(download.value.path(), newline="") as file:
        rows = list(csv.DictReader(file))
    assert sum(float(row["usd"]) for row in rows) == pytest.approx(
        visitor.figure("Spent"), abs=0.01
    )
    for trace in visitor.charts()["Cost an hour"]["traces"]:
        hourly = [float(row["usd_per_hour"]) for row in rows if row["nodepool"] == trace["name"]]
        assert hourly == pytest.approx([usd for usd in trace["y"] if usd], abs=1e-4)


@pytest.mark.parametrize("label", [it.label for entries in SECTIONS.values() for it in entries])
def test_a_page_of_the_sidebar_fits_and_is_accessible(visitor, label, wait_until):
    wait_until(lambda: visitor.page.request.get("/api/v1/advice/").ok, what="advice", interval=2)
    visitor.page.goto("/accounts/me/")
    visitor.go(label)
    visitor.inspect(label.lower().replace(" ", "-"))


def test_the_other_pages_fit_and_are_accessible(visitor):
    for name, path in {
        "blockers": "/nodes/blockers/",
        "blockers-by-namespace": "/nodes/blockers/?by=namespace",
        "node": f"/nodes/named/{visitor.api('blockers/')['results'][0]['nodes'][0]}/",
        "account": "/accounts/me/",
        "one-workload": "/workload/?name=shop/Deployment/cart&range=7d",
    }.items():
        visitor.page.goto(path)
        visitor.inspect(name)


def total(chart, name):
    return sum(sum(filter(None, trace["y"])) for trace in chart["traces"] if trace["name"] == name)


def stacked(chart):
    return [
        sum(filter(None, column)) for column in zip(*(t["y"] for t in chart["traces"]), strict=True)
    ]
