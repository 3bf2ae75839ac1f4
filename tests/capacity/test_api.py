"""The endpoints and pages, as each role."""

import time

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from tests import builders
from tests.capacity.scenes import (
    MIXED_CATALOG,
    reservation,
    reserved_node,
    shared_deployment,
    spot_node,
    with_offerings,
)

LISTS = "price-sources discounts offerings reservations spot-shares spot-setbacks spot-advice"
READS = [f"/api/v1/{name}/" for name in (*LISTS.split(), "prices", "spot-comparison")]
KARPENTER = {"kind": "karpenter", "location": "http://karpenter.invalid:8080/metrics"}
CSV = b"instance_type,vcpu,memory_mib,usd_per_hour\nc5.large,2,4096,0.085\n"


@pytest.fixture(autouse=True)
def cluster(db):
    cluster = register_cluster("default", connection="in-cluster")
    store_catalog(cluster, with_offerings(MIXED_CATALOG, reservation(2, ends_at=4e9)))
    nodes = [reserved_node("a"), spot_node("spot-a"), builders.node("b", "c5.large")]
    pods = shared_deployment("web", ["a", "spot-a"], 50)
    store_snapshot(cluster, builders.cluster(nodes, pods, taken_at=time.time()))
    return cluster


@pytest.mark.parametrize("path", READS)
def test_a_viewer_reads_only_its_own_clusters(api_as, path):
    assert api_as("viewer").get(path).status_code == 200
    assert api_as("admin", clusters=["other"]).get(path).status_code == 403


def test_reservations_shares_and_unpriced_nodes_are_reported(api_as):
    api = api_as("viewer")
    prices = api.get("/api/v1/prices/").json()
    [use] = prices["reservations"]
    assert (use["used"], use["available"], use["total"]) == (1, 2, 3)
    assert use["ends_at"].startswith("2096") and prices["idle_usd_per_hour"] == 0.192
    assert prices["unpriced"] == [{"description": "on-demand c5.large", "nodes": 1}]
    [share] = api.get("/api/v1/spot-shares/").json()["results"]
    assert (share["spot"], share["on_demand"], share["repair"]) == (1, 1, "holds")


def test_the_comparison_takes_a_size(api_as):
    api = api_as("viewer")
    fleets = api.get("/api/v1/spot-comparison/?nodes=3&vcpu=4").json()["fleets"]
    assert {fleet["usd_per_30_days"] for fleet in fleets} == {138.24}
    assert "fleet" in api.get("/api/v1/spot-comparison/?fleet=many").json()


@pytest.mark.parametrize(
    ("path", "body"), [("price-sources", KARPENTER), ("discounts", {"percent": 5})]
)
def test_only_an_admin_of_the_whole_cluster_changes_prices(api_as, path, body):
    url, admin = f"/api/v1/{path}/", api_as("admin")
    others = [api_as("operator"), api_as("admin", nodepools=["default"])]
    assert [api.post(url, body).status_code for api in others] == [403, 403]
    created = admin.post(url, body)
    assert created.status_code == 201 and body.items() <= created.json().items()
    url += f"{created.json()['id']}/"
    assert api_as("admin", clusters=["other"]).get(url).status_code == 404
    assert [api.delete(url).status_code for api in (*others, admin)] == [403, 403, 204]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("price-sources", {}, "kind"),
        ("price-sources", {"kind": "aws", "location": "Ohio"}, "location"),
        ("price-sources", KARPENTER | {"location": "karpenter:8080"}, "location"),
        ("price-sources", KARPENTER | {"location": "http://me:pw@karpenter.invalid/"}, "location"),
        ("price-sources", KARPENTER | {"name": "a/b"}, "name"),
        ("discounts", {"percent": 100}, "percent"),
        ("discounts", {"percent": "nan"}, "percent"),
        ("discounts", {"percent": 5, "family": "m5.large"}, "family"),
        ("discounts", {"percent": 5, "commitment_usd_per_hour": 0}, "commitment_usd_per_hour"),
    ],
)
def test_bad_input_names_its_field(api_as, path, body, field):
    reply = api_as("admin").post(f"/api/v1/{path}/", body)
    assert reply.status_code == 400 and field in reply.json()


def test_an_uploaded_file_prices_the_node(api_as):
    api, file = api_as("admin"), SimpleUploadedFile("more prices.csv", CSV)
    source = api.post("/api/v1/price-sources/", {"file": file}, format="multipart").json()
    assert (source["name"], source["state"]) == ("more-prices.csv", "current")
    assert not api.get("/api/v1/prices/").json()["unpriced"]
    assert api.get("/api/v1/offerings/?instance_type=c5.large").json()["count"] == 1
    assert api.post(f"/api/v1/price-sources/{source['id']}/refresh/").status_code == 409


def test_the_pages_show_the_same_and_offer_changes_only_to_admins(browser_as):
    viewer = browser_as("viewer")
    prices = viewer.get("/prices/").text
    assert "cr-1" in prices and "No price for on-demand c5.large" in prices
    assert "Upload prices" not in prices
    assert viewer.post("/prices/discounts/", {"percent": 5}).status_code == 403
    page = viewer.get("/strategies/?nodes=3&vcpu=4").text
    assert "138.24" in page and "shop/Deployment/web" in page
    assert "No spot offering with 999 vCPU" in viewer.get("/strategies/?vcpu=999").text


def test_an_admin_changes_prices_on_the_page(browser_as, cluster):
    admin = browser_as("admin")
    refused = admin.post(
        "/prices/files/", {"file": SimpleUploadedFile("p.csv", CSV + b"<b>,1,1,1")}
    )
    assert refused.status_code == 400 and "line 3" in refused.text and "<b>" not in refused.text
    admin.post("/prices/files/", {"file": SimpleUploadedFile("p.csv", CSV)})
    admin.post("/prices/sources/", KARPENTER)
    page = admin.post("/prices/discounts/", {"percent": 12.5, "family": "m5"}, follow=True).text
    assert "12.5% off m5" in page and "pending" in page and "No price for" not in page
    source = cluster.price_sources.get(kind="karpenter")
    assert admin.post(f"/prices/sources/{source.pk}/refresh/").status_code == 302
    admin.post(f"/prices/sources/{source.pk}/remove/")
    admin.post(f"/prices/discounts/{cluster.discounts.get().pk}/remove/")
    assert cluster.price_sources.count() == 2 and not cluster.discounts.exists()
