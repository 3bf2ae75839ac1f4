"""Which source gives each price, and what is said of a mistaken one."""

import json
from io import StringIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from apps.capacity import prices
from apps.capacity.catalogs import rebuild_catalog
from apps.capacity.overview import describe_prices
from apps.clusters.services import load_catalog, register_cluster, store_snapshot
from karpweb.core.model import keys
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.merging import merge
from karpweb.files.catalogs import parse_price_facts
from tests import builders
from tests.capacity import replies

HEADER = (
    "instance_type,vcpu,memory_mib,zone,capacity_type,usd_per_hour,reservation_id,available,total\n"
)


def rows(*lines):
    return HEADER + "\n".join(lines)


def large(price, zone="", capacity_type="on-demand"):
    return f"m5.large,2,8192,{zone},{capacity_type},{price}"


@pytest.fixture
def cluster(db):
    cluster = register_cluster("default", connection="in-cluster")
    node = builders.node("a", "m5.large", labels={keys.REGION: "us-east-1"})
    store_snapshot(cluster, builders.cluster(node))
    return cluster


@pytest.fixture
def upload(cluster, browser_as):
    admin = browser_as("admin")

    def post(name, *lines):
        file = SimpleUploadedFile(name, rows(*lines).encode())
        return admin.post("/prices/files/", {"file": file}, follow=True)

    return post


def in_use(cluster):
    return [(each.zone, each.usd_per_hour) for each in load_catalog(cluster).offerings]


@pytest.mark.parametrize("again", [0.1, 0.3])
def test_a_file_that_is_uploaded_again_wins(cluster, upload, again):
    upload("a.csv", large(0.1))
    upload("b.csv", large(0.2))
    page = upload("a.csv", large(again))
    assert in_use(cluster) == [("", again)]
    assert [(it.name, count) for it, count in page.context["sources"]] == [
        ("a.csv", 1),
        ("b.csv", 0),
    ]
    assert page.text.count("None of its prices is in use") == 1


def test_the_catalog_of_each_start_wins_again_only_once_it_has_changed(cluster, upload, tmp_path):
    (path := tmp_path / "catalog.csv").write_text(rows(large(0.1)))
    prices.load_catalog_file(cluster, path)
    upload("b.csv", large(0.2))
    prices.load_catalog_file(cluster, path)
    assert in_use(cluster) == [("", 0.2)]
    path.write_text(rows(large(0.3)))
    prices.load_catalog_file(cluster, path)
    assert in_use(cluster) == [("", 0.3)]


def test_files_from_before_the_upgrade_keep_their_order(transactional_db, cluster, upload):
    upload("a.csv", large(0.1))
    upload("b.csv", large(0.2))
    MigrationExecutor(connection).migrate([("capacity", "0006_unavailable_for_nodepool")])
    call_command("migrate", "capacity", verbosity=0)
    assert describe_prices(cluster).warnings == []
    rebuild_catalog(cluster)
    assert in_use(cluster) == [("", 0.2)]
    upload("a.csv", large(0.1))
    assert in_use(cluster) == [("", 0.1)]


SPOT_IN_A = json.dumps({"SpotPriceHistory": [replies.spot_price("0.3", 1)]})
A, B = "us-east-1a", "us-east-1b"


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ([""], rows(large(0.3, A, "spot")), [0.3, 0.1]),
        ([A, B], rows(large(0.3, A, "spot")), [0.3, 0.1]),
        ([A, B], SPOT_IN_A, [0.3, 0.1]),
        ([A, B], rows(large(0.3, "", "spot")), [0.3, 0.3]),
    ],
)
def test_a_price_for_one_zone_leaves_the_other_zones(earlier, later, expected):
    files = rows(*(large(0.1, zone, "spot") for zone in earlier)), later
    offerings, _ = merge([parse_price_facts(each.encode(), "") for each in files])
    catalog = Catalog(offerings=offerings)
    assert [catalog.find("m5.large", "spot", zone).usd_per_hour for zone in (A, B)] == expected


def test_each_price_names_its_source(upload, api_as, browser_as):
    upload("all.csv", large(0.1), "c5.large,2,4096,,on-demand,0.08")
    upload("one.csv", large(0.2, B))
    api, viewer = api_as("viewer"), browser_as("viewer")
    listed = api.get("/api/v1/offerings/?instance_type=m5.large").json()["results"]
    assert {each["zone"]: each["source"] for each in listed} == {"": "all.csv", B: "one.csv"}
    assert api.get("/api/v1/prices/").json()["offerings_by_source"] == {"all.csv": 2, "one.csv": 1}

    def shown(query):
        return viewer.get(f"/prices/{query}").text.partition('id="offerings"')[2]

    assert "all.csv" in shown("") and "c5.large" not in shown("")
    assert "one.csv" in shown("?instance_type=M5") and "c5.large" in shown("?instance_type=c")


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (large(0.1, "us-east-1"), "A region is given as a zone, so no node matches it: us-east-1"),
        (large(0.1, "use1-az2"), "no node matches it: use1-az2"),
        (large(0.1, "eu-west-1a"), "these prices are for another region: eu-west-1"),
        (large(0.1, A, "reserved") + ",cr-1,9,2", "more free slots than slots: cr-1 (9 of 2)"),
        ("m55.large,2,8192,,,0.1", "EC2 types that karpweb knows: m55.large"),
        ("m5.large,2,8,,,0.1", "looks like GiB: m5.large"),
    ],
)
def test_a_likely_mistake_in_a_file_is_accepted_with_a_warning(cluster, upload, row, warning):
    assert warning in upload("p.csv", row).text
    assert len(describe_prices(cluster).warnings) == 1
    upload("p.csv", large(0.1, A), large(0.1, "eu-west-1a"))
    assert describe_prices(cluster).warnings == []


@pytest.mark.parametrize(
    ("discount", "warning"),
    [({"family": "m55", "percent": 9}, "m55 covers nothing"), ({"percent": 0.28}, "give 28")],
)
def test_a_likely_mistake_in_a_discount_is_accepted_with_a_warning(
    upload, api_as, discount, warning
):
    upload("p.csv", large(0.1))
    api = api_as("admin")
    assert api.post("/api/v1/discounts/", discount).status_code == 201
    [said] = api.get("/api/v1/prices/").json()["warnings"]
    call_command("prices", stdout=StringIO(), stderr=(err := StringIO()))
    assert warning in said and warning in err.getvalue()


def test_the_catalog_command_warns_too(tmp_path):
    (path := tmp_path / "p.csv").write_text(rows(large(0.1, "us-east-1")))
    call_command("catalog", path, "--discount=m55=9", stdout=StringIO(), stderr=(err := StringIO()))
    assert "region is given as a zone" in err.getvalue() and "m55 covers nothing" in err.getvalue()


def test_a_refusal_is_beside_its_field_and_the_input_is_kept(upload, browser_as):
    refused = upload("p.csv", large("cheap"))
    assert refused.status_code == 400
    assert 'id="id_file_error">p.csv: line 2, usd_per_hour' in refused.text
    refused = browser_as("admin").post("/prices/discounts/", {"percent": 120, "family": "m5"})
    assert 'id="id_percent_error">Must be above 0' in refused.text
    assert 'value="120"' in refused.text and 'value="m5"' in refused.text
