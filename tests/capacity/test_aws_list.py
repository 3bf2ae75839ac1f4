"""The list prices that ship with karpweb."""

import re
from io import StringIO

import pytest
from django.core.management import call_command

from apps.capacity.prices import load_catalog_file
from apps.clusters.services import register_cluster, store_snapshot
from karpweb.core.doctor.pools import check_prices
from karpweb.core.model.errors import InputError
from karpweb.files.catalogs import read_catalog, read_catalogs
from karpweb.files.snapshots import encode_snapshot
from tests.builders import cluster, node

DATED = re.compile(r"for\s+us-east-1\s+as\s+of\s+20\d\d-\d\d-\d\d")


def run(*arguments):
    call_command(*arguments, stdout=(out := StringIO()), stderr=out)
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "region", "usd"),
    [("aws-list", "us-east-1", 0.096), ("aws-list:us-gov-west-1", "us-gov-west-1", 0.121)],
)
def test_each_region_has_sized_on_demand_prices(name, region, usd):
    catalog, notes = read_catalogs([name])
    assert (catalog.list_prices.region, notes) == (region, [])
    assert catalog.find("m5.large", "on-demand").usd_per_hour == usd
    graviton = catalog.find("m6g.xlarge", "on-demand")
    assert (graviton.arch, graviton.vcpu, graviton.memory_mib) == ("arm64", 4, 16384)
    assert catalog.find("g4dn.12xlarge", "on-demand").gpu_count == 4
    assert len(catalog.offerings) > 600 and all(each.usd_per_hour for each in catalog.offerings)


def test_a_region_that_is_not_shipped_is_refused():
    with pytest.raises(InputError, match="only for us-east-1, us-gov"):
        read_catalog("aws-list:eu-west-1")


def test_a_file_of_that_name_is_still_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aws-list").write_text(
        "instance_type,vcpu,memory_mib,usd_per_hour\nm5.large,2,8192,1"
    )
    assert [each.usd_per_hour for each in read_catalog("aws-list").offerings] == [1]


@pytest.mark.parametrize(("zone", "is_elsewhere"), [("us-east-1b", False), ("eu-west-1a", True)])
def test_plans_and_the_doctor_give_the_region_and_date(tmp_path, zone, is_elsewhere):
    snapshot, catalog = cluster(node("a", zone=zone)), read_catalog("aws-list")
    (saved := tmp_path / "saved.json").write_bytes(encode_snapshot(snapshot, catalog))
    doctor = " ".join(each.message for each in check_prices(snapshot, catalog))
    plans = [run("plan", saved, "--no-advice", "-o", form) for form in ("table", "json")]
    for text in (doctor, *plans):
        assert (
            DATED.search(text) and ("eu-west-1, not in" in " ".join(text.split())) == is_elsewhere
        )


def test_a_plan_that_also_removes_spot_nodes_gives_the_saving_that_is_known(tmp_path):
    spot = node("b", pool="spot", labels={"karpenter.sh/capacity-type": "spot"})
    (saved := tmp_path / "saved.json").write_bytes(encode_snapshot(cluster(node("a"), spot), None))
    text = run("plan", saved, "--catalog", "aws-list")
    assert "Removes 2 nodes" in text and "steps that have prices save $0.192 an hour" in text


def test_commands_and_pages_give_the_region_and_date(db, browser_as):
    stored = register_cluster("default", connection="in-cluster")
    store_snapshot(stored, cluster(node("a", zone="eu-west-1a")))
    assert load_catalog_file(stored, "aws-list").state == "old"
    page = browser_as("viewer").get("/").content.decode()
    assert DATED.search(page) and "this cluster is in eu-west-1" in page
    assert DATED.search(run("prices")) and DATED.search(run("catalog", "aws-list"))
