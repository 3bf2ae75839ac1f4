"""Charts, REST and CSV against figures worked out by hand, across a gap and a price change.

minute  0   a and b on demand at 0.192, s on spot at 0.06; web has 3 pods, one on each
       60   a run evicts b's pod onto a, and removes b
      120   on demand rises to 0.24
      180   the observer stops; in the gap s goes and t, also spot, comes
      270   the observer starts again
      300   t is interrupted
      330   web scales to 1
      360   the end
"""

import csv
import io
import time

import plotly.graph_objects as go
import pytest

from apps.clusters.services import store_catalog
from apps.insights.charts import CHARTS
from tests.builders import deployment, node, spec
from tests.insights.script import EVICTED, Script, between, prices, spot_node

pytestmark = pytest.mark.django_db

START = (time.time() // 21600 - 2) * 21600
WEB = "shop/Deployment/web"
ON_DEMAND_USD = 2 * 0.192 + 1 * 0.192 + 1 * 0.24 + 1.5 * 0.24
SPOT_USD = 3 * 0.06 + 0.5 * 0.06
# Each pod asks for a quarter of a node. The terms are pod-hours by price.
SHOP_USD = (4 * 0.192 + (2 + 2 + 0.5) * 0.24 + 3.5 * 0.06) / 4
SAVED_USD = 3.5 * 0.192 - 1.5 * 0.192
HOURLY = between(0, 360, START, step="1h")


@pytest.fixture(autouse=True)
def script():
    pods = deployment("web", ["a", "b", "s"], pod_spec=spec(1000, 4096))
    shape = {"spec": pods[-1].spec}
    script = Script(node("a"), node("b"), spot_node("s"), pods, start=START)
    run = script.at(60).run()
    script.delete("web-1", EVICTED, run)
    script.start_pod("web-3", "a", **shape)
    script.remove("b", run=run)
    script.at(119).at(120)
    store_catalog(script.cluster, prices(on_demand=0.24))
    script.at(180).stop()
    script.now = START + 270 * 60
    script.remove("s")
    script.launch(spot_node("t"))
    script.start_pod("web-4", "t", **shape)
    script.restart()
    script.at(300).remove("t")
    script.at(330).edit(script.workload(), replicas=1, ready_replicas=1)
    script.delete("web-3")
    script.at(360).stop()
    return script


@pytest.fixture
def chart(browser_as):
    client = browser_as("viewer")

    def traces(chart_name, **query):
        figure = client.get(f"/charts/{chart_name}/", between(0, 360, START) | query).json()
        return {trace["name"]: trace["y"] for trace in figure["data"]}

    traces.client = client
    return traces


@pytest.fixture
def rest(api_as):
    client = api_as("viewer")
    return lambda path, **query: client.get(f"/api/v1/history/{path}/", HOURLY | query).json()


def area(values, step_hours=5 / 60):
    return sum(filter(None, values)) * step_hours


def test_the_cost_chart_adds_up_by_each_grouping(chart):
    by_type, by_namespace = chart("cost", by="capacity_type"), chart("cost", by="namespace")
    assert area(by_type["on-demand"]) == pytest.approx(ON_DEMAND_USD)
    assert area(by_type["spot"]) == pytest.approx(SPOT_USD)
    assert area(chart("cost")["default"]) == pytest.approx(ON_DEMAND_USD + SPOT_USD)
    assert area(by_namespace["shop"]) == pytest.approx(SHOP_USD)
    assert area(by_namespace["idle"]) == pytest.approx(ON_DEMAND_USD + SPOT_USD - SHOP_USD)


@pytest.mark.parametrize("step", ["1m", "5m", "15m", "1h", "6h", "1d"])
def test_every_size_of_step_gives_the_same_totals(rest, step):
    cost, churn = rest("cost", step=step), rest("churn", step=step)
    assert cost["total"]["spent"]["usd"] == pytest.approx(ON_DEMAND_USD + SPOT_USD)
    assert sum(cost["watched_seconds"]) == 4.5 * 3600
    assert churn["most_disrupted"] == [{"workload": WEB, "evictions": 2, "replicas": 1}]


def test_a_gap_is_null_and_a_partly_watched_step_is_not_diluted(rest, chart):
    report = rest("cost")
    assert report["usd_per_hour"]["default"] == [0.444, 0.252, 0.3, None, 0.3, 0.24]
    assert report["watched_share"] == 0.75
    assert report["gaps"] == [between(180, 270, START)]
    assert rest("churn")["pod_starts"] == [0, 1, 0, None, 0, 0]
    for name in ("churn", "churn-causes", "spot", "spot-share", "cost", "savings"):
        figure = chart.client.get(f"/charts/{name}/", between(0, 360, START)).json()
        assert [shape["x0"] for shape in figure["layout"]["shapes"]] == [report["gaps"][0]["start"]]
        for trace in figure["data"]:
            assert trace.get("yaxis") == "y3" or set(trace["y"][36:54]) == {None}, trace["name"]


def test_the_spot_charts(chart, rest):
    assert area(chart("spot")["spot"]) == pytest.approx(3.5)
    assert area(chart("spot")["on-demand"]) == pytest.approx(5.5)
    assert area(chart("spot", measure="cpu")["spot"]) == pytest.approx(14)
    assert chart("spot-share")["Nodes"][0] == pytest.approx(1 / 3)
    assert area(chart("interruptions")["interruptions"], 1) == 1
    mean = rest("spot")["mean"]
    assert mean["nodes"] == pytest.approx(3.5 / 9)
    assert mean["cost"] == pytest.approx(SPOT_USD / (SPOT_USD + ON_DEMAND_USD))


def test_the_churn_charts_leave_out_what_happened_in_the_gap(chart, rest):
    def totals(name):
        return {trace: area(values, 1) for trace, values in chart(name).items()}

    assert (
        totals("churn-causes") == totals("node-removals") == {"karpweb": 1, "Spot interruption": 1}
    )
    assert totals("pod-turnover") == totals("churn-causes") | {"Scaling": 1, "Started": 1}
    assert (totals("churn")["nodes removed"], totals("churn")["nodes launched"]) == (-2, 0)
    assert area(chart("churn")["shop/web"]) == pytest.approx(3 * 4 + 1 * 0.5)
    assert totals("lifetimes") == {"nodes": 2}
    lives = {life["name"]: life for life in rest("nodes")["results"]}
    assert (lives["s"]["removed_in_gap"], lives["s"]["lifetime_seconds"]) == (True, None)
    assert (lives["t"]["lifetime_seconds"], lives["a"]["usd_per_hour"]) == (1800, 0.24)


def test_savings_accrue_only_while_watched_and_end_with_the_relaunch(chart, rest):
    # t came in the gap. On demand it would cost more than b did, so it takes the whole saving.
    assert area(chart("savings")["Saved, after relaunches"]) == pytest.approx(SAVED_USD)
    assert rest("cost")["savings"]["realised_usd"] == pytest.approx(SAVED_USD)
    assert rest("savings")["results"][0]["realised_usd"] == pytest.approx(SAVED_USD)


def test_a_workloads_history_says_who_moved_it(rest, chart):
    assert rest("workload", name="web")["replicas"]["wanted"] == [3, 3, 3, None, 3, 1]
    moved = rest("pod-removals", workload=WEB)["results"]
    assert [(each["pod"], each["cause"], each["requested_by"]) for each in moved] == [
        ("web-3", "scaling", None),
        ("web-4", "interruption", None),
        ("web-1", "karpweb", "deploy-bot"),
    ]
    page = chart.client.get("/workload/", HOURLY | {"name": "web-5d9c-x2k"})
    assert b"asked for by deploy-bot" in page.content


def test_the_export_adds_up_and_leaves_the_gap_blank(chart):
    text = chart.client.get("/cost/export/", HOURLY | {"by": "namespace"}).content.decode()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert sum(float(row["usd"] or 0) for row in rows) == pytest.approx(ON_DEMAND_USD + SPOT_USD)
    assert [row["usd"] for row in rows if row["watched_seconds"] == "0"] == [""]


@pytest.mark.parametrize("name", CHARTS)
def test_plotly_accepts_every_figure(chart, name):
    reply = chart.client.get(f"/charts/{name}/", HOURLY | {"name": WEB})
    assert go.Figure(reply.json()).layout.meta["empty"]
