"""A node is priced by its own operating system, or not at all."""

import pytest

from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement
from karpweb.core.pricing.catalog import Catalog
from karpweb.files.catalogs import read_catalog, read_catalogs
from tests.builders import CATALOG, cluster, deployment, node, nodepool, offering, spec
from tests.capacity import replies
from tests.planner.support import kept, plan_for

WINDOWS = {keys.OS: "windows"}
HEADER = "instance_type,vcpu,memory_mib,os,usd_per_hour\n"
WINDOWS_PRICES = Catalog(
    offerings=(
        offering("m5.4xlarge", os="windows", usd_per_hour=1.504),
        offering("m5.large", os="windows", usd_per_hour=0.188),
    )
)


def oversized_windows_node():
    pool = nodepool(requirements=(Requirement(keys.OS, "In", ("windows",)),))
    pods = deployment("iis", ["go"] * 2, pod_spec=spec(300, node_selector=tuple(WINDOWS.items())))
    return cluster(pool, node("go", "m5.4xlarge", labels=WINDOWS), pods)


def test_linux_prices_do_not_price_a_windows_node_and_the_blocker_says_so():
    plan = plan_for(oversized_windows_node(), CATALOG)
    [blocker] = kept(plan, "go").blockers
    assert plan.cost_per_hour.before is None and "Windows" in plan.notes[0]
    assert blocker.code == "unknown-price" and "m5.4xlarge on-demand Windows" in blocker.message
    assert "`os` column" in blocker.remedy


@pytest.mark.parametrize("order", [1, -1])
def test_one_file_prices_a_type_for_both_systems(tmp_path, order):
    rows = ["m5.2xlarge,8,32768,linux,0.384\n", "m5.2xlarge,8,32768,windows,0.752\n"]
    (path := tmp_path / "prices.csv").write_text(HEADER + "".join(rows[::order]))
    catalog = read_catalog(path)
    assert catalog.price_of(node("a", "m5.2xlarge")) == 0.384
    assert catalog.price_of(node("b", "m5.2xlarge", labels=WINDOWS)) == 0.752


@pytest.mark.parametrize("order", [1, -1])
def test_sources_for_two_systems_do_not_overrule_each_other(tmp_path, order):
    (windows := tmp_path / "windows.csv").write_text(HEADER + "m5.large,2,8192,windows,0.188\n")
    (metrics := tmp_path / "metrics.txt").write_text(replies.METRICS)
    catalog, _ = read_catalogs([windows, metrics][::order])
    assert catalog.price_of(node("a", "m5.large")) == 0.09
    assert catalog.price_of(node("b", "m5.large", labels=WINDOWS)) == 0.188
    spot = WINDOWS | {keys.CAPACITY_TYPE: keys.SPOT}
    assert catalog.price_of(node("c", "m5.large", labels=spot)) is None


def test_the_dashboard_and_the_api_do_not_price_a_windows_node_as_linux(db, api_as):
    stored = register_cluster("default", connection="in-cluster")
    store_catalog(stored, CATALOG)
    store_snapshot(stored, oversized_windows_node())
    viewer = api_as("viewer")
    [listed] = viewer.get("/api/v1/nodes/").json()["results"]
    [unpriced] = viewer.get("/api/v1/prices/").json()["unpriced"]
    assert listed["usd_per_hour"] is None
    assert unpriced == {"description": "on-demand m5.4xlarge Windows", "nodes": 1}


@pytest.mark.parametrize("linux", [(), CATALOG.offerings])
def test_a_run_replaces_a_windows_node_at_windows_prices(bench_of, linux):
    catalog = Catalog(offerings=(*WINDOWS_PRICES.offerings, *linux))
    scene = bench_of(oversized_windows_node(), catalog)
    run = scene.run()
    [new] = scene.nodes.values()
    assert (run.status, new.instance_type, catalog.price_of(new)) == (
        "succeeded",
        "m5.large",
        0.188,
    )
