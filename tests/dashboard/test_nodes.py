import pytest

from apps.clusters.services import store_snapshot
from apps.dashboard.inventory import load_inventory
from apps.policies.pauses import create_pause
from karpweb.core.catalog import Catalog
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
