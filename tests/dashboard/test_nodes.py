import re

import pytest

from apps.clusters.models import StoredPodLists, StoredSnapshot, StoredSummary
from apps.clusters.services import store_snapshot
from apps.insights.controllers import HistoryController
from apps.policies.pauses import create_pause
from apps.runs.inventory import load_inventory
from apps.runs.models import Assessment, StoredMoves, StoredPlanSummary
from apps.runs.plan_summary import summarize_plans
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.plan import Blocker, KeptNode, Plan, Step
from karpweb.core.pricing.catalog import Catalog
from tests import builders as make
from tests.dashboard.scenes import XLARGE, aged, assess, shop, staged, words

pytestmark = pytest.mark.django_db


def standings(cluster):
    return {name: row.standing.value for name, row in load_inventory(cluster).rows.items()}


def test_each_node_has_a_standing():
    cluster = staged(*shop(), make.node("outside", pool=""))
    kept = {"a": "blocked", "b": "blocked", "c": "blocked", "outside": "unmanaged"}
    assert standings(cluster).items() >= (kept | {"e": "removable", "f": "removable"}).items()
    create_pause(cluster, None, duration_seconds=600, reason="deploy", owner="ci")
    assess(cluster)
    assert standings(cluster).items() >= (kept | {"e": "waiting", "f": "waiting"}).items()


def test_a_node_that_has_gone_since_the_assessment_is_no_longer_a_saving():
    cluster = staged([make.node("a"), make.node("b")])
    assert load_inventory(cluster).still_to_save().savings_per_hour == pytest.approx(2 * XLARGE)
    store_snapshot(cluster, aged(make.cluster(make.node("a"), make.node("new"))))
    assert load_inventory(cluster).still_to_save().savings_per_hour == pytest.approx(XLARGE)
    assert standings(cluster) == {"a": "removable", "new": "unassessed"}


def test_a_nodes_page_gives_each_reason_and_its_remedy(browser_as):
    staged()
    page = words(browser_as("viewer").get("/nodes/named/b/"))
    assert "PDB shop/db allows no disruption" in page and "loosen the PDB" in page
    assert "media/encoder-0 carries karpenter.sh/do-not-disrupt" in page
    assert "CPU requested 25% 1 of 4 cores" in page


@pytest.mark.parametrize(
    ("query", "names"),
    [({"q": "Encoder"}, "cb"), ({"standing": "removable"}, "ef"), ({"nodepool": "other"}, "")],
)
def test_filters_come_from_the_address(browser_as, query, names):
    staged()
    page = browser_as("viewer").get("/nodes/", query).context["page"]
    assert [row.node.name for row in page] == list(names)


def test_the_map_shows_every_node_while_the_table_is_paged(browser_as):
    staged([make.node(f"n{index}") for index in range(130)], assessed=False)
    response = browser_as("viewer").get("/nodes/")
    assert response.content.count(b'class="tile ') == 130
    assert len(response.context["page"]) == 50


def test_blockers_are_ranked_with_a_workload_standing_for_its_pods(api_as):
    parts = [*shop(), make.node("g", "m5.4xlarge"), make.pod("tool", "g", owner=None, app="tool")]
    staged(*parts)
    ranked = api_as("viewer").get("/api/v1/blockers/").json()["results"]
    figures = ("code", "object", "nodes", "savings_per_hour", "sole_savings_per_hour")
    assert [tuple(each[name] for name in figures) for each in ranked] == [
        ("bare-pod", "shop/Pod/tool", ["g"], 0.768, 0.768),
        ("do-not-disrupt", "media/Deployment/encoder", ["b", "c"], 0.384, 0.192),
        ("pdb", "shop/db", ["a", "b"], 0.384, 0.192),
    ]
    assert all(each["remedy"] for each in ranked)


def test_a_namespace_counts_a_node_once_however_many_of_its_pods_keep_it(api_as, browser_as):
    staged(*shop(), make.pod("tool", "a", owner=None, app="tool"))
    ranked = api_as("viewer").get("/api/v1/blockers/namespaces/").json()["results"]
    (shops,) = [each for each in ranked if each["namespace"] == "shop"]
    assert (shops["nodes"], shops["cost_per_hour"]) == (["a", "b"], 0.384)
    assert shops["codes"] == ["pdb", "bare-pod"]
    assert "shop pdb bare-pod" in words(browser_as("viewer").get("/nodes/blockers/?by=namespace"))
    assert api_as("viewer").get("/api/v1/blockers/?namespace=media").json()["count"] == 1


def test_a_pause_is_not_ranked_since_it_clears_by_itself(api_as):
    cluster = staged()
    create_pause(cluster, None, duration_seconds=600, reason="deploy", owner="ci")
    assess(cluster)
    ranked = api_as("viewer").get("/api/v1/blockers/").json()["results"]
    assert {each["code"] for each in ranked} == {"pdb", "do-not-disrupt"}


def test_without_prices_blockers_are_listed_at_an_unknown_cost(api_as):
    staged(catalog=Catalog())
    ranked = api_as("viewer").get("/api/v1/blockers/").json()["results"]
    assert ranked and {(e["cost_per_hour"], e["savings_per_hour"]) for e in ranked} == {(None,) * 2}


def test_the_ranking_needs_an_assessment_and_a_role_on_the_cluster(api_as):
    staged(assessed=False)
    assert api_as("viewer").get("/api/v1/blockers/").json()["code"] == "not-assessed"
    assert api_as("admin", clusters=["other"]).get("/api/v1/blockers/").status_code == 403


def test_rest_and_the_pages_give_one_figure_for_what_is_still_to_save(api_as, browser_as):
    cluster = staged([make.node("a"), make.node("b")])
    rest = aged(make.cluster(make.node("a")))
    store_snapshot(cluster, rest)
    HistoryController(cluster).reconcile(Observation(rest, [], True))
    api, browser = api_as("viewer"), browser_as("viewer")
    assert api.get("/api/v1/nodepools/default/").json()["potential_savings_per_hour"] == XLARGE
    assert api.get("/api/v1/history/cost/").json()["projection"]["savings_per_hour"] == XLARGE
    assert "Could be saved $0.192/h" in words(browser.get("/"))
    assert "Projected savings $0.192/h" in words(browser.get("/cost/"))


def test_rest_gives_each_node_as_the_assessments_plan_has_it(api_as):
    staged()
    api = api_as("viewer")
    kept = api.get("/api/v1/assessment/").json()["plan"]["nodes"]
    nodes = {node["name"]: node for node in api.get("/api/v1/nodes/").json()["results"]}
    assert any(node["moves"] for node in kept)
    assert [{field: nodes[node["name"]][field] for field in node} for node in kept] == kept
    assert [name for name, node in nodes.items() if node["removable"]] == ["e", "f"]
    assert nodes["b"]["requested"].items() >= {"pods": 2, "cpu": 1000}.items()


@pytest.mark.parametrize("path", ["/nodes/?q=web", "/nodes/blockers/", "/nodes/named/e/"])
def test_what_an_earlier_release_stores_is_shown_at_once(browser_as, path):
    """During an upgrade its processes store snapshots and plans without what we draw from them."""

    def shown():
        return re.sub(r"just now|\d+s ago", "", words(browser.get(path)))

    cluster, browser = staged([make.node("e")]), browser_as("viewer")
    tables = (StoredSummary, StoredPodLists, StoredPlanSummary, StoredMoves)
    outdated, before = [table.objects.get() for table in tables], shown()
    store_snapshot(cluster, aged(make.cluster(*shop())))
    assess(cluster)
    wanted = shown()
    for row in outdated:
        row.save()
    StoredSnapshot.objects.update(version="another")
    Assessment.objects.update(inputs="another")
    assert shown() == wanted != before


def test_a_nodes_labels_stay_text_on_the_map(browser_as):
    odd = '"><script>'
    staged([make.node("a", labels={keys.INSTANCE_TYPE: odd, keys.CAPACITY_TYPE: odd})])
    markup = browser_as("viewer").get("/nodes/", {"cluster": "default"}).text
    assert odd not in markup and 'href="/nodes/named/a/" tabindex="-1"' in markup


@pytest.mark.parametrize(
    ("blocker", "standing"),
    [
        (Blocker("window", "Closed.", clears_at="2099-01-01T00:00:00Z"), "waiting"),
        (Blocker("max-evictions-per-run", "The next run will."), "waiting"),
        (Blocker("window", "Closed for good."), "blocked"),
        (Blocker("stopped", "Stopped."), "blocked"),
        (Blocker("not-underutilized", "No timer runs."), "blocked"),
        (Blocker("payback", "It would not pay."), "blocked"),
        (Blocker("receives-pods", "It takes pods in."), "needed"),
    ],
)
def test_a_node_is_waiting_only_if_waiting_clears_its_reason(blocker, standing):
    now, full = (
        Plan(nodes=(KeptNode(name="a", blockers=(blocker,)),)),
        Plan(steps=(Step(remove=("a",)),)),
    )
    assert summarize_plans(now, full, make.cluster(make.node("a"))).nodes["a"].standing == standing
