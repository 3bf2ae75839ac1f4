"""What the comparison of spot strategies says, on the page, in REST and in the command."""

from io import StringIO

import pytest
from django.core.management import call_command

from apps.clusters.services import register_cluster, store_catalog
from karpweb.core.pricing.catalog import Catalog
from tests.builders import offering

URL = "/api/v1/spot-comparison/"


@pytest.fixture(autouse=True)
def cluster(db):
    """The cheapest pool is also the steadiest."""
    pools = [("m5.large", "a", 0.03, 0), ("m5.xlarge", "a", 0.05, 0), ("m5.xlarge", "b", 0.06, 2)]
    spot = [
        offering(name, capacity_type="spot", zone=zone, usd_per_hour=usd, interruption_band=band)
        for name, zone, usd, band in pools
    ]
    cluster = register_cluster("default", connection="in-cluster")
    store_catalog(cluster, Catalog(offerings=(*spot, offering("m5.2xlarge"))))


@pytest.fixture
def told(api_as, browser_as):
    """The page, the reply and the command's output for one question."""

    def ask(**query):
        call_command("compare_spot", stdout=(out := StringIO()), vcpu=4, **query)
        page = browser_as("viewer").get("/strategies/", query).text.replace("&#x27;", "'")
        return page, api_as("viewer").get(URL, query | {"vcpu": 4}).text, out.getvalue()

    return ask


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("m5.large", "m5.large is too small, with 2 of the 4 vCPU"),
        ("m5.2xlarge", "m5.2xlarge has no spot price"),
        ("m5.lagre", "'m5.lagre' is not in the catalog"),
    ],
)
def test_a_type_that_will_not_do_is_refused_with_its_own_cause(api_as, name, cause):
    reply = api_as("viewer").get(URL, {"vcpu": 4, "instance_types": name})
    assert reply.status_code == 400 and cause in str(reply.json()["instance_types"])


@pytest.mark.parametrize("field", ["instance_types", "priorities"])
def test_a_type_that_is_left_out_is_named(told, field):
    for text in told(**{field: "m5.large,m5.xlarge"}):
        assert "Left out: m5.large is too small" in text


def test_an_own_fleet_is_shown_with_its_own_size(told):
    texts = told(nodes=23, fleet="m5.large=4,m5.xlarge=6")
    for text in texts:
        assert "Your own fleet has 10 nodes, and each strategy's has 23." in text
        assert "In your own fleet, m5.large is too small" in text
    strategies, _, own = texts[0].partition("<h2>Your own fleet of 10 nodes</h2>")
    assert "m5.large <" in own and "m5.large <" not in strategies


def test_the_default_is_explained_by_its_spread(told, api_as):
    page, _, printed = texts = told(nodes=10)
    for text in texts:
        assert "costs $36.00 more than lowest-price in 30 days, and expects 0.50 more" in text
        assert "at most 5 of its 10 nodes" in text
    assert "5 of 10" in page and "1 type, 2 zones" in page and "LARGEST LOSS" in printed
    fleets = {it["strategy"]: it for it in api_as("viewer").get(URL, {"vcpu": 4}).json()["fleets"]}
    default, cheapest = fleets["price-capacity-optimized"], fleets["lowest-price"]
    assert (default["zones"], default["largest_loss_nodes"]) == (2, 5)
    assert (cheapest["zones"], cheapest["largest_loss_nodes"]) == (1, 10)


def test_a_default_that_costs_no_more_needs_no_note(api_as):
    assert api_as("viewer").get(URL, {"vcpu": 4, "nodes": 1}).json()["notes"] == []
