import time

import pytest

from apps.clusters.services import register_cluster
from apps.insights.charts import CHARTS
from apps.insights.export import as_text
from apps.insights.services import last_day_churn
from tests.builders import deployment, node
from tests.dashboard.scenes import words
from tests.insights.script import Script, between

pytestmark = pytest.mark.django_db

PAGES = ["/churn/", "/spot/", "/cost/", "/workload/"]
ENDPOINTS = [
    f"/api/v1/history/{name}/"
    for name in (
        "churn",
        "spot",
        "cost",
        "cost/export",
        "savings",
        "nodes",
        "pod-removals",
        "workloads",
    )
]
MARKUP = "<img src=x>"


def last_hour(*parts):
    script = Script(*parts, start=time.time() - 3600)
    script.at(60).stop()
    return script


def test_before_any_history_pages_say_what_to_do(browser_as, api_as):
    cluster = register_cluster("default", connection="in-cluster")
    browser, api = browser_as("viewer"), api_as("viewer")
    assert all(b"There is no history yet" in browser.get(page).content for page in PAGES)
    assert {api.get(path).status_code for path in ENDPOINTS} == {200}
    assert {browser.get(f"/charts/{name}/").status_code for name in CHARTS} == {200, 404}
    assert api.get("/api/v1/history/cost/").json()["total"]["spent"] is None
    assert last_day_churn(cluster) is None


def test_history_is_for_those_who_see_the_cluster(browser_as, api_as, client):
    last_hour(node("a"))
    register_cluster("other", connection="in-cluster")
    browser, api = (make("admin", clusters=["other"]) for make in (browser_as, api_as))
    ours = {"cluster": "default"}
    for path in [*PAGES, "/charts/cost/", "/cost/export/"]:
        assert (client.get(path).status_code, browser.get(path, ours).status_code) == (302, 403)
    for path in [*ENDPOINTS, "/api/v1/history/workload/"]:
        assert (client.get(path).status_code, api.get(path).status_code) == (401, 403)
    assert api.get("/api/v1/history/nodes/?cluster=other").json()["count"] == 0


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("range=soon", "range"),
        ("range=3000d", "range"),
        ("start=yesterday", "start"),
        ("start=0001-01-01", "start"),
        ("end=2026-01-01", "start"),
        ("start=2026-02-01&end=2026-01-01", "end"),
        ("step=7m", "step"),
        ("by=colour", "by"),
        ("nodepool=%07", "nodepool"),
    ],
)
def test_a_bad_query_names_its_field(browser_as, api_as, query, field):
    last_hour(node("a"))
    reply = api_as("viewer").get(f"/api/v1/history/cost/?{query}")
    assert (reply.status_code, list(reply.json())) == (400, [field])
    browser = browser_as("viewer")
    assert {browser.get(f"{path}?{query}").status_code for path in ("/cost/", "/charts/cost/")} == {
        400
    }


def test_a_typed_time_is_in_the_viewers_zone_and_an_unescaped_offset_holds(browser_as, api_as):
    last_hour(node("a"))
    browser, query = browser_as("viewer"), "start=2026-06-01T14:00&end=2026-06-02T14:00"
    browser.cookies["karpweb_zone"] = "Europe/Berlin"
    axis = browser.get(f"/charts/cost/?{query}").json()["layout"]["xaxis"]
    assert axis["range"][0] == "2026-06-01T12:00:00Z"
    reply = api_as("viewer").get(
        "/api/v1/history/cost/?start=2026-06-01T14:00+02:00&end=2026-06-02"
    )
    assert reply.json()["start"] == "2026-06-01T12:00:00Z"


def test_the_cost_page_marks_figures_that_leave_out_a_node(browser_as):
    last_hour(node("a"), node("odd", "m5.4xlarge"))
    page = browser_as("viewer").get("/cost/").content.decode()
    assert "1 node has no known price" in page and "≥</abbr>&nbsp;$0.192" in page


def test_a_past_range_shows_nothing_of_today(browser_as):
    script = Script(node("a"), deployment("web", "aa"), start=time.time() // 60 * 60 - 7200)
    script.at(90).launch(node("odd", "m5.4xlarge", pool="later"))
    script.edit(script.workload(), replicas=77)
    script.at((time.time() - script.start) / 60).stop()
    browser, past = browser_as("viewer"), between(0, 30, script.start, name="web")
    paths = "/cost/", "/spot/", "/workload/"
    cost, spot, workload = (words(browser.get(path, past)) for path in paths)
    assert "Cost an hour $0.192 on average" in cost and "default $0.192 $0.096" in cost
    for text in (" now", "no known price", "Projected", "Lower bound", "later $"):
        assert text not in cost.partition("Savings by run")[0] + spot
    assert "Replicas 2 wanted" in workload


def test_the_cost_page_tells_a_runs_total_from_its_rate(browser_as):
    script = Script(node("a"), start=time.time() - 780)
    run = script.run()
    script.launch(node("b", "m5.large"), run)
    script.at(12).remove("a", run=run)
    script.at(13).stop()
    page = words(browser_as("viewer").get("/cost/"))
    assert "Realised savings -$0.018 in total, after $0.019 of overlap" in page
    assert "runs save $0.096/h now" in page and "total starts below zero" in page


def test_an_ambiguous_name_lists_the_matches(browser_as):
    apps = [deployment("web", ["a"]), deployment("web", ["a"], namespace="blog")]
    last_hour(node("a"), *apps, deployment("webhook", ["a"]))
    browser = browser_as("viewer")
    assert b"3 workloads match" in browser.get("/workload/?name=WEB").content
    assert browser.get("/workload/?name=shop/web").context["workload"].key == "shop/Deployment/web"
    assert b"No workload matches" in browser.get("/workload/?name=%25").content


def test_names_stay_text(browser_as):
    last_hour(node("a", pool=MARKUP), node("b", pool="=1+1"), deployment(MARKUP, ["a"]))
    browser = browser_as("viewer")
    for path in [*PAGES, "/charts/cost/", "/charts/churn/"]:
        assert MARKUP.encode() not in browser.get(path, {"name": MARKUP}).content
    assert b",'=1+1," in browser.get("/cost/export/").content


@pytest.mark.parametrize("cell", ["=A1", "+1", "-1", "@SUM(1)", "\t=1", "\r=1", " =1", "\uff1d1"])
def test_no_cell_starts_a_formula(cell):
    assert as_text(cell).startswith("'")
